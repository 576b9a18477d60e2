"""Exact parsing of numeric labels as decimal numbers."""

import re
from collections.abc import Collection
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-]?[0-9]{1,2})?")


def parse_decimal(text: str) -> Decimal | None:
    """Returns `text` as a number, or None unless it is in ASCII decimal notation, such as -1.5 or 2e3."""
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def parse_decimals(texts: Collection[str]) -> list[Decimal] | None:
    """Returns `texts` as numbers, or None if `texts` is empty or any item is not a number."""
    return list(map(Decimal, texts)) if texts and all(map(_NUMBER.fullmatch, texts)) else None
