"""Normalizes the values of categorical features and groups, in a build and at inference."""

import re

import numpy as np

from tfpipe.core.strings import Strings
from tfpipe.text.normalizing.normalizers import NormalizeUTF8, normalize_block
from tfpipe.text.splitting.whitespace import strip_whitespace

INTEGRAL_FLOAT_PATTERN = r"^(-?[0-9]+)\.0$"  # pandas writes integers so if their column has an empty cell.


def normalize_categories(values: Strings) -> Strings:
    """Returns the values in NFC and without surrounding whitespace, and with "3.0" as "3"."""
    values = strip_whitespace(normalize_block([NormalizeUTF8("NFC")], values))
    indices = np.flatnonzero(values.sizes > 2)
    indices = indices[values.data[values.ends[indices] - 2] == ord(".")]
    ends = values.ends.copy()
    ends[[i for i, value in zip(indices, values[indices], strict=True) if re.match(INTEGRAL_FLOAT_PATTERN, value)]] -= 2
    return Strings(values.data, values.starts, ends)
