"""Writes a dataset transactionally: stages its files, keeps unfinished work, and swaps the new files in.

out/.tfpipe-new/state.json      identifies the running build; once it lists the new files, any run finishes the swap
out/.tfpipe-new/tfpipe-ID/      the staging directory: the new dataset, on the filesystem of its destination
out/.tfpipe-work/tfpipe-ID/     the work directory: temporary files; or TEMP_DIR/tfpipe-ID/

The ID is random, and only directories with such a name are removed recursively. Their siblings may be the user's files,
or the work of a build with the same parent directory. Both tfpipe-ID directories have mode 0700; the dataset's files
follow the umask, and become accessible when the swap moves them out.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tfpipe import io
from tfpipe.core.errors import Error, StorageError
from tfpipe.core.threads import map_ordered
from tfpipe.io.writing import sync_paths
from tfpipe.storage import checksums, file_names
from tfpipe.storage.file_names import MANIFEST
from tfpipe.storage.manifest import CorruptManifestError, Manifest, read_manifest
from tfpipe.storage.schema import TEXT_VOCABULARY

_STATE_FILE = "state.json"
_BUILD_DIRECTORY_NAME = re.compile(r"tfpipe-[0-9a-f]{32}")


@dataclass(frozen=True)
class _TransactionState:
    """The contents of state.json."""

    work_key: str  # A fingerprint of everything that the temporary files depend on.
    directory_name: str  # The name of both the work directory and the staging directory.
    temp_dir: str | None
    # Both lists are empty until the new build is complete.
    old_files: list[str] = dataclasses.field(default_factory=list)
    new_files: list[str] = dataclasses.field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "build": self.work_key,
            "name": self.directory_name,
            "temp_dir": self.temp_dir,
            "old": self.old_files,
            "new": self.new_files,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            work_key=values["build"],
            directory_name=values["name"],
            temp_dir=values["temp_dir"],
            old_files=values["old"],
            new_files=values["new"],
        )


class OutputTransaction:
    """Replaces the dataset in `directory` so that a crash at any step is recoverable."""

    def __init__(self, directory: str, work_key: str, temp_dir: str | None) -> None:
        self.directory, self._work_key = directory, work_key
        self._temp_dir = temp_dir if temp_dir is None or io.is_url(temp_dir) else io.to_local_path(temp_dir)
        self._staging_root = io.join_path(directory, file_names.STAGING_DIRECTORY)

    def read_existing_build(self, *, overwrite: bool) -> tuple[Manifest | None, list[str]]:
        """Returns the output directory's manifest, if any, and the names of the dataset files in it.

        Raises if a file that tfpipe did not write has the name of a dataset file.
        """
        existing_names = sorted(filter(file_names.is_dataset_file, io.list_directory(self.directory)))
        try:
            manifest = read_manifest(self.directory) if MANIFEST in existing_names else None
        except CorruptManifestError:
            # The counts file distinguishes a corrupt dataset from another program's manifest.json.
            if overwrite and file_names.get_counts_name(TEXT_VOCABULARY) in existing_names:
                return None, existing_names
            raise
        for name in existing_names:
            if name != MANIFEST and not (manifest and name in manifest.files):
                path = io.redact_path(io.join_path(self.directory, name))
                raise Error(
                    f"{path} is not part of a finished build, and tfpipe will not replace it. "
                    "Move it, or choose another --output_dir."
                )
        return manifest, existing_names

    @contextlib.contextmanager
    def open_directories(self) -> Iterator[tuple[str, str]]:
        """Yields the work and staging directories, with any files that an earlier run of this build left in them.

        Both are deleted on an `Error`, such as invalid input. They are kept on a `StorageError` or any other exception.
        """
        state = self._read_state()
        if state is None or (state.work_key, state.temp_dir) != (self._work_key, self._temp_dir):
            self._discard_work(state)
            state = _TransactionState(self._work_key, f"tfpipe-{secrets.token_hex(16)}", self._temp_dir)
            self._write_state(state)
        self._state = state
        # Created before any task runs, so that no worker creates them with its umask.
        io.make_private_directory(self._get_work_directory(state))
        io.make_private_directory(self._get_staging_directory(state))
        try:
            yield self._get_work_directory(state), self._get_staging_directory(state)
        except StorageError:
            raise
        except Error:
            self._discard_work(state)
            raise

    def commit(self, new_files: list[str], *, overwrite: bool) -> None:
        """Replaces the existing dataset, if any, with the staged `new_files` and their manifest."""
        _, old_files = self.read_existing_build(overwrite=overwrite)
        state = dataclasses.replace(self._state, old_files=old_files, new_files=new_files)
        if state.old_files:  # Otherwise a power failure loses only files that the same command rebuilds.
            staging_directory = self._get_staging_directory(state)
            sync_paths([*(io.join_path(staging_directory, name) for name in (*new_files, MANIFEST)), staging_directory])
        self._write_state(state)
        if state.old_files:
            sync_paths([io.join_path(self._staging_root, _STATE_FILE), self._staging_root, self.directory])
        self._swap_files(state)

    def recover(self) -> bool:
        """Completes a swap that an earlier run began. Returns whether it did so for a build with this work key."""
        state = self._read_state()
        if state is None:
            self._discard_work(None)  # A run may have died between emptying its directories and removing them.
        if state is None or not state.new_files:
            return False
        if self._is_intact(state):
            self._swap_files(state)
            return state.work_key == self._work_key
        is_old_build_untouched = state.old_files and io.exists(io.join_path(self.directory, MANIFEST))
        if not is_old_build_untouched:
            self._remove_files([MANIFEST, *state.old_files, *state.new_files])
        self._discard_work(state)
        return False

    def _is_intact(self, state: _TransactionState) -> bool:
        """Returns whether all new files match the manifest, in the staging directory or already moved out of it."""
        staged_names = io.list_directory(self._get_staging_directory(state))
        output_names = io.list_directory(self.directory)

        def get_directory(name: str) -> str:
            return self._get_staging_directory(state) if name in staged_names else self.directory

        if not all(name in staged_names or name in output_names for name in (MANIFEST, *state.new_files)):
            return False
        try:
            entries = read_manifest(get_directory(MANIFEST)).files
        except CorruptManifestError:
            return False
        full_check = not io.is_url(self.directory)
        return all(
            checksums.matches_entry(io.join_path(get_directory(name), name), entry, full_check=full_check)
            for name, entry in entries.items()
        )

    def _swap_files(self, state: _TransactionState) -> None:
        """Removes the old files and moves the staged ones into the output directory, the manifest last. Idempotent."""
        staging_directory = self._get_staging_directory(state)
        staged_names = io.list_directory(staging_directory)

        def move_to_output(name: str) -> None:
            io.move_file(io.join_path(staging_directory, name), io.join_path(self.directory, name))

        if MANIFEST in staged_names:
            # A directory without a manifest cannot be loaded, so no reader sees a mix of two builds.
            obsolete_names = [name for name in state.old_files if name in staged_names or name not in state.new_files]
            self._remove_files([MANIFEST, *obsolete_names])
            pending_names = [name for name in state.new_files if name in staged_names]
            list(map_ordered(move_to_output, pending_names, io.get_concurrency(staging_directory)))
            move_to_output(MANIFEST)
        if state.old_files:
            sync_paths([self.directory])
        self._discard_work(state)

    def _remove_files(self, names: list[str]) -> None:
        for name in filter(file_names.is_dataset_file, dict.fromkeys(names)):
            io.remove_path(io.join_path(self.directory, name))

    def _discard_work(self, state: _TransactionState | None) -> None:
        """Removes the state file and all work and staging directories, and their parents if those are then empty."""
        if state is not None:
            io.remove_path(self._get_work_directory(state))
            io.remove_path(self._get_staging_directory(state))
        for name in io.list_directory(self._staging_root):
            if _BUILD_DIRECTORY_NAME.fullmatch(name):  # Left by a build whose state file is corrupt.
                io.remove_path(io.join_path(self.directory, file_names.WORK_DIRECTORY, name))
            # An interrupted write of the state file leaves a temporary file with a longer name.
            if _BUILD_DIRECTORY_NAME.fullmatch(name) or name.startswith(_STATE_FILE):
                io.remove_path(io.join_path(self._staging_root, name))
        for directory in (io.join_path(self.directory, file_names.WORK_DIRECTORY), self._staging_root):
            if io.exists(directory) and not io.list_directory(directory) and not _is_link(directory):
                io.remove_path(directory)

    def _get_work_directory(self, state: _TransactionState) -> str:
        parent = state.temp_dir or io.join_path(self.directory, file_names.WORK_DIRECTORY)
        return io.join_path(parent, state.directory_name)

    def _get_staging_directory(self, state: _TransactionState) -> str:
        return io.join_path(self._staging_root, state.directory_name)

    def _read_state(self) -> _TransactionState | None:
        """Returns None if the state file is missing or corrupt."""
        path = io.join_path(self._staging_root, _STATE_FILE)
        if not io.exists(path):
            return None
        try:
            state = _TransactionState.from_json(json.loads(io.read_bytes(path)))
            return state if _BUILD_DIRECTORY_NAME.fullmatch(state.directory_name) else None
        except ValueError, TypeError, KeyError:
            return None

    def _write_state(self, state: _TransactionState) -> None:
        io.write_bytes(io.join_path(self._staging_root, _STATE_FILE), json.dumps(state.to_json()).encode())


def _is_link(path: str) -> bool:
    return not io.is_url(path) and os.path.islink(io.to_local_path(path))
