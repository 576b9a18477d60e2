"""Encodes numeric and categorical features at inference, as the build did."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, BoolArray
from tfpipe.core.numbers import cast_to_strings, parse_numbers
from tfpipe.core.strings import Strings
from tfpipe.core.tensors import Tensor
from tfpipe.graph.ops import make_graph_function
from tfpipe.graph.strings import make_lookup_table, make_whitespace_pattern
from tfpipe.storage.cell_values import (
    BOOLEANS,
    get_decimal_comma_counter,
    normalize_category_cells,
    normalize_number_cells,
)
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import SchemaField
from tfpipe.targets.checks import with_assertion
from tfpipe.text import NormalizeUTF8
from tfpipe.text.categories import INTEGRAL_FLOAT_PATTERN
from tfpipe.text.words.vocabulary import Vocabulary


def select_columns(columns: Any, fields: Sequence[SchemaField]) -> dict[SchemaField, Any]:
    """Returns the values of each field in `columns`, which is a dict or a table and may have other columns too."""
    if columns is not None and not fields:
        raise Error("columns= has no effect, since the features include no numeric or categorical field.")
    selected = {}
    for field in fields:
        try:
            selected[field] = columns[field.name]
        except LookupError, TypeError:
            example = ", ".join(f"{json.dumps(x.name, ensure_ascii=False)}: [...]" for x in fields)
            raise Error(f"The feature {field.name} needs a value for each text. Pass columns={{{example}}}.") from None
    return selected


def convert_to_strings(name: str, values: Any) -> Strings:
    """Returns a column's values as the text that a build reads from a table. A missing value is empty."""
    return _convert_column(name, values)[0]


def _convert_column(name: str, values: Any) -> tuple[Strings, BoolArray]:
    """Returns the text of each value, and whether the value is a float or a decimal."""
    import pyarrow as pa

    try:
        if isinstance(values, str):
            raise TypeError("it is one str")
        try:
            column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
            arrays = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        except pa.ArrowInvalid, pa.ArrowTypeError:  # The values have several types.
            arrays = [pa.array([value], from_pandas=True) for value in values]
        arrays = [array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in arrays]
        texts = Strings.concatenate(list(map(cast_to_strings, arrays)))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise Error(f"columns[{name!r}] must be a list of texts or of numbers ({error}).") from None
    is_float = np.array([pa.types.is_floating(x.type) or pa.types.is_decimal(x.type) for x in arrays], np.bool_)
    return texts, is_float.repeat(list(map(len, arrays)))


def encode_column(dataset: StoredDataset, field: SchemaField, values: Any) -> Array:
    """Returns float32 numbers or int32 category ids for a list, an array or a Series."""
    texts, is_float = _convert_column(field.name, values)
    if field.vocabulary_name:
        return np.maximum(dataset.get_vocabulary(field.vocabulary_name).find(normalize_category_cells(texts)), 0)
    texts, manifest = normalize_number_cells(texts), dataset.manifest
    decimal_mark = "comma" if manifest.sum_counter(get_decimal_comma_counter(field.name)) else "point"
    numbers = parse_numbers(texts, decimal_mark, allows_separators=bool(manifest.options.decimal_mark))
    numbers[is_float] = parse_numbers(texts[is_float], "point", allows_separators=False)
    if field.fill_value is not None:
        numbers[texts.sizes == 0] = field.fill_value
    if not (is_finite := np.isfinite(numbers)).all():
        index = int(is_finite.argmin())
        problem = f"{texts[index]!r}, which is not a finite number with a decimal {decimal_mark}"
        raise Error(
            f"columns[{field.name!r}][{index}] is {problem if texts[index] else 'missing, and has no fill value'}."
        )
    return numbers


class GraphColumnEncoder(tf.Module):
    """The graph equivalent of `encode_column`. NaN is a missing number."""

    def __init__(self, categories: Mapping[str, Vocabulary]) -> None:
        super().__init__()
        self._tables = {
            name: make_lookup_table(tf.constant(list(vocab)), np.arange(len(vocab)), 0)
            for name, vocab in categories.items()
        }
        # NFC needs TF Text, which ASCII categories can do without.
        is_ascii = all(token.isascii() for vocab in categories.values() for token in vocab)
        self._normalize = None if is_ascii else make_graph_function(NormalizeUTF8("NFC"))

    def __call__(self, field: SchemaField, values: Any) -> Any:
        """Returns a ragged tensor with one value in each row, which is how inference passes all fields."""
        try:
            tensor = tf.convert_to_tensor(values)
        except TypeError, ValueError:
            missing_value = '""' if field.vocabulary_name else 'float("nan")'
            raise Error(
                f"columns[{field.name!r}] must be a tensor, or a list of values of one type. "
                f"For a missing value, pass {missing_value} instead of None."
            ) from None
        encoded = self._encode(field, tf.reshape(tensor, [-1]))
        return tf.RaggedTensor.from_row_splits(encoded, tf.range(tf.size(encoded) + 1), validate=False)

    def _encode(self, field: SchemaField, values: Tensor) -> Tensor:
        if field.vocabulary_name:
            return tf.cast(self._tables[field.name].lookup(self._normalize_categories(field, values)), tf.int32)
        if values.dtype == tf.string:
            raise Error(
                f"columns[{field.name!r}] is numeric, so its tensor must hold numbers; got strings. "
                "Convert it with tf.strings.to_number."
            )
        numbers = tf.cast(values, tf.float32)
        if field.fill_value is not None:
            numbers = tf.where(tf.math.is_nan(numbers), field.fill_value, numbers)
        return with_assertion(numbers, tf.reduce_all(tf.math.is_finite(numbers)), f"A {field.name} is not finite.")

    def _normalize_categories(self, field: SchemaField, values: Tensor) -> Tensor:
        if values.dtype.is_floating:
            raise Error(
                f"columns[{field.name!r}] is categorical, so its tensor must hold strings, integers or booleans."
            )
        if values.dtype != tf.string:
            return tf.strings.as_string(values)
        whitespace, values = make_whitespace_pattern(), self._normalize(values) if self._normalize else values
        values = tf.strings.regex_replace(values, rf"\A{whitespace}+|{whitespace}+\z", "")
        for name in BOOLEANS:  # (?i) would also match the long s, U+017F.
            pattern = "".join(f"[{char}{char.upper()}]" for char in name)
            values = tf.strings.regex_replace(values, rf"\A{pattern}\z", name)
        return tf.strings.regex_replace(values, INTEGRAL_FLOAT_PATTERN, r"\1")
