"""Many strings as spans of one UTF-8 buffer: documents in a block, tokens in a document, words in a vocabulary."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.intrinsics import LANES, count_trailing_zeros, match_bytes, prefetch
from tfpipe.core.kernels import Array, BoolArray, ByteArray, IntArray, UInt64, append_bytes, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged, as_read_only, compute_offsets, split_by_size, split_list

LF, CR = 10, 13
# Small enough that a block and the arrays made from it fit in a per-core cache.
BLOCK_BYTES = 1 << 18
_MAX_TEXT_BYTES = 1 << 30  # Offsets within a text are int32.
_TOO_LONG_MESSAGE = "A text is longer than 1 GB, which is the limit. Split it into lines or paragraphs."
_ZERO = np.zeros(1, np.int64)


class Strings:
    """A sequence of str in which item i is data[starts[i]:ends[i]]. Python objects are created only on access."""

    __slots__ = ("__weakref__", "data", "ends", "starts")

    def __init__(self, data: ByteArray, starts: IntArray, ends: IntArray) -> None:
        self.data, self.starts, self.ends = as_read_only(data), starts, ends

    @classmethod
    def from_offsets(cls, data: ByteArray, offsets: IntArray) -> Strings:
        return cls(data, offsets[:-1], offsets[1:])

    @classmethod
    def from_text(cls, text: str) -> Strings:
        """Returns `from_texts([text])`, without the overhead of handling a list."""
        data = check_text(text)
        return cls(np.frombuffer(data, np.uint8), _ZERO, np.array((len(data),)))

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Strings:
        if isinstance(texts, Strings):
            return texts
        strings = cls._encode(as_list(texts))
        if len(strings.data) > _MAX_TEXT_BYTES and strings.sizes.max() > _MAX_TEXT_BYTES:
            raise Error(_TOO_LONG_MESSAGE)
        return strings

    @classmethod
    def _encode(cls, texts: list[str]) -> Strings:
        try:
            if len(texts) > 64:  # Encoding NUL-joined texts is faster, but fails if a text contains a NUL.
                # Chunks are short because one wide character widens the whole joined str.
                chunks = ["\0".join(texts[start : start + 32]).encode() for start in range(0, len(texts), 32)]
                data, offsets = np.frombuffer(b"\0".join([*chunks, b""]), np.uint8), np.zeros(len(texts) + 1, np.int64)
                if _find_nuls(data, offsets[1:]) == len(texts):
                    return cls(data, offsets[:-1], offsets[1:] - 1)
            return cls.from_bytes(list(map(str.encode, texts)))
        except UnicodeEncodeError, TypeError:
            for text in texts:
                check_text(text)
            raise

    @classmethod
    def from_bytes(cls, items: Sequence[bytes]) -> Strings:
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return cls.from_offsets(np.frombuffer(b"".join(items), np.uint8), compute_offsets(sizes))

    @classmethod
    def from_arrow(cls, column: Any) -> Strings:
        """Wraps a pyarrow LargeStringArray without nulls. The text is not copied."""
        _, offsets, data = column.buffers()
        offsets = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
        return cls.from_offsets(np.frombuffer(data or b"", np.uint8), offsets.copy())

    @classmethod
    def from_lines(cls, data: ByteArray, lone_cr: bool = False) -> Strings:
        """Splits `data` at each LF, dropping any CRs before it. With `lone_cr`, it also splits at every other CR.

        Any bytes after the last line break form the last line.
        """
        data = as_read_only(data)
        capacity = len(data) // 32 + 1
        while True:
            starts, ends = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
            count = _find_lines(data, lone_cr, starts, ends)
            if count <= capacity:
                return cls(data, starts[:count], ends[:count])
            capacity = count

    @classmethod
    def concatenate(cls, parts: Sequence[Strings]) -> Strings:
        """Copies the strings of all `parts` contiguously into a new buffer."""
        offsets = compute_offsets(np.concatenate([np.empty(0, np.int64), *(part.sizes for part in parts)]))
        data, offset = np.empty(offsets[-1], np.uint8), 0
        for part in parts:
            offset = _join_strings(part.data, part.starts, part.ends, -1, data, offset)
        return cls.from_offsets(data, offsets)

    @classmethod
    def join_rows(cls, columns: Sequence[Strings]) -> Strings:
        """Concatenates columns of equal length row by row: ["a", "b"] and ["x", "y"] give ["ax", "by"]."""
        all_strings = cls.concatenate(columns)
        parts = all_strings[np.arange(len(all_strings)).reshape(len(columns), -1).T.ravel()]
        return cls.from_offsets(parts.join(), compute_offsets(parts.sizes)[:: len(columns)].copy())

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """Returns a str for an integer, or a view of the same buffer for a slice, a mask or an array of indices."""
        if isinstance(index, int | np.integer):
            return self.get_bytes(int(index)).decode()
        if isinstance(index, np.ndarray) and index.dtype == np.bool_:
            index = np.flatnonzero(index)  # Several times faster than indexing by the mask twice.
        return Strings(self.data, np.ascontiguousarray(self.starts[index]), np.ascontiguousarray(self.ends[index]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype or object)

    def __repr__(self) -> str:
        return f"Strings({self[:8].tolist()}{'...' * (len(self) > 8)})"

    @property
    def sizes(self) -> IntArray:
        return self.ends - self.starts

    @property
    def nbytes(self) -> int:
        return _sum_sizes(self.starts, self.ends)

    def get_bytes(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    def to_byte_rows(self) -> Ragged:
        """Returns a row with the bytes of each string."""
        return Ragged(self.join(), compute_offsets(self.sizes))

    def compact(self) -> Strings:
        """Returns a contiguous copy that does not reference the original buffer."""
        return Strings.concatenate([self])

    def join(self, terminator: int = -1) -> ByteArray:
        """Returns the concatenated bytes, with the byte `terminator` after each string unless it is negative."""
        joined = np.empty(self.nbytes + len(self) * (terminator >= 0), np.uint8)
        _join_strings(self.data, self.starts, self.ends, terminator, joined, 0)
        return joined

    def as_contiguous(self) -> ByteArray:
        """Returns the concatenated bytes, without a copy if the strings are already contiguous."""
        if len(self) and np.array_equal(self.starts[1:], self.ends[:-1]):
            return self.data[self.starts[0] : self.ends[-1]]
        return self.join()

    def tolist(self) -> list[str]:
        texts = str(self.join(0).data, "utf-8").split("\0")
        if len(texts) == len(self) + 1:
            return texts[:-1]
        return [data.decode() for data in self.to_bytes()]  # A string contains a NUL.

    def to_bytes(self) -> list[bytes]:
        data = self.as_contiguous().tobytes()
        return [data[start:end] for start, end in pairwise(compute_offsets(self.sizes).tolist())]

    def find_prefix(self, prefix: bytes) -> IntArray:
        """Returns the indices of the strings that start with `prefix`."""
        indices = np.flatnonzero(self.sizes >= len(prefix))
        for i, byte in enumerate(prefix):
            indices = indices[self.data[self.starts[indices] + i] == byte]
        return indices

    def split_into_blocks(self, size: int = BLOCK_BYTES) -> list[Strings]:
        """Splits the strings into one or more consecutive blocks of about `size` bytes."""
        if len(self.data) <= size:
            return [self]
        return [self[rows] for rows in split_by_size(self.sizes + 1, size)]


class TokenSpans(NamedTuple):
    """The tokens of a batch of documents: those of document i are tokens[row_splits[i]:row_splits[i + 1]]."""

    tokens: Strings
    row_splits: IntArray

    @classmethod
    def concatenate(cls, parts: list[TokenSpans]) -> TokenSpans:
        lengths = np.concatenate([np.diff(part.row_splits) for part in parts])
        return cls(Strings.concatenate([part.tokens for part in parts]), compute_offsets(lengths))

    def to_list(self) -> list[list[str]]:
        return split_list(self.tokens.tolist(), self.row_splits)

    def take(self, rows: Array) -> TokenSpans:
        indices = Ragged(np.arange(len(self.tokens)), self.row_splits).take(rows)
        return TokenSpans(self.tokens[indices.values], indices.row_splits)

    def filter_tokens(self, keep_mask: BoolArray) -> TokenSpans:
        return TokenSpans(self.tokens[keep_mask], compute_offsets(keep_mask)[self.row_splits])


def as_list(texts: Iterable[Any]) -> list[Any]:
    """Returns `texts` as a list. Raises an Error for a single str or bytes, instead of splitting it into characters."""
    if isinstance(texts, str | bytes):
        raise Error(f"Expected a list of texts, got the single text {quote_text(texts)}. Put it in a list.")
    if hasattr(texts, "columns") or hasattr(texts, "column_names"):  # Iterating would yield its columns.
        raise Error(f"Expected a list of texts, got a {type(texts).__name__}. Pass one of its columns.")
    return texts if isinstance(texts, list) else list(texts)


def check_text(text: object) -> bytes:
    """Returns `text` encoded as UTF-8. Raises an Error if it is not a str, has a lone surrogate or exceeds 1 GB."""
    if not isinstance(text, str):
        raise Error(f"Expected text as str, got {type(text).__name__}.")
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise Error(
            f"The text {quote_text(text)} has the lone surrogate U+{ord(text[error.start]):04X} at index "
            f"{error.start}, which is not a valid character. The text was probably truncated or decoded incorrectly."
        ) from None
    if len(data) > _MAX_TEXT_BYTES:
        raise Error(_TOO_LONG_MESSAGE)
    return data


@kernel
def _sum_sizes(starts: IntArray, ends: IntArray) -> int:
    total = 0
    for i in range(len(starts)):
        total += ends[i] - starts[i]
    return total


@kernel
def _join_strings(
    data: ByteArray, starts: IntArray, ends: IntArray, terminator: int, out: ByteArray, offset: int
) -> int:
    """Copies each string, and `terminator` unless it is negative, to out[offset:]. Returns the end offset."""
    for i in range(len(starts)):
        prefetch(data, starts[min(i + 16, len(starts) - 1)])  # The strings may be scattered in `data`.
        offset = append_bytes(out, offset, data, starts[i], ends[i] - starts[i])
        if terminator >= 0:
            out[offset] = terminator
            offset += 1
    return offset


@inline_kernel
def _match_to_end(data: ByteArray, base: int, byte: int) -> UInt64:
    """Returns the result of `match_bytes`, even if fewer than LANES bytes follow `base`."""
    if base + LANES <= len(data):
        return match_bytes(data, base, byte)
    match_mask = u64(0)
    for offset in range(base, len(data)):
        match_mask |= u64(data[offset] == byte) << u64(offset - base)
    return match_mask


@kernel
def _find_nuls(data: ByteArray, end_offsets: IntArray) -> int:
    """Returns the number of NUL bytes, and writes the offset after each to `end_offsets`, up to its capacity."""
    count = 0
    for base in range(0, len(data), LANES):
        match_mask = _match_to_end(data, base, 0)
        while match_mask:
            end_offsets[min(count, len(end_offsets) - 1)] = base + count_trailing_zeros(match_mask) + 1
            count, match_mask = count + 1, match_mask & match_mask - u64(1)
    return count


@kernel
def _find_lines(data: ByteArray, lone_cr: bool, starts: IntArray, ends: IntArray) -> int:
    """Returns the number of lines, and writes their spans to `starts` and `ends`, up to their capacity."""
    count = start = 0
    for base in range(0, len(data) + 1, LANES):
        breaks = _match_to_end(data, base, LF)
        if lone_cr:
            breaks |= _match_to_end(data, base, CR)
        if base + LANES > len(data):
            breaks |= u64(start < len(data)) << u64(len(data) - base)  # The end of the data ends a line too.
        while breaks:
            offset = end = base + count_trailing_zeros(breaks)
            breaks &= breaks - u64(1)
            if start <= offset and start < len(data):  # Skips the LF of a CRLF, and an empty last line.
                while end > start and data[end - 1] == CR:
                    end -= 1
                if count < len(starts):
                    starts[count], ends[count] = start, end
                count += 1
                start = offset + 1 + (offset + 1 < len(data) and data[offset] == CR and data[offset + 1] == LF)
    return count
