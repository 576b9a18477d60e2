"""Encodes one short text in one kernel call, avoiding the array allocations and type checks that would dominate.

Without it, a loop that calls `encode` on each line of a file takes about 20 times as long.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.core.intrinsics import LANES
from tfpipe.core.kernels import IdArray, compile_entry_point
from tfpipe.core.ragged import as_read_only
from tfpipe.text.spans import TextArrays

MAX_BYTES = 1 << 12


class SingleTextEncoder(threading.local):
    """Calls a kernel with per-thread buffers that are reused across calls.

    Args:
        kernel: Takes the text as its first argument. Returns the number of ids, or -1 if a buffer is too small.
        allocate_arguments: Returns the kernel's other arguments, and the array to which it writes the ids.
    """

    def __init__(
        self, kernel: Callable[..., int], allocate_arguments: Callable[[], tuple[tuple[Any, ...], IdArray]]
    ) -> None:
        data, ends = np.zeros(MAX_BYTES + LANES, np.uint8), np.zeros(1, np.int64)
        arguments, ids = allocate_arguments()
        arguments = (TextArrays(as_read_only(data), np.zeros(1, np.int64), ends), *arguments)
        self._state = compile_entry_point(kernel, arguments), arguments, data.data, ends.data, ids.data

    def __call__(self, text: bytes) -> list[int] | None:
        """Returns the ids of the UTF-8 `text`, or None if it is too long for the buffers."""
        entry_point, arguments, data, ends, ids = self._state
        size = ends[0] = len(text)
        if size > MAX_BYTES:
            return None
        data[:size] = text
        count = entry_point(*arguments)
        return ids[:count].tolist() if count >= 0 else None
