"""The files of a build in progress, and a cache for each process."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from tfpipe import io
from tfpipe.builder.runtime import scratch
from tfpipe.core.kernels import Array
from tfpipe.storage import checksums
from tfpipe.storage.checksums import FileEntry

_RELEASED = "released"  # The directory that has an empty file for each directory of scratch files that was deleted.


class Workspace:
    """A directory for scratch files, and one for the new dataset. Tasks share nothing else, so they run anywhere."""

    def __init__(self, work_directory: str, staging_directory: str) -> None:
        self.work_directory, self.staging_directory = work_directory, staging_directory
        # The files that have been written through this object, by name.
        self.scratch_entries: dict[str, FileEntry] = {}
        self.output_entries: dict[str, FileEntry] = {}
        self._cache: dict[str, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, (self.work_directory, self.staging_directory)  # Each Beam worker has its own cache.

    def copy_for_task(self) -> Workspace:
        """Returns a workspace that shares this one's cache, and has its own lists of written files."""
        workspace = Workspace(self.work_directory, self.staging_directory)
        workspace._cache, workspace._lock = self._cache, self._lock
        return workspace

    def get_or_create[Value](self, key: str, create: Callable[[], Value]) -> Value:
        """Returns the cached value, so that `create` runs once in each process."""
        with self._lock:
            if key not in self._cache:
                self._cache[key] = create()
            return self._cache[key]

    def get_scratch_path(self, name: str) -> str:
        return io.join_path(self.work_directory, name)

    def save_scratch(self, name: str, groups: scratch.ArrayGroups) -> None:
        with io.open_output(self.get_scratch_path(name), private=True) as stream:
            writer = checksums.ChecksumWriter(stream)
            for part in scratch.serialize_groups(groups):
                writer.write(part)
        self.scratch_entries[name] = writer.entry

    def load_scratch(self, name: str, group: int = 0) -> list[Array]:
        if self._was_released(name):  # Whatever is left of the file has not been verified.
            raise scratch.ScratchFileError(self.get_scratch_path(name))
        return scratch.load_group(self.get_scratch_path(name), group)

    def release_scratch(self, directory: str) -> None:
        """Deletes a directory of scratch files that no later stage reads."""
        io.write_bytes(self.get_scratch_path(f"{_RELEASED}/{directory}"), b"", private=True)
        io.remove_path(self.get_scratch_path(directory))

    def get_output_path(self, name: str) -> str:
        return io.join_path(self.staging_directory, name)

    def write_output(self, name: str, parts: Iterable[Any]) -> None:
        self.output_entries[name] = checksums.write_file(self.get_output_path(name), parts)

    def read_output(self, name: str) -> bytes:
        return io.read_bytes(self.get_output_path(name))

    def are_files_intact(self, scratch_entries: dict[str, FileEntry], output_entries: dict[str, FileEntry]) -> bool:
        """Returns whether an earlier run's files still have their checksums. A power failure can zero any of them."""
        entries = {self.get_scratch_path(n): entry for n, entry in scratch_entries.items() if not self._was_released(n)}
        entries |= {self.get_output_path(name): entry for name, entry in output_entries.items()}
        return all(io.exists(path) and checksums.matches_entry(path, entry) for path, entry in entries.items())

    def _was_released(self, name: str) -> bool:
        """Returns whether the directory of scratch file `name` was released when this process first checked."""
        released = self.get_or_create(_RELEASED, lambda: io.list_directory(self.get_scratch_path(_RELEASED)))
        return name.partition("/")[0] in released
