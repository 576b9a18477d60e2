"""Access to the files of a finished dataset, verified against the sizes and checksums in its manifest."""

import os
from typing import Self

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, ByteArray
from tfpipe.core.threads import map_ordered
from tfpipe.storage import checksums, file_names
from tfpipe.storage.manifest import read_manifest

FULL_CHECK_BYTES = 1 << 30
_REPAIR_HINT = "Copy the dataset again, or build it with --overwrite."


class DatasetFiles:
    """The manifest of a dataset, and the files that it lists. The constructor reads only the manifest."""

    def __init__(self, path: io.PathLike) -> None:
        self.name = io.redact_path(path)
        self.path = os.fspath(path) if io.is_url(os.fspath(path)) else io.to_local_path(path)
        self.manifest = read_manifest(os.fspath(path))

    @classmethod
    def open(cls, source: io.PathLike | DatasetFiles) -> Self:
        """Opens a dataset and verifies all but its shards and optional files. Returns an open dataset unchanged."""
        if isinstance(source, cls):
            return source
        if not isinstance(source, str | os.PathLike):
            raise Error(f"Expected the path of a dataset, or the result of tfpipe.load; got {source!r}.")
        dataset = cls(source)
        deferred_suffixes = (".tfrecord", *file_names.OPTIONAL_FILES)  # These files are verified when they are read.
        dataset.check_files([name for name in dataset.manifest.files if not name.endswith(deferred_suffixes)])
        return dataset

    def check_files(self, names: list[str], *, full_check: bool = True) -> None:
        """Raises Error unless each file in `names` matches its manifest entry.

        Only the size and the checksum of the head are compared if `full_check` is false, the dataset is remote, or the
        files total more than 1 GB.
        """
        entries, sizes = self.manifest.files, io.list_directory(self.path)
        full_check = full_check and not io.is_url(self.path) and self.count_bytes(names) <= FULL_CHECK_BYTES

        def check_file(name: str) -> None:
            self.check_size(name, sizes.get(name))
            if not checksums.matches_entry(io.join_path(self.path, name), entries[name], full_check=full_check):
                raise self.make_corruption_error(name, "its checksum differs")

        list(map_ordered(check_file, names))

    def count_bytes(self, names: list[str]) -> int:
        return sum(self.manifest.files[name]["size"] for name in names)

    def copy_file(self, name: str, target_path: str) -> None:
        """Copies the file `name` to `target_path`, where it appears only if its checksum matches the manifest."""
        with io.open_output(target_path) as stream:
            if checksums.compute_entry(io.join_path(self.path, name), copy_to=stream) != self.manifest.files[name]:
                raise self.make_corruption_error(name, "its checksum differs")

    def check_size(self, name: str, size: int | None) -> None:
        """Raises Error unless the manifest lists `size` for the file `name`. None means that the file is missing."""
        expected_size = self.manifest.files[name]["size"]
        if size is None:
            raise Error(f"{io.join_path(self.name, name)} is missing. {_REPAIR_HINT}")
        if size != expected_size:
            hint = ", so it may be truncated" if size < expected_size else ""
            raise self.make_corruption_error(name, f"it has {size:,} bytes (expected {expected_size:,}){hint}")

    def make_corruption_error(self, name: str, reason: str) -> Error:
        path = io.join_path(self.name, name)
        return Error(f"{path} is not the file that this build wrote: {reason}. {_REPAIR_HINT}")

    def read_file(self, name: str) -> ByteArray:
        """Reads one file of the dataset, and verifies its size and checksum.

        Args:
            name: The name of the file, as the manifest lists it.

        Returns:
            The contents, as a uint8 array.

        Raises:
            Error: The manifest does not list `name`, or the file is missing or corrupt.
            StorageError: The filesystem fails while reading the file.
        """
        if name not in self.manifest.files:
            raise Error(f"{self.name} has no {name}.")
        path, entry = io.join_path(self.path, name), self.manifest.files[name]
        file_info = io.stat_file(path)
        self.check_size(name, file_info and file_info.size)
        with io.open_input(path) as stream:
            contents = io.read_array(stream, entry["size"])
        hasher = checksums.ChecksumWriter()
        hasher.write(contents)
        if hasher.entry != entry:
            raise self.make_corruption_error(name, "its checksum differs")
        return contents

    def _read_array(self, name: str) -> Array:
        return checksums.deserialize_array(self.read_file(name))
