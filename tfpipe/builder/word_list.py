"""Resolves --vocab_file or `vocab=` for a word tokenizer, once, before a build starts."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import xxhash

from tfpipe import io
from tfpipe.builder import text_vectorization
from tfpipe.builder.options import BuildOptions
from tfpipe.core.errors import Error
from tfpipe.core.kernels import FloatArray
from tfpipe.text.normalizing.normalizers import Normalizer
from tfpipe.text.words.vocabulary import Vocabulary
from tfpipe.text.words.word_list import WordList

_TOKENIZER_OPTIONS = ("normalize", "replace", "tokenizer", "pad_token", "unk_token")


@dataclass(frozen=True, eq=False)
class FixedVocabulary:
    """The resolved value of the option `vocab`. It is part of the options that every task receives."""

    words_checksum: str
    vocab_json: bytes | None = None  # None under --reuse, where the list is only compared with the stored one.
    sequence_length: int | None = None  # The output_sequence_length of a TextVectorization.
    matrix: FloatArray | None = None  # From --vectors, if that has rows by id instead of by word.

    def load_vocabulary(self) -> Vocabulary:
        assert self.vocab_json is not None
        return Vocabulary.from_json(self.vocab_json)

    def to_setting(self) -> dict[str, Any]:
        """Returns what the manifest stores, which makes the words and the matrix part of the fingerprint."""
        matrix_checksum = None if self.matrix is None else xxhash.xxh3_64_hexdigest(self.matrix.data)
        return {"words": self.words_checksum, "sequence_length": self.sequence_length, "matrix": matrix_checksum}


def resolve_word_list(options: BuildOptions) -> BuildOptions:
    """Returns the options with any word list as a `FixedVocabulary` in `vocab`, and with a layer's tokenizer."""
    if not options.has_word_list:
        if _is_matrix(options.vectors):
            raise Error("--vectors is a matrix without words. Pass the word of each row as --vocab_file or --vocab.")
        return options
    if options.vocab is not None and options.vocab_file is not None:
        raise Error("--vocab and --vocab_file cannot both give the word list.")
    source, sequence_length = options.vocab, None
    if is_layer := text_vectorization.is_vectorization_layer(source):
        options.reject_explicit_if(True, "is taken from the TextVectorization", *_TOKENIZER_OPTIONS)
        options = options.with_values(**text_vectorization.get_layer_options(source))
        sequence_length = source.get_config()["output_sequence_length"]
    word_list, special_ids = _read_words(options)
    checksum = xxhash.xxh3_64_hexdigest(Vocabulary(word_list.words).to_json())
    matrix = _read_matrix(options, word_list) if _is_matrix(options.vectors) else None
    options = options if matrix is None else options.with_values(vectors=None)
    if options.reuse is not None:
        return options.with_values(vocab=FixedVocabulary(checksum, None, sequence_length, matrix))

    named_tokens = {f"{name}_id": getattr(options, f"{name}_token") for name in ("pad", "start", "end", "unk", "mask")}
    vocab = word_list.create_vocabulary(named_tokens, special_ids)
    if is_layer:
        encoder = options.create_encoder(options.create_tokenizer())
        text_vectorization.check_layer_ids(source, encoder, word_list.create_vocabulary({}, special_ids))
    else:
        vocab = _normalize_vocabulary(vocab, options.get_word_normalizer())
    if None in (vocab.start_id, vocab.end_id):
        reason = f"needs --start_token and --end_token, two words of {word_list.name} that begin and end a target"
        options.reject_unless(False, reason, "target", "target_field", "chosen_field")
    return options.with_values(vocab=FixedVocabulary(checksum, vocab.to_json(), sequence_length, matrix))


def _read_words(options: BuildOptions) -> tuple[WordList, dict[str, int] | None]:
    """Returns the words and, if their source declares them, the ids of the special tokens."""
    source = options.vocab
    if text_vectorization.is_vectorization_layer(source):
        return text_vectorization.read_layer_words(source), text_vectorization.LAYER_SPECIAL_IDS
    if source is not None:
        return WordList.from_iterable(source), source.special_token_ids if isinstance(source, Vocabulary) else None
    path = str(options.vocab_file)
    if path.lower().endswith((".json", ".model")):
        raise Error(
            f"{io.redact_path(path)} is not a list with one word on each line. For a subword model, pass "
            "--tokenizer=huggingface or --tokenizer=unigram; for a dataset's vocabulary, --reuse."
        )
    word_list = WordList.from_file(path, keep_whitespace=" " in options.create_tokenizer().tokenize("a b"))
    if word_list.has_word_pieces and not options.get_explicit("tokenizer"):
        raise Error(
            f"{word_list.name} has pieces that start with ##, so it needs --tokenizer=wordpiece. To match them as "
            "whole words, pass --tokenizer=whitespace."
        )
    return word_list, None


def _is_matrix(vectors: object) -> bool:
    return vectors.lower().endswith(".npy") if isinstance(vectors, str) else hasattr(vectors, "__array__")


def _read_matrix(options: BuildOptions, word_list: WordList) -> FloatArray:
    """Returns the array or .npy file in --vectors. Raises unless it has a finite row for each word."""
    word_options = ("vectors_encoding", "ignore_vector_count", "add_missing_words", "distinct_specials")
    options.reject_unless(False, "does not apply to a matrix, which has a row for every id", *word_options)
    source, name = options.vectors, "--vectors"
    if isinstance(source, str):
        name = io.redact_path(source)
        try:
            source = np.lib.format.read_array(BytesIO(io.read_bytes(source)), allow_pickle=False)
        except ValueError as error:
            raise Error(f"{name} is not a NumPy file of numbers: {error}") from None
    array = np.asarray(source)
    if array.ndim != 2 or not array.size or not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise Error(f"{name} must be a matrix of numbers; got {array.dtype} of shape {list(array.shape)}.")
    if len(array) != len(word_list.words):
        hint = " If its last rows are unused, remove them." if len(array) > len(word_list.words) else ""
        raise Error(
            f"{name} has {len(array):,} rows; expected {len(word_list.words):,}, one for each word of the vocabulary, "
            f"including the special tokens.{hint}"
        )
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(array, np.float32)
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise Error(f"{name} has a value that is not a finite float32 in the row of id {is_finite.argmin():,}.")
    return matrix


def _normalize_vocabulary(vocab: Vocabulary, normalizer: Normalizer | None) -> Vocabulary:
    """Returns `vocab` with its words normalized as the texts are, so that they can match. No id changes.

    A word stays as it is if its normal form is empty or belongs to another id.
    """
    if normalizer is None:
        return vocab
    words, special_ids = list(vocab), set(vocab.special_token_ids.values())
    used_words = {"", *words}
    for word_id, normalized in enumerate(normalizer.batch(vocab.tokens)):
        if normalized not in used_words and word_id not in special_ids:
            words[word_id] = normalized
            used_words.add(normalized)
    return Vocabulary(words, **vocab.special_token_ids)
