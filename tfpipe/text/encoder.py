"""The text-to-ids pipeline that a dataset stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import IdArray, kernel
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans, as_list, check_text
from tfpipe.text.alignment import AlignedPieces, Aligner, align_around_matches
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.normalizing.normalizers import (
    CaseFold,
    LowerASCII,
    Normalizer,
    NormalizeUTF8,
    RegexReplace,
    normalize_block,
    normalize_text,
)
from tfpipe.text.normalizing.offsets import align_normalized
from tfpipe.text.op import TextOp, Tokenizer
from tfpipe.text.sentencepiece import SentencePieceTokenizer
from tfpipe.text.spans import TextArrays, get_gaps, interleave_matches
from tfpipe.text.splitting.char_classes import (
    allocate_split_buffers,
    get_whitespace_classes,
    split_by_classes,
    split_into_buffers,
)
from tfpipe.text.splitting.splitters import (
    JiebaTokenizer,
    RegexTokenizer,
    Splitter,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from tfpipe.text.subwords.single_text import MAX_BYTES, SingleTextEncoder
from tfpipe.text.subwords.tokenizer import BlockEncoder, SubwordTokenizer
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.wordpiece.keras_hub import KerasWordPieceTokenizer
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer
from tfpipe.text.words.table import build_word_table
from tfpipe.text.words.vocabulary import Vocabulary, look_up_words

TOKENIZERS: dict[str, Any] = {
    "whitespace": WhitespaceTokenizer,
    "char": UnicodeCharTokenizer,
    "script": UnicodeScriptTokenizer,
    "regex": RegexTokenizer,
    "jieba": JiebaTokenizer,
    "wordpiece": WordPieceTokenizer,
    "unigram": UnigramTokenizer,
    "huggingface": HuggingFaceTokenizer,
}
_OPS: dict[str, Any] = TOKENIZERS | {
    "normalize": NormalizeUTF8,
    "casefold": CaseFold,
    "lower_ascii": LowerASCII,
    "replace": RegexReplace,
    "sentencepiece": SentencePieceTokenizer,  # Only --pretrained creates this one and the next.
    "keras_wordpiece": KerasWordPieceTokenizer,
}
_EncodeTextFunction = Callable[[str], list[int] | None]


@dataclass(frozen=True)
class Encoder:
    """Applies `normalizers` in order, then `tokenizer`.

    Attributes:
        unk_token: A word that is encoded as the unknown token wherever whitespace delimits it.
        allow_special: The special tokens of a subword model that are encoded as their ids where a text contains them.
    """

    normalizers: Sequence[Normalizer]
    tokenizer: Tokenizer
    unk_token: str | None = None
    allow_special: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "allow_special", tuple(sorted(set(as_list(self.allow_special)))))
        if isinstance(self.tokenizer, SubwordTokenizer):
            self.tokenizer.resolve_special_tokens(self.allow_special)
        elif self.allow_special:
            raise Error("--allow_special needs a subword model; other tokenizers match no special tokens in text.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Omits the word caches from the pickle.
        return Encoder, (self.normalizers, self.tokenizer, self.unk_token, self.allow_special)

    @property
    def is_subword(self) -> bool:
        return isinstance(self.tokenizer, SubwordTokenizer)

    @property
    def subword_tokenizer(self) -> SubwordTokenizer | None:
        """The tokenizer if it has its own vocabulary; None if a build counts one."""
        return self.tokenizer if isinstance(self.tokenizer, SubwordTokenizer) else None

    @property
    def keeps_listed_tokens(self) -> bool:
        """Whether each item in a list of tokens is one token. Any other tokenizer than the default splits the items."""
        return isinstance(self.tokenizer, WhitespaceTokenizer)

    def normalize(self, texts: Strings) -> Strings:
        return normalize_block(self.normalizers, texts)

    def create_block_encoder(
        self, get_word_ids: Callable[[Strings], IdArray], *, is_split_into_words: bool = False
    ) -> BlockEncoder:
        """Returns a function that encodes a block of normalized texts.

        Args:
            get_word_ids: Maps tokens to ids. It is unused for a subword model, which has its own vocabulary.
            is_split_into_words: If True, each text is one word of a sentence. See
                `SubwordTokenizer.create_block_encoder`.
        """
        if isinstance(self.tokenizer, SubwordTokenizer):
            encode_subwords = self._split_word_encoder if is_split_into_words else self._subword_encoder
            return self._wrap_with_unk_token(encode_subwords, self.tokenizer.vocab.unk_id)

        def encode(texts: Strings) -> Ragged:
            tokens, row_splits = self.tokenizer.tokenize_block(texts)
            return Ragged(get_word_ids(tokens), row_splits)

        if self.unk_token is None or isinstance(self.tokenizer, WhitespaceTokenizer):
            return encode
        return self._wrap_with_unk_token(encode, int(get_word_ids(Strings.from_text(self.unk_token))[0]))

    def create_aligner(self, get_word_ids: Callable[[Strings], IdArray]) -> Aligner:
        """Returns a function that normalizes and encodes texts, and gives each token's byte range in the original."""

        def align_words(texts: Strings) -> AlignedPieces:
            tokens, row_splits = self.tokenizer.tokenize_block(texts)
            return AlignedPieces(Ragged(get_word_ids(tokens), row_splits), tokens.starts, tokens.ends)

        subwords = self.subword_tokenizer
        align = subwords.create_aligner(self.allow_special) if subwords else align_words
        if self.unk_token is not None:
            unk_id = subwords.vocab.unk_id if subwords else get_word_ids(Strings.from_text(self.unk_token))[0]
            align = partial(align_around_matches, _create_word_finder({self.unk_token: int(unk_id or 0)}), align)
        return partial(align_normalized, self.normalizers, align)

    @cached_property
    def _subword_encoder(self) -> BlockEncoder:
        """The block encoder, cached so that each thread's word cache is shared by all of its tasks."""
        return cast(SubwordTokenizer, self.tokenizer).create_block_encoder(self.allow_special)

    @cached_property
    def _split_word_encoder(self) -> BlockEncoder:
        return cast(SubwordTokenizer, self.tokenizer).create_block_encoder(self.allow_special, is_split_into_words=True)

    def _wrap_with_unk_token(self, encode: BlockEncoder, unk_id: int | None) -> BlockEncoder:
        """Returns an encoder like `encode` that maps the word `unk_token`, if that is set, to `unk_id`."""
        if self.unk_token is None:
            return encode
        if unk_id is None:
            raise Error("--unk_token needs a tokenizer that has an unknown piece, and this one has none.")
        return wrap_with_reserved_words({self.unk_token: unk_id}, encode)

    def encode(self, texts: Strings, vocab: Vocabulary, *, is_split_into_words: bool = False) -> Ragged:
        """Normalizes and encodes `texts`, giving the ids that a build with `vocab` stores."""
        encode = self.create_block_encoder(vocab.find_words_or_unk, is_split_into_words=is_split_into_words)
        return encode(self.normalize(texts))

    def encode_text(self, text: str, vocab: Vocabulary) -> list[int]:
        """Encodes one text as `encode` does. Normalizing a str is faster than normalizing a block of one."""
        text = normalize_text(self.normalizers, text)
        if id(vocab) not in self._single_encoders:
            # The reference to `vocab` prevents another object from reusing its id().
            self._single_encoders[id(vocab)] = vocab, self._create_single_encoder(vocab)
        encode_single = self._single_encoders[id(vocab)][1]
        if encode_single and (ids := encode_single(text)) is not None:
            return ids
        return self.create_block_encoder(vocab.find_words_or_unk)(Strings.from_text(text)).values.tolist()

    @cached_property
    def _single_encoders(self) -> dict[int, tuple[Vocabulary, _EncodeTextFunction | None]]:
        return {}

    def _create_single_encoder(self, vocab: Vocabulary) -> _EncodeTextFunction | None:
        """Returns the fast path for one normalized text, or None if this configuration has none."""
        tokenizer = self.tokenizer
        if isinstance(tokenizer, SubwordTokenizer):
            return tokenizer.encode if self.unk_token is None and not self.allow_special else None
        if self.unk_token is not None or not isinstance(tokenizer, Splitter) or tokenizer.classes is None:
            return None
        classes = tokenizer.classes
        if vocab.get_lookup_arguments(np.empty(0, np.int32)) is None:
            return None

        def allocate_arguments() -> tuple[tuple[Any, ...], IdArray]:
            ids = np.empty(MAX_BYTES, np.int32)
            return ((classes, *allocate_split_buffers(MAX_BYTES, 1)), vocab.get_lookup_arguments(ids)), ids

        encode_single = SingleTextEncoder(_encode_single_text, allocate_arguments)
        return lambda text: encode_single(check_text(text))

    def decode(self, ids: Sequence[int], vocab: Vocabulary) -> str:
        if isinstance(self.tokenizer, SubwordTokenizer):
            return self.tokenizer.decode(ids)
        return self.tokenizer.detokenize(vocab.get_token_texts(ids))

    def to_config(self) -> dict[str, Any]:
        normalizers = [_serialize_op(normalizer) for normalizer in self.normalizers]
        config = {"normalizers": normalizers, "unk_token": self.unk_token, "tokenizer": _serialize_op(self.tokenizer)}
        return config | {"allow_special": list(self.allow_special)} if self.allow_special else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Encoder:
        normalizers, tokenizer = list(map(_deserialize_op, config["normalizers"])), _deserialize_op(config["tokenizer"])
        return cls(normalizers, tokenizer, config["unk_token"], config.get("allow_special", ()))


@kernel
def _encode_single_text(text: TextArrays, split_arguments: Any, lookup_arguments: Any) -> int:
    """Splits `text` into words, writes their ids to the buffer in `lookup_arguments` and returns their count."""
    return look_up_words(split_into_buffers(text, *split_arguments), *lookup_arguments)


def _serialize_op(op: TextOp) -> dict[str, Any]:
    return {"op": next(name for name, op_type in _OPS.items() if type(op) is op_type), "config": op.to_config()}


def _deserialize_op(entry: dict[str, Any]) -> Any:
    return _OPS[entry["op"]].from_config(entry["config"])


def wrap_with_reserved_words(ids_by_word: dict[str, int], encode: BlockEncoder) -> BlockEncoder:
    """Returns an encoder that maps the whitespace-delimited words in `ids_by_word`, and passes the rest to `encode`."""
    find_words = _create_word_finder(ids_by_word)

    def encode_with_reserved_words(texts: Strings) -> Ragged:
        matches, ids = find_words(texts)
        return interleave_matches(encode(get_gaps(texts, matches).tokens), ids) if len(ids.values) else encode(texts)

    return encode_with_reserved_words


def _create_word_finder(ids_by_word: dict[str, int]) -> Callable[[Strings], tuple[TokenSpans, Ragged]]:
    """Returns a function that gives the spans and the ids of the whitespace-delimited words in `ids_by_word`."""
    table, reserved_ids = build_word_table(ids_by_word), np.array(list(ids_by_word.values()), np.int32)

    def find_words(texts: Strings) -> tuple[TokenSpans, Ragged]:
        words = split_by_classes(texts, get_whitespace_classes())
        indices = table.find(words.tokens)
        matches = words.filter_tokens(indices >= 0)
        return matches, Ragged(reserved_ids[indices[indices >= 0]], matches.row_splits)

    return find_words
