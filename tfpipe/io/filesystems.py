"""Queries remote files through fsspec.

fsspec's exists, isdir, find and glob report a missing path when a request fails, so only info and ls are used.
"""

import os
import posixpath
from typing import Any

from tfpipe.core.errors import Error, format_install_hint
from tfpipe.io.errors import PathNotFoundError, translate_read_errors
from tfpipe.io.paths import PathLike, is_http, is_url, redact_path, to_local_path

FileInfo = dict[str, Any]  # fsspec's metadata: name, type, size and filesystem-specific keys.
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_SOCKET_TIMEOUT_SECONDS = 300


def resolve_filesystem(path: PathLike) -> tuple[Any, str]:
    """Returns the fsspec filesystem of `path`, and the path within that filesystem."""
    import fsspec  # Imported lazily, so that a command on local files starts faster.

    path = os.fspath(path)
    if not is_url(path):
        return fsspec.filesystem("file"), to_local_path(path)
    scheme = path.partition("://")[0]
    with translate_read_errors(path):  # Some clients connect in their constructor.
        try:
            return fsspec.core.url_to_fs(path, **_get_storage_options(scheme))
        except (ImportError, ValueError) as error:
            extra = _EXTRAS.get(scheme)
            hint = " " + format_install_hint(f"{extra}fs", extra) if extra else ""
            raise Error(f"Cannot open {redact_path(path)}: {error}.{hint}") from error


def _get_storage_options(scheme: str) -> dict[str, Any]:
    if scheme in ("http", "https"):
        return _get_http_options(scheme)
    if scheme in ("sftp", "ssh"):  # This client has no listing cache, and rejects the option.
        return {}
    return {"use_listings_cache": False}


def _get_http_options(scheme: str) -> dict[str, Any]:
    """Returns options with socket timeouts. By default, aiohttp limits the whole download to five minutes instead."""
    import fsspec

    fsspec.get_filesystem_class(scheme)  # Raises with an install hint if a dependency is missing.
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=_SOCKET_TIMEOUT_SECONDS, sock_read=_SOCKET_TIMEOUT_SECONDS)
    configured = fsspec.config.conf.get("http", {}) | fsspec.config.conf.get("https", {})
    return {"client_kwargs": {"timeout": timeout} | configured.get("client_kwargs", {})}


def clear_listing_cache(path: str) -> None:
    """Makes later requests for `path` see its current state. Only hf:// needs it: it ignores `use_listings_cache`."""
    if path.startswith("hf://"):
        import fsspec

        fsspec.get_filesystem_class("hf").clear_instance_cache()  # Each thread's instance has its own listings.


def is_object_store(filesystem: Any) -> bool:
    """Returns whether `filesystem` has no real directories and no rename, and publishes a file only when complete."""
    return bool(filesystem.async_impl)  # In fsspec, the object store clients are the asynchronous ones.


def fetch_file_info(url: str) -> FileInfo | None:
    """Returns the metadata of `url`, or None if it does not exist."""
    filesystem, inner_path = resolve_filesystem(url)
    try:
        with translate_read_errors(url):
            return dict(filesystem.info(inner_path))
    except PathNotFoundError:
        return None


def list_entries(url: str) -> dict[str, FileInfo]:
    """Returns the metadata of each entry of the directory `url` by name, or {} if there is no such directory."""
    filesystem, inner_path = resolve_filesystem(url)
    if not is_http(url) and not is_directory(fetch_file_info(url)):  # Over HTTP, a directory is a page of links.
        return {}
    try:
        with translate_read_errors(url):
            listing = filesystem.ls(inner_path, detail=True)
    except PathNotFoundError:
        return {}
    # A listing may include the directory's marker object, and an index page may include links with a query.
    entries = {info["name"].rstrip("/"): info for info in listing if not (is_http(url) and "?" in info["name"])}
    return {
        posixpath.basename(name): info for name, info in entries.items() if name.strip("/") != inner_path.strip("/")
    }


def is_directory(info: FileInfo | None) -> bool:
    return info is not None and info["type"] == "directory"
