"""Parses cells that hold a list as text, as JSON, Python, pandas and NumPy write one into a CSV file."""

import ast
import json
import re
from collections.abc import Callable

import numpy as np

from tfpipe.core.errors import quote_text
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import find_first_items
from tfpipe.readers.documents import Cells
from tfpipe.readers.records import lists_to_spans
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.words.table import deduplicate_words

_STRING = r"""'(?:[^'\\\n]|\\[\\'"abfnrtvxuU])*+'|"(?:[^"\\\n]|\\[\\"/bfnrtxuU])*+\""""
_CONSTANTS = {"True": "true", "False": "false", "None": "", "null": "", "nan": "", "NaN": ""}
_SCALAR = rf"{_STRING}|[+-]?\d+\.?\d*(?:e[+-]?\d+)?|true|false|{'|'.join(_CONSTANTS)}"
_ITEM = re.compile(rf"np\.\w+\(({_SCALAR})\)|(?:np\.)?({_SCALAR})_?")  # Also np.int64(1) and np.True_.
_LIST = re.compile(rf"\[\s*+(?:(?>{_ITEM.pattern})(?:\s*+,\s*+|\s++|(?=\])))*+\]")  # NumPy writes no commas.
_QUOTED_LIST_PREFIXES = (b"['", b'["', b"[['", b'[["', b"[{'", b'[{"')


def split_cells(cells: Cells, split: Callable[[Strings], TokenSpans], *, strings_only: bool = False) -> TokenSpans:
    """Returns each cell's items: those of a list literal, or else those that `split` finds in it.

    With `strings_only`, a literal must be empty or start with a quote, so that the sentence `[ 1 ]` has three words.
    """
    if isinstance(cells, TokenSpans):
        return cells
    stripped = strip_whitespace(cells)
    prefixes = (b"['", b'["', b"[]") if strings_only else (b"[",)
    candidates = np.concatenate([stripped.find_prefix(prefix) for prefix in prefixes])
    literals, literal_indices = deduplicate_words(stripped[candidates])
    lists = list(map(parse_list, literals))
    is_list = np.array([items is not None for items in lists], np.bool_)[literal_indices]
    if not is_list.any():
        return split(cells)
    is_plain = np.ones(len(cells), np.bool_)
    is_plain[candidates[is_list]] = False
    indices = np.cumsum(is_plain) - 1  # Indices into `combined`: the plain cells, then the parsed literals.
    indices[candidates[is_list]] = is_plain.sum() + literal_indices[is_list]
    combined = TokenSpans.concatenate([split(cells[is_plain]), lists_to_spans(items or [] for items in lists)])
    return combined.take(indices)


def parse_list(text: str) -> list[str] | None:
    """Returns the items as the readers format those of a list column, or None unless `text` is a flat list literal."""
    if not _LIST.fullmatch(text):
        return None
    try:
        return [_parse_item(wrapped or plain) for wrapped, plain in _ITEM.findall(text)]
    except SyntaxError, ValueError:  # A malformed escape, or a lone surrogate.
        return None


def _parse_item(literal: str) -> str:
    if literal[0] not in "'\"":
        return _CONSTANTS.get(literal, literal)
    if "\\" not in literal:
        return literal[1:-1]
    try:
        item = json.loads(literal)  # Unlike Python, JSON joins surrogate pairs.
    except ValueError:
        item = ast.literal_eval(literal)
    return item.encode().decode()


def find_malformed_lists(lists: TokenSpans, option: str) -> dict[int, str]:
    """Returns a message for each cell that starts like a list of strings but was split as plain text."""
    items, row_splits = lists
    is_malformed = np.zeros(len(items), np.bool_)
    first_items = row_splits[:-1][np.diff(row_splits) > 0]
    candidates = first_items[items[first_items].find_prefix(b"[")]
    for prefix in _QUOTED_LIST_PREFIXES:
        is_malformed[candidates[items[candidates].find_prefix(prefix)]] = True
    return {
        document: f"the list that starts with {quote_text(items[index])} is truncated, nested or malformed ({option})."
        for document, index in find_first_items(row_splits, is_malformed).items()
    }
