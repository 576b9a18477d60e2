"""The mapping between tokens and ids."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Any, cast, overload

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, check_integer, quote_text
from tfpipe.core.kernels import Array, IdArray, UInt64Array, i64, inline_kernel, kernel
from tfpipe.core.strings import Strings
from tfpipe.text.spans import TextArrays
from tfpipe.text.words.counts import WordCounts
from tfpipe.text.words.json_strings import iter_json_items
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.table import WordTable, WordTableArrays, allocate_probe_scratch, build_word_table, probe_words

SPECIAL_TOKENS = ("PAD", "START", "END", "UNK")
SPECIAL_ID_NAMES = ("pad_id", "start_id", "end_id", "unk_id")


class Vocabulary:
    """A mapping between tokens and integer ids, with optional special tokens.

    It supports `len`, iteration, `in`, and indexing by an id or a slice. A special token is identified by its id, so
    the ordinary word "END" can have a separate id. Each `*_id` argument is also an attribute, and is None if the
    vocabulary has no such token.

    Args:
        tokens: The tokens, in id order.
        pad_id: The id of the padding token, PAD.
        start_id: The id of the token that starts a sequence, START.
        end_id: The id of the token that ends a sequence, END.
        unk_id: The id that replaces out-of-vocabulary tokens, UNK.
        mask_id: The id of the token for masked language modeling, MASK.

    Raises:
        Error: `tokens` is a single str or has an item that is not a valid str; or a special token's id is not an int in
            `range(len(tokens))`.
    """

    def __init__(
        self,
        tokens: Iterable[str],
        *,
        pad_id: int | None = None,
        start_id: int | None = None,
        end_id: int | None = None,
        unk_id: int | None = None,
        mask_id: int | None = None,
    ) -> None:
        self.tokens = Strings.from_texts(tokens)
        self.pad_id, self.start_id, self.end_id, self.unk_id = pad_id, start_id, end_id, unk_id
        self.mask_id = mask_id
        for name, token_id in self.special_token_ids.items():
            if token_id is not None and not (type(token_id) is int and 0 <= token_id < len(self)):
                raise Error(f"{name} is {token_id!r}, which is not a valid id in a vocabulary of {len(self):,} tokens.")

    @classmethod
    def with_special_tokens(cls, words: Iterable[str]) -> Vocabulary:
        """Returns a vocabulary of PAD, START, END and UNK, followed by `words` in order."""
        tokens = Strings.concatenate([Strings.from_texts(SPECIAL_TOKENS), Strings.from_texts(words)])
        return cls(tokens, pad_id=0, start_id=1, end_id=2, unk_id=3)

    @classmethod
    def from_tokens(cls, tokens: Iterable[str], min_count: int = 1, max_size: int | None = None) -> Vocabulary:
        """Builds a vocabulary by counting tokens.

        Args:
            tokens: The token occurrences to count. A str is treated as a sequence of characters.
            min_count: Tokens that occur fewer times than this are omitted.
            max_size: The maximum size, including the four special tokens. None means no limit.

        Returns:
            A vocabulary with PAD, START, END and UNK at ids 0 to 3, followed by the tokens in descending order of
            count. Ties are in code point order.

        Raises:
            Error: `min_count` is not an integer of at least 1, `max_size` is neither None nor an integer of at least 4,
                or a token is not a valid str.
        """
        check_integer("min_count", min_count, 1)
        if max_size is not None:
            check_integer("max_size", max_size, len(SPECIAL_TOKENS))
        word_counts, remaining = WordCounts(), iter(tokens)
        while chunk := list(islice(remaining, 1 << 16)):
            word_counts.add(Strings.from_texts(chunk))
        limit = None if max_size is None else max_size - len(SPECIAL_TOKENS)
        return cls.with_special_tokens(
            word_counts.words[rank_words(word_counts.words, word_counts.counts, min_count, limit)]
        )

    def with_mask(self, token: str = "MASK") -> Vocabulary:
        """Returns a copy of this vocabulary with `token` appended as the MASK special token."""
        tokens = Strings.concatenate([self.tokens, Strings.from_text(token)])
        return Vocabulary(tokens, **self.special_token_ids | {"mask_id": len(self)})

    @property
    def special_token_ids(self) -> dict[str, Any]:
        """`pad_id`, `start_id`, `end_id` and `unk_id` by name, each possibly None, and `mask_id` if it is set."""
        ids = {name: getattr(self, name) for name in SPECIAL_ID_NAMES}
        return ids if self.mask_id is None else ids | {"mask_id": self.mask_id}

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    @overload
    def __getitem__(self, index: int | np.integer) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | np.integer | slice) -> str | list[str]:
        """Returns the token of an id, as `id_to_token` does, or the list of tokens for a slice."""
        return self.tokens[index].tolist() if isinstance(index, slice) else self.id_to_token(cast(int, index))

    def __contains__(self, token: str) -> bool:
        return self.token_to_id(token) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        preview = ", ".join(map(quote_text, self[:8])) + (", ..." if len(self) > 8 else "")
        return f"<Vocabulary of {len(self):,}: {preview}>"

    def token_to_id(self, token: str) -> int | None:
        """Looks up the id of one token.

        Args:
            token: The token to look up. If an ordinary word has the same text as a special token, the word's id is
                returned.

        Returns:
            The id, or None if `token` is not in the vocabulary.

        Raises:
            Error: `token` is not a str, or has a lone surrogate.
        """
        token_id = int(self.find(Strings.from_text(token))[0])
        return token_id if token_id >= 0 else None

    def id_to_token(self, token_id: int) -> str:
        """Looks up the token of one id.

        Args:
            token_id: The id to look up, from 0 to `len(self) - 1`.

        Returns:
            The token's text.

        Raises:
            Error: `token_id` is not an integer, or is out of range.
        """
        if isinstance(token_id, str):
            raise Error(f"Expected an id, got the text {quote_text(token_id)}. For its id, call token_to_id.")
        return self.decode([token_id])[0]

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Converts tokens to ids.

        Args:
            tokens: The tokens to convert. A str is treated as a sequence of characters, not split into words.

        Returns:
            One id for each token. An out-of-vocabulary token gives `unk_id`, and so does the text of a special token
            unless it is also an ordinary word.

        Raises:
            Error: A token is not a valid str, or it needs `unk_id` and that is None.
        """
        words = Strings.from_texts(list(tokens))
        ids = self.find_words_or_unk(words)
        if self.unk_id is None and (ids < 0).any():
            raise Error(f"{quote_text(words[int(ids.argmin())])} is not in the vocabulary, which has no UNK.")
        return ids.tolist()

    def decode(self, ids: Iterable[int]) -> list[str]:
        """Converts ids to tokens.

        Args:
            ids: The ids, as a list, a 1-D array or a 1-D tensor.

        Returns:
            One token for each id, including special tokens.

        Raises:
            Error: `ids` is not one-dimensional, or an id is not an integer or is out of range.
        """
        return list(self.get_token_texts(ids))

    def get_token_texts(self, ids: Any) -> Sequence[str]:
        """Like `decode`, but may return any sequence. For a list, the lookup itself does most of the validation."""
        if type(ids) is list and len(ids) > 1 and type(ids[0]) is int:
            try:
                if min(ids) >= 0:
                    return itemgetter(*ids)(self._token_texts)
            except TypeError, ValueError, IndexError:
                pass
        return [self._token_texts[i] for i in self.validate_ids(ids)]

    def validate_ids(self, ids: Any) -> list[int]:
        """Returns a list, array or tensor of ids as a list. Raises Error unless all are integers in range."""
        if not (type(ids) is list and set(map(type, ids)) <= {int}):
            array = _to_id_array(ids)
            if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
                raise Error(f"Expected one row of integer ids, got {array.dtype} of shape {list(array.shape)}.")
            ids = array.tolist()
        if ids and not 0 <= min(ids) <= max(ids) < len(self):
            invalid_id = next(i for i in ids if not 0 <= i < len(self))
            raise Error(f"The id {invalid_id} is out of range: this vocabulary has ids 0 to {len(self) - 1:,}.")
        return ids

    @cached_property
    def _token_texts(self) -> list[str]:
        return self.tokens.tolist()

    def find(self, words: Strings) -> IdArray:
        """Returns the id of each word, or -1 if it is absent."""
        ids = self._index.find(words)
        if self.mask_id is not None:  # The index returns the last duplicate, but a word takes precedence over MASK.
            ids[ids == self.mask_id] = self._first_id_with_mask_text
        return ids

    @cached_property
    def _first_id_with_mask_text(self) -> int:
        return int(build_word_table([self.tokens[self.mask_id]]).find(self.tokens).argmax())

    def find_words(self, words: Strings, default_id: int = -1) -> IdArray:
        """Returns the id of each word of a text, or `default_id` if it is absent or only a special token."""
        ids = self.find(words)
        _replace_ids(ids, self._get_special_id_tuple(), default_id)
        return ids

    def _get_special_id_tuple(self) -> tuple[int, ...]:
        """Returns the ids of PAD, START, END, UNK and MASK for `_replace_ids`, with -1 for each that is unset."""
        ids = (self.pad_id, self.start_id, self.end_id, self.unk_id, self.mask_id)
        return tuple([-1 if token_id is None else token_id for token_id in ids])

    def get_lookup_arguments(self, ids: IdArray) -> tuple[Any, ...] | None:
        """Returns the arguments after `words` with which `look_up_words` writes `find_words_or_unk(words)` to `ids`.

        Returns None if there is no UNK, or if MASK has the same text as another token.
        """
        if self.unk_id is None or (self.mask_id is not None and self._first_id_with_mask_text != self.mask_id):
            return None
        return self._index.get_arrays(), allocate_probe_scratch(), ids, (self._get_special_id_tuple(), self.unk_id)

    def find_words_or_unk(self, words: Strings) -> IdArray:
        """Like `find_words`, with `unk_id` as the default id, or -1 if there is no UNK."""
        return self.find_words(words, -1 if self.unk_id is None else self.unk_id)

    def build_index(self) -> Vocabulary:
        """Builds the lookup table now instead of at the first lookup, and returns `self`."""
        self._index  # noqa: B018
        return self

    @cached_property
    def _index(self) -> WordTable:
        table = WordTable.from_token_list(self.tokens)
        self.tokens = table.words  # The same strings; sharing them frees one copy.
        return table

    def save(self, path: io.PathLike) -> None:
        """Writes the vocabulary as JSON, with the special token ids and the tokens in id order.

        Args:
            path: The local path or URL of the file. An existing file is replaced.

        Raises:
            StorageError: The file cannot be written.
        """
        io.write_bytes(path, self.to_json())

    @classmethod
    def load(cls, path: io.PathLike) -> Vocabulary:
        """Reads a vocabulary that `save` wrote.

        Args:
            path: The local path or URL of the JSON file.

        Returns:
            A vocabulary equal to the saved one.

        Raises:
            Error: The file is missing, or is not a saved vocabulary.
            StorageError: The filesystem fails while reading the file.
        """
        text = io.read_text(path)
        try:
            return cls.from_json(text)
        except (ValueError, TypeError, RecursionError, Error) as error:
            raise Error(f"{io.redact_path(path)} is not a vocabulary that tfpipe saved: {error}") from None

    def to_json(self) -> bytes:
        return b"".join(self.iter_json_chunks())

    def iter_json_chunks(self) -> Iterator[Any]:
        """Yields the contents of the file that `save` writes, as bytes-like chunks."""
        yield json.dumps(self.special_token_ids)[:-1].encode() + b', "tokens": ['
        yield from iter_json_items(self.tokens)
        yield b"\n]}\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Vocabulary:
        return cls(**json.loads(text))


def _to_id_array(ids: Any) -> Array:
    if hasattr(ids, "__array__"):
        return np.asarray(ids)
    if not np.iterable(ids):
        raise Error(f"Expected a list of ids, got a single {type(ids).__name__}. To decode one id, put it in a list.")
    items = list(ids)
    try:
        return np.asarray(items)
    except ValueError:
        raise Error("Expected one row of integer ids, got nested sequences of different lengths.") from None


@kernel
def _replace_ids(ids: IdArray, special_ids: tuple[int, ...], default_id: int) -> None:
    """Replaces each id that is negative or in `special_ids` with `default_id`, in place."""
    pad, start, end, unk, mask = special_ids
    for i in range(len(ids)):
        value = ids[i]
        is_special = (value == pad) | (value == start) | (value == end) | (value == unk) | (value == mask)
        ids[i] = default_id if is_special | (value < 0) else value


@inline_kernel
def look_up_words(
    words: TextArrays, table: WordTableArrays, scratch: UInt64Array, ids: IdArray, replace_arguments: Any
) -> int:
    """Writes the id of each word to `ids` and returns their number. See `Vocabulary.get_lookup_arguments`."""
    probe_words(words, i64(0), scratch, ids, table, i64(-1))
    _replace_ids(ids[: len(words.starts)], *replace_arguments)
    return len(words.starts)
