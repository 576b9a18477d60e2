"""An advisory lock that prevents concurrent builds in one local directory."""

import contextlib
import os
from collections.abc import Iterator

from tfpipe import io
from tfpipe.core.errors import Error, StorageError


@contextlib.contextmanager
def lock_directory(directory: str) -> Iterator[None]:
    """Creates `directory` and holds an exclusive lock on it. Does nothing for a URL or on a non-POSIX system.

    A directory that was created here is removed on exit if it is empty. The OS releases the lock if the process dies.
    """
    if io.is_url(directory) or os.name != "posix":
        yield
        return
    import fcntl

    path = io.to_local_path(directory)
    existed = os.path.exists(path)
    try:
        os.makedirs(path, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise StorageError(f"Cannot create the directory {directory}: {error.strerror}.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise Error(f"Another build is writing to {directory}. Wait for it, or choose another --output_dir.") from None
    except OSError:
        pass  # Some network filesystems have no locks; there the checksums detect concurrent writes.
    try:
        yield
    finally:
        if not existed and not os.listdir(path):
            os.rmdir(path)
        os.close(descriptor)
