"""Tokenizers whose tokens are substrings of the input."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from tfpipe.core.errors import import_extra
from tfpipe.core.kernels import IdArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans, check_text
from tfpipe.text.op import TokenBlock, Tokenizer, to_relative_offsets
from tfpipe.text.spans import get_gaps, interleave_matches
from tfpipe.text.splitting import char_classes, re2
from tfpipe.text.splitting.char_classes import GAP, ISOLATED, LETTER, SEPARATOR, CharClasses
from tfpipe.text.splitting.patterns import compile_pattern, parse_character_class
from tfpipe.text.words.table import deduplicate_words


class Splitter(Tokenizer):
    """A tokenizer without a vocabulary. A subclass provides either `classes` or `find_char_spans`."""

    @property
    def classes(self) -> CharClasses | None:
        """The character classes that define the tokens, or None if classes cannot express them."""
        return None

    def tokenize(self, text: str, *, keep_empty: bool = False) -> list[str]:
        if self.classes is not None:
            return super().tokenize(text, keep_empty=keep_empty)
        check_text(text)
        tokens = [text[start:end] for start, end in self.find_char_spans(text) if start < end]
        return [""] if keep_empty and not tokens else tokens

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        classes = self.classes
        if classes is not None:
            return char_classes.split_by_classes(texts, classes)
        return _to_byte_spans(texts, [self.find_char_spans(text) for text in texts])

    def find_char_spans(self, text: str) -> list[tuple[int, int]]:
        """Returns each token's start and end, in characters. Callers drop the empty spans."""
        raise NotImplementedError

    def tokenize_block_with_offsets(self, texts: Strings) -> TokenBlock:
        tokens, row_splits = self.tokenize_block(texts)
        starts, ends = to_relative_offsets(texts, tokens.starts, tokens.ends, row_splits)

        def get_tokens(starts: IdArray, ends: IdArray) -> Strings:
            text_starts = np.repeat(texts.starts, np.diff(row_splits))
            return Strings(texts.data, text_starts + starts, text_starts + ends)

        return TokenBlock(starts, ends, row_splits, get_tokens)


class WhitespaceTokenizer(Splitter):
    """Splits text at characters with the Unicode White_Space property, and drops them.

    Unlike `str.split`, it does not split at U+001C to U+001F.
    """

    @property
    def classes(self) -> CharClasses:
        return char_classes.get_whitespace_classes()


class UnicodeCharTokenizer(Splitter):
    """Splits text into one token for each Unicode code point, including whitespace."""

    @cached_property
    def classes(self) -> CharClasses:
        return CharClasses.from_table(char_classes.build_class_table(ISOLATED, {}))

    def detokenize(self, tokens: Sequence[str]) -> str:
        return "".join(tokens)


class UnicodeScriptTokenizer(Splitter):
    """Splits text at whitespace and wherever the Unicode Script property changes.

    For example, "我喜欢English!" gives `["我喜欢", "English", "!"]`.

    Args:
        keep_whitespace: If True, each run of whitespace is a token. Otherwise whitespace is dropped.
    """

    def __init__(self, keep_whitespace: bool = False) -> None:
        self.keep_whitespace = keep_whitespace

    @property
    def classes(self) -> CharClasses:
        return char_classes.get_script_classes(SEPARATOR if self.keep_whitespace else GAP)

    def detokenize(self, tokens: Sequence[str]) -> str:
        return ("" if self.keep_whitespace else " ").join(tokens)

    def to_config(self) -> dict[str, Any]:
        return {"keep_whitespace": self.keep_whitespace}


class RegexTokenizer(Splitter):
    """Splits text at the matches of a regular expression, and drops empty tokens.

    Args:
        delim_pattern: The pattern that matches a delimiter, in the syntax of the `regex` package. A single character
            class, such as `[ ,]+`, is the fastest.
        keep_delim_pattern: A delimiter becomes a token if this pattern matches all of it. By default, every delimiter
            is dropped.

    Raises:
        Error: A pattern is not a valid regular expression.
    """

    def __init__(self, delim_pattern: str, keep_delim_pattern: str = "") -> None:
        self.delim_pattern, self.keep_delim_pattern = delim_pattern, keep_delim_pattern
        self._delimiter, self._kept_delimiter = compile_pattern(delim_pattern), compile_pattern(keep_delim_pattern)

    @cached_property
    def classes(self) -> CharClasses | None:
        # Most patterns are one character class whose matches are all kept or all dropped, and need no regex engine.
        parsed = parse_character_class(self.delim_pattern)
        if parsed is None or self.keep_delim_pattern not in ("", self.delim_pattern):
            return None
        characters, repeats = parsed
        kept_class = SEPARATOR if repeats else ISOLATED
        table = char_classes.build_class_table(LETTER, {characters: kept_class if self.keep_delim_pattern else GAP})
        return CharClasses.from_table(table)

    def find_char_spans(self, text: str) -> list[tuple[int, int]]:
        spans, position = [], 0
        for match in self._delimiter.finditer(text, concurrent=False):
            start, end = match.span()
            spans.append((position, start))
            if self.keep_delim_pattern and self._kept_delimiter.fullmatch(match[0]):
                spans.append((start, end))
            position = end
        return [*spans, (position, len(text))]

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        if self.classes is not None or texts.nbytes < re2.MIN_BLOCK_BYTES or not self._re2_pattern:
            return super().tokenize_block(texts)
        delimiters = re2.find_matches(texts, self._re2_pattern)
        matches, match_splits = delimiters
        unique_matches, indices = deduplicate_words(matches)
        keep_mask = np.array([bool(self._kept_delimiter.fullmatch(text)) for text in unique_matches], np.bool_)[indices]
        gaps = get_gaps(texts, delimiters)
        if not keep_mask.any():
            return gaps.filter_tokens(gaps.tokens.sizes > 0)
        # A dropped delimiter becomes an empty span, and is filtered out with the empty gaps.
        match_ends = np.where(keep_mask, matches.ends, matches.starts)
        gap_splits = np.arange(len(gaps.tokens) + 1)
        starts = interleave_matches(Ragged(gaps.tokens.starts, gap_splits), Ragged(matches.starts, match_splits))
        ends = interleave_matches(Ragged(gaps.tokens.ends, gap_splits), Ragged(match_ends, match_splits))
        spans = TokenSpans(Strings(texts.data, starts.values, ends.values), starts.row_splits)
        return spans.filter_tokens(starts.values < ends.values)

    @cached_property
    def _re2_pattern(self) -> str | None:
        return re2.try_translate_pattern(self.delim_pattern)

    def to_config(self) -> dict[str, Any]:
        return {"delim_pattern": self.delim_pattern, "keep_delim_pattern": self.keep_delim_pattern}


class JiebaTokenizer(Splitter):
    """Segments Chinese text into words with the rjieba package, and drops whitespace.

    Raises:
        Error: The `jieba` extra is not installed.
    """

    def __init__(self) -> None:
        _import_jieba()

    def find_char_spans(self, text: str) -> list[tuple[int, int]]:
        classes = char_classes.get_whitespace_classes().by_code_point.data  # Jieba emits whitespace as separate words.
        return [(start, end) for word, start, end in _import_jieba().tokenize(text) if classes[ord(word[0])] != GAP]


@cache
def _import_jieba() -> Any:
    return import_extra("rjieba", "jieba", "The jieba tokenizer")


def _to_byte_spans(texts: Strings, char_spans: list[list[tuple[int, int]]]) -> TokenSpans:
    """Converts the character spans of each text to byte spans, and drops the empty ones."""
    counts: IntArray = 2 * np.fromiter(map(len, char_spans), np.int64, len(char_spans))
    offsets = np.fromiter(chain.from_iterable(chain.from_iterable(char_spans)), np.int64, int(counts.sum()))
    joined = texts.join()
    char_starts = np.append(np.flatnonzero(joined & 0xC0 != 0x80), len(joined))
    text_starts = compute_offsets(texts.sizes)[:-1]
    offsets = char_starts[offsets + np.repeat(np.searchsorted(char_starts, text_starts), counts)]
    offsets += np.repeat(texts.starts - text_starts, counts)
    spans = TokenSpans(Strings(texts.data, offsets[0::2], offsets[1::2]), compute_offsets(counts // 2))
    return spans.filter_tokens(spans.tokens.sizes > 0)
