"""Runs the tasks of a stage, on threads or on Beam."""

from collections.abc import Sequence
from typing import Any

from tfpipe import io
from tfpipe.builder.runtime.beam import run_on_beam
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.tasks import Task, TaskCall, run_task
from tfpipe.core.threads import create_progress_bar, map_ordered


def run_stage(job: Job, title: str, task: Task, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Calls `task(job, *item)` for each item of `arguments` that no earlier run finished. Returns all JSON results."""
    directory = job.workspace.get_scratch_path("done/" + title.lower().replace(" ", "-"))
    marker_names = io.list_directory(directory)
    calls = [
        TaskCall(io.join_path(directory, str(i)), task_arguments, str(i) in marker_names)
        for i, task_arguments in enumerate(arguments)
    ]
    if not calls:
        return []
    markers = (run_on_beam if job.options.runner == "beam" else _run_on_threads)(job, title, task, calls)
    for marker in markers:
        job.workspace.output_entries |= marker["outputs"]
    return [marker["result"] for marker in markers]


def _run_on_threads(job: Job, title: str, task: Task, calls: list[TaskCall]) -> list[Any]:
    markers = []
    with create_progress_bar(title, len(calls), "tasks", show=len(calls) > 1) as bar:
        for marker in map_ordered(lambda call: run_task(call, job, task), calls):
            markers.append(marker)
            bar.update()
    return markers
