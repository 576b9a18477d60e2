"""The decorators that compile kernels, and the inline kernels that several packages share.

A kernel allocates nothing: its Python wrapper passes every array. That lets Numba omit reference counting, which
would otherwise cost more than the work in these loops, and it keeps compilation fast.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tfpipe.core import intrinsics, numba_internals
from tfpipe.core.intrinsics import load_uint64, move_items, store_uint64
from tfpipe.core.numba_internals import compile_entry_point as compile_entry_point

ByteArray = NDArray[np.uint8]
IdArray = NDArray[np.int32]
IntArray = NDArray[np.int64]
UInt64Array = NDArray[np.uint64]
FloatArray = NDArray[np.floating]
BoolArray = NDArray[np.bool_]
Array = NDArray[Any]
UInt64 = Any  # A uint64 scalar. Numba promotes uint64 with int64 to float64, hence the casts with u64 below.
u64: Any = np.uint64
i64: Any = np.int64


_source_digests: dict[str, int] = {}  # By module name. Each covers the module's source and that of its callees.


def _compute_source_digest(function: Any) -> int:
    """Returns a checksum of the source of `function`, the sources of its callees and the compiler settings.

    Numba's cache tracks only the file that defines a kernel: not its callees, nor whether bounds are checked.
    """
    if function.__module__ not in _source_digests:
        imported = {getattr(value, "__module__", None) for value in function.__globals__.values()}
        callees = [digest for module, digest in sorted(_source_digests.items()) if module in imported]
        sources = [Path(name).read_bytes() for name in (function.__code__.co_filename, intrinsics.__file__)]
        settings = repr([callees, *numba_internals.get_compiler_settings()]).encode()
        _source_digests[function.__module__] = zlib.crc32(b"".join([settings, *sources]))
    return _source_digests[function.__module__]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL, and its machine code is cached on disk."""
    return cast(Function, numba_internals.KernelDispatcher(function, _compute_source_digest(function)))


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function that only kernels call, and inlines it into each caller."""
    _compute_source_digest(function)
    return cast(Function, numba_internals.InlineKernelDispatcher(function))


@inline_kernel
def mix_bits(value: UInt64) -> UInt64:
    """Mixes 64 bits bijectively (the SplitMix64 finalizer). Stored shuffle orders and splits depend on it."""
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@inline_kernel
def load_prefix(data: ByteArray, start: int, size: int) -> UInt64:
    """Returns `size` bytes from data[start:] as a zero-padded little-endian uint64. `size` is clamped to 0 to 8."""
    size = max(0, min(size, 8))
    if start + 8 <= len(data):
        half_shift = u64(4 * size)  # Two shifts, because one shift by all 64 bits is undefined.
        return load_uint64(data, start) & ~(~u64(0) << half_shift << half_shift)
    value = u64(0)
    for i in range(size):
        value |= u64(data[start + i]) << u64(8 * i)
    return value


@inline_kernel
def append_bytes(target: ByteArray, offset: int, source: ByteArray, start: int, size: int) -> int:
    """Copies `size` bytes to target[offset:] and returns the end offset. It may overwrite 16 bytes from `offset`."""
    if size <= 16 and offset + 16 <= len(target) and start + 16 <= len(source):
        store_uint64(target, offset, load_uint64(source, start))
        store_uint64(target, offset + 8, load_uint64(source, start + 8))
    else:
        move_items(target, offset, source, start, size)
    return offset + size


@inline_kernel
def decode_char(data: ByteArray, offset: int) -> tuple[int, int]:
    """Returns the code point at `offset` of valid UTF-8 `data`, and its size in bytes."""
    lead = i64(data[u64(offset)])
    if lead < 0x80:
        return lead, 1
    second = data[u64(offset + 1)] & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    third = data[u64(offset + 2)] & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    return (lead & 0x07) << 18 | second << 12 | third << 6 | data[u64(offset + 3)] & 0x3F, 4
