"""Compiles, inspects and builds patterns for the `regex` package."""

from typing import Any

import regex

from tfpipe.core.errors import Error, quote_text

# The syntax of a pattern that matches exactly one character: a set, a property, an escape or a literal.
ONE_CHARACTER = (
    r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]"
    r"|\\[pP](?:\{[^}]+\}|\w)|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\N\{[^}]+\}"
    r"|\\[dDsSwWafnrtv]|\\\W|[^\\\[()|*+?{^$]"
)


def compile_pattern(pattern: str) -> Any:
    try:
        return regex.compile(pattern)
    except (regex.error, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Error(f"The pattern {quote_text(str(pattern))} is not a regular expression: {error}.") from None


def parse_character_class(pattern: str) -> tuple[str, bool] | None:
    """Splits a pattern such as "[,;]+" into ("[,;]", True): a one-character pattern, and whether it repeats.

    Returns None for a pattern of any other form.
    """
    match = regex.fullmatch(rf"((?>{ONE_CHARACTER}))(\+?)", pattern, regex.DOTALL)
    return (match[1], bool(match[2])) if match else None


def escape_literal(text: str) -> str:
    """Returns a `regex` pattern that matches exactly `text`."""
    return "".join(rf"\U{ord(char):08X}" for char in text)


def build_code_point_pattern(ranges: str) -> str:
    """Returns a character set for hexadecimal code point `ranges`, such as "41-5A 5F"."""
    return "[" + "".join("-".join(rf"\U{end:0>8}" for end in item.split("-")) for item in ranges.split()) + "]"


def build_group_pattern(compiled: Any, content: str) -> str:
    """Returns a pattern with the same numbered and named groups as `compiled`, each of which matches `content`."""
    names = {number: f"?P<{name}>" for name, number in compiled.groupindex.items()}
    return "".join(f"({names.get(number + 1, '')}{content})" for number in range(compiled.groups))
