"""Normalizers, tokenizers and vocabularies. They work without a build and without TensorFlow."""

from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.normalizing.normalizers import CaseFold, NormalizeUTF8, RegexReplace
from tfpipe.text.splitting.splitters import (
    JiebaTokenizer,
    RegexTokenizer,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer
from tfpipe.text.words.vocabulary import Vocabulary

__all__ = [
    "CaseFold",
    "HuggingFaceTokenizer",
    "JiebaTokenizer",
    "NormalizeUTF8",
    "RegexReplace",
    "RegexTokenizer",
    "UnicodeCharTokenizer",
    "UnicodeScriptTokenizer",
    "UnigramTokenizer",
    "Vocabulary",
    "WhitespaceTokenizer",
    "WordPieceTokenizer",
]
