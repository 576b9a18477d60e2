"""The part of a build's fingerprint that stands for its filter."""

import os
import sys
import types

import pytest

from tests.support import ROOT, run_python
from tfpipe.transforms.function_digest import compute_function_digest

IMPORTS = """
import dataclasses, enum, functools, logging, os, pathlib, re, sys, threading, typing
import numpy as np, pyarrow as pa, pyarrow.compute as pc
"""
CALL = "\n def __call__(self, x): return x > self.limit\nkeep = F()"
# Each defines `keep`, whose result depends on VALUE.
SOURCES = {
    "constant": "def keep(x): return x > VALUE",
    "nested code": "def keep(x): return (lambda: [y > VALUE for y in x])()",
    "default": "def keep(x, limit=VALUE): return x > limit",
    "keyword default": "def keep(x, *, limit=VALUE): return x > limit",
    "closure": "keep = (lambda limit: lambda x: x > limit)(VALUE)",
    "global": "LIMITS = {'en': [VALUE]}\ndef keep(x): return x > LIMITS['en'][0]",
    "set": "WORDS = {'a', 'b', 'c', 'VALUE'}\ndef keep(x): return x in WORDS or x in {'d', 'e', 'f'}",
    "pattern": "PATTERN = re.compile('VALUE')\ndef keep(x): return PATTERN.match(x)",
    "pattern method": "match = re.compile('VALUE').match\ndef keep(x): return match(x)",
    "array": "A = np.zeros(5000); A[2500] = VALUE\ndef keep(x): return np.dot(A, x)",
    "arrow array": "A = pa.array(['VALUE'])\ndef keep(x): return pc.is_in(x, A)",
    "expression": "E = pc.field('a') > VALUE\ndef keep(x): return x.filter(E)",
    "path": "P = pathlib.Path('VALUE')\ndef keep(x): return P.exists()",
    "helper": "def get_limit(): return VALUE\ndef keep(x): return x > get_limit()",
    "recursion": "def odd(x): return keep(x - VALUE)\ndef keep(x): return x and odd(x)",
    "cached helper": "@functools.cache\ndef get_limit(): return VALUE\ndef keep(x): return x > get_limit()",
    "library decorator": "@functools.singledispatch\ndef keep(x): return x > VALUE",
    "decorator": "def wrap(f): return functools.wraps(f)(lambda x: f(x))\n@wrap\ndef keep(x): return x > VALUE",
    "attribute": "def keep(x): return x > keep.limit\nkeep.limit = VALUE",
    "partial": "keep = functools.partial(pc.greater, y=VALUE)",
    "object": f"class F:\n def __init__(self): self.limit, self.lock = VALUE, threading.Lock(){CALL}",
    "slots": f"@dataclasses.dataclass(slots=True)\nclass F:\n limit: int = VALUE{CALL}",
    "bound method": "class F:\n limit = VALUE\n def run(self, x): return x > self.limit\nkeep = F().run",
    "base class": f"class B:\n @property\n def limit(self): return VALUE\nclass F(B):{CALL}",
    "cached property": f"class F:\n @functools.cached_property\n def limit(self): return VALUE{CALL}",
    "enum": "class L(enum.Enum):\n A = VALUE\ndef keep(x): return x > L.A.value",
    "named tuple": "class L(typing.NamedTuple):\n n: int\nA = L(VALUE)\ndef keep(x): return x > A.n",
    "logger": "log, err = logging.getLogger('x'), sys.__stderr__\ndef keep(x): log.info(err); return x > VALUE",
    "environment": "os.environ['TFPIPE_TEST_LIMIT'] = 'VALUE'\ndef keep(x): return x > os.environ['TFPIPE_TEST_LIMIT']",
}


@pytest.fixture(autouse=True)
def restore_environment(monkeypatch):
    monkeypatch.setenv("TFPIPE_TEST_LIMIT", "")


def compute_source_digest(source, value=1):
    module = types.ModuleType("user_module")
    with pytest.MonkeyPatch.context() as patched:
        patched.setitem(sys.modules, module.__name__, module)
        exec(IMPORTS + source.replace("VALUE", str(value)), vars(module))
        return compute_function_digest(module.keep)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_digest_changes_with_value(source):
    assert compute_source_digest(source, 1) != compute_source_digest(source, 2)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_digest_ignores_line_numbers_and_unused_globals(source):
    assert compute_source_digest(source) == compute_source_digest(f"\n# A comment.\ngreater = object()\n{source}")


def test_digest_changes_with_operator_and_library_function():
    sources = ["keep = lambda x: x > 1", "keep = lambda x: x < 1", "keep = pc.is_null", "keep = pc.is_valid"]
    assert len(set(map(compute_source_digest, sources))) == len(sources)


@pytest.mark.parametrize(
    "source",
    [
        "import limits\ndef keep(x): return x > limits.get_limit()",
        "import limits\ndef keep(x): return x > getattr(limits, 'LIMIT')",
        "def keep(x):\n import limits\n return x > limits.LIMIT",
        "def keep(x):\n from limits import get_limit\n return x > get_limit()",
    ],
)
def test_digest_follows_other_modules(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for limit in (1, 1, 22):
        (tmp_path / "limits.py").write_text(f"LIMIT = {limit}\ndef get_limit(): return LIMIT")
        digests.append(compute_source_digest(source))
        del sys.modules["limits"]
    assert digests[0] == digests[1]
    assert digests[0] != digests[2]


@pytest.mark.process
def test_digest_is_equal_in_another_process():
    script = "import runpy, sys; globals().update(runpy.run_path(sys.argv[1]))"
    script += "; print(*map(compute_source_digest, SOURCES.values()))"
    output = run_python("-c", script, __file__, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1"}).stdout
    expected = {name: compute_source_digest(source) for name, source in SOURCES.items()}
    assert dict(zip(SOURCES, output.split(), strict=True)) == expected
