"""Classifies, normalizes and redacts paths and URLs."""

import os
import re

from tfpipe.core.options import PathLike as PathLike

_LOCAL_SCHEMES = ("file://", "local://")
_HTTP_SCHEMES = ("http://", "https://")
_LOGIN_PER_THREAD_SCHEMES = ("ftp://", "sftp://", "ssh://")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_PASSWORD = re.compile(r"(?<=://)[^/]*:[^/]*@")


def is_url(path: str) -> bool:
    """Returns whether `path` is remote. A file:// URL is a local path."""
    return "://" in path and not path.startswith(_LOCAL_SCHEMES)


def is_http(path: str) -> bool:
    return path.startswith(_HTTP_SCHEMES)


def expand_path(path: PathLike) -> str:
    """Returns a local `path` without file://, with ~ expanded and with forward slashes."""
    path = os.fspath(path)
    path = os.path.expanduser(path.partition("://")[2] if path.startswith(_LOCAL_SCHEMES) else path)
    return normalize_separators(path)


def normalize_separators(path: str) -> str:
    """Replaces the backslashes of a local Windows path with slashes. Elsewhere a backslash is part of a name."""
    return path if os.sep == "/" or is_url(path) else path.replace(os.sep, "/")


def get_basename(path: PathLike) -> str:
    """Returns the last component of a path or URL, without credentials and ignoring a trailing separator."""
    return normalize_separators(redact_path(path)).rstrip("/").rpartition("/")[2]


def to_local_path(path: PathLike) -> str:
    """Returns the absolute path as the OS resolves it: in `link/../x`, `..` is the parent of the symlink's target."""
    if type(path) is str and path[:1] == "/" and "/." not in path and "//" not in path and path[-1] != "/":
        return path  # Fast path: a directory may list a million already normalized paths.
    path = expand_path(path)
    if ".." in path and ".." in (parts := path.split("/")):
        suffix_start = len(parts) - parts[::-1].index("..")
        path = os.path.join(os.path.realpath("/".join(parts[:suffix_start])), *parts[suffix_start:])
    return os.path.abspath(path)


def get_concurrency(path: str) -> int:
    """Returns the number of small concurrent requests to send to the filesystem of `path`."""
    return 32 if is_url(path) and not path.startswith(_LOGIN_PER_THREAD_SCHEMES) else 1


def redact_path(path: PathLike) -> str:
    """Returns `path` for a message: without credentials and, for HTTP, without the query, which may be signed."""
    path = os.fspath(path)
    if is_http(path) or path.startswith(_LOGIN_PER_THREAD_SCHEMES):
        path = _LOGIN.sub("", path)
    elif is_url(path):
        path = _PASSWORD.sub("", path)  # A name without a password before @ may be a container, as on Azure.
    return path.partition("?")[0] if is_http(path) else path


def join_path(directory: PathLike, *names: str) -> str:
    return "/".join([os.fspath(directory).rstrip("/"), *names])
