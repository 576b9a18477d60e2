"""GCS objects that are stored with `Content-Encoding: gzip`, as `gcloud storage cp --gzip-local` uploads them.

GCS reports the compressed size, and gcsfs's HTTP client decompresses each response, so byte ranges do not work.
"""

import gzip
import os
import shutil
import tempfile
from typing import IO

from tfpipe.io.filesystems import FileInfo, resolve_filesystem

GZIP_MAGIC = b"\x1f\x8b"


def is_gcs(url: str) -> bool:
    return url.startswith(("gs://", "gcs://"))


def is_gzip_encoded(info: FileInfo) -> bool:
    return info.get("contentEncoding") == "gzip"


def download_decoded(url: str, target: IO[bytes]) -> None:
    """Writes the object to `target` without its content encoding."""
    filesystem, inner_path = resolve_filesystem(url)
    # aiohttp would decode a truncated gzip stream without an error.
    session_options = filesystem.session_kwargs | {"auto_decompress": False}
    filesystem = type(filesystem)(**filesystem.storage_options | {"session_kwargs": session_options})
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "object")
        filesystem.get_file(inner_path, path, concurrency=1)  # One request, without a range.
        with open(path, "rb") as stored:
            # For some content types, GCS decodes the object although the request accepts gzip.
            is_encoded = stored.peek(2).startswith(GZIP_MAGIC)
            shutil.copyfileobj(gzip.GzipFile(fileobj=stored) if is_encoded else stored, target, 1 << 20)
