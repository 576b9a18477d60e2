"""Kernels that parse lines of decimal numbers into float32 rows, exactly.

They accept only values that are provably exact. Any other row is marked as failed, and Python parses or rejects it.
`_parse_rows_fast` handles the common notation first. Without it, reading a file like GloVe's takes 1.7 times as long.
"""

import numpy as np

from tfpipe.core.intrinsics import (
    LANES,
    append_bit_indices,
    count_trailing_zeros,
    get_float_bits,
    load_uint64,
    match_bytes,
)
from tfpipe.core.kernels import (
    BoolArray,
    ByteArray,
    FloatArray,
    IntArray,
    UInt64,
    UInt64Array,
    i64,
    inline_kernel,
    kernel,
    u64,
)

_SPACE, _TAB, _MINUS, _PLUS, _POINT, _ZERO, _E = b" \t-+.0e"
_MAX_DIGITS = 19  # Any more could overflow a uint64, and are far below the precision of a float32.
_MIN_EXPONENT = -80
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(_MIN_EXPONENT, 1 - _MIN_EXPONENT)])
_INTEGER_POWERS = 10 ** np.arange(9, dtype=np.uint64)

# digits * power is within a few float64 ULPs of the true value. Rounding it to float32 is therefore exact unless the
# 29 dropped bits are that close to a half, or the result is not a normal float32.
_DROPPED_BITS, _HALF, _MARGIN = (1 << 29) - 1, 1 << 28, 8
_MIN_FLOAT32, _MAX_FLOAT32 = 1.2e-38, 3.4e38
PADDING = LANES  # Bytes that must follow a line, so that they can be loaded without a check.
_ASCII_ZEROS = u64(0x3030303030303030)
_FAST_PATH_BYTES = 16
# For each size of a number, two uint64 masks of its bytes. The masks of a longer number are zero, which fails to parse.
_MASKS = np.tri(_FAST_PATH_BYTES + 2, _FAST_PATH_BYTES, -1, np.uint8) * np.uint8(0xFF)
_MASKS[-1] = 0
_MASKS = _MASKS.view(np.uint64)


@inline_kernel
def _flag_non_digits(digits: UInt64) -> UInt64:
    """Sets the top bit of each byte that exceeds 9. Bytes after the first such byte may be false positives."""
    return (digits | digits + u64(0x7676767676767676)) & u64(0x8080808080808080)


@inline_kernel
def _parse_eight_digits(digits: UInt64) -> UInt64:
    """Returns the value of eight digits, one in each byte. The lowest byte is the most significant digit."""
    digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (digits * u64(10000) + (digits >> u64(32))) & u64(0xFFFFFFFF)


@inline_kernel
def _is_safe_to_round(value: float) -> bool:
    """Returns whether `value` is more than _MARGIN float64 ULPs from the midpoint between two float32 values."""
    return u64((get_float_bits(value) & _DROPPED_BITS) - (_HALF - _MARGIN)) > 2 * _MARGIN


@inline_kernel
def _parse_short_number(first: UInt64, second: UInt64) -> tuple[float, bool]:
    """Parses 16 bytes like b'-0.1234500000000', each XORed with b'0'. Returns the value and whether it is exact."""
    negative = (first & u64(0xFF)) == _MINUS ^ _ZERO
    integer_part = (first >> u64(8 * negative) & u64(0xFFFF)) ^ u64((_POINT ^ _ZERO) << 8)
    prefix_bits = u64(16 + 8 * negative)
    high, low = first >> prefix_bits | second << u64(64) - prefix_bits, second >> prefix_bits
    leading_digits = np.int32(integer_part * u64(10**8) + _parse_eight_digits(high))
    value = leading_digits * 1e-8 + np.int32(_parse_eight_digits(low)) * 1e-16
    is_valid = (integer_part <= u64(9)) & (_flag_non_digits(high) | _flag_non_digits(low) == u64(0))
    return -value if negative else value, is_valid & _is_safe_to_round(value)


@inline_kernel
def _parse_digits(data: ByteArray, offset: int) -> tuple[UInt64, int]:
    """Returns the value and the count of up to eight digits at `offset`, without branching."""
    digits = load_uint64(data, offset) ^ _ASCII_ZEROS
    count = count_trailing_zeros(_flag_non_digits(digits)) >> 3
    half_shift = u64(32 - 4 * count)
    return _parse_eight_digits(digits << half_shift << half_shift), count


@inline_kernel
def _parse_number(data: ByteArray, offset: int) -> tuple[float, int, bool]:
    """Parses the number at `offset`. Returns its value, its end offset and whether the value is exact."""
    negative = data[u64(offset)] == _MINUS
    offset += negative
    mantissa, count = u64(data[u64(offset)] ^ _ZERO), 1
    if (mantissa > 9) | (data[u64(offset + 1)] != _POINT):  # Nearly always there is one digit and then a point.
        mantissa, count = _parse_digits(data, offset)
    offset += count
    exponent, is_exact = 0, count > 0
    if data[u64(offset)] == _POINT:
        offset += 1
        while True:
            value, run_length = _parse_digits(data, offset)
            is_exact |= run_length > 0
            if mantissa < u64(10**11) or (count + run_length <= _MAX_DIGITS):
                mantissa = mantissa * _INTEGER_POWERS[u64(run_length)] + value
                exponent, count = exponent - run_length, count + run_length
            else:
                used_digits = 0
                while mantissa < u64(10**18) and used_digits < run_length:
                    mantissa = mantissa * u64(10) + u64(data[offset + used_digits] ^ _ZERO)
                    used_digits += 1
                exponent, count = exponent - used_digits, _MAX_DIGITS + 1
            if run_length < 8:
                offset += run_length
                break
            offset += 8  # A constant step, here and below, avoids a data dependency on the digits.
    if data[u64(offset)] | 0x20 == _E:
        sign = data[u64(offset + 1)]
        tens, ones = u64(data[u64(offset + 2)] ^ _ZERO), u64(data[u64(offset + 3)] ^ _ZERO)
        signed = (sign == _MINUS) | (sign == _PLUS)
        if signed & (tens < 10) & (ones < 10) & (data[u64(offset + 4)] ^ _ZERO > 9):  # As printf writes it.
            value, offset = tens * u64(10) + ones, offset + 4
        else:
            value, run_length = _parse_digits(data, offset + 1 + signed)
            offset, is_exact = offset + 1 + signed + run_length, is_exact & (run_length > 0)
        exponent += -i64(value) if sign == _MINUS else i64(value)
    index = u64(exponent - _MIN_EXPONENT)
    result = np.float64(mantissa) * _POWERS[min(index, u64(len(_POWERS) - 1))]
    in_range = (mantissa == 0) | ((result > _MIN_FLOAT32) & (result < _MAX_FLOAT32) & (index < len(_POWERS)))
    return result * (1.0 - 2.0 * negative), offset, is_exact & _is_safe_to_round(result) & in_range


@kernel
def find_word_ends(
    data: ByteArray, starts: IntArray, ends: IntArray, word_ends: IntArray, is_irregular: BoolArray
) -> None:
    """Writes the offset of each line's first space or tab to `word_ends`.

    `is_irregular` is set for a line whose word is empty or does not appear to be followed by a number.
    """
    for row in range(len(starts)):
        offset = starts[row]
        while offset < ends[row] and data[offset] != _SPACE and data[offset] != _TAB:
            offset += 1
        word_ends[row] = offset
        is_irregular[row] = offset == starts[row]
        offset += 1
        while offset < ends[row] and (data[offset] == _SPACE or data[offset] == _MINUS or data[offset] == _POINT):
            offset += 1
            if data[offset - 1] == _POINT:
                break
        is_irregular[row] |= offset >= ends[row] or data[offset] ^ _ZERO > 9


def parse_rows(data: ByteArray, starts: IntArray, ends: IntArray, values: FloatArray, failed: BoolArray) -> None:
    """Parses data[starts[i]:ends[i]] into values[i], or sets failed[i].

    Each span must start with a separator and be followed by PADDING bytes.
    """
    dim = values.shape[1]
    spaces, texts = np.empty(dim + 2 + LANES, np.int64), np.empty((2, dim), np.uint64)
    _parse_rows_fast(data, starts, ends, values, failed, spaces, texts)
    if failed[: len(starts)].any():
        _parse_rows_general(data, starts, ends, values, failed)


@kernel
def _parse_rows_fast(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    values: FloatArray,
    failed: BoolArray,
    spaces: IntArray,
    texts: UInt64Array,
) -> None:
    """Parses rows of short numbers like -0.12345 separated by single spaces, the notation of published files.

    It locates all of a row's numbers before parsing any, so the last loop is branchless and vectorizes. `spaces` and
    `texts` are scratch buffers for one row's separator offsets and for the first and last eight bytes of each number.
    """
    dim = values.shape[1]
    for row in range(len(starts)):
        start, end, count = starts[row], ends[row], 0
        end -= end > start and data[end - 1] == _SPACE
        failed[row] = True
        if not _is_fast_path_candidate(data, start, end, dim):
            continue
        for base in range(start, end, LANES):
            space_mask = match_bytes(data, base, _SPACE) & ~u64(0) >> u64(max(base + LANES - end, 0))
            count = min(append_bit_indices(spaces, count, space_mask, base), dim + 1)
        if count != dim:
            continue
        spaces[dim] = end
        for i in range(u64(dim)):
            offset = spaces[i] + 1
            size = min(u64(spaces[i + u64(1)] - offset), u64(_FAST_PATH_BYTES + 1))
            texts[0, i] = (load_uint64(data, offset) ^ _ASCII_ZEROS) & _MASKS[size, 0]
            texts[1, i] = (load_uint64(data, offset + 8) ^ _ASCII_ZEROS) & _MASKS[size, 1]
        all_valid = True
        for i in range(u64(dim)):
            values[u64(row), i], is_valid = _parse_short_number(texts[0, i], texts[1, i])
            all_valid &= is_valid
        failed[row] = not all_valid


@inline_kernel
def _is_fast_path_candidate(data: ByteArray, start: int, end: int, dim: int) -> bool:
    """Checks a row's size and last number, so that files in other notations skip the fast path cheaply."""
    return 4 <= end - start <= (1 + _FAST_PATH_BYTES) * dim and data[start] == _SPACE and data[end - 4] | 0x20 != _E


@kernel
def _parse_rows_general(
    data: ByteArray, starts: IntArray, ends: IntArray, values: FloatArray, failed: BoolArray
) -> None:
    """Parses the `failed` rows one number at a time, in any notation, and clears `failed` for each that is exact."""
    for row in range(len(starts)):
        if not failed[row]:
            continue
        offset, stop, is_exact = starts[row], ends[row], True
        for column in range(values.shape[1]):
            separator = data[u64(offset)]
            if not is_exact or (separator != _SPACE and separator != _TAB):
                is_exact = False
                break
            offset += 1
            while data[u64(offset)] == _SPACE:
                offset += 1
            values[u64(row), u64(column)], offset, is_exact = _parse_number(data, offset)
        while offset < stop and (data[offset] == _SPACE or data[offset] == _TAB):
            offset += 1
        failed[row] = not is_exact or offset != stop
