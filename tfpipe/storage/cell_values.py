"""The canonical spellings of the cells of features and groups, which a build and inference share."""

from collections.abc import Mapping

import numpy as np

from tfpipe.core.strings import Strings
from tfpipe.text.categories import normalize_categories
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.words.table import deduplicate_words

BOOLEANS = ("false", "true")
_NUMBER_SPELLINGS = {"false": "0", "true": "1"} | dict.fromkeys(
    ("na", "n/a", "#n/a", "<na>", "nan", "null", "none"), ""
)


def normalize_category_cells(cells: Strings) -> Strings:
    """Applies `normalize_categories`, and writes booleans in lower case: pandas has True, Excel TRUE and Arrow true."""
    return _replace_cells(normalize_categories(cells), {name: name for name in BOOLEANS})


def normalize_number_cells(cells: Strings) -> Strings:
    """Strips whitespace, writes booleans as 0 and 1, and empties the cells that denote a missing value, such as NA."""
    return _replace_cells(strip_whitespace(cells), _NUMBER_SPELLINGS)


def get_decimal_comma_counter(feature_name: str) -> str:
    """Returns the name of the counter of documents whose numeric feature was parsed with a decimal comma."""
    return f"decimal_comma:{feature_name}"


def _replace_cells(cells: Strings, replacements: Mapping[str, str]) -> Strings:
    """Replaces each cell that equals a key in any case. The keys are lowercase ASCII."""
    first_bytes = list("".join(key[0] + key[0].upper() for key in replacements).encode())
    indices = np.flatnonzero(np.isin(cells.sizes, list(map(len, replacements))))
    indices = indices[np.isin(cells.data[cells.starts[indices]], first_bytes)]
    if not len(indices):
        return cells
    words, word_indices = deduplicate_words(cells[indices])
    order = np.arange(len(cells))
    order[indices] = len(cells) + word_indices
    return Strings.concatenate([cells, Strings.from_texts(replacements.get(x.lower(), x) for x in words)])[order]
