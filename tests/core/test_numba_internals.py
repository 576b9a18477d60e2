"""The private Numba interfaces that tfpipe relies on. test_kernels.py covers the cache and NUMBA_DISABLE_JIT."""

import re
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import tfpipe
from tfpipe.core import numba_internals
from tfpipe.core.kernels import compile_entry_point, kernel


def add_one(value):
    return value + 1


@pytest.fixture
def uncached_kernel(monkeypatch):
    """A kernel that was created without a writable cache directory."""
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    return kernel(add_one)


def test_kernel_without_cache_directory_compiles(uncached_kernel):
    assert uncached_kernel(1) == 2
    assert uncached_kernel.stats.cache_path is None


def test_compile_entry_point_bypasses_dispatcher(uncached_kernel):
    entry_point = compile_entry_point(uncached_kernel, (0,))
    assert not isinstance(entry_point, Dispatcher)
    assert entry_point(41) == 42


def test_kernel_dispatcher_overrides_existing_hook():
    assert hasattr(numba_internals.CPUDispatcher, "_compilation_chain_init_hook")


def test_numba_imports_outside_internals_are_public():
    package = Path(tfpipe.__file__).parent
    importers = {
        path.relative_to(package.parent).as_posix()
        for path in package.rglob("*.py")
        if re.search(r"^\s*(from|import) (numba(?! import types$)|llvmlite)\b", path.read_text("utf-8"), re.MULTILINE)
    }
    assert importers == {"tfpipe/core/intrinsics.py", "tfpipe/core/numba_internals.py"}
