"""Runs one task of a build.

A task is a function of the job and small arguments. It writes whole files under names of its own, the same bytes
every time, and last of all a marker with its result and those files' checksums. So a task may be run twice, and a
marked one need not be run as long as its files are intact.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tfpipe import io
from tfpipe.builder.runtime.job import Job
from tfpipe.storage.manifest import compute_fingerprint

Task = Callable[..., Any]


class TaskCall(NamedTuple):
    marker_path: str
    arguments: tuple[Any, ...]
    was_done: bool  # By an earlier run.


def run_task(call: TaskCall, job: Job, task: Task) -> Any:
    """Runs a task unless its marker is valid. Returns the marker's contents."""
    marker = read_marker(call.marker_path) if call.was_done else None
    if marker and job.workspace.are_files_intact(marker["saved"], marker["outputs"]):
        return marker
    workspace = job.workspace.copy_for_task()
    result = task(dataclasses.replace(job, workspace=workspace), *call.arguments)
    text = json.dumps({"result": result, "saved": workspace.scratch_entries, "outputs": workspace.output_entries})
    io.write_bytes(call.marker_path, f"{compute_fingerprint(text)}\n{text}".encode(), private=True)
    return json.loads(text)


def read_marker(path: str) -> Any:
    """Returns a marker's contents, or None if it is corrupt."""
    checksum, _, text = io.read_bytes(path).decode(errors="replace").partition("\n")
    return json.loads(text) if checksum == compute_fingerprint(text) else None
