"""Runs the tasks of a stage as one Beam pipeline."""

import contextlib
import dataclasses
import functools
import re
import secrets
from typing import Any

from tfpipe import io
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.scratch import ScratchFileError
from tfpipe.builder.runtime.tasks import Task, TaskCall, read_marker, run_task
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.errors import Error, StorageError, import_extra
from tfpipe.core.threads import map_ordered, use_workers
from tfpipe.io.errors import PathNotFoundError

_ERROR_SUFFIX, _LOST_SUFFIX = ".error", ".lost"  # Beside the marker that a task on Beam could not write.
_SHARED_PATHS_HINT = "The driver and all workers must see the same inputs, --output_dir and --temp_dir."
_STACK_TRACE = re.compile(r'\A.*^ +File "[^\n]*\n(?: [^\n]*\n)*', re.DOTALL | re.MULTILINE)  # Through its last frame.
_DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"  # Beam has no short name for it.
_MAX_DASK_PARTITIONS = 10_000


def run_on_beam(job: Job, title: str, task: Task, calls: list[TaskCall]) -> list[Any]:
    """Runs `calls` in one pipeline and returns their markers. Raises the first error that a worker recorded."""
    directory = calls[0].marker_path.rpartition("/")[0]
    for name in io.list_directory(directory):
        if name.endswith((_LOST_SUFFIX, _ERROR_SUFFIX)):  # From an earlier run; the task may succeed now.
            io.remove_path(io.join_path(directory, name))
    _run_pipeline(job, title, task, calls)
    written = io.list_directory(directory)
    for i, call in enumerate(calls):
        if f"{i}{_LOST_SUFFIX}" in written:
            raise ScratchFileError(job.workspace.work_directory)
        if f"{i}{_ERROR_SUFFIX}" in written:
            raise Error(io.read_bytes(call.marker_path + _ERROR_SUFFIX).decode())
    return list(map_ordered(_read_worker_marker, [call.marker_path for call in calls], io.get_concurrency(directory)))


def _run_pipeline(job: Job, title: str, task: Task, calls: list[TaskCall]) -> None:
    beam = import_extra("apache_beam", "beam", "--runner=beam")
    arguments = list(job.options.beam_args)
    if not any(argument.startswith("--runner") for argument in arguments):
        arguments.append("--runner=FnApiRunner")  # The default runner would first download a program.
    if uses_dask := any(argument.lower().endswith("daskrunner") for argument in arguments):
        import_extra("distributed", "dask", "--runner=DaskRunner")
        arguments = _make_dask_arguments(arguments, len(calls))
    try:
        pipeline = beam.Pipeline(options=beam.options.pipeline_options.PipelineOptions(arguments))
        inputs = pipeline | beam.Create(calls, reshuffle=True)
        inputs | title >> beam.Map(_run_task_on_worker, job, task, secrets.token_hex(8))
        result = pipeline.run()
        with result.client if uses_dask else contextlib.nullcontext():  # Beam leaves its Dask client open.
            result.wait_until_finish()
    except Exception as error:
        cause = _STACK_TRACE.sub("", str(error), count=1).strip() or type(error).__name__
        raise StorageError(
            f"Beam failed in the stage {title!r}: {cause}\nRun the command again to continue."
        ) from error


def _make_dask_arguments(arguments: list[str], task_count: int) -> list[str]:
    """Gives each task a partition by default. Beam would put 128 in each, and leave most workers idle."""
    has_partitions = any(x.startswith(("--dask_npartitions", "--dask_partition_size")) for x in arguments)
    partition_size = [] if has_partitions else [f"--dask_partition_size={-(-task_count // _MAX_DASK_PARTITIONS)}"]
    return [*arguments, *partition_size, f"--runner={_DASK_RUNNER}"]


@functools.lru_cache(maxsize=1)
def _get_workspace(pipeline_id: str, work_directory: str, staging_directory: str) -> Workspace:
    """Returns one workspace for a pipeline's tasks in this process, which then load the vocabulary only once."""
    return Workspace(work_directory, staging_directory)


def _run_task_on_worker(call: TaskCall, job: Job, task: Task, pipeline_id: str) -> None:
    """Runs a task on Beam. Writes an input error or a `ScratchFileError` to a file for the driver to raise."""
    directories = job.workspace.work_directory, job.workspace.staging_directory
    for directory in directories:
        # Otherwise the worker would create its own copy, and write results and errors where the driver cannot look.
        if not io.is_url(directory) and not io.exists(directory):
            raise StorageError(f"A worker cannot find the directory {directory}. {_SHARED_PATHS_HINT}")
    try:
        with use_workers(job.options.workers):
            run_task(call, dataclasses.replace(job, workspace=_get_workspace(pipeline_id, *directories)), task)
    except StorageError:
        raise  # Possibly transient, so the runner retries it.
    except PathNotFoundError as error:  # The driver found the file, so the input is valid and finished work is kept.
        raise StorageError(f"On a worker, {error} {_SHARED_PATHS_HINT}") from None
    except ScratchFileError:
        io.write_bytes(call.marker_path + _LOST_SUFFIX, b"", private=True)
    except Error as error:  # Invalid input: return the message instead of a worker's stack trace.
        io.write_bytes(call.marker_path + _ERROR_SUFFIX, str(error).encode(errors="backslashreplace"), private=True)


def _read_worker_marker(path: str) -> Any:
    """Raises StorageError, which keeps the finished work, if the marker is absent or corrupt."""
    try:
        marker = read_marker(path)
    except PathNotFoundError:
        marker = None
    if marker is None:
        raise StorageError(
            f"Beam finished, but the driver cannot read the task's result {io.redact_path(path)}. "
            f"{_SHARED_PATHS_HINT} Finished work is kept; run the command again to continue."
        )
    return marker
