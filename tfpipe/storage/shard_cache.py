"""Local copies of a remote dataset's shards, for filesystems that TensorFlow cannot read."""

import glob
import logging
import os
import shutil

import filelock
import xxhash

from tfpipe import io
from tfpipe.core.errors import StorageError
from tfpipe.core.threads import create_progress_bar, map_ordered
from tfpipe.io.errors import translate_write_errors
from tfpipe.storage import checksums, file_names
from tfpipe.storage.dataset_files import FULL_CHECK_BYTES, DatasetFiles

_DIRECTORY_VARIABLE = "TFPIPE_CACHE_DIR"
_MAX_CONCURRENT_DOWNLOADS = 8
_log = logging.getLogger("tfpipe")


def download_shards(dataset: DatasetFiles, manifest: bytes, names: list[str]) -> str:
    """Returns a local directory that holds `manifest` and the shards in `names`, and downloads those that it lacks.

    The directory is named after the manifest, which lists each checksum, so a rebuilt dataset gets another one.
    """
    directory = io.join_path(_get_cache_root(), xxhash.xxh3_128_hexdigest(manifest))
    io.make_private_directory(directory)
    # Training starts one process for each accelerator. The first one downloads, and the others wait for it.
    with translate_write_errors(directory), filelock.FileLock(io.join_path(directory, ".lock")):
        for path in glob.glob("*.partial", root_dir=directory):  # From a process that was killed.
            io.remove_path(io.join_path(directory, path))
        if missing_names := _find_missing_shards(dataset, directory, names):
            _download_files(dataset, directory, missing_names)
        io.write_bytes(io.join_path(directory, file_names.MANIFEST), manifest)
    return directory


def _get_cache_root() -> str:
    default_root = io.join_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfpipe")
    return io.to_local_path(io.join_path(os.environ.get(_DIRECTORY_VARIABLE) or default_root, "shards"))


def _find_missing_shards(dataset: DatasetFiles, directory: str, names: list[str]) -> list[str]:
    """Returns the names whose copies are absent or corrupt. They are checked like those of a local dataset."""
    entries, sizes = dataset.manifest.files, io.list_directory(directory)
    full_check = dataset.count_bytes(names) <= FULL_CHECK_BYTES

    def is_intact(name: str) -> bool:
        path, entry = io.join_path(directory, name), entries[name]
        return sizes.get(name) == entry["size"] and checksums.matches_entry(path, entry, full_check=full_check)

    return [name for name, intact in zip(names, map_ordered(is_intact, names), strict=True) if not intact]


def _download_files(dataset: DatasetFiles, directory: str, names: list[str]) -> None:
    byte_count, free_bytes = dataset.count_bytes(names), shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise StorageError(
            f"TensorFlow needs a local copy of {byte_count:,} bytes of {dataset.name}, but {directory} has "
            f"{free_bytes:,} free. Set {_DIRECTORY_VARIABLE} to a directory on a larger disk, or mount the dataset."
        )
    _log.info("Downloading %s bytes of %s to %s.", f"{byte_count:,}", dataset.name, directory)

    def download_file(name: str) -> int:
        dataset.copy_file(name, io.join_path(directory, name))
        return dataset.manifest.files[name]["size"]

    thread_count = min(io.get_concurrency(dataset.path), _MAX_CONCURRENT_DOWNLOADS)
    with create_progress_bar("Downloading", byte_count, "B") as bar:
        for size in map_ordered(download_file, names, thread_count):
            bar.update(size)
