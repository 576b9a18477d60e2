"""The normalizers of a tokenizer.json. They match the tokenizers library, and also track offsets."""

from functools import cache, cached_property

import numpy as np
import regex

from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.normalizing.charmap import CharMap
from tfpipe.text.normalizing.normalizers import (
    ATTACHES,
    CHANGES,
    LINKS,
    STABLE,
    AlignedNormalizer,
    LazyTranslationTable,
    LocalNormalizer,
    NormalizeUTF8,
)
from tfpipe.text.normalizing.splicing import AlignedTexts, splice_spans
from tfpipe.text.splitting.char_classes import GAP, LETTER, CharClasses, build_class_table, split_by_classes
from tfpipe.text.splitting.patterns import build_code_point_pattern
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken

# tokenizers 0.x normalizes with Unicode 9 data, so it does not change these newer characters.
UNNORMALIZED_AFTER_UNICODE_9 = build_code_point_pattern("""
    558 58B-58C 5C8-5C9 7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1AF0 1DF6-1DFA 209D-209F 32FF A7F1-A7F4 A82C
    AB69 105C9 105D2 105DA 105E4 10781-10785 10787-107B0 107B2-107BF 10D24-10D27 10D69-10D6D 10EAB-10EAC 10ECB-10ECF
    10EF0-10EFB 10EFD-10EFF 10F46-10F50 10F82-10F85 11070 1133B 11383 11385 1138E 11391 113B8 113BB 113C2 113C5
    113C7-113C9 113CE-113D0 1145E 11839-1183A 11930 11938 1193D-1193E 11943 119E0 11A34 11A47 11A99 11D42 11D44-11D45
    11D97 11F41-11F42 1611E-16129 1612F 16D67-16D6A 16FF0-16FF1 1B123-1B126 1CCD6-1CCF9 1D127-1D128 1D250-1D252
    1D25B-1D25C 1D25F 1D280-1D281 1D6A6 1DF95 1DFCD-1DFFF 1E030-1E06D 1E08F 1E130-1E136 1E2AE 1E2EC-1E2EF 1E4EC-1E4EF
    1E5EE-1E5EF 1E6E3 1E6E6 1E6EE-1E6EF 1E6F5 1F16C 1FBF0-1FBF9
""")
# All versions strip the marks of Unicode 9. Those exclude these newer marks, and include two that are now letters.
_MARKS_AFTER_UNICODE_9 = build_code_point_pattern("""
    5C8-5C9 7FD 897-89F 8CA-8D3 9FE AFA-AFF B53-B55 C04 C3C CF3 D00 D3B-D3C D81 EBA ECE 1715 180F 1ABF-1AF0 1CF7
    1DF6-1DFA A82C A8FF 10D24-10D27 10D69-10D6D 10EAB-10EAC 10ECB-10ECF 10EF0-10EFF 10F46-10F50 10F82-10F85 11070
    11073-11074 110C2 11145-11146 111C9 111CE-111CF 11241 1133B 113B8-113C0 113C2 113C5 113C7-113CA 113CC-113D0 113D2
    113E1-113E2 1145E 1182C-1183A 11930-11935 11937-11938 1193B-1193E 11940 11942-11943 119D1-119D7 119DA-119E0 119E4
    11A01-11A0A 11A33-11A39 11A3B-11A3E 11A47 11A51-11A5B 11A8A-11A99 11B60-11B67 11D31-11D36 11D3A 11D3C-11D3D
    11D3F-11D45 11D47 11D8A-11D8E 11D90-11D91 11D93-11D97 11DF0 11EF3-11EF6 11F00-11F01 11F03 11F34-11F3A 11F3E-11F42
    11F5A 13440 13447-13455 1611E-1612F 16F4F 16F7F-16F87 16FE4 16FF0-16FF1 1CF00-1CF2D 1CF30-1CF46 1D127-1D128
    1D250-1D252 1D25B-1D25C 1D25F 1D280-1D281 1E08F 1E130-1E136 1E2AE 1E2EC-1E2EF 1E4EC-1E4EF 1E5EE-1E5EF 1E6E3 1E6E6
    1E6EE-1E6EF 1E6F5
""")
MARKS = rf"(?!{_MARKS_AFTER_UNICODE_9})[\p{{M}}\u1CF2\u1CF3]"

# A grapheme cluster (UAX #29), as an explicit pattern that a TensorFlow graph can share. CR and LF are not joined.
_L, _V, _T, _LV, _LVT = (rf"\p{{GCB={name}}}" for name in ("L", "V", "T", "LV", "LVT"))
_GRAPHEME_CORES = (
    f"{_L}*(?:{_V}+|{_LV}{_V}*|{_LVT}){_T}*|{_L}+|{_T}+",
    r"\p{InCB=Consonant}(?:\p{InCB=Extend}*\p{InCB=Linker}[\p{InCB=Extend}\p{InCB=Linker}]*\p{InCB=Consonant})+",
    r"\p{ExtPict}(?:\p{GCB=Extend}*\p{GCB=ZWJ}\p{ExtPict})*",
    r"[^\r\n\p{GCB=Control}]",
)
GRAPHEME = (
    rf"(?s)\p{{GCB=Prepend}}*(?:{'|'.join(_GRAPHEME_CORES)})[\p{{GCB=Extend}}\p{{GCB=ZWJ}}\p{{GCB=SpacingMark}}]*|."
)
SHORT_GRAPHEME_BYTES = 5


class Unicode9Normalizer(NormalizeUTF8):
    """Applies a normalization form as tokenizers 0.x does, with Unicode 9 data."""

    def rewrite(self, text: str) -> str:
        parts = _compile_cached(f"({UNNORMALIZED_AFTER_UNICODE_9})").split(text)
        parts[::2] = map(super().rewrite, parts[::2])
        return "".join(parts)


class StripAccents(LocalNormalizer):
    """Removes combining marks."""

    def rewrite(self, text: str) -> str:
        return _compile_cached(MARKS).sub("", text)

    @property
    def classes(self) -> CharClasses:
        return _get_changing_classes(MARKS)


class Lowercase(LocalNormalizer):
    """Lowercases each character separately, so a word-final sigma does not get its final form."""

    def rewrite(self, text: str) -> str:
        return text.translate(_LOWER_CASE)

    @property
    def classes(self) -> CharClasses:
        return _get_changing_classes(r"\p{Changes_When_Lowercased}")


class Precompiled(LocalNormalizer):
    """Applies SentencePiece's rules as the tokenizers library does, which differs from SentencePiece itself.

    If a rule matches a prefix of a grapheme of up to SHORT_GRAPHEME_BYTES, the shortest such rule replaces the whole
    grapheme. Otherwise each character is looked up separately. A `ReplaceString` step handles CRLF beforehand, so
    that no cluster contains a line break.
    """

    def __init__(self, charsmap: bytes) -> None:
        rules = CharMap(charsmap).get_short_rules(SHORT_GRAPHEME_BYTES)
        self.rules = {key.decode(): replacement for key, replacement in rules.items()}
        self._char_rules = {ord(key): replacement for key, replacement in self.rules.items() if len(key) == 1}

    def rewrite(self, text: str) -> str:
        return "".join(map(self._rewrite_grapheme, _compile_cached(GRAPHEME).findall(text)))

    def _rewrite_grapheme(self, grapheme: str) -> str:
        if len(grapheme.encode()) <= SHORT_GRAPHEME_BYTES:
            for size in range(1, len(grapheme) + 1):
                if grapheme[:size] in self.rules:
                    return self.rules[grapheme[:size]]
        return grapheme.translate(self._char_rules)

    @cached_property
    def classes(self) -> CharClasses:
        joining = {r"[\p{GCB=Extend}\p{GCB=SpacingMark}]": ATTACHES, r"[\p{GCB=ZWJ}\p{GCB=Prepend}]": LINKS}
        table = build_class_table(STABLE, joining)
        may_join = _compile_cached(r"[\p{InCB=Consonant}\u1100-\u11FF\uA960-\uD7FF]")
        for key in self.rules:
            char_class = ATTACHES if may_join.match(key) else CHANGES if len(key) == 1 else STABLE
            table[ord(key[0])] = max(table[ord(key[0])], char_class)
        return CharClasses.from_table(table)


class ReplaceString(AlignedNormalizer):
    """Replaces a literal string."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new, self._matcher = old, new, LiteralMatcher([LiteralToken(old)])

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        return _replace_spans(texts, self._matcher.find(texts)[0], self.new, aligned)


class ReplaceSpaces(AlignedNormalizer):
    """Replaces each run of two or more spaces."""

    def __init__(self, new: str) -> None:
        self.new, self._space_classes = new, CharClasses.from_table(build_class_table(GAP, {" ": LETTER}))

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        runs = split_by_classes(texts, self._space_classes)
        return _replace_spans(texts, runs.filter_tokens(runs.tokens.sizes > 1), self.new, aligned)


class StripWhitespace(AlignedNormalizer):
    """Removes leading whitespace if `left`, and trailing whitespace if `right`."""

    def __init__(self, left: bool, right: bool) -> None:
        self.left, self.right = left, right

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        stripped = strip_whitespace(texts)
        is_empty = stripped.sizes == 0
        starts = stripped.starts if self.left else texts.starts
        ends = np.where(is_empty, starts, stripped.ends) if self.right else texts.ends
        return AlignedTexts(Strings(texts.data, starts, ends), None)


class PrefixSpace(AlignedNormalizer):
    """Prepends a space to each non-empty text that does not start with one."""

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        needs_space = texts.sizes > 0
        needs_space[needs_space] = texts.data[texts.starts[needs_space]] != ord(" ")
        prefixes = TokenSpans(Strings(texts.data, texts.starts, texts.starts), np.arange(len(texts) + 1))
        return _replace_spans(texts, prefixes.filter_tokens(needs_space), " ", aligned)


def _replace_spans(texts: Strings, spans: TokenSpans, new: str, aligned: bool) -> AlignedTexts:
    """Replaces every one of `spans` with the same text, `new`."""
    return splice_spans(texts, spans, Strings.from_text(new)[np.zeros(len(spans.tokens), np.int64)], aligned=aligned)


_compile_cached = cache(regex.compile)
_LOWER_CASE = LazyTranslationTable(str.lower)


@cache
def _get_changing_classes(pattern: str) -> CharClasses:
    """Returns classes in which the characters that match `pattern` are CHANGES, and all others are STABLE."""
    return CharClasses.from_table(build_class_table(STABLE, {pattern: CHANGES}))
