"""tf.train.Examples of int64 lists, float lists and strings in TFRecord frames, written directly into one buffer.

A frame is: length (8 bytes), its masked CRC-32C (4), the data, the data's masked CRC-32C (4).
"""

from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import count_leading_zeros, load_uint64, prefetch, store_uint64, update_crc32c
from tfpipe.core.kernels import (
    Array,
    ByteArray,
    IntArray,
    UInt64,
    UInt64Array,
    append_bytes,
    i64,
    inline_kernel,
    kernel,
    load_prefix,
    u64,
)
from tfpipe.core.ragged import Ragged, as_read_only, compute_offsets
from tfpipe.core.strings import Strings

HEADER_BYTES, FOOTER_BYTES = 12, 4
COMPLETE, TRUNCATED, BAD_LENGTH_CRC, BAD_DATA_CRC = range(4)  # The statuses that find_records returns.

# Protobuf tags of length-delimited fields 1, 2 and 3. An Example nests as
# 1: Features { 1: entry { 1: name, 2: Feature { 3: Int64List { 1: packed varints } } } }
# or, for floats, Feature { 2: FloatList { 1: their bytes } }
# or, for one string that is not empty, Feature { 1: BytesList { 1: its bytes } }
FIELD_1_TAG, FIELD_2_TAG, FIELD_3_TAG = 0x0A, 0x12, 0x1A
LIST_TAGS = {"string": FIELD_1_TAG, "float32": FIELD_2_TAG, "int64": FIELD_3_TAG}
_PADDING_BYTES = 32  # Kernels write 8 bytes at a time, which may extend past the end of the data.
_MAX_FEATURE_OVERHEAD = 32
_VARINT_BATCH_SIZE = 512


class _PackedFeatures(NamedTuple):
    """Feature f is named names[name_bounds[f]:name_bounds[f + 1]], and its list has the tag list_tags[f]."""

    names: ByteArray
    name_bounds: IntArray
    list_tags: IntArray
    payloads: ByteArray
    bounds: IntArray  # [features, rows + 1]: the offsets of each row's packed values in `payloads`.


def encode_records(features: dict[str, Ragged], order: IntArray) -> Strings:
    """Returns the framed record of each row in `order`, which must not repeat a row.

    A column holds integers in [0, 2**56), float32 values, or the bytes of one string for each row, in dtype "S1".
    """
    names = sorted(features)
    columns = [features[name] for name in names]
    payloads, bounds = _pack_columns(columns)
    encoded_names = Strings.from_texts(names).compact()
    list_tags = np.array([LIST_TAGS[_get_stored_dtype(column.values)] for column in columns])
    overhead = HEADER_BYTES + FOOTER_BYTES + sum(len(name.encode()) + _MAX_FEATURE_OVERHEAD for name in names)
    out = np.empty(bounds[-1, -1] + overhead * len(order) + _PADDING_BYTES, np.uint8)
    offsets = np.zeros(len(order) + 1, np.int64)
    packed_features = _PackedFeatures(
        encoded_names.data, compute_offsets(encoded_names.sizes), list_tags, payloads, bounds
    )
    _write_records(packed_features, order, out, offsets)
    _write_frames(out, offsets)
    return Strings.from_offsets(out[: offsets[-1]], offsets)


def _get_stored_dtype(values: Array) -> str:
    return {"S": "string", "f": "float32"}.get(values.dtype.kind, "int64")


def _pack_columns(columns: list[Ragged]) -> tuple[ByteArray, IntArray]:
    """Returns the values of all `columns` as packed protobuf lists, and the byte offsets of each column's rows."""
    capacity = sum(_compute_packed_capacity(column.values) for column in columns)
    payloads = np.empty(capacity + _PADDING_BYTES, np.uint8)
    bounds = np.empty((len(columns), len(columns[0]) + 1), np.int64)
    offset, scratch = 0, np.empty(2 * _VARINT_BATCH_SIZE, np.uint64)
    for column, row_bounds in zip(columns, bounds, strict=True):
        if _get_stored_dtype(column.values) != "int64":
            payloads[offset : offset + column.values.nbytes] = column.values.view(np.uint8)
            row_bounds[:] = offset + column.values.itemsize * column.row_splits
        else:
            _write_varints(column.values, column.row_splits, scratch, payloads, offset, row_bounds)
        offset = row_bounds[-1]
    return as_read_only(payloads), bounds


def _compute_packed_capacity(values: Array) -> int:
    """Returns an upper bound on the size in bytes of `values` as a packed protobuf list."""
    if _get_stored_dtype(values) != "int64":
        return values.nbytes
    return len(values) * (int(values.max(initial=0)).bit_length() // 7 + 1)


def find_records(data: ByteArray) -> tuple[Strings, int, int]:
    """Returns the payloads of the leading valid records of `data`, their end offset, and the status at that offset."""
    spans = np.empty((2, len(data) // (HEADER_BYTES + FOOTER_BYTES) + 1), np.int64)
    count, end, status = _check_frames(as_read_only(data), spans)
    return Strings(data, spans[0, :count], spans[1, :count]), end, status


@inline_kernel
def _compute_masked_crc(data: ByteArray, offset: int, end: int) -> UInt64:
    """Returns TFRecord's masked CRC-32C of `data[offset:end]`."""
    crc = u64(0xFFFFFFFF)
    while offset + 8 <= end:
        crc, offset = update_crc32c(load_uint64(data, offset) ^ crc), offset + 8
    # Leading zero bytes do not change a zero CRC state, so the remaining bytes go in the high end of one more uint64.
    tail, tail_bits = load_prefix(data, offset, end - offset) ^ crc, u64(8 * (end - offset))
    crc = update_crc32c(tail << u64(1) << (u64(63) - tail_bits)) ^ crc >> tail_bits
    crc ^= u64(0xFFFFFFFF)
    return ((crc >> u64(15) | crc << u64(17)) + u64(0xA282EAD8)) & u64(0xFFFFFFFF)


@inline_kernel
def _compute_varint_size(value: int) -> int:
    return (70 - count_leading_zeros(u64(value) | u64(1))) * 37 >> 8  # In this range, x * 37 >> 8 equals x // 7.


@inline_kernel
def _encode_varint(value: int) -> tuple[UInt64, int]:
    """Returns the bytes and the size of a varint. Sizes are unpredictable, so it forms 7-bit groups without a loop."""
    bits, size = u64(value), _compute_varint_size(value)
    bits = bits & u64(0x000000000FFFFFFF) | (bits & u64(0x00FFFFFFF0000000)) << u64(4)
    bits = bits & u64(0x00003FFF00003FFF) | (bits & u64(0x0FFFC0000FFFC000)) << u64(2)
    bits = bits & u64(0x007F007F007F007F) | (bits & u64(0x3F803F803F803F80)) << u64(1)
    return bits | u64(0x0080808080808080) >> u64(64 - 8 * size), size


@inline_kernel
def _write_field_header(out: ByteArray, offset: int, tag: int, size: int) -> int:
    """Writes the `tag` and `size` of a length-delimited field at `offset`, and returns the offset of its payload."""
    bits, varint_size = (u64(size), 1) if size < 0x80 else _encode_varint(size)
    store_uint64(out, offset, bits << u64(8) | u64(tag))
    return offset + 1 + varint_size


@inline_kernel
def _compute_field_size(size: int) -> int:
    """Returns the size of a length-delimited field, header included, whose payload has `size` bytes."""
    return 1 + _compute_varint_size(size) + size


@inline_kernel
def _compute_nested_sizes(name_size: int, payload_size: int) -> tuple[int, int, int]:
    """Returns the serialized sizes of the list, the Feature and the map entry of one feature."""
    list_size = _compute_field_size(payload_size) if payload_size else 0
    feature_size = _compute_field_size(list_size)
    return list_size, feature_size, _compute_field_size(name_size) + _compute_field_size(feature_size)


@kernel
def _write_varints(
    values: Array, row_splits: IntArray, scratch: UInt64Array, out: ByteArray, offset: int, bounds: IntArray
) -> None:
    """Writes `values` as varints to `out` from `offset`, and the byte offset of each row split to `bounds`."""
    row = 0
    for batch_start in range(0, len(values) + 1, _VARINT_BATCH_SIZE):
        batch_size = min(len(values) - batch_start, _VARINT_BATCH_SIZE)
        for i in range(batch_size):  # Separate from the next loop, so that the compiler vectorizes it.
            scratch[i], scratch[_VARINT_BATCH_SIZE + i] = _encode_varint(i64(values[u64(batch_start + i)]))
        for i in range(batch_size):
            store_uint64(out, offset, scratch[i])
            scratch[i], offset = offset, offset + i64(scratch[_VARINT_BATCH_SIZE + i])
        scratch[batch_size] = offset
        while row < len(row_splits) and row_splits[row] <= batch_start + batch_size:
            bounds[row], row = scratch[row_splits[row] - batch_start], row + 1


@kernel
def _write_records(features: _PackedFeatures, order: IntArray, out: ByteArray, offsets: IntArray) -> None:
    """Writes the Example of each row in `order` to `out`, with gaps for the frame, and its end to `offsets[i + 1]`."""
    names, name_bounds, list_tags, payloads, bounds = features
    for i in range(len(order)):
        row, features_size = order[i], 0
        for f in range(len(bounds)):
            prefetch(payloads, bounds[f, order[min(i + 4, len(order) - 1)]])
            name_size, payload_size = name_bounds[f + 1] - name_bounds[f], bounds[f, row + 1] - bounds[f, row]
            features_size += _compute_field_size(_compute_nested_sizes(name_size, payload_size)[2])
        offset = _write_field_header(out, offsets[i] + HEADER_BYTES, FIELD_1_TAG, features_size)
        for f in range(len(bounds)):
            name_size, payload_size = name_bounds[f + 1] - name_bounds[f], bounds[f, row + 1] - bounds[f, row]
            list_size, feature_size, entry_size = _compute_nested_sizes(name_size, payload_size)
            offset = _write_field_header(out, offset, FIELD_1_TAG, entry_size)
            offset = _write_field_header(out, offset, FIELD_1_TAG, name_size)
            offset = append_bytes(out, offset, names, name_bounds[f], name_size)
            offset = _write_field_header(out, offset, FIELD_2_TAG, feature_size)
            offset = _write_field_header(out, offset, list_tags[f], list_size)
            if payload_size:
                offset = _write_field_header(out, offset, FIELD_1_TAG, payload_size)
                offset = append_bytes(out, offset, payloads, bounds[f, row], payload_size)
        offsets[i + 1] = offset + FOOTER_BYTES


@kernel
def _write_frames(out: ByteArray, offsets: IntArray) -> None:
    """Writes the length and the two CRCs of each record `out[offsets[i]:offsets[i + 1]]`."""
    for i in range(len(offsets) - 1):
        start, end = offsets[i] + HEADER_BYTES, offsets[i + 1] - FOOTER_BYTES
        store_uint64(out, offsets[i], u64(end - start))
        length_crc = _compute_masked_crc(out, offsets[i], offsets[i] + 8)
        data_crc = _compute_masked_crc(out, start, end)
        for k in range(4):
            out[u64(start - 4 + k)], out[u64(end + k)] = length_crc >> u64(8 * k), data_crc >> u64(8 * k)


@kernel
def _check_frames(data: ByteArray, spans: IntArray) -> tuple[int, int, int]:
    """Writes each valid payload's start and end to `spans`. Returns the record count, the end offset and a status."""
    count = offset = 0
    while offset < len(data):
        start = offset + HEADER_BYTES
        if start > len(data):
            return count, offset, TRUNCATED
        if _compute_masked_crc(data, offset, offset + 8) != load_prefix(data, offset + 8, 4):
            return count, offset, BAD_LENGTH_CRC
        length = load_uint64(data, offset)
        if length > u64(len(data)) or start + i64(length) + FOOTER_BYTES > len(data):
            return count, offset, TRUNCATED
        end = start + i64(length)
        if _compute_masked_crc(data, start, end) != load_prefix(data, end, 4):
            return count, offset, BAD_DATA_CRC
        spans[0, count], spans[1, count] = start, end
        count, offset = count + 1, end + FOOTER_BYTES
    return count, offset, COMPLETE
