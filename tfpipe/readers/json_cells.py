"""Serializes Python values to the cells of a column with `as_json`."""

import datetime
import decimal
import enum
import json
import math
import uuid
from collections import UserDict
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from tfpipe.core.errors import quote_text
from tfpipe.core.strings import Strings
from tfpipe.readers.documents import Cells

# The types, other than numbers, whose text is `str(value)`.
STRINGIFIED_TYPES = (datetime.date, datetime.time, np.datetime64, uuid.UUID, PurePath, enum.Enum)


class ArrowStruct(UserDict[str, Any]):
    """A value of an Arrow struct. Its JSON omits null members, because Arrow fills absent keys with null."""

    def __init__(self, members: dict[str, Any]) -> None:
        self.data = members  # The base class would copy them one by one.


def is_null(value: Any) -> bool:
    """Returns whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _to_serializable(value: Any) -> Any:
    """Converts a value that the json module does not support."""
    if isinstance(value, ArrowStruct):
        return {name: member for name, member in value.data.items() if member is not None}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.floating | decimal.Decimal):
        return float(value)
    if isinstance(value, np.ndarray) and value.dtype == object:  # pandas' form of a list of Arrow structs.
        return list(map(_restore_structs, value))
    if isinstance(value, np.ndarray | np.integer | np.bool_):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    if is_null(value):
        return None
    if isinstance(value, STRINGIFIED_TYPES):
        return str(value)
    raise TypeError(f"{quote_text(str(value))} has the type {type(value).__name__}")


def _restore_structs(value: Any) -> Any:
    """Converts a dict and its nested dicts to `ArrowStruct`."""
    if not isinstance(value, dict):
        return value
    return ArrowStruct({name: _restore_structs(member) for name, member in value.items()})


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_to_serializable)


def encode_json(value: Any) -> str:
    """Returns the JSON text of `value`; empty for a null. Raises TypeError or ValueError if it is not serializable."""
    return "" if is_null(value) else _ENCODER.encode(value)


def encode_text_cells(cells: Cells) -> Strings:
    """Encodes the cells of a text-only format as JSON. An empty cell is treated as null."""
    values = [text or None for text in cells] if isinstance(cells, Strings) else cells.to_list()
    return Strings.from_texts(map(encode_json, values))
