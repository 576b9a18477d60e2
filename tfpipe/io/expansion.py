"""The limit on how far compressed data may expand, so that a small file cannot fill a disk."""

from tfpipe.core.errors import Error
from tfpipe.io.paths import redact_path

MAX_EXPANSION_RATIO = 1100  # Text expands 3 to 10 times. gzip cannot exceed 1,032, so it needs no check.
UNCHECKED_BYTES = 1 << 30


def check_expansion(path: str, compressed_size: int, decompressed_size: int) -> None:
    """Raises an Error if `decompressed_size` exceeds both UNCHECKED_BYTES and the limit for `compressed_size`."""
    if decompressed_size > max(UNCHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_size):
        raise Error(
            f"{redact_path(path)}: {compressed_size:,} bytes expand to {decompressed_size:,}, which is more than "
            f"{MAX_EXPANSION_RATIO:,} times as many. If you trust the file, unpack it first."
        )
