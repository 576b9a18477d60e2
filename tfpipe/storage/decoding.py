"""Decodes one field of serialized Examples, without TensorFlow."""

import numpy as np

from tfpipe.core.kernels import Array, ByteArray, IntArray, i64, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.storage.records import FIELD_1_TAG, FIELD_2_TAG, LIST_TAGS
from tfpipe.storage.schema import SchemaField


def decode_field(records: Strings, field: SchemaField) -> tuple[Ragged, int]:
    """Decodes `field`, up to the first record that lacks it or does not encode it as tfpipe does.

    Returns:
        One row of values for each decoded record, and the number of decoded records.
    """
    name, list_tag = np.frombuffer(field.name.encode(), np.uint8), LIST_TAGS[field.dtype]
    spans = np.empty((2, len(records)), np.int64)
    record_count = _find_packed_lists(records.data, records.starts, records.ends, name, list_tag, spans)
    packed = Strings(records.data, spans[0, :record_count], spans[1, :record_count])
    if field.dtype == "string":
        return packed.to_byte_rows(), record_count
    if field.dtype == "float32":
        record_count = int(np.append(packed.sizes % 4 != 0, True).argmax())
        return Ragged(
            packed[:record_count].join().view("<f4"), compute_offsets(packed[:record_count].sizes // 4)
        ), record_count
    values, row_splits = np.empty(packed.nbytes, np.int64), np.zeros(record_count + 1, np.int64)
    record_count = _read_varints(packed.data, packed.starts, packed.ends, values, row_splits)
    return Ragged(values[: row_splits[record_count]], row_splits[: record_count + 1]), record_count


def decode_scalars(records: Strings, field: SchemaField) -> Array:
    """Returns the value of a scalar field in each record. Strings are str objects."""
    column = decode_field(records, field)[0]
    if field.dtype == "string":
        return np.array(Strings.from_offsets(column.values, column.row_splits).tolist(), object)
    return column.values.copy()


@inline_kernel
def _read_varint(data: ByteArray, offset: int, end: int) -> tuple[int, int]:
    """Returns the varint at `offset` and its end offset, which exceeds `end` if the varint is truncated."""
    value, shift = u64(0), u64(0)
    while offset < end and shift < 64:
        byte = u64(data[u64(offset)])
        value, shift, offset = value | (byte & u64(0x7F)) << shift, shift + u64(7), offset + 1
        if byte < 0x80:
            return i64(value), offset
    return -1, end + 1


@inline_kernel
def _read_field_bounds(data: ByteArray, offset: int, end: int, tag: int) -> tuple[int, int]:
    """Returns the payload's start and end for the field at `offset`, or (1, 0) if its tag or size is invalid."""
    if offset < end and data[offset] == tag:
        size, offset = _read_varint(data, offset + 1, end)
        if 0 <= size <= end - offset:
            return offset, offset + size
    return 1, 0


@kernel
def _find_packed_lists(
    data: ByteArray, starts: IntArray, ends: IntArray, name: ByteArray, list_tag: int, spans: IntArray
) -> int:
    """Writes to `spans[:, row]` the start and end of the packed values of the feature `name` in each record.

    Returns the number of leading records that have the feature, with the list type `list_tag`.
    """
    for row in range(len(starts)):
        entry_end, features_end = _read_field_bounds(data, starts[row], ends[row], FIELD_1_TAG)
        is_match = False
        while not is_match:
            entry_start, entry_end = _read_field_bounds(data, entry_end, features_end, FIELD_1_TAG)
            key_start, key_end = _read_field_bounds(data, entry_start, entry_end, FIELD_1_TAG)
            if key_start > key_end:
                return row
            is_match = key_end - key_start == len(name)
            for i in range(len(name) if is_match else 0):
                is_match &= data[key_start + i] == name[i]
        offset, end = _read_field_bounds(data, key_end, entry_end, FIELD_2_TAG)
        offset, end = _read_field_bounds(data, offset, end, list_tag)
        if offset != end:
            offset, end = _read_field_bounds(data, offset, end, FIELD_1_TAG)
        if offset > end:
            return row
        spans[0, row], spans[1, row] = offset, end
    return len(starts)


@kernel
def _read_varints(data: ByteArray, starts: IntArray, ends: IntArray, values: IntArray, row_splits: IntArray) -> int:
    """Decodes each span of `data` into a row of `values` and `row_splits`. Returns the number of leading valid rows."""
    count = 0
    for row in range(len(starts)):
        offset = starts[row]
        while offset < ends[row]:
            values[u64(count)], offset = _read_varint(data, offset, ends[row])
            count += 1
        if offset != ends[row]:
            return row
        row_splits[row + 1] = count
    return len(starts)
