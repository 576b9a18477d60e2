"""Detects, from their first bytes, the file types that users commonly pass by mistake."""

import re

from tfpipe.core.errors import Error
from tfpipe.io.paths import PathLike, redact_path

LFS_POINTER = b"version https://git-lfs"
_FILE_TYPES = {
    LFS_POINTER: "a Git LFS pointer; run `git lfs pull` to fetch the real file",
    rb"(?i)\s*<(!doctype html|html)": "a web page (html); the download probably returned a sign-in or an error page",
    rb"\x80[\x02-\x05]": "a Python pickle, which tfpipe never opens because it can run code",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "gzip data; unpack it, or give it a name that ends in .gz",
    rb"BZh[1-9]1AY&SY": "bzip2 data; unpack it, or give it a name that ends in .bz2",
    rb"\xfd7zXZ": "xz data; unpack it, or give it a name that ends in .xz",
    rb"\x28\xb5\x2f\xfd": "zstd data; unpack it, or give it a name that ends in .zst",
    rb"PK\x03\x04": "a zip archive or an office document; save it as text, or give an archive the extension .zip",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it first",
}


def detect_file_type(head: bytes) -> str | None:
    """Returns a description of the file type that starts with `head`, with a hint, or None if it is unrecognized."""
    return next((file_type for pattern, file_type in _FILE_TYPES.items() if re.match(pattern, head)), None)


def check_file_type(head: bytes, path: PathLike, expected: str) -> None:
    """Raises an Error if `head` starts a recognized file type. `expected` describes the valid content, as in 'text'."""
    if file_type := detect_file_type(head):
        raise Error(f"{redact_path(path)} is not {expected}: it is {file_type}.")
