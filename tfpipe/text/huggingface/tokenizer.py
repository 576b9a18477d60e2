"""The public tokenizer for a tokenizer.json."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.text.alignment import AlignedPieces, Aligner
from tfpipe.text.huggingface.library import LibraryPipeline
from tfpipe.text.huggingface.native import NativePipeline
from tfpipe.text.huggingface.recognition import NativeComponents, UnsupportedFeatureError, build_components
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.normalizing.charmap import MARKER
from tfpipe.text.subwords.tokenizer import BlockEncoder, SubwordTokenizer, build_subword_vocabulary
from tfpipe.text.subwords.word_cache import WordCache

_BYTE_LEVEL_WHITESPACE = ("Ġ", "ĉ", "Ċ", "č")  # Space, tab, LF and CR.


class HuggingFaceTokenizer(SubwordTokenizer):
    """A subword tokenizer defined by a Hugging Face `tokenizer.json`.

    The file's padding, truncation and post-processor are disabled, so no special tokens are added. A file with a
    component that tfpipe does not implement runs in the tokenizers library, without offsets or `as_tf`. The attribute
    `vocab` is the `Vocabulary`, and `special_ids` lists the ids of all special tokens.

    Args:
        tokenizer_json: The contents of the file. For a path, use `from_file`.
        roles: The special token ids, under the keys "pad_id", "start_id", "end_id", "unk_id" and "mask_id". "unk_id"
            defaults to the file's unknown token. Any of the first four that is still missing is inferred from
            conventional names such as `[PAD]` and `</s>`.
        like_transformers: If True, the ids match transformers 5 instead of tokenizers 1.0. The two differ on ties
            between Unigram segmentations, and on some characters that are newer than Unicode 9.

    Raises:
        Error: `tokenizer_json` or `roles` is invalid; or the file needs the `huggingface` extra, which is not
            installed.
    """

    def __init__(
        self, tokenizer_json: str, roles: dict[str, int | None] | None = None, like_transformers: bool = False
    ) -> None:
        self._json, self._roles = tokenizer_json, roles
        try:
            self.spec = spec = TokenizerSpec(tokenizer_json, like_transformers)
            self.special_ids = spec.special_ids
            if not roles or spec.unk_id is not None:  # "unk_id" is the only one that a tokenizer.json defines.
                roles = {"unk_id": spec.unk_id} | (roles or {})
            self.vocab = build_subword_vocabulary(Strings.from_texts(spec.tokens), self.special_ids, **roles)
            self.pipeline = self.create_pipeline(frozenset())
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise Error(f"this is not a valid tokenizer.json ({type(error).__name__}: {error}).") from None

    def create_pipeline(
        self, allowed_ids: frozenset[int], *, is_split_into_words: bool = False
    ) -> NativePipeline | LibraryPipeline:
        """Returns a pipeline that matches the special tokens in `allowed_ids`; a native one if the file allows."""
        try:
            return NativePipeline(self.spec, self._components, allowed_ids, is_split_into_words)
        except UnsupportedFeatureError as error:
            return LibraryPipeline(self.spec, str(error), allowed_ids, is_split_into_words)

    @cached_property
    def _components(self) -> NativeComponents:
        return build_components(self.spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._json, self._roles, self.spec.like_transformers)

    @classmethod
    def from_file(cls, path: io.PathLike, like_transformers: bool = False) -> Self:
        """Loads a tokenizer from a file.

        Args:
            path: The local path or URL of a `tokenizer.json`.
            like_transformers: If True, the ids match transformers 5 instead of tokenizers 1.0.

        Returns:
            A tokenizer with the file's ids.

        Raises:
            Error: The file is missing or invalid; or it needs the `huggingface` extra, which is not installed.
            StorageError: The filesystem fails while reading the file.
        """
        text = io.read_text(path)
        try:
            return cls(text, like_transformers=like_transformers)
        except Error as error:
            raise Error(f"{io.redact_path(path)}: {error}") from None

    def create_block_encoder(
        self, allow_special: Iterable[str] = (), *, is_split_into_words: bool = False
    ) -> BlockEncoder:
        cache, allowed_ids = WordCache(), self.resolve_special_tokens(allow_special)
        pipeline = self.pipeline
        if allowed_ids or is_split_into_words:
            pipeline = self.create_pipeline(allowed_ids, is_split_into_words=is_split_into_words)
        return lambda texts: pipeline.encode(texts, cache)

    def encode(self, text: str) -> list[int]:
        return self.pipeline.encode_text(text)

    def encode_block(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        return self.pipeline.encode(texts, cache)

    def create_aligner(self, allow_special: Iterable[str] = ()) -> Aligner:
        allowed_ids = self.resolve_special_tokens(allow_special)
        return (self.create_pipeline(allowed_ids) if allowed_ids else self.pipeline).align

    def align(self, texts: Strings) -> AlignedPieces:
        return self.pipeline.align(texts)

    def decode(self, ids: Iterable[int]) -> str:
        return self.pipeline.decode(self.vocab.validate_ids(ids))

    def detokenize(self, tokens: Sequence[str]) -> str:
        return self.decode(self.find_piece_ids(tokens))

    def count_dropped_bytes(self, texts: Strings) -> IntArray:
        return self.pipeline.count_dropped_bytes(texts)

    def get_word_start_mask(self) -> BoolArray:
        """Returns whether each id starts a word. If no piece marks a word boundary, every id does."""
        spec = self.spec
        tokens = spec.tokens
        if prefix := spec.model.get("continuing_subword_prefix"):
            starts = np.array([not token.startswith(prefix) for token in tokens])
        else:
            word_prefixes = _BYTE_LEVEL_WHITESPACE if spec.is_byte_level else MARKER
            starts = np.array([token.startswith(word_prefixes) for token in tokens])
        if not starts.any():
            return ~starts
        starts[[*self.special_ids, *(token.id for token in spec.added_tokens)]] = True
        return starts

    def to_config(self) -> dict[str, Any]:
        options = {"roles": self._roles, "like_transformers": self.spec.like_transformers}
        return {"tokenizer_json": self._json} | {name: value for name, value in options.items() if value}
