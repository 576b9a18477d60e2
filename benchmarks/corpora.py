"""Benchmark corpora extracted from Debian packages, with one paragraph per line and no duplicates."""

import gzip
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("TFPIPE_BENCH_DIR", Path.home() / ".cache" / "tfpipe-bench"))
SAMPLE_BYTES = 2e6

# Language -> package -> glob patterns of its prose files.
SOURCES = {
    "english": {
        "dict-gcide": ["**/gcide.dict.dz"],
        "linux-doc-6.1": ["**/_sources/**/*.rst.txt"],
        "python3.11-doc": ["**/_sources/**/*.rst.txt"],
    },
    "cjk": {
        "manpages-zh": ["**/man/zh_CN/**/*.gz"],
        "manpages-ja": ["**/man/ja/**/*.gz"],
        "fortunes-zh": ["**/fortunes/chinese", "**/fortunes/tang300", "**/fortunes/song100"],
    },
    "russian": {
        "manpages-ru": ["**/man/ru/**/*.gz"],
        "fortunes-ru": ["**/fortunes/ru/*"],
    },
}
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Blank lines, troff requests and the % between fortunes.
PARAGRAPH_BREAK = re.compile(r"\n\s*\n|^[.'][A-Za-z\\].*$|^%$", re.MULTILINE)


def get_corpus_path(language: str) -> Path:
    """Returns the path of a corpus, creating it on first use."""
    path = CACHE_DIRECTORY / f"{language}.txt"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        unique = dict.fromkeys(
            paragraph
            for package, patterns in SOURCES[language].items()
            for paragraph in _extract_paragraphs(package, patterns)
        )
        path.write_text("".join(f"{paragraph}\n" for paragraph in unique), encoding="utf-8")
    return path


def write_sample(path: Path, output_directory: Path) -> Path:
    """Writes evenly spaced lines of `path`, about `SAMPLE_BYTES` in total, and returns the sample's path."""
    lines = path.read_bytes().splitlines(keepends=True)
    (output_directory / path.name).write_bytes(b"".join(lines[:: max(1, round(path.stat().st_size / SAMPLE_BYTES))]))
    return output_directory / path.name


def _extract_paragraphs(package: str, patterns: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
        subprocess.run(["dpkg-deb", "-x", *Path(scratch).glob("*.deb"), scratch], check=True)
        for path in sorted(path for pattern in patterns for path in Path(scratch).glob(pattern)):
            if path.is_symlink() or not path.is_file() or path.suffix == ".dat":
                continue
            data = gzip.decompress(path.read_bytes()) if path.suffix in (".gz", ".dz") else path.read_bytes()
            text = TERMINAL_COLOUR.sub("", data.decode("utf-8", "ignore"))
            yield from filter(None, (" ".join(paragraph.split()) for paragraph in PARAGRAPH_BREAK.split(text)))
