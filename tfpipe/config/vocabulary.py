"""The options that configure the vocabulary and the embedding matrix."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from tfpipe.config.tokenizer import TRAINABLE_TOKENIZERS, TokenizerOptions
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import (
    REQUIRED,
    Converted,
    OptionalPathOption,
    PathLike,
    PathOption,
    SourcesOption,
    StringsOption,
    option,
    options_class,
)
from tfpipe.io.lines import is_utf8
from tfpipe.text.encoder import Encoder
from tfpipe.text.normalizing.normalizers import normalize_text
from tfpipe.text.op import Tokenizer
from tfpipe.text.subwords.tokenizer import SubwordTokenizer
from tfpipe.text.training.trainers import SubwordTrainer
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS
from tfpipe.vectors.rows import MAX_DIM
from tfpipe.vectors.train_options import TRAINING_METHODS, parse_train_options


class KeyedVectors(Protocol):
    """gensim's class of that name. gensim is optional, so it cannot be imported for an annotation."""

    @property
    def index_to_key(self) -> object: ...


class TextVectorization(Protocol):
    """Keras's layer of that name. Keras is slow to import."""

    def get_vocabulary(self) -> object: ...


class ArrayLike(Protocol):
    def __array__(self) -> object: ...


@options_class
class VocabularyOptions(TokenizerOptions):
    text: SourcesOption = option((), "The corpus: files, globs or URLs; repeatable.", path=True, tables=True)
    output_dir: PathOption = option(REQUIRED, "The directory to write the dataset to.")
    overwrite: bool = option(False, "Replace a different dataset in that directory.")
    temp_dir: OptionalPathOption = option(None, "The directory for temporary files; by default, inside --output_dir.")
    vocab_file: OptionalPathOption = option(
        None,
        "A word list, with one word on each line in id order; or a subword model: a vocab.txt, a unigram.json or "
        ".model, or a tokenizer.json.",
        path=True,
    )
    # A build replaces it with a `FixedVocabulary`; see builder/word_list.py.
    vocab: Converted[Iterable[str] | TextVectorization | None, Any] = option(
        None, "In Python only: a list of words in id order, a Vocabulary, or a Keras TextVectorization layer."
    )
    min_count: int = option(1, "Words that occur less often in train are UNK.", minimum=1)
    max_vocab_size: int | None = option(
        None, "Keep the most frequent words; the size includes the four special tokens.", minimum=5
    )
    unk_token: str | None = option(None, "A word in the corpus or the word list that means UNK, such as <unk>.")
    start_token: str | None = option(None, "The token of a subword model or a word list that is START.")
    end_token: str | None = option(None, "The token that is END.")
    pad_token: str | None = option(None, "The token that is PAD.")
    mask_token: str | None = option(None, "The mask token. A new vocabulary gets it as its last id.")
    allow_special: StringsOption = option(
        (), "The special tokens of a subword model to recognize in text, with commas; or all, or none.", commas=True
    )
    vectors: Converted[PathLike | KeyedVectors | ArrayLike | None, Any] = option(
        None, "A word2vec, GloVe or fastText file, plain or compressed; or a .npy matrix for a word list.", path=True
    )
    vectors_encoding: str = option("utf-8", "The encoding of the words in the vector file.")
    ignore_vector_count: bool = option(False, "Accept a vector file whose header gives the wrong number of rows.")
    prune_vectors: bool = option(False, "Keep only the vectors of words that pass --min_count and --max_vocab_size.")
    add_missing_words: bool = option(False, "Add rows for words that pass those limits but have no vector.")
    distinct_specials: bool = option(False, "Give START, END and UNK random rows, for frozen embeddings.")
    train_vectors: str | None = option(None, "Train vectors on the train split.", choices=TRAINING_METHODS)
    train_options: Converted[str | Mapping[str, float] | None, str | None] = option(
        None, "gensim's parameters for --train_vectors, such as window=10,negative=5."
    )
    dim: int = option(100, "The dimension of trained vectors.", minimum=1)
    train_epochs: int | None = option(
        None, "Epochs of vector training; by default 5 to 200, by corpus size.", minimum=1
    )
    train_threads: int = option(1, "More threads train vectors faster, but not reproducibly.", minimum=1)
    seed: int = option(0, "The seed of the shuffle, and of random and trained vectors.")
    workers: int | None = option(
        None, "Threads; by default one for each core, within memory. Never changes the output.", minimum=1
    )

    def validate(self) -> None:
        super().validate()
        self._validate_word_list()
        has_vectors = self.vectors is not None
        is_utf8(self.vectors_encoding)  # Raises for an unknown encoding.
        vector_file_options = ("vectors_encoding", "ignore_vector_count", "prune_vectors", "add_missing_words")
        self.reject_unless(has_vectors, "needs --vectors", *vector_file_options)
        self.reject_unless(has_vectors or self.train_vectors, "needs --vectors or --train_vectors", "distinct_specials")
        self.reject_unless(self.train_vectors, "needs --train_vectors", "dim", "train_epochs", "train_threads")
        self.reject_unless(self.train_vectors, "needs --train_vectors", "train_options")
        parse_train_options(self.train_options, str(self.train_vectors))  # Raises for an invalid parameter.
        self.reject_unless(not has_vectors, "cannot be combined with --vectors", "train_vectors")
        subword_reason = "does not apply to a subword model, which keeps its own ids"
        self.reject_unless(not self.is_subword, subword_reason, "min_count", "vectors")
        self.reject_unless(
            self.has_word_list or (self.vocab_file is None and self.pretrained is None),
            subword_reason,
            "max_vocab_size",
        )
        corpus_options = ("prune_vectors", "add_missing_words", "min_count", "max_vocab_size", "train_vectors")
        self.reject_unless(self.text, "needs --text to count words in", *corpus_options)
        if self.unk_token is not None and self.unk_token.split() != [self.unk_token]:
            raise Error(f"--unk_token must be one word without whitespace; got {quote_text(self.unk_token)}.")
        self.reject_unless(
            self.is_subword, "needs a subword model, named by --pretrained or --tokenizer", "allow_special"
        )
        self.reject_unless(self.pretrained is None, "is taken from --pretrained", "mask_token")
        if self.mask_token is not None and not self.mask_token.strip():
            raise Error("--mask_token has an empty value. Pass the token's text, such as [MASK].")
        if self.word_limit == 0:
            raise Error("With --mask_token, --max_vocab_size must be at least 6.")
        if self.temp_dir == "":
            raise Error("--temp_dir has an empty value.")
        if self.dim > MAX_DIM:
            raise Error(f"--dim must be at most {MAX_DIM:,}; got {self.dim:,}.")

    def _validate_word_list(self) -> None:
        self.reject_unless(not self.is_subword, "needs a word tokenizer; a subword model keeps its own ids", "vocab")
        reason = "does not apply to a word list, which keeps all its words. To add more, see --extend_vocab"
        is_fixed = self.has_word_list and not getattr(self, "extend_vocab", False)
        self.reject_unless(not is_fixed, reason, "min_count", "max_vocab_size", "prune_vectors")
        special_tokens = "start_token", "end_token", "pad_token"
        has_tokens = self.is_subword or self.has_word_list or getattr(self, "reuse", None)
        self.reject_unless(has_tokens, "needs a subword tokenizer, or a word list in --vocab_file", *special_tokens)
        self.reject_unless(self.pretrained is None, "is taken from --pretrained", *special_tokens)

    @property
    def takes_vocab_file(self) -> bool:
        return True

    @property
    def has_word_list(self) -> bool:
        return self.vocab is not None or (self.vocab_file is not None and not self.is_subword)

    @property
    def trains_tokenizer(self) -> bool:
        return self.tokenizer in TRAINABLE_TOKENIZERS and self.vocab_file is None and self.max_vocab_size is not None

    def create_trainer(self) -> SubwordTrainer:
        return self.create_sized_trainer(self.max_vocab_size or 0, self.mask_token)

    @property
    def size_without_mask(self) -> int | None:
        """--max_vocab_size minus the id of --mask_token, if any; None if the size is unlimited."""
        return self.max_vocab_size and self.max_vocab_size - (self.mask_token is not None)

    @property
    def word_limit(self) -> int | None:
        """The maximum number of corpus words in a word vocabulary, or None if it is unlimited."""
        if self.size_without_mask is None or self.is_subword:
            return None
        return self.size_without_mask - len(SPECIAL_TOKENS)

    @property
    def limits_words(self) -> bool:
        """Whether the vocabulary holds only words that pass the limits or are listed, instead of all of --vectors."""
        return self.has_word_list or self.prune_vectors or self.min_count > 1 or self.word_limit is not None

    def create_encoder(self, tokenizer: Tokenizer) -> Encoder:
        normalizers = self.create_normalizers()
        unk_token = self.unk_token and normalize_text(normalizers, self.unk_token)  # Matched against normalized text.
        if unk_token is not None and unk_token.split() != [unk_token]:
            raise Error(f"--replace turns the --unk_token into {quote_text(unk_token)}, which is not one word.")
        return Encoder(normalizers, tokenizer, unk_token, self._get_allowed_special_tokens(tokenizer))

    def _get_allowed_special_tokens(self, tokenizer: Tokenizer) -> list[str]:
        if self.allow_special == ("all",) and isinstance(tokenizer, SubwordTokenizer):
            return [tokenizer.vocab[token_id] for token_id in tokenizer.special_ids]
        return [] if self.allow_special == ("none",) else list(self.allow_special)
