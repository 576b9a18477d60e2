"""Stats and reads thousands of local files on all cores, with Linux system calls from kernels.

Python would release and reacquire the GIL around each call, which makes two threads hardly faster than one. This is
only a fast path: callers retry whatever it does not handle in Python, which also produces the error messages.
Without it, a build of 50,000 small files takes 2.6 times as long.
"""

import ctypes
import os
import stat
import sys

import numpy as np
from numba import types

from tfpipe.core.kernels import ByteArray, IntArray, i64, inline_kernel, kernel, u64
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings

MIN_FILES = 256  # For fewer files, loading or compiling a kernel costs more than it saves.
_HAS_STATX = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_read = types.ExternalFunction("read", types.intp(types.intc, types.uintp, types.intp))
_close = types.ExternalFunction("close", types.intc(types.intc))
_statx = types.ExternalFunction("statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp))

# From statx(2), whose record layout is the same on every architecture, unlike that of stat(2).
_AT_FDCWD = -100
_STATX_MASK = 0x1 | 0x40 | 0x80 | 0x200  # STATX_TYPE, MTIME, CTIME and SIZE.
_RECORD_BYTES = 256
_RECORD = np.dtype(
    {
        "names": ["mask", "mode", "size", "ctime", "ctime_ns", "mtime", "mtime_ns"],
        "formats": ["u4", "u2", "i8", "i8", "u4", "i8", "u4"],
        "offsets": [0, 28, 40, 96, 104, 112, 120],
        "itemsize": _RECORD_BYTES,
    }
)
_MAX_TIMESTAMP_SECONDS = (1 << 63) // 10**9  # Later times do not fit an int64 as nanoseconds.


def stat_files(paths: list[str]) -> list[list[int]] | None:
    """Returns the lists of sizes, st_mtime_ns and st_ctime_ns, or None if the fast path does not apply.

    The size is -1 for a path that is not a regular file, or that the caller must stat again for another reason.
    """
    if not _can_use_fast_path(paths):
        return None
    records = np.zeros(len(paths), _RECORD)
    _stat_paths(*_to_c_strings(paths), records.view(np.uint8))
    is_file = (records["mask"] & _STATX_MASK == _STATX_MASK) & (records["mode"] & stat.S_IFMT(0xFFFF) == stat.S_IFREG)
    is_file &= np.maximum(abs(records["mtime"]), abs(records["ctime"])) < _MAX_TIMESTAMP_SECONDS
    times = [records[name] * 10**9 + records[f"{name}_ns"] for name in ("mtime", "ctime")]
    return np.stack([np.where(is_file, records["size"], -1), *times]).tolist()


def read_files(paths: list[str], sizes: list[int]) -> Strings | None:
    """Returns the contents of `paths`, or None unless every file is readable and has its size in `sizes`."""
    if not _can_use_fast_path(paths):
        return None
    offsets = compute_offsets(np.array(sizes))
    data = np.empty(offsets[-1] + 1, np.uint8)
    flags = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # A kernel that blocks on a pipe could not be interrupted.
    is_complete = _read_paths(*_to_c_strings(paths), flags, offsets, data)
    return Strings.from_offsets(data[:-1], offsets) if is_complete else None


def _can_use_fast_path(paths: list[str]) -> bool:
    """Returns whether the fast path applies. Linux reads `~/a` and `s3://a` as relative paths, and stops at a NUL."""
    if not _HAS_STATX or len(paths) < MIN_FILES:
        return False
    joined = "\0".join(["", *paths])
    return "://" not in joined and "\0~" not in joined and joined.count("\0") == len(paths)


def _to_c_strings(paths: list[str]) -> tuple[ByteArray, IntArray]:
    """Returns `paths` as NUL-terminated strings in one buffer, and their start offsets."""
    names = np.frombuffer(os.fsencode("\0".join(["", *paths, ""])), np.uint8)
    return names, np.flatnonzero(names == 0)[:-1] + 1


@inline_kernel
def _get_address(data: ByteArray, offset: int) -> int:
    return data.ctypes.data + u64(offset)


@kernel
def _stat_paths(names: ByteArray, starts: IntArray, records: ByteArray) -> None:
    """Writes the statx record of the path at names[starts[i]:] to record i of `records`."""
    for i in range(len(starts)):
        _statx(_AT_FDCWD, _get_address(names, starts[i]), 0, _STATX_MASK, _get_address(records, i * _RECORD_BYTES))


@kernel
def _read_paths(names: ByteArray, starts: IntArray, flags: int, offsets: IntArray, data: ByteArray) -> bool:
    """Reads file i into data[offsets[i]:offsets[i + 1]]. Returns False if a file is unreadable or has another size."""
    for i in range(len(starts)):
        descriptor, size = _open(_get_address(names, starts[i]), flags), offsets[i + 1] - offsets[i]
        if descriptor < 0:
            return False
        # Requesting one extra byte detects a file that has grown.
        read_size = i64(_read(descriptor, _get_address(data, offsets[i]), size + 1))
        _close(descriptor)
        if read_size != size:
            return False
    return True
