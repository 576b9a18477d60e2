"""`make test` and .ci/check-wheel run the whole command, with pip and with uv. These tests cover its other branches."""

import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT
from tfpipe import Error
from tfpipe.commands import install_gensim


@pytest.fixture
def empty_environment(monkeypatch):
    """Makes the command find neither gensim, pip nor uv."""
    monkeypatch.setattr(install_gensim, "find_spec", lambda name: None)
    monkeypatch.setenv("UV", "absent-uv")


def test_requirement_equals_that_of_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["gensim"] == [install_gensim._REQUIREMENT]


@pytest.mark.process
def test_install_gensim_keeps_installed_version(tmp_path):
    assert "already installed" in install_gensim.install_gensim(str(tmp_path / "wheels"))
    assert not (tmp_path / "wheels").exists()


@pytest.mark.parametrize("wheel_dir", ["", "memory://wheels"])
def test_install_gensim_rejects_nonlocal_wheel_dir(wheel_dir):
    with pytest.raises(Error, match="--wheel_dir must be a local directory"):
        install_gensim.install_gensim(wheel_dir)


@pytest.mark.process
def test_find_pip_command_without_pip_or_uv_targets_this_environment(empty_environment, tmp_path):
    output = subprocess.check_output([*install_gensim.find_pip_command(tmp_path), "show", "gensim"], text=True)
    assert f"Location: {sys.prefix}" in output


@pytest.mark.process
def test_install_gensim_failure_shows_output_of_pip(empty_environment, monkeypatch):
    failing_pip = [sys.executable, "-c", "raise SystemExit('no index')"]
    monkeypatch.setattr(install_gensim, "find_pip_command", lambda scratch: failing_pip)
    with pytest.raises(Error, match="status 1:\nno index\nDownloading the source of gensim failed"):
        install_gensim.install_gensim()
