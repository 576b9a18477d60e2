import os

import pytest

from tests.support import run_python

CALLEE = "from tfpipe.core.kernels import inline_kernel\n@inline_kernel\ndef get_number():\n    return {}\n"
CALLER = """
from callee import get_number
from tfpipe.core.kernels import kernel

@kernel
def run():
    return get_number()
"""


@pytest.mark.process
def test_kernel_cache_is_invalidated_by_callee_change(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for number in ("1", "22"):
        (tmp_path / "callee.py").write_text(CALLEE.format(number))
        script = f"import sys; sys.path.append({str(tmp_path)!r}); import caller; print(caller.run())"
        assert run_python("-c", script).stdout.strip() == number
    assert list(tmp_path.glob("__pycache__/caller*.nbi"))


WITHOUT_JIT = """
import inspect, numba, numpy as np
from tfpipe.core.intrinsics import update_crc32c
from tfpipe.core.kernels import kernel, load_prefix

@kernel
def run(data):
    return load_prefix(data, 0, min(2, len(data))), update_crc32c(np.uint64(0))

before = numba.njit(lambda: 1)
print(*run(np.array([1, 2, 3], np.uint8)))
after = numba.njit(lambda: 1)
print(inspect.isfunction(before), inspect.isfunction(after))
"""


@pytest.mark.process
def test_kernel_compiles_with_jit_disabled(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    (tmp_path / "script.py").write_text(WITHOUT_JIT)
    for is_first_run in (True, False):
        result = run_python(tmp_path / "script.py", env=os.environ | {"NUMBA_DEBUG_CACHE": "1"})
        assert ("data saved" in result.stdout) == is_first_run
        assert result.stdout.splitlines()[-2:] == [f"{0x0201} 0", "True True"]


LOAD_FROM_CACHE = """
import gc, sys, numba, numpy as np
from tfpipe.core.strings import Strings

print(Strings.from_texts(["a", "bc"]).join().tobytes(), "numba.np.arraymath" in sys.modules, gc.isenabled())
print(numba.njit(lambda size: np.ones(size).sum())(3))
"""


@pytest.mark.process
def test_kernel_loads_from_cache_without_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for is_first_run in (True, False):
        result = run_python("-c", LOAD_FROM_CACHE)
        assert result.stdout.splitlines() == [f"b'abc' {is_first_run} True", "3.0"]
        assert ("compiling kernels" in result.stderr) == is_first_run
