"""Gives Beam workers absolute paths, because their working and home directories differ from the driver's."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tfpipe import io
from tfpipe.builder.inputs import InputSource
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.plan import BuildPlan
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.errors import Error, StorageError
from tfpipe.io import InputFile
from tfpipe.io.paths import expand_path
from tfpipe.readers.inputs import ArchiveInput, TableInput


@contextlib.contextmanager
def open_job(plan: BuildPlan, work_directory: str, staging_directory: str) -> Iterator[tuple[Job, BuildPlan]]:
    """Yields the job and the plan to run. For Beam their paths are absolute; settings and fingerprint are unchanged.

    An error about the input that is raised inside the block names each file as the user did. A StorageError keeps the
    absolute path, which is the one that a worker could not access.
    """
    if plan.options.runner != "beam":
        yield Job(plan.options, Workspace(work_directory, staging_directory)), plan
        return
    resolver = _PathResolver()
    plan = resolver.resolve_plan(plan)
    workspace = Workspace(resolver.resolve_path(work_directory), resolver.resolve_path(staging_directory))
    try:
        yield Job(plan.options, workspace), plan
    except Error as error:
        if not isinstance(error, StorageError):
            error.args = (resolver.restore_paths(str(error)),)
        raise


class _PathResolver:
    """Makes paths absolute, and records the original paths."""

    def __init__(self) -> None:
        self._original_paths: dict[str, str] = {}

    def resolve_path(self, path: str) -> str:
        if io.is_url(path):
            return path
        absolute = expand_path(path)
        if not os.path.isabs(absolute):  # Not normalized, so that `link/..` and a path into an archive stay intact.
            absolute = expand_path(os.path.join(os.getcwd(), absolute))
        if absolute != path:
            self._original_paths[absolute] = path
        return absolute

    def resolve_plan(self, plan: BuildPlan) -> BuildPlan:
        options = self._resolve_options(plan.options)
        fields = list(map(copy.copy, plan.fields))
        for field in fields:
            field.options = options
        sources = [
            InputSource(
                source.name,
                {input_type: list(map(self._resolve_input, inputs)) for input_type, inputs in source.files.items()},
            )
            for source in plan.sources
        ]
        return dataclasses.replace(plan, options=options, fields=fields, sources=sources)

    def restore_paths(self, message: str) -> str:
        for absolute in sorted((path for path in self._original_paths if path in message), key=len, reverse=True):
            message = message.replace(absolute, self._original_paths[absolute])
        return message

    def _resolve_options(self, options: BuildOptions) -> BuildOptions:
        """Covers the paths that tasks open through the options. All others are in `plan.sources` or already loaded."""
        changes: dict[str, Any] = {}
        if options.reuse is not None:
            changes["reuse"] = self.resolve_path(options.reuse)
        if isinstance(options.vectors, str) and not io.is_url(options.vectors):
            # A pattern is expanded first, because the working directory's name may contain wildcard characters.
            changes["vectors"] = self.resolve_path(io.find_file(options.vectors).path)
        return options.with_values(**changes)

    def _resolve_input(self, file: InputFile) -> InputFile:
        if isinstance(file, TableInput):
            return file
        if isinstance(file, ArchiveInput):
            self.resolve_path(file.archive_path.archive)  # A message may name any member of it.
        return InputFile(self.resolve_path(file.path), file.size, file.version)
