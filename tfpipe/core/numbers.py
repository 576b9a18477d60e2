"""Parses numbers with a decimal point or comma, and formats Arrow values as text."""

from typing import Any

import numpy as np

from tfpipe.core.kernels import Array, BoolArray, FloatArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings

# The patterns below run in Arrow's RE2.
_SEPARATORS = {"point": "[, '’\xa0\u202f]", "comma": "[. '’\xa0\u202f]"}  # Of thousands, for each decimal mark.
_FRACTIONS = {"point": r"\.\d+", "comma": r",\d+"}
DECIMAL_PATTERNS = {mark: rf"[+-]?\d*{fraction}([eE][+-]?\d+)?" for mark, fraction in _FRACTIONS.items()}
GROUPED_PATTERNS = {
    mark: rf"[+-]?[1-9]\d{{0,2}}({_SEPARATORS[mark]}\d{{2,3}})*{_SEPARATORS[mark]}\d{{3}}({fraction})?"
    for mark, fraction in _FRACTIONS.items()
}


def parse_numbers(texts: Strings, decimal_mark: str, *, allows_separators: bool) -> FloatArray:
    """Returns float32 values, with NaN for a text that is not a number. `decimal_mark` is "point" or "comma"."""
    values = parse_floats(
        texts if decimal_mark == "point" else replace_pattern(replace_pattern(texts, r"\.", "_"), ",", ".")
    )
    if allows_separators:
        is_grouped = match_pattern(texts, GROUPED_PATTERNS[decimal_mark])
        values[is_grouped] = parse_floats(
            replace_pattern(replace_pattern(texts[is_grouped], _SEPARATORS[decimal_mark], ""), ",", ".")
        )
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def cast_to_strings(values: Any) -> Strings:
    """Formats an Arrow array as text. Null and NaN become empty, and a float that is an exact integer becomes one."""
    import pyarrow as pa
    import pyarrow.compute

    if pa.types.is_floating(values.type):
        floats = values.to_numpy(zero_copy_only=False)
        texts = pa.array(floats, from_pandas=True).cast(pa.large_string())
        # Arrow writes an exponent from 1e10. Above `max_exact`, a float stands for several integers.
        magnitudes, max_exact = np.abs(floats, dtype=np.float64), 2 ** (np.finfo(floats.dtype).nmant + 1) - 1
        is_large_integer = (magnitudes >= 1e10) & (magnitudes <= max_exact) & (floats == np.trunc(floats))
        if is_large_integer.any():
            integers = pa.array(floats[is_large_integer].astype(np.int64)).cast(pa.large_string())
            texts = pyarrow.compute.replace_with_mask(texts, pa.array(is_large_integer), integers)
    else:
        texts = values.cast(pa.large_string())
    return Strings.from_arrow(texts.fill_null("") if texts.null_count else texts)


def _to_arrow(texts: Strings) -> Any:
    import pyarrow as pa  # The import takes 0.1 s, and builds from plain text do not need it.

    return pa.LargeStringArray.from_buffers(
        len(texts), *map(pa.py_buffer, (compute_offsets(texts.sizes), texts.join()))
    )


def match_pattern(texts: Strings, pattern: str) -> BoolArray:
    """Returns whether each whole text matches the RE2 `pattern`."""
    import pyarrow.compute

    return pyarrow.compute.match_substring_regex(_to_arrow(texts), f"^({pattern})$").to_numpy(zero_copy_only=False)


def replace_pattern(texts: Strings, pattern: str, replacement: str) -> Strings:
    import pyarrow.compute

    return Strings.from_arrow(pyarrow.compute.replace_substring_regex(_to_arrow(texts), pattern, replacement))


def parse_floats(texts: Strings) -> Array:
    """Returns float64 values, with NaN for a text that is not a number."""
    import pyarrow as pa

    values, is_number = np.full(len(texts), np.nan), texts.sizes > 0
    try:
        values[is_number] = _to_arrow(texts if is_number.all() else texts[is_number]).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:  # The error does not say which text failed.
        is_number = match_pattern(texts, r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
        values[is_number] = _to_arrow(texts[is_number]).cast(pa.float64()).to_numpy()
    return values
