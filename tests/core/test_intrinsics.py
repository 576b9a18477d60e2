import llvmlite.binding
import pytest

from tests.support import run_python

NUMPY_COMPARISON = """
import numpy as np
from tfpipe.core.intrinsics import LANES, append_bit_indices, translate_bytes
from tfpipe.core.kernels import kernel

@kernel
def run(data, table, translated, bits, indices):
    translate_bytes(translated, 1, data, 2, table)
    return append_bit_indices(indices, 3, bits, 2**40)

rng = np.random.default_rng(0)
for density in [0, 1, *rng.random(300)]:
    bit_mask, table = rng.random(LANES) < density, rng.permutation(256).astype(np.uint8)
    data = rng.integers(0, 128, LANES + 2, np.uint8) | (rng.random(LANES + 2) < density**8) * np.uint8(128)
    translated, indices = np.zeros(LANES + 2, np.uint8), np.zeros(3 + LANES + 1, np.int64)
    end = run(data, table, translated, np.packbits(bit_mask, bitorder="little").view("<u8")[0], indices)
    assert translated.tolist() == [0, *table[data[2:]], 0]
    assert [*indices[:end], indices[-1]] == [0, 0, 0, *2**40 + np.flatnonzero(bit_mask), 0]
print("llvm.x86." in run.inspect_llvm(run.signatures[0]))
"""
OUT_OF_BOUNDS = """
import numpy as np
from tfpipe.core.intrinsics import load_uint64
from tfpipe.core.kernels import kernel

@kernel
def load_value(data, offset):
    return load_uint64(data, offset)

print(load_value(np.zeros(9, np.uint8), 1))
load_value(np.zeros(9, np.uint8), 2)
"""
HOST_FEATURES = {name for name, present in llvmlite.binding.get_host_cpu_features().items() if present}


@pytest.mark.process
@pytest.mark.parametrize(
    "features", [set(), HOST_FEATURES & {"avx2", "popcnt"}, HOST_FEATURES], ids=["plain", "avx2", "host"]
)
def test_intrinsics_match_numpy_for_cpu_features(features, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", ",".join(f"+{name}" for name in sorted(features)))
    (tmp_path / "script.py").write_text(NUMPY_COMPARISON)
    assert run_python(tmp_path / "script.py").stdout.strip() == str("avx2" in features)


@pytest.mark.process
def test_load_uint64_out_of_bounds_raises_with_boundscheck(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    (tmp_path / "script.py").write_text(OUT_OF_BOUNDS)
    result = run_python(tmp_path / "script.py", check=False)
    assert result.stdout.strip() == "0"
    assert "IndexError" in result.stderr
