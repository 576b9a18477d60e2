"""Vectorized byte search for the parsing kernels."""

from tfpipe.core.intrinsics import LANES, count_trailing_zeros, match_bytes
from tfpipe.core.kernels import ByteArray, inline_kernel


@inline_kernel
def find_byte(data: ByteArray, offset: int, byte: int) -> int:
    """Returns the offset of the first `byte` at or after `offset`, or `len(data)` if there is none."""
    while offset + LANES <= len(data):
        match_mask = match_bytes(data, offset, byte)
        if match_mask:
            return offset + count_trailing_zeros(match_mask)
        offset += LANES
    while offset < len(data) and data[offset] != byte:
        offset += 1
    return offset
