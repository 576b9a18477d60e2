"""Translates patterns for RE2, or rejects those that would behave differently there.

RE2 is the engine of TensorFlow's string ops. It is also Arrow's, which runs it on a block of texts without the GIL.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.splitting.char_classes import iter_code_point_ranges
from tfpipe.text.splitting.patterns import ONE_CHARACTER, build_group_pattern

_PATTERN_TOKEN = regex.compile(
    rf"(?P<character>{ONE_CHARACTER})|(?P<open>\((?:\?:|\?P?<\w+>|(?![?*])))|(?P<close>\))|(?P<bar>\|)"
    r"|(?P<repeat>(?:[*+?]|\{(?=,?[0-9])(?P<min>[0-9]*)(?P<max>,[0-9]*)?\})(?P<lazy>\??)(?![*+?{]))|(?P<start>\^|\\A)|(?P<end>\\[Zz])",
    regex.DOTALL,
)
SPLIT_MARKER = b"\xff"  # Never part of UTF-8, so it can mark where to split.
MIN_BLOCK_BYTES = 1 << 15  # For smaller blocks, translating and compiling a pattern costs more than RE2 saves.
_FIRST_GROUP_MARKER = 0xD800  # Valid text has no surrogates, so they can represent a replacement's groups.


def format_character_set(ranges: Iterable[Sequence[int]]) -> str:
    r"""Returns an RE2 character set for half-open code point `ranges`.

    Explicit ranges are needed because RE2's \s, \w and \d are ASCII-only, and its Unicode version differs.
    """
    return "[" + ("".join(rf"\x{{{start:x}}}-\x{{{end - 1:x}}}" for start, end in ranges) or r"^\x00-\x{10ffff}") + "]"


def escape_literal(text: str) -> str:
    """Returns an RE2 pattern that matches exactly `text`."""
    return "".join(rf"\x{{{ord(char):x}}}" for char in text)


def translate_pattern(pattern: str, *, full_match: bool = False) -> str:
    """Translates a `regex` pattern to an RE2 pattern with the same matches.

    `full_match` declares that the pattern is only matched against a whole non-empty string, so it may match "".

    Raises:
        Error: RE2 has no equivalent pattern.
    """

    def create_error(reason: str) -> Error:
        return Error(f"The pattern {quote_text(pattern)} cannot run in TensorFlow with the same results: {reason}.")

    flags = regex.match(r"\(\?([is]+)\)", pattern)
    index, parts = flags.end() if flags else 0, []
    # For each open group: its alternatives, each as a list of whether each item can match the empty string.
    groups: list[list[list[bool]]] = [[[]]]
    while index < len(pattern):
        token = _PATTERN_TOKEN.match(pattern, index)
        if token is None:
            hint = r"; write \Z for the end of the text" if pattern[index] == "$" else ""
            raise create_error(f"RE2 has no equivalent of the syntax at {quote_text(pattern[index:], 12)}{hint}")
        index, items, text = token.end(), groups[-1][-1], token[0]
        if token["character"]:
            ranges = list(iter_code_point_ranges(f"(?{flags[1] if flags else ''}:{text})"))
            text = format_character_set(_prevent_case_folding(ranges, pattern))
            items.append(False)
        elif token["open"]:
            text = "(?:" if text == "(?:" else "("
            groups.append([[]])
        elif token["close"]:
            can_be_empty = any(map(all, groups.pop()))
            groups[-1][-1].append(can_be_empty)
        elif token["bar"]:
            groups[-1].append([])
        elif token["repeat"]:
            if items[-1]:
                raise create_error("it repeats an expression that can match the empty string")
            items[-1] = text[0] in "*?" or (text[0] == "{" and not int(token["min"] or 0))
            text = f"{{{int(token['min'] or 0)}{token['max'] or ''}}}{token['lazy']}" if text[0] == "{" else text
        else:
            text = r"\A" if token["start"] else r"\z"
            items.append(True)
        parts.append(text)
    if any(map(all, groups[0])) and not full_match:
        raise create_error(
            "it can match the empty string, and the two engines advance differently after an empty match"
        )
    if parts.count("(") != regex.compile(pattern).groups:
        raise create_error("two of its groups have the same name")
    try:
        replace_matches(Strings.from_text(""), "".join(parts), "")
    except ValueError:
        raise create_error("it is too large for RE2") from None
    return "".join(parts)


def try_translate_pattern(pattern: str) -> str | None:
    """Returns `translate_pattern(pattern)`, or None if RE2 has no equivalent."""
    try:
        return translate_pattern(pattern)
    except Error:
        return None


def _prevent_case_folding(ranges: list[tuple[int, int]], pattern: str) -> list[tuple[int, int]]:
    """Adds a surrogate, which no text contains, to `ranges` that RE2 could mistake for a case pair.

    In an alternation, RE2 rewrites [Kk] or K|k as (?i:k), which also matches the Kelvin sign.
    """
    are_letters = all(end - start == 1 and start < 128 and chr(start).isalpha() for start, end in ranges)
    if "|" in pattern and are_letters and len(ranges) <= 2:
        return [*ranges, (_FIRST_GROUP_MARKER, _FIRST_GROUP_MARKER + 1)]
    return ranges


def translate_replacement(compiled: Any, replacement: str) -> str:
    """Translates the `replacement` for a `compiled` pattern to RE2 syntax. Raises `Error` for a group above 9."""
    group_pattern = build_group_pattern(compiled, ".")
    markers = "".join(chr(_FIRST_GROUP_MARKER + number) for number in range(compiled.groups + 1))
    text = (
        regex.sub(group_pattern + ".", replacement, markers[1:] + markers[0])
        .replace("\\", "\\\\")
        .replace(markers[1:] + markers[0], r"\0")
    )
    if any(marker in text for marker in markers[10:]):
        raise Error(
            f"The replacement {quote_text(replacement)} cannot run in TensorFlow, which supports only groups 1 to 9."
        )
    return text.translate({ord(marker): f"\\{number}" for number, marker in enumerate(markers)})


def replace_matches(texts: Strings, pattern: str, replacement: str | bytes) -> Strings:
    """Replaces every match of a translated pattern."""
    # Imported lazily, because importing pyarrow takes 0.1 s and most jobs do not need it.
    import pyarrow as pa
    import pyarrow.compute as pc

    buffers = map(pa.py_buffer, (compute_offsets(texts.sizes), texts.as_contiguous()))
    replaced = pc.replace_substring_regex(pa.LargeStringArray.from_buffers(len(texts), *buffers), pattern, replacement)
    return Strings.from_arrow(replaced)


def find_matches(texts: Strings, pattern: str) -> TokenSpans:
    """Returns the spans of all matches of a translated pattern."""
    marked = replace_matches(texts, pattern, SPLIT_MARKER + rb"\0" + SPLIT_MARKER)
    marker_offsets = np.flatnonzero(marked.data[: marked.nbytes] == SPLIT_MARKER[0])
    counts = marked.sizes - texts.sizes
    row_splits = compute_offsets(counts)
    bounds = (
        marker_offsets
        - np.arange(len(marker_offsets))
        + np.repeat(texts.starts - marked.starts + row_splits[:-1], counts)
    )
    return TokenSpans(Strings(texts.data, bounds[0::2].copy(), bounds[1::2].copy()), row_splits // 2)
