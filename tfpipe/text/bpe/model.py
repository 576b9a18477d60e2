"""The byte-level BPE model: a pretokenizer that splits text into words, and the merges of their bytes."""

import codecs
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.kernels import ByteArray, IdArray, IntArray, kernel
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, check_text
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.bpe.merging import MergeTable, merge_into
from tfpipe.text.bpe.pretokenizer import Pretokenizer, PretokenizerPattern, split_into
from tfpipe.text.spans import SpanBuffers, TextArrays
from tfpipe.text.subwords.single_text import MAX_BYTES, SingleTextEncoder
from tfpipe.text.subwords.tokenizer import encode_by_words
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.words.table import WordTable

# Model files represent each byte as a character: visible Latin-1 as itself, and the others in order from U+0100.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
ALPHABET = "".join(chr(256 + _INVISIBLE.index(byte) if byte in _INVISIBLE else byte) for byte in range(256))
_TO_BYTES = codecs.charmap_build(ALPHABET)


def piece_to_bytes(piece: str) -> bytes | None:
    """Returns the bytes of `piece`, as b" a" for "Ġa", or None if it has a character outside ALPHABET."""
    try:
        return codecs.charmap_encode(piece, "strict", _TO_BYTES)[0]
    except UnicodeEncodeError:
        return None


class MergeList(NamedTuple):
    """The left, right and resulting id of each merge, in order of rank."""

    lefts: IdArray
    rights: IdArray
    merged: IdArray


class BytePairModel:
    """A BPE encoder for `pieces` in ALPHABET. With `ignore_merges`, a word that equals a piece gets that one id."""

    def __init__(self, pieces: list[str], merges: MergeList, pattern: PretokenizerPattern, ignore_merges: bool) -> None:
        self._pieces = pieces_bytes = _pieces_to_bytes(pieces)
        byte_ids, single_byte_ids = np.full(256, -1, np.int32), np.flatnonzero(pieces_bytes.sizes == 1)
        byte_ids[pieces_bytes.data[pieces_bytes.starts[single_byte_ids]]] = single_byte_ids
        self._is_missing_byte = byte_ids < 0
        self._merges = MergeTable.from_merges(byte_ids, *merges)
        self._whole_words = WordTable.from_token_list(pieces_bytes) if ignore_merges else None
        # may_merge[a, b] is whether a piece may span the adjacent bytes a and b. The first merge across a boundary
        # joins the two bytes next to it, and dropping a byte makes its neighbors adjacent.
        may_merge = self._is_missing_byte[:, None] | self._is_missing_byte | ignore_merges
        data = np.append(pieces_bytes.data, np.uint8(0))
        may_merge[data[pieces_bytes.ends[merges.lefts] - 1], data[pieces_bytes.starts[merges.rights]]] = True
        self._pretokenizer = Pretokenizer.from_pattern(pattern, may_merge)

    @cached_property
    def drops_bytes(self) -> bool:
        """Whether some byte that occurs in valid UTF-8 has no piece."""
        return bool(np.delete(self._is_missing_byte, [0xC0, 0xC1, *range(0xF5, 0x100)]).any())

    def encode(self, text: str) -> list[int]:
        ids = self._single_encoder(check_text(text)) if self._whole_words is None else None
        return self.encode_block(Strings.from_text(text)).values.tolist() if ids is None else ids

    @cached_property
    def _single_encoder(self) -> SingleTextEncoder:
        def allocate_arguments() -> tuple[tuple[Any, ...], IdArray]:
            batch, chain, ids, word_splits = self._merges.allocate_buffers(MAX_BYTES, MAX_BYTES, MAX_BYTES)
            merge_arguments = (self._merges, batch, chain, ids, word_splits)
            return (self._pretokenizer, *self._pretokenizer.allocate_buffers(MAX_BYTES, 1), merge_arguments), ids

        return SingleTextEncoder(_encode_single, allocate_arguments)

    def encode_block(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        """Returns one row of ids for each text. `cache` keeps the ids of words between calls."""
        return encode_by_words(self._pretokenizer.split(texts), self._encode_words, cache)

    def _encode_words(self, words: Strings) -> Ragged:
        if self._whole_words is None:
            return self._merges.apply(words)
        ids = self._whole_words.find(words)
        merged = self._merges.apply(Strings(words.data, words.starts, np.where(ids < 0, words.ends, words.starts)))
        whole_word_rows = np.flatnonzero(ids >= 0)
        values = np.insert(merged.values, merged.row_splits[whole_word_rows], ids[whole_word_rows])
        return Ragged(values, merged.row_splits + compute_offsets(ids >= 0))

    def count_dropped_bytes(self, texts: Strings) -> IntArray:
        """Returns, for each text, the number of bytes that have no piece."""
        return texts.to_byte_rows().map_values(self._merges.byte_ids).count_value(-1)

    def align(self, texts: Strings) -> AlignedPieces:
        """Encodes `texts` with byte offsets. A piece with part of a character spans that whole character."""
        ids, data, offsets = self.encode_block(texts), texts.join(), compute_offsets(texts.sizes)
        kept_offsets = np.flatnonzero(~self._is_missing_byte[data])
        piece_bounds = compute_offsets(self._pieces.sizes[ids.values])
        is_char_start = data & 0xC0 != 0x80
        char_bounds = np.append(np.flatnonzero(is_char_start), len(data))
        char_indices = np.cumsum(is_char_start) - 1
        shifts = np.repeat(texts.starts - offsets[:-1], ids.lengths)
        first_chars = char_indices[kept_offsets[piece_bounds[:-1]]]
        last_chars = char_indices[kept_offsets[piece_bounds[1:] - 1]]
        return AlignedPieces(ids, char_bounds[first_chars] + shifts, char_bounds[last_chars + 1] + shifts)


def _pieces_to_bytes(pieces: list[str]) -> Strings:
    """Converts `pieces` to bytes. One with a character outside ALPHABET can match no text, and becomes empty."""
    if (data := piece_to_bytes("".join(pieces))) is None:
        return Strings.from_bytes([piece_to_bytes(piece) or b"" for piece in pieces])
    return Strings.from_offsets(np.frombuffer(data, np.uint8), compute_offsets(np.fromiter(map(len, pieces), np.int64)))


@kernel
def _encode_single(
    text: TextArrays, pretokenizer: Pretokenizer, lane_classes: ByteArray, spans: SpanBuffers, merge_arguments: Any
) -> int:
    """Splits one text into words and merges their bytes. Writes the ids to `merge_arguments`; returns their count."""
    count = split_into(text, pretokenizer, lane_classes, spans)
    return merge_into(TextArrays(text.data, spans.starts[:count], spans.ends[:count]), *merge_arguments)
