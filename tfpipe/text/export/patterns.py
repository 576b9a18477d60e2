"""Writes patterns for the regex engines of the tokenizers library, with explicit code points instead of properties."""

import re
from collections.abc import Iterable

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import iter_code_point_ranges

_SURROGATE = r"\\x\{d[89a-f][0-9a-f]{2}\}"


def format_character_set(pattern: str) -> str:
    """Returns the set of the characters that a one-character `regex` pattern matches."""
    return remove_surrogates(re2.format_character_set(iter_code_point_ranges(pattern)))


def format_characters(chars: Iterable[str]) -> str:
    return f"[{re2.escape_literal(''.join(sorted(chars)))}]"


def remove_surrogates(pattern: str) -> str:
    """Removes the surrogates from the bounds of each range. No text has them, and tokenizers 1 rejects them."""
    pattern = re.sub(f"{_SURROGATE}-{_SURROGATE}", "", pattern)
    return re.sub(f"-{_SURROGATE}", r"-\\x{d7ff}", re.sub(f"{_SURROGATE}-", r"\\x{e000}-", pattern))


def translate_pattern(pattern: str, *, full_match: bool = False) -> str:
    """Translates a `regex` pattern, as `re2.translate_pattern` does. That subset means the same in every engine."""
    try:
        translated = re2.translate_pattern(pattern, full_match=full_match)
    except Error:
        raise Error(
            rf"the pattern {quote_text(pattern)} has look-around, a back-reference, \b, $ or a flag, or can match the "
            "empty string, so another regex engine may match it differently."
        ) from None
    # Oniguruma reads a{2}? as an optional a{2}. For a fixed count, laziness makes no difference.
    return remove_surrogates(re.sub(r"(?<!\\x)(\{\d+\})\?", r"\1", translated))
