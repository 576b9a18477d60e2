"""Converts filesystem failures to StorageError, so that none is mistaken for a missing or corrupt file."""

import contextlib
import os
import re
from collections.abc import Iterator

from tfpipe.core.errors import Error, StorageError
from tfpipe.io.paths import PathLike, is_http, is_url, redact_path

_URL = re.compile(r"\w+://[^\s'\"]+")
_NOT_FOUND_STATUSES = (404, 410)


class PathNotFoundError(Error):
    """The filesystem responded that the path does not exist."""


@contextlib.contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Converts any exception to PathNotFoundError or StorageError.

    Wrap only the filesystem call: every exception class is converted, because a remote client may raise any.
    """
    try:
        yield
    except Error, MemoryError:
        raise
    except Exception as error:
        cause = _unwrap_http_error(error, os.fspath(path))
        status = getattr(cause, "status", None)
        if isinstance(cause, FileNotFoundError | NotADirectoryError) or status in _NOT_FOUND_STATUSES:
            raise PathNotFoundError(f"{redact_path(path)}: no such file.") from None
        raise make_storage_error("read", path, cause) from error


@contextlib.contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Converts exceptions to StorageError. For a local `path` it converts only OSError, so it may wrap other code."""
    try:
        yield
    except Error, MemoryError:
        raise
    except Exception as error:
        is_local = not is_url(os.fspath(path))
        if is_local and (isinstance(error, BrokenPipeError) or not isinstance(error, OSError)):
            raise
        raise make_storage_error("write", path, error) from error


def make_storage_error(verb: str, path: PathLike, error: BaseException) -> StorageError:
    """Returns the error "Cannot `verb` `path`: reason", with every URL in it redacted."""
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    reason = _URL.sub(lambda url: redact_path(url[0]), reason)
    return StorageError(f"Cannot {verb} {redact_path(path)}: {reason.rstrip('.')}.")


def _unwrap_http_error(error: Exception, path: str) -> BaseException:
    # fsspec wraps every HTTP failure in a FileNotFoundError.
    return (error.__cause__ or error) if is_http(path) and isinstance(error, FileNotFoundError) else error
