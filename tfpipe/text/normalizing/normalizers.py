"""Normalizers: operations that map a string to a string."""

import string
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import regex

from tfpipe.core.errors import Error, check_choice, quote_text
from tfpipe.core.intrinsics import LANES, count_trailing_zeros, match_bytes
from tfpipe.core.kernels import ByteArray, decode_char, kernel, u64
from tfpipe.core.strings import Strings, TokenSpans, check_text
from tfpipe.text.normalizing.splicing import AlignedTexts, splice_spans
from tfpipe.text.op import TextOp, map_blocks, to_batch
from tfpipe.text.spans import SpanBuffers, TextArrays
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import (
    CONTINUATION_BYTE,
    CharClasses,
    build_class_table,
    classify_bytes,
    get_lane_mask,
)
from tfpipe.text.splitting.patterns import build_group_pattern, compile_pattern
from tfpipe.text.words.table import deduplicate_words

UNICODE_VERSION = unicodedata.unidata_version
FORMS = ("NFC", "NFKC", "NFD", "NFKD")
# Character classes. A cluster is a character with the ATTACHES characters after it. A LINKS character attaches too, and
# also joins the next character to its cluster.
STABLE, CHANGES, ATTACHES, LINKS = range(4)
_IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_LONG_TEXT_CHARS = 256
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Normalizer(TextOp):
    def __call__(self, text: str) -> str:
        """Normalizes one text.

        Args:
            text: The text to normalize. It can have up to 1 GB of UTF-8.

        Returns:
            The normalized text.

        Raises:
            Error: `text` is not a str, has a lone surrogate or exceeds 1 GB.
        """
        check_text(text)
        return self.rewrite(text)

    def batch(self, texts: Iterable[str]) -> Strings:
        """Normalizes many texts, on multiple threads.

        Args:
            texts: The texts to normalize.

        Returns:
            The normalized texts, as a read-only sequence of str. Its `tolist()` returns a list.

        Raises:
            Error: `texts` is a single str; or one of them is not a str, has a lone surrogate or exceeds 1 GB.
        """
        return Strings.concatenate(list(map_blocks(self.apply, to_batch(texts))))

    def rewrite(self, text: str) -> str:
        """Normalizes one validated text. This is the reference implementation, which `apply` must match."""
        raise NotImplementedError

    def apply(self, texts: Strings) -> Strings:
        """Normalizes a block of texts."""
        return Strings.from_texts(map(self.rewrite, texts))


class AlignedNormalizer(Normalizer):
    """A normalizer that can report the source offset of each output byte."""

    def rewrite(self, text: str) -> str:
        return self.apply(Strings.from_text(text))[0]

    def apply(self, texts: Strings) -> Strings:
        return self.apply_aligned(texts, aligned=False).texts

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        """Normalizes a block of texts. The result's `origins` is valid only if `aligned` is True."""
        raise NotImplementedError


class LocalNormalizer(AlignedNormalizer):
    """A normalizer that maps each cluster (a character and its attached marks) independently of its context.

    A kernel finds the clusters that may change, `rewrite` runs once for each distinct cluster, and a kernel splices
    the results in. Most text has few such clusters or none.
    """

    @property
    def classes(self) -> CharClasses:
        """The class of each code point: STABLE, CHANGES, ATTACHES or LINKS. A later class is always safe."""
        raise NotImplementedError

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        clusters = self.find_clusters(texts)
        if not len(clusters.tokens):
            return AlignedTexts(texts, None)
        unique_clusters, indices = deduplicate_words(clusters.tokens)
        originals = unique_clusters.tolist()
        rewritten = list(map(self.rewrite, originals))
        if aligned:  # Skip unchanged clusters, so that each of their characters keeps its own offset.
            is_changed = np.array(list(map(str.__ne__, originals, rewritten, strict=True)))[indices]
            clusters, indices = clusters.filter_tokens(is_changed), indices[is_changed]
        return splice_spans(texts, clusters, Strings.from_texts(rewritten)[indices], aligned=aligned)

    def find_clusters(self, texts: Strings) -> TokenSpans:
        """Returns the spans of the clusters that `rewrite` may change."""
        buffers = SpanBuffers.allocate(texts.nbytes, len(texts))
        count = _find_clusters(TextArrays.from_strings(texts), self.classes, np.empty(LANES, np.uint8), buffers)
        return buffers.to_spans(texts.data, count)


class NormalizeUTF8(LocalNormalizer):
    """Converts text to a Unicode normalization form.

    Call the instance on one str, or pass many to `batch`.

    Args:
        form: The form is "NFC", "NFKC", "NFD" or "NFKD", in uppercase or lowercase.

    Raises:
        Error: `form` is not one of those four.
    """

    def __init__(self, form: str = "NFKC") -> None:
        self.form = str(form).upper()
        check_choice("form", self.form, FORMS)

    def rewrite(self, text: str) -> str:
        return normalize_unicode(self.form, text)

    @property
    def classes(self) -> CharClasses:
        return _get_form_classes(self.form)

    def to_config(self) -> dict[str, Any]:
        return {"form": self.form}


class CaseFold(LocalNormalizer):
    """Applies the Unicode NFKC_Casefold mapping, so that "Straße" becomes "strasse".

    It also removes default-ignorable code points, such as soft hyphens. Call the instance on one str, or pass many to
    `batch`.
    """

    def rewrite(self, text: str) -> str:
        return text.lower() if text.isascii() else normalize_unicode("NFC", text.translate(_FOLDED))

    @property
    def classes(self) -> CharClasses:
        return _get_fold_classes()


class LowerASCII(LocalNormalizer):
    """Lowercases A to Z and no other letter, as `tf.strings.lower` and Keras's `TextVectorization` do."""

    def rewrite(self, text: str) -> str:
        return text.translate(_ASCII_LOWERCASE)

    @cached_property
    def classes(self) -> CharClasses:
        return CharClasses.from_table(build_class_table(STABLE, {"[A-Z]": CHANGES}))


class RegexReplace(Normalizer):
    r"""Replaces the matches of a regular expression.

    Call the instance on one str, or pass many to `batch`.

    Args:
        pattern: The pattern to search for, in the syntax of the `regex` package.
        replace: The replacement text. It can refer to groups, as in `\1`.
        replace_all: If False, only the first match in each text is replaced.

    Raises:
        Error: `pattern` is not a valid regular expression; or `replace` is not a str, has an invalid escape or refers
            to a group that `pattern` lacks.
    """

    def __init__(self, pattern: str, replace: str, replace_all: bool = True) -> None:
        self.pattern, self.replace, self.replace_all = pattern, replace, replace_all
        self.compiled = compile_pattern(pattern)
        check_text(replace)
        try:  # regex parses a replacement only on a match, so force one with a pattern that has the same groups.
            check_text(regex.sub(build_group_pattern(self.compiled, ""), replace, ""))
        except (regex.error, IndexError) as error:
            raise Error(
                f"The replacement {quote_text(replace)} is invalid for the pattern {quote_text(pattern)}: {error}."
            ) from None

    def rewrite(self, text: str) -> str:
        # Releasing the GIL for each match costs more than the match itself.
        return self.compiled.sub(self.replace, text, 0 if self.replace_all else 1, concurrent=False)

    def apply(self, texts: Strings) -> Strings:
        if texts.nbytes >= re2.MIN_BLOCK_BYTES and self._re2_rule:
            return re2.replace_matches(texts, *self._re2_rule)
        return super().apply(texts)

    def to_re2(self) -> tuple[str, str]:
        """Returns the pattern and the replacement in RE2 syntax. Raises `Error` if RE2 would behave differently."""
        return re2.translate_pattern(self.pattern), re2.translate_replacement(self.compiled, self.replace)

    @cached_property
    def _re2_rule(self) -> tuple[str, str] | None:
        """The pattern and the replacement in RE2 syntax, or None if RE2 would give other results."""
        try:  # To replace only the first match, Arrow matches it again without the surrounding text.
            return self.to_re2() if self.replace_all else None
        except Error:
            return None

    def to_config(self) -> dict[str, Any]:
        return {"pattern": self.pattern, "replace": self.replace, "replace_all": self.replace_all}


NORMALIZERS = ("none", "nfc", "nfd", "nfkc", "nfkd", "casefold", "lower_ascii")


def create_normalizer(name: str) -> Normalizer | None:
    """Returns the normalizer for `name`, which must be in NORMALIZERS, or None for "none"."""
    check_choice("normalize", name, NORMALIZERS)
    if name == "lower_ascii":
        return LowerASCII()
    return None if name == "none" else CaseFold() if name == "casefold" else NormalizeUTF8(name)


def normalize_text(normalizers: Iterable[Normalizer], text: str) -> str:
    for normalizer in normalizers:
        text = normalizer(text)
    return text


def normalize_block(normalizers: Iterable[Normalizer], texts: Strings) -> Strings:
    """Applies `normalizers` in order. It may return `texts` itself if nothing changes."""
    for normalizer in normalizers:
        texts = normalizer.apply(texts)
    return texts


def normalize_unicode(form: Any, text: str) -> str:
    """Equals `unicodedata.normalize`, but avoids its quadratic insertion sort on a long run of marks."""
    if len(text) > _LONG_TEXT_CHARS and not text.isascii():
        decompose = partial(unicodedata.normalize, "NFKD" if "K" in form else "NFD")
        text = _get_long_mark_pattern().sub(lambda run: _sort_marks("".join(map(decompose, run[0]))), text)
    return unicodedata.normalize(form, text)


@cache
def _get_long_mark_pattern() -> Any:
    return regex.compile(rf"[\p{{M}}\uff9e\uff9f]{{{_LONG_TEXT_CHARS // 4},}}")


def _sort_marks(text: str) -> str:
    """Sorts each run of combining marks into canonical order."""
    runs = groupby(text, lambda char: unicodedata.combining(char) > 0)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)


class LazyTranslationTable(dict[int, str]):
    """A table for `str.translate` that computes each entry on first use."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def __missing__(self, code_point: int) -> str:
        self[code_point] = self._function(chr(code_point))
        return self[code_point]


def _fold_char(char: str) -> str:
    """Returns the NFKC_Casefold mapping of `char`, by iterating to a fixed point."""
    folded = unicodedata.normalize("NFKC", _IGNORABLE.sub("", unicodedata.normalize("NFKC", char).casefold()))
    return folded if folded == char else _fold_char(folded)


_FOLDED = LazyTranslationTable(_fold_char)


def build_cluster_table(changed_pattern: str, rewrite: Callable[[str], str]) -> ByteArray:
    """Returns the class of each code point for a normalizer that reorders or composes marks.

    `changed_pattern` matches each character that `rewrite` changes.
    """
    table = build_class_table(STABLE, {changed_pattern: CHANGES, r"[\P{ccc=0}\p{NFC_QC=M}]": ATTACHES})
    for code_point in np.flatnonzero(table[:0xE1000] == CHANGES).tolist():
        output = unicodedata.normalize("NFD", rewrite(chr(code_point)))
        if not output or table[ord(output[0])] == ATTACHES:  # Deleting a character makes its neighbors adjacent.
            table[code_point] = ATTACHES
    return table


@cache
def _get_form_classes(form: str) -> CharClasses:
    return CharClasses.from_table(build_cluster_table(rf"\p{{{form}_QC=N}}", partial(normalize_unicode, form)))


@cache
def _get_fold_classes() -> CharClasses:
    changed_pattern = rf"[\p{{NFKC_QC=N}}\p{{Changes_When_Casefolded}}{_IGNORABLE.pattern}]"
    return CharClasses.from_table(build_cluster_table(changed_pattern, _fold_char))


@kernel
def _find_clusters(texts: TextArrays, classes: CharClasses, byte_classes: ByteArray, clusters: SpanBuffers) -> int:
    """Writes the span of each cluster that has a non-STABLE character to `clusters`, and returns their count.

    `byte_classes` is a scratch buffer of LANES bytes.
    """
    (data, text_starts, text_ends), (starts, ends, row_splits) = texts, clusters
    count = row_splits[0] = 0
    for row in range(len(text_starts)):
        for base in range(text_starts[row], text_ends[row], LANES):
            classify_bytes(data, base, text_ends[row], classes, byte_classes, 0)
            skipped = match_bytes(byte_classes, 0, STABLE) | match_bytes(byte_classes, 0, CONTINUATION_BYTE)
            pending = ~skipped & get_lane_mask(text_ends[row] - base)
            while pending:
                offset = start = base + count_trailing_zeros(pending)
                pending &= pending - u64(1)
                attaches = byte_classes[offset - base] >= ATTACHES and offset > text_starts[row]
                if count == row_splits[row] or ends[count - 1] <= offset - attaches:
                    start -= attaches
                    while data[start] & 0xC0 == 0x80:
                        start -= 1
                    starts[count], count = start, count + 1
                end = offset + decode_char(data, offset)[1]
                if byte_classes[offset - base] == LINKS and end < text_ends[row]:
                    end += decode_char(data, end)[1]
                ends[count - 1] = end
        row_splits[row + 1] = count
    return count
