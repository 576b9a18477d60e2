"""Finds the top-level members of JSON objects as spans of their buffer, without parsing or copying the values."""

import json
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import BoolArray, ByteArray, IntArray, inline_kernel, kernel
from tfpipe.core.strings import Strings
from tfpipe.readers.byte_search import find_byte
from tfpipe.readers.documents import ColumnSpec
from tfpipe.readers.field_paths import list_field_prefixes, match_field_names
from tfpipe.text.words.table import deduplicate_words

MAX_DEPTH = 500  # Python's parser reaches its recursion limit somewhere beyond this.
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,:[]{}'
_SPACE, _TAB, _LF, _CR = b" \t\n\r"
_FAILED = -1


class _MemberSpans(NamedTuple):
    item_indices: IntArray
    key_starts: IntArray
    key_ends: IntArray
    value_starts: IntArray
    value_ends: IntArray


class MemberIndex:
    """The members of each item of a block that is one JSON object. The syntax inside the values is not checked."""

    def __init__(self, items: Strings) -> None:
        self._data, self._is_object = items.data, np.empty(len(items), np.bool_)
        capacity, count = -1, 8 * len(items)
        while count > capacity:
            capacity, arrays = count, np.empty((len(_MemberSpans._fields), count), np.int64)
            count = _find_members(items.data, items.starts, items.ends, self._is_object, _MemberSpans(*arrays))
        self._spans = _MemberSpans(*arrays[:, :count])
        keys, self._key_ids = deduplicate_words(Strings(items.data, self._spans.key_starts, self._spans.key_ends))
        try:
            self._names: list[str] = [json.loads(key) for key in keys]
        except json.JSONDecodeError:  # The full parser reports the item.
            self._names, self._is_object[:] = [""] * len(keys), False

    def find_values(self, column: ColumnSpec) -> tuple[Strings, BoolArray]:
        """Returns the JSON text of `column` in each item, and a mask of the items that need the full parser."""
        # The keys that the field may start with: it may be a path, and its case may differ.
        prefixes = [prefix for field in column.candidate_fields for prefix, _ in list_field_prefixes(field)]
        candidates = [name for name in self._names if any(match_field_names(prefix, [name]) for prefix in prefixes)]
        needs_parser = np.full(len(self._is_object), not column.may_be_absent)
        needs_parser[self._spans.item_indices[self._select_members(candidates)]] = True

        matches = next(filter(None, (match_field_names(field, candidates) for field in column.candidate_fields)), [])
        members = self._select_members(matches if len(matches) == 1 else [])
        item_indices = self._spans.item_indices[members]
        starts, ends = np.zeros((2, len(needs_parser)), np.int64)
        starts[item_indices], ends[item_indices] = self._spans.value_starts[members], self._spans.value_ends[members]
        needs_parser[item_indices] = False
        needs_parser[item_indices[1:][np.diff(item_indices) == 0]] = True  # A duplicate key.

        values = Strings(self._data, starts, ends)
        for null in (b"null", b"NaN"):
            indices = values.find_prefix(null)
            indices = indices[ends[indices] - starts[indices] == len(null)]
            ends[indices] = starts[indices]
        return values, needs_parser | ~self._is_object

    def _select_members(self, names: list[str]) -> IntArray:
        """Returns the indices of the members whose key is in `names`."""
        return np.flatnonzero(np.array([name in names for name in self._names], np.bool_)[self._key_ids])


@inline_kernel
def _skip_whitespace(data: ByteArray, offset: int, end: int) -> int:
    while offset < end and (
        data[offset] == _SPACE or data[offset] == _LF or data[offset] == _TAB or data[offset] == _CR
    ):
        offset += 1
    return offset


@inline_kernel
def _skip_string(data: ByteArray, offset: int, end: int) -> int:
    """Returns the offset after the string that opens at `offset`, or `end + 1` if it is not closed before `end`."""
    while True:
        offset = find_byte(data, offset + 1, _QUOTE)
        if offset >= end:
            return end + 1
        previous = offset - 1
        while data[previous] == _BACKSLASH:  # The opening quote ends this loop at the latest.
            previous -= 1
        if (offset - previous) % 2 == 1:
            return offset + 1


@inline_kernel
def _find_value_end(data: ByteArray, offset: int, end: int) -> int:
    """Returns the offset after the value at `offset`; `end` or more if it is not closed or is nested too deeply."""
    depth = 0
    while offset < end:
        byte = data[offset]
        if depth == 0 and (byte <= _SPACE or byte in (_COMMA, _CLOSE_OBJECT, _CLOSE_ARRAY)):
            break
        offset = _skip_string(data, offset, end) if byte == _QUOTE else offset + 1
        if byte in (_OPEN_ARRAY, _OPEN_OBJECT):
            depth += 1
            if depth > MAX_DEPTH:
                return end
        elif byte in (_CLOSE_ARRAY, _CLOSE_OBJECT):
            depth -= 1
    return offset


@inline_kernel
def _scan_object(data: ByteArray, start: int, end: int, item_index: int, spans: _MemberSpans, count: int) -> int:
    """Appends an object's members after the first `count` spans. Returns the new count, or _FAILED."""
    offset, separator = _skip_whitespace(data, start, end), _OPEN_OBJECT
    while offset < end and data[offset] == separator:
        key_start = _skip_whitespace(data, offset + 1, end)
        if key_start == end or data[key_start] != _QUOTE:
            return _FAILED
        key_end = _skip_string(data, key_start, end)
        colon = _skip_whitespace(data, key_end, end)
        if colon >= end or data[colon] != _COLON:
            return _FAILED
        value_start = _skip_whitespace(data, colon + 1, end)
        value_end = _find_value_end(data, value_start, end)
        if value_end == value_start:
            return _FAILED
        if count < len(spans.item_indices):
            spans.item_indices[count] = item_index
            spans.key_starts[count], spans.key_ends[count] = key_start, key_end
            spans.value_starts[count], spans.value_ends[count] = value_start, value_end
        count += 1
        offset, separator = _skip_whitespace(data, value_end, end), _COMMA
    is_closed = separator == _COMMA and offset < end and data[offset] == _CLOSE_OBJECT
    return count if is_closed and _skip_whitespace(data, offset + 1, end) == end else _FAILED


@kernel
def _find_members(data: ByteArray, starts: IntArray, ends: IntArray, is_object: BoolArray, spans: _MemberSpans) -> int:
    """Returns the number of members, and records as many of them as `spans` has capacity for."""
    count = 0
    for index in range(len(starts)):
        new_count = _scan_object(data, starts[index], ends[index], index, spans, count)
        is_object[index] = new_count != _FAILED
        count = max(count, new_count)
    return count
