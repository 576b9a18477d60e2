"""Reports the line breaks and indentation that a Unigram model's normalizer collapses."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tfpipe.core.formatting import format_count
from tfpipe.core.kernels import BoolArray
from tfpipe.core.strings import Strings
from tfpipe.storage.manifest import Manifest
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.subwords.tokenizer import SubwordTokenizer
from tfpipe.text.unigram.tokenizer import UnigramTokenizer

COLLAPSED_WHITESPACE = "collapsed_whitespace"  # The name of a counter of documents.
_PROBES = ("\ta\n  a", "a a")


def find_collapsed_whitespace(tokenizer: SubwordTokenizer, texts: Strings) -> BoolArray:
    """Returns whether each text has an inner line break or is indented, if `tokenizer` collapses those."""
    is_unigram = isinstance(tokenizer, UnigramTokenizer)
    if not is_unigram or len(set(map(tuple, tokenizer.split_words(Strings.from_texts(_PROBES)).to_list()))) > 1:
        return np.zeros(len(texts), np.bool_)
    stripped = strip_whitespace(texts)
    indent_sizes = np.where(stripped.sizes > 0, stripped.starts - texts.starts, 0)
    is_indented = indent_sizes > 0
    # One leading space is common in tokenized corpora, and is no indentation.
    is_indented[is_indented] = (indent_sizes[is_indented] > 1) | (texts.data[texts.starts[is_indented]] != ord(" "))
    return is_indented | (_get_line_break_matcher().find(stripped)[1].lengths > 0)


@cache
def _get_line_break_matcher() -> LiteralMatcher:
    return LiteralMatcher([LiteralToken("\n")])


def collect_whitespace_notes(manifest: Manifest) -> Iterator[str]:
    if document_count := manifest.sum_counter(COLLAPSED_WHITESPACE):
        yield (
            f"The Unigram model collapses the line breaks or indentation of {format_count(document_count, 'document')}"
            ", so decoding cannot restore them. To keep them, train with --tokenizer=bpe and --max_vocab_size."
        )
