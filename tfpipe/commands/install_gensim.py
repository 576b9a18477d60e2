"""Installs gensim into the running environment, and compiles it if it has no wheel for this Python."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.resources import count_usable_cores
from tfpipe.io.errors import translate_write_errors

_REQUIREMENT = "gensim>=4.4"  # That of the extra in pyproject.toml.
_SOURCE_VERSION = "4.4.0"  # The release that `patch_source` is written for.

_log = logging.getLogger("tfpipe")


def install_gensim(wheel_dir: str | None = None) -> str:
    """Installs gensim unless it is installed, and returns a message.

    A compatible wheel in `wheel_dir` or on the package index is preferred. A compiled one is saved in `wheel_dir`.
    """
    if wheel_dir is not None and (not wheel_dir or io.is_url(wheel_dir)):
        raise Error(f"--wheel_dir must be a local directory; got {io.redact_path(wheel_dir)!r}.")
    if find_spec("gensim"):
        _check_import()
        return f"gensim is already installed in {sys.prefix}."
    with tempfile.TemporaryDirectory(prefix="tfpipe-gensim-") as temporary_path:
        scratch = Path(temporary_path)
        wheels = Path(io.to_local_path(wheel_dir)) if wheel_dir else scratch / "wheels"
        with translate_write_errors(wheels):
            wheels.mkdir(parents=True, exist_ok=True)
        pip = find_pip_command(scratch)
        wheel_arguments = ["--find-links", wheels.as_uri(), "--only-binary", "gensim", _REQUIREMENT]
        probe = [*pip, "download", "--no-deps", "--dest", str(scratch), *wheel_arguments]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            _log.info(
                "Found no gensim wheel for this Python. Compiling gensim %s takes a few minutes.", _SOURCE_VERSION
            )
            _build_wheel(pip, scratch, wheels)
        _run_command([*pip, "install", *wheel_arguments], "Installing gensim failed.")
    _check_import()
    return f"Installed gensim in {sys.prefix}."


def find_pip_command(scratch: Path) -> list[str]:
    """Returns a command that runs pip on this environment, without installing pip into it.

    An environment that uv created has no pip, and uv itself cannot download a source archive.
    """
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if uv := shutil.which(os.environ.get("UV", "uv")):  # `uv run` sets the variable.
        return [uv, "tool", "run", "--python", sys.executable, "pip", "--python", sys.executable]
    _run_command([sys.executable, "-m", "venv", str(scratch / "pip")], "Found neither pip nor uv. Install one of them.")
    scripts_directory = "Scripts" if os.name == "nt" else "bin"
    return [str(scratch / "pip" / scripts_directory / "python"), "-m", "pip", "--python", sys.executable]


def _build_wheel(pip: list[str], scratch: Path, wheels: Path) -> None:
    source_arguments = ["--no-deps", "--no-binary", "gensim", "--dest", str(scratch), f"gensim=={_SOURCE_VERSION}"]
    _run_command([*pip, "download", *source_arguments], "Downloading the source of gensim failed.")
    with tarfile.open(scratch / f"gensim-{_SOURCE_VERSION}.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    source = scratch / f"gensim-{_SOURCE_VERSION}"
    patch_source(source)
    _run_command(
        [*pip, "wheel", "--no-deps", "--wheel-dir", str(wheels), str(source)],
        "Compiling gensim failed. It needs a C++ compiler and Python's headers. With conda, run instead: "
        "conda install -c conda-forge gensim",
    )


def patch_source(source: Path) -> None:
    """Makes gensim's source archive compile on Python 3.14 (https://github.com/piskvorky/gensim/issues/3634).

    Its C files are from Cython 0.29, and its build regenerates them if they are missing. The archive lacks the Cython
    source of one extension, which only LevenshteinSimilarityIndex uses, so that class is omitted.
    """
    for path in [*source.glob("gensim/**/*.c"), *source.glob("gensim/**/*.cpp")]:
        path.unlink()
    _remove_lines(source / "setup.py", b"similarities.fastss")
    _remove_lines(source / "gensim/similarities/__init__.py", b"import LevenshteinSimilarityIndex")
    with (source / "setup.cfg").open("a", encoding="utf-8") as config:
        config.write(f"\n[build_ext]\nparallel = {count_usable_cores()}\n")


def _remove_lines(path: Path, substring: bytes) -> None:
    path.write_bytes(b"".join(line for line in path.read_bytes().splitlines(keepends=True) if substring not in line))


def _check_import() -> None:
    _run_command(
        [sys.executable, "-c", "import gensim.models.word2vec_corpusfile"],
        "gensim is installed, but cannot be imported. Uninstall it, and run this command again.",
    )


def _run_command(command: list[str], failure_message: str) -> None:
    """Runs `command` silently. If it fails, raises an Error with its output, followed by `failure_message`."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode:
        output = "\n".join(result.stdout.decode(errors="replace").splitlines()[-40:])
        raise Error(f"{shlex.join(command)} exited with status {result.returncode}:\n{output}\n{failure_message}")
