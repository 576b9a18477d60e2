"""The 16-byte key that identifies a word in the hash tables.

A word of up to 15 bytes is stored in its key, with its size in the last byte. A longer word's key is a hash, so its
bytes must be compared as well.
"""

import numpy as np

from tfpipe.core.intrinsics import load_uint64
from tfpipe.core.kernels import ByteArray, UInt64, inline_kernel, load_prefix, mix_bits, u64

LOW, HIGH = range(2)
INLINE_BYTES = 15
_MASKS = np.array([divmod((1 << 8 * size) - 1, 1 << 64)[::-1] for size in range(INLINE_BYTES + 1)], np.uint64)


@inline_kernel
def compute_key(data: ByteArray, start: int, size: int) -> tuple[UInt64, UInt64]:
    """Returns the low and high halves of the key of data[start : start + size]."""
    if size > INLINE_BYTES:
        digest = u64(size)
        for offset in range(start, start + size - 8, 8):
            digest = (digest ^ digest >> u64(29) ^ load_uint64(data, offset)) * u64(0xBF58476D1CE4E5B9)
        return digest ^ mix_bits(load_uint64(data, start + size - 8)), ~u64(size)
    if start > len(data) - 16:
        return load_prefix(data, start, size), load_prefix(data, start + 8, size - 8) | u64(size) << u64(56)
    low, high = load_uint64(data, start), load_uint64(data, start + 8)
    return low & _MASKS[u64(size), LOW], high & _MASKS[u64(size), HIGH] | u64(size) << u64(56)


@inline_kernel
def hash_key(low: UInt64, high: UInt64) -> UInt64:
    return (low ^ low >> u64(32) ^ high * u64(0x94D049BB133111EB)) * u64(0x9E3779B97F4A7C15)


@inline_kernel
def are_bytes_equal(data: ByteArray, start: int, other: ByteArray, other_start: int, size: int) -> bool:
    """Compares two byte ranges of `size` bytes, which must be at least 8."""
    difference = load_uint64(data, start + size - 8) ^ load_uint64(other, other_start + size - 8)
    for offset in range(0, size - 8, 8):
        difference |= load_uint64(data, start + offset) ^ load_uint64(other, other_start + offset)
    return difference == 0
