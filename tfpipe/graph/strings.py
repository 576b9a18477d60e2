"""Functions on string tensors that the graph implementations of several text operations share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.errors import Error, import_extra
from tfpipe.core.kernels import BoolArray
from tfpipe.core.tensors import Tensor
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import CODE_POINT_COUNT, GAP, get_all_characters, get_whitespace_classes
from tfpipe.text.splitting.re2 import SPLIT_MARKER

RewriteFunction = Callable[[Tensor], Tensor]
SplitFunction = Callable[[Tensor], Any]  # Maps a vector of strings to ragged rows.
_CODES = np.arange(CODE_POINT_COUNT)
IS_SCALAR_VALUE = (_CODES < 0xD800) | (_CODES > 0xDFFF)
IS_ASCII = _CODES < 0x80
_NORMALIZER_HINT = "To need only TensorFlow, build with --normalize=none; the default is nfc. "


def import_tensorflow_text(operation: str) -> Any:
    """Imports TF Text for `operation`, or raises an Error that lists the alternatives."""
    try:
        return import_extra("tensorflow_text", "text", f"{operation} in a graph")
    except Error as error:
        hint = _NORMALIZER_HINT if operation in ("NormalizeUTF8", "CaseFold") else ""
        raise Error(
            f"{error}\nA process that loads the SavedModel must import tensorflow_text too. {hint}To tokenize outside "
            "the graph, call data.features with a list, or run tfpipe export --format=tokenizer."
        ) from error.__cause__


def make_lookup_table(keys: Any, values: Any, default: int) -> Any:
    pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.constant(values, tf.int64))
    return tf.lookup.StaticHashTable(pairs, default)


def make_char_class_pattern(code_point_mask: BoolArray) -> str:
    """Returns an RE2 character class for the code points at which `code_point_mask` is True."""
    ranges = np.flatnonzero(np.diff(code_point_mask, prepend=False, append=False)).reshape(-1, 2)
    return re2.format_character_set(ranges.tolist())


def make_whitespace_pattern() -> str:
    return make_char_class_pattern(get_whitespace_classes().by_code_point == GAP)


def contains_only(texts: Tensor, code_point_mask: BoolArray) -> Tensor:
    """Returns, for each text, whether it is valid UTF-8 and has only code points in `code_point_mask`."""
    return tf.strings.regex_full_match(texts, make_char_class_pattern(code_point_mask & IS_SCALAR_VALUE) + "*")


def check_utf8(texts: Tensor) -> Tensor:
    is_valid = tf.reduce_all(contains_only(texts, IS_SCALAR_VALUE))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_valid, data=["A text to tokenize is not UTF-8."])]):
        return tf.identity(texts)


def apply_at_any_rank(function: SplitFunction, texts: Any) -> Any:
    """Applies `function`, which splits a vector of strings, to dense or ragged `texts` of any rank."""
    if isinstance(texts, tf.RaggedTensor):
        return texts.with_flat_values(apply_at_any_rank(function, texts.flat_values))
    texts = tf.convert_to_tensor(texts, tf.string)
    if texts.shape.rank == 0:
        return function(texts[None]).values
    if texts.shape.rank in (1, None):
        return function(tf.ensure_shape(texts, [None]))
    return apply_at_any_rank(function, tf.RaggedTensor.from_tensor(texts))


def rewrite_where(texts: Tensor, mask: Tensor, rewrite: RewriteFunction) -> Tensor:
    """Applies `rewrite` only where `mask` is True, to skip a slow op for texts that it would not change."""
    rows = tf.where(mask)
    return tf.tensor_scatter_nd_update(texts, rows, rewrite(tf.gather_nd(texts, rows)))


def replace_rows(rows: Any, indices: Tensor, new_rows: Any) -> Any:
    """Replaces the `rows` at `indices` with `new_rows`. `indices` has shape [n, 1], as from `tf.where`."""
    source_indices = tf.tensor_scatter_nd_update(
        tf.range(rows.nrows()), indices, rows.nrows() + tf.range(new_rows.nrows())
    )
    return tf.gather(tf.concat([rows, new_rows], 0), source_indices)


def split_at_whitespace(texts: Tensor) -> Any:
    """Splits at Unicode White_Space. `tf.strings.split` handles only ASCII, but is much faster than decoding."""
    is_non_ascii_whitespace = (get_whitespace_classes().by_code_point == GAP) & ~IS_ASCII
    return tf.strings.split(tf.strings.regex_replace(texts, make_char_class_pattern(is_non_ascii_whitespace), " "))


def split_at_matches(texts: Tensor, pattern: str) -> tuple[Any, Tensor]:
    """Returns rows in which possibly empty gaps alternate with matches, and a flat mask of the matches."""
    return split_at_separators(tf.strings.regex_replace(texts, pattern, SPLIT_MARKER + rb"\0" + SPLIT_MARKER))


def split_at_separators(texts: Tensor) -> tuple[Any, Tensor]:
    """Splits `texts` at SPLIT_MARKER. Returns the parts, and a flat mask of those at odd indices in their row."""
    parts = tf.strings.split(texts, SPLIT_MARKER)
    return parts, tf.ragged.range(parts.row_lengths()).values % 2 == 1


def join_rows(parts: Any) -> Tensor:
    return tf.strings.unsorted_segment_join(parts.values, parts.value_rowids(), parts.nrows())


def filter_values(rows: Any, keep_mask: Tensor) -> Any:
    return tf.ragged.boolean_mask(rows, rows.with_values(keep_mask))


def merge_rows(rows: Any, groups: Any) -> Any:
    """Concatenates `rows`, which has a row for each value of `groups`, into one row for each row of `groups`."""
    return tf.RaggedTensor.from_row_splits(rows.values, tf.gather(rows.row_splits, groups.row_splits), validate=False)


def make_lowercase_function() -> RewriteFunction:
    """Returns a graph function that applies `str.lower` to each character independently."""
    lowercase_table = np.array([ord(char.lower()[0]) for char in get_all_characters()[:0x20000]], np.int32)
    table_size = len(lowercase_table)
    is_unchanged = np.pad(
        lowercase_table == _CODES[:table_size], (0, CODE_POINT_COUNT - table_size), constant_values=True
    )
    is_fast_path_char = IS_ASCII | is_unchanged

    def lower_code_points(texts: Tensor) -> Tensor:
        # This is the only uppercase letter whose lowercase has two characters.
        chars = tf.strings.unicode_decode(tf.strings.regex_replace(texts, "İ", "İ".lower()), "UTF-8")
        lower = tf.where(chars.values < table_size, tf.gather(lowercase_table, chars.values % table_size), chars.values)
        return tf.strings.unicode_encode(chars.with_values(lower), "UTF-8")

    return lambda texts: rewrite_where(
        tf.strings.lower(texts), ~contains_only(texts, is_fast_path_char), lower_code_points
    )
