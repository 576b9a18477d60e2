"""Splits keyword cells into lists of keywords."""

from collections.abc import Iterable

import numpy as np

from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.normalizing.normalizers import create_normalizer
from tfpipe.text.splitting.patterns import escape_literal
from tfpipe.text.splitting.splitters import RegexTokenizer, WhitespaceTokenizer
from tfpipe.text.splitting.whitespace import strip_whitespace


class KeywordSplitter:
    """Splits at `separator` (whitespace if None), then normalizes and strips each keyword."""

    def __init__(self, separator: str | None, normalize: str) -> None:
        self.splitter = WhitespaceTokenizer() if separator is None else RegexTokenizer(escape_literal(separator))
        self.normalizer = create_normalizer(normalize)

    def __call__(self, keywords: Strings | TokenSpans) -> TokenSpans:
        """Returns the non-empty keywords of each document, from a cell to split or a list that is already split."""
        items, row_splits = self.splitter.tokenize_block(keywords) if isinstance(keywords, Strings) else keywords
        items = strip_whitespace(self.normalizer.apply(items) if self.normalizer else items)
        return TokenSpans(items, row_splits).filter_tokens(items.sizes > 0)

    def split_document(self, keywords: str | Iterable[str]) -> Strings:
        """Returns the keywords of one document."""
        if isinstance(keywords, str):
            return self(Strings.from_text(keywords)).tokens
        items = Strings.from_texts(keywords)
        return self(TokenSpans(items, np.array([0, len(items)]))).tokens
