"""The options that configure normalization and tokenization."""

from tfpipe.config.pretrained import PretrainedOption
from tfpipe.core.errors import Error
from tfpipe.core.options import OptionalPathOption, StringsOption, option, options_class
from tfpipe.readers.options import ReadOptions
from tfpipe.text import (
    HuggingFaceTokenizer,
    RegexReplace,
    RegexTokenizer,
    UnicodeScriptTokenizer,
    UnigramTokenizer,
    WordPieceTokenizer,
)
from tfpipe.text.encoder import TOKENIZERS
from tfpipe.text.normalizing.normalizers import NORMALIZERS, Normalizer, create_normalizer
from tfpipe.text.op import Tokenizer
from tfpipe.text.training.trainers import BytePairTrainer, SubwordTrainer, UnigramTrainer, WordPieceTrainer

TRAINABLE_TOKENIZERS = ("bpe", "wordpiece", "unigram")
SUBWORD_TOKENIZERS = (*TRAINABLE_TOKENIZERS, "huggingface")


@options_class
class TokenizerOptions(ReadOptions):
    normalize: str = option("nfc", "Normalization before tokenizing. A subword model has its own.", choices=NORMALIZERS)
    replace: StringsOption = option((), "A pattern to replace after normalizing; repeatable, applied in order.")
    replace_with: StringsOption = option((), r"The replacement for each --replace; \1 is its first group.")
    tokenizer: str = option(
        "whitespace",
        "The tokenizer type. With --max_vocab_size, bpe, wordpiece and unigram are trained.",
        choices=(*TOKENIZERS, "bpe"),
    )
    vocab_file: OptionalPathOption = option(
        None, "The model: a vocab.txt, a unigram.json or .model, or a tokenizer.json.", path=True
    )
    pretrained: PretrainedOption = option(
        None,
        "A Hugging Face model's name or directory, or a keras-hub preset's directory, for its tokenizer, special "
        "tokens, chat template and static embeddings. In Python, also a tokenizer of either library.",
        path=True,
    )
    delim_pattern: str | None = option(None, "regex tokenizer: the pattern of the delimiters.")
    keep_delim_pattern: str = option("", "regex tokenizer: the delimiters that are tokens too.")
    keep_whitespace: bool = option(False, "script tokenizer: runs of whitespace are tokens too.")
    lower_case: bool | None = option(None, "wordpiece tokenizer: by default, only for an uncased --vocab_file.")

    def validate(self) -> None:
        super().validate()
        tokenizer = self.tokenizer
        self.reject_explicit_if(self.pretrained is not None, "is taken from --pretrained", "tokenizer", "vocab_file")
        self.reject_unless(self.takes_vocab_file, "needs --tokenizer=wordpiece, unigram or huggingface", "vocab_file")
        self.reject_unless(tokenizer == "regex", "needs --tokenizer=regex", "delim_pattern", "keep_delim_pattern")
        self.reject_unless(tokenizer == "script", "needs --tokenizer=script", "keep_whitespace")
        self.reject_unless(tokenizer == "wordpiece", "needs --tokenizer=wordpiece", "lower_case")
        reason = "does not apply to a subword model, which has its own normalizer"
        self.reject_explicit_if(self.is_subword and self.normalize != "none", reason, "normalize")
        if tokenizer == "regex" and not self.delim_pattern:
            raise Error(r"--tokenizer=regex needs --delim_pattern, such as '[\s\p{P}]'.")
        if len(self.replace) != len(self.replace_with):
            counts = f"got {len(self.replace)} and {len(self.replace_with)}"
            raise Error(f"Each --replace needs one --replace_with, which may be empty; {counts}.")

    @property
    def is_subword(self) -> bool:
        return self.tokenizer in SUBWORD_TOKENIZERS or self.pretrained is not None

    @property
    def takes_vocab_file(self) -> bool:
        return self.is_subword

    def get_word_normalizer(self) -> Normalizer | None:
        """Returns the normalizer that --normalize selects, or None for a subword model, which has its own."""
        return None if self.is_subword else create_normalizer(self.normalize)

    def create_normalizers(self) -> list[Normalizer]:
        replacements = map(RegexReplace, self.replace, self.replace_with, strict=True)
        return [normalizer for normalizer in (self.get_word_normalizer(), *replacements) if normalizer]

    def create_tokenizer(self) -> Tokenizer:
        if self.pretrained is not None:
            from tfpipe.pretrained.model import PretrainedModel  # Jinja is slow to import.

            return PretrainedModel.load(self.pretrained).tokenizer
        if not self.is_subword:
            if self.delim_pattern:
                return RegexTokenizer(self.delim_pattern, self.keep_delim_pattern)
            if self.keep_whitespace:
                return UnicodeScriptTokenizer(keep_whitespace=True)
            return TOKENIZERS[self.tokenizer]()
        if self.vocab_file is None:
            is_trainable = self.tokenizer in TRAINABLE_TOKENIZERS
            training_hint = ", or --max_vocab_size to train a model in a build" if is_trainable else ""
            raise Error(f"--tokenizer={self.tokenizer} needs --vocab_file{training_hint}.")
        if self.tokenizer == "wordpiece":
            return WordPieceTokenizer.from_file(self.vocab_file, self.lower_case)
        if self.tokenizer == "unigram":
            return UnigramTokenizer.from_file(self.vocab_file)
        tokenizer = HuggingFaceTokenizer.from_file(self.vocab_file)
        if self.tokenizer == "bpe" and (model_type := tokenizer.spec.model_type) != "BPE":
            raise Error(f"--vocab_file holds a {model_type} model, not BPE. Pass --tokenizer=huggingface.")
        return tokenizer

    def create_sized_trainer(self, vocab_size: int, mask_token: str | None) -> SubwordTrainer:
        if self.tokenizer == "wordpiece":
            return WordPieceTrainer(vocab_size, mask_token, bool(self.lower_case))
        return (BytePairTrainer if self.tokenizer == "bpe" else UnigramTrainer)(vocab_size, mask_token)
