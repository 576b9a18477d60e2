"""Runs each page's `sh` and `python` blocks in order, in a copy of the sample data. A `text` block is output."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(sh|python|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def make_page_param(page):
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.beside] if "import keras_hub" in page.read_text() else []
    )


@pytest.mark.process
@pytest.mark.parametrize(
    "page", [make_page_param(page) for page in PAGES if CODE_BLOCK_PATTERN.search(page.read_text())]
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/data", tmp_path / "work"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace, stdout = {}, ""
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "python":
            exec(code, namespace)
        elif language == "text":
            assert code in stdout
        else:
            result = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", code], capture_output=True, text=True, check=False
            )
            assert result.returncode == 0, result.stderr
            stdout = result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./]+)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub("[,.]", "", heading.lower()).replace(" ", "-") for heading in headings]
