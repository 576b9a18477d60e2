"""The first stage: validates each input and divides it into blocks.

A large plain file stays where it is, and everything else is copied into scratch files. Afterwards the number of rows
in every block is known, so any later task can compute its row numbers and find the paired rows of aligned files.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.builder.inputs import InputSource, create_read_request
from tfpipe.builder.plan import BuildPlan
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.stages.alignment import align_blocks, check_row_counts
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.contamination import index_benchmarks, mark_contaminated
from tfpipe.builder.stages.filtering import check_verdicts_unchanged
from tfpipe.builder.stages.staging_task import StagingResult, StagingTask, stage_input_split
from tfpipe.core.errors import Error
from tfpipe.core.ragged import compute_offsets
from tfpipe.fields.base import FieldBuilder, FieldStatistics
from tfpipe.readers import reader
from tfpipe.readers.documents import format_row_location

SourceResults = dict[str, list[StagingResult]]  # The blocks of one source, by input type.
FieldsBySource = dict[str, list[FieldBuilder]]


class _TaskOrigin(NamedTuple):
    source: str
    input_type: str


def stage_sources(job: Job, plan: BuildPlan) -> tuple[FieldsBySource, list[CorpusBlock]]:
    """Returns those of the requested fields that each source turns out to have, and the blocks of all sources."""
    if plan.benchmarks:  # First, so that an invalid file is reported before the corpus is read.
        index_benchmarks(job, plan.benchmarks)
    tasks = list(_create_tasks(job, plan))
    # The function may hold a large model, so only this stage's job has it. Elsewhere the option is its name.
    reading_job = dataclasses.replace(job, options=job.options.with_values(filter=plan.filter_function))
    arguments = [(number, task) for number, (_, task) in enumerate(tasks)]
    outputs = run_stage(reading_job, "Reading files", stage_input_split, arguments)
    results: dict[str, SourceResults] = {source.name: {key: [] for key in source.files} for source in plan.sources}
    for (origin, _), output in zip(tasks, outputs, strict=True):
        results[origin.source][origin.input_type] += map(StagingResult.from_json, output)
    if plan.filter_function:
        check_verdicts_unchanged(job, [result.verdict_checksum for result in results["text"]["text"]])
    for source in plan.sources:
        _check_files_have_valid_rows(source, results[source.name]["text"])
    fields = _resolve_fields(plan.fields, results)
    blocks: list[CorpusBlock] = []
    for source in plan.sources:
        _check_files_have_fields(job, source, fields[source.name], results[source.name]["text"])
        _check_row_counts(job, source, results[source.name])
        blocks += _create_blocks(source, fields[source.name], results[source.name], len(blocks))
    return fields, mark_contaminated(job, blocks, fields["text"], plan.benchmarks) if plan.benchmarks else blocks


def _create_tasks(job: Job, plan: BuildPlan) -> Iterator[tuple[_TaskOrigin, StagingTask]]:
    text_only = not plan.write_shards
    for source in plan.sources:
        for input_type, inputs in source.files.items():
            request = create_read_request(job.options, source.name, input_type, plan.fields, text_only=text_only)
            fields = [field for field in plan.fields if field.input_type == input_type]
            for index, input_split in enumerate(reader.create_input_splits(inputs, request)):
                table_rows = input_split[0].table_rows
                first_table_row = table_rows.start if isinstance(table_rows, reader.TableRowRange) else 0
                if job.options.runner == "beam":
                    path = job.workspace.get_scratch_path(f"tables/{source.name}-{input_type}-{index}")
                    input_split = reader.spill_table_rows(input_split, request, path)
                class_names = plan.table_class_names.get(source.name, {}).get(input_split[0].file_index, {})
                task = StagingTask(input_split, request, fields, class_names, text_only, first_table_row)
                yield _TaskOrigin(source.name, input_type), task


def _check_files_have_valid_rows(source: InputSource, results: list[StagingResult]) -> None:
    """Raises for a file with only invalid rows: it has another format or other fields, however small it is."""
    valid_files = {index for result in results for index in result.valid_files}
    for index, problem in (item for result in results for item in result.first_problems):
        if index not in valid_files:
            path = source.files["text"][index].path
            raise Error(
                f"--on_invalid=skip would drop all rows of {io.redact_path(path)}, so the file or an option is "
                f"probably wrong. For example, {format_row_location(path, 1)}: {problem}"
            )


def _resolve_fields(requested_fields: list[FieldBuilder], results: dict[str, SourceResults]) -> FieldsBySource:
    """Resolves each field from its statistics, and returns the builders of the fields that each source has."""
    fields: FieldsBySource = {source: [] for source in (*results, "text")}
    for requested in requested_fields:
        total, statistics = FieldStatistics(), defaultdict[str, FieldStatistics](FieldStatistics)
        for source, source_results in results.items():
            for result in source_results.get(requested.input_type, ()):
                statistics[source].update(result.statistics[requested.flag])
            total.update(statistics[source])
        builder = requested.resolve(total, statistics["text"])
        sources = {source for source in results if not builder.is_missing(statistics[source], statistics["text"])}
        if not sources and requested.is_implied:
            continue
        if any(other.field == builder.field for other in fields["text"]):
            raise Error(f"The file's own labels and a flag cannot both give the {builder.field.title}. Drop the flag.")
        for source in sources | {"text"}:
            fields[source].append(builder)
    return fields


def _check_files_have_fields(
    job: Job, source: InputSource, fields: list[FieldBuilder], results: list[StagingResult]
) -> None:
    """Raises if only some files of a held-out split lack a field, because all their documents would be dropped."""
    for field in fields:
        drops_missing = field.drops_empty or (field.is_optional_in_held_out and job.options.on_invalid == "skip")
        if drops_missing and field.can_be_invalid and field.input_type == "text" and source.name != "text":
            indices = {index for result in results for index in result.block.file_indices}
            indices -= {index for result in results for index in result.files_with_values.get(field.flag, ())}
            if indices:
                raise Error(
                    f"{io.redact_path(source.files['text'][min(indices)].path)} has nothing for {field.option_text}, "
                    f"but other files of --{source.name}_text do. Leave it out, or build it separately with --reuse."
                )


def _check_row_counts(job: Job, source: InputSource, results: SourceResults) -> None:
    """Raises if the source has no documents, or an aligned file has another number of rows than its text."""
    files, text_blocks = source.files["text"], [result.block for result in results["text"]]
    if not any(max(block.trimmed_row_counts) > 0 or job.options.keep_empty for block in text_blocks):
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        raise Error(f"{io.redact_path(files[0].path)}{others}: there are no documents; it is empty or all blank.")
    for input_type in (key for key in results if key != "text"):
        aligned_blocks = [result.block for result in results[input_type]]
        check_row_counts(input_type, files, text_blocks, source.files[input_type], aligned_blocks)
        if not aligned_blocks:
            raise Error(f"{io.redact_path(source.files[input_type][0].path)} is empty.")


def _create_blocks(
    source: InputSource, fields: list[FieldBuilder], results: SourceResults, first_number: int
) -> Iterator[CorpusBlock]:
    files, text_blocks = source.files["text"], [result.block for result in results["text"]]
    aligned_ranges = {
        field.flag: align_blocks(text_blocks, [result.block for result in results[field.input_type]])
        for field in fields
        if field.input_type != "text"
    }
    file_row_counts = np.zeros(len(files), np.int64)
    for block in text_blocks:
        np.add.at(file_row_counts, block.file_indices, block.row_counts)
    file_starts, first_row = compute_offsets(file_row_counts), 0
    for i, result in enumerate(results["text"]):
        yield CorpusBlock(
            number=first_number + i,
            source=source.name,
            first_row=first_row,
            paths=[files[index].path for index in result.block.file_indices],
            file_starts=file_starts[result.block.file_indices],
            nbytes=result.byte_count,
            path=result.block.path,
            columns=result.columns,
            text_extent=result.text_extent,
            aligned_ranges={flag: ranges[i] for flag, ranges in aligned_ranges.items()},
            drop_shuffles={},
        )
        first_row += sum(result.block.row_counts)
