"""Numba dispatchers with a short startup time.

Every use of Numba's private interface is in this file, except for the code generators in `intrinsics`.
"""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

from numba import typeof
from numba.core import config, event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

OPTIONS = {"nopython": True, "nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def get_compiler_settings() -> tuple[object, ...]:
    """Returns the settings that change the machine code but are missing from Numba's cache key."""
    return OPTIONS, bool(config.BOUNDSCHECK)


def compile_entry_point(kernel: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Returns `kernel` compiled for the types of `arguments`. Calls skip the type check, which saves microseconds."""
    return kernel.compile(tuple(map(typeof, arguments)))


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disables the garbage collector. Scanning the compiler's many objects adds 3 s to a first build of 11 s."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _AlwaysJitDispatcher(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, _enable_jit(), _pause_garbage_collection():
            return super().compile(signature)


class KernelDispatcher(_AlwaysJitDispatcher):
    """Equivalent to `numba.njit(cache=True)`, but loads cached machine code without initializing the compiler."""

    def __init__(self, function: Any, source_digest: int) -> None:
        function.__qualname__ += f"_{source_digest:08x}"  # Numba names the cache files after it.
        super().__init__(function, targetoptions=dict(OPTIONS))
        with contextlib.suppress(RuntimeError):  # No cache directory is writable: compile in each process.
            self._cache = _KernelCache(function)

    def _compilation_chain_init_hook(self) -> None:
        """Skips importing every installed Numba extension. The compiler still imports them if it runs."""


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base method first imports all of Numba's implementations and SciPy, which takes longer than a small build.
        return self._load_overload(signature, context)


class InlineKernelDispatcher(_AlwaysJitDispatcher):
    """A dispatcher whose function is inlined into each kernel that calls it."""

    def __init__(self, function: Any) -> None:
        super().__init__(function, targetoptions=OPTIONS | {"forceinline": True, "no_cpython_wrapper": True})


@contextlib.contextmanager
def _enable_jit() -> Iterator[None]:
    """Overrides NUMBA_DISABLE_JIT, which users set to debug their own code.

    Kernels cannot run as plain Python, and the setting also applies to the builtins that Numba compiles for them.
    """
    config.reload_config()  # Otherwise the compiler reloads it, which restores the setting.
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


class _CompileNotice(event.Listener):
    """Prints a notice at the first compilation, to explain the delay."""

    is_printed = False

    def on_start(self, start_event: Any) -> None:
        if not self.is_printed and isinstance(start_event.data["dispatcher"], KernelDispatcher):
            self.is_printed = True
            print("tfpipe: compiling kernels for this machine; later runs reuse them.", file=sys.stderr)

    def on_end(self, end_event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
