"""Verifies every byte of a dataset, or every record of TFRecord files from any source."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfpipe import io
from tfpipe.commands.tfrecord_scan import find_record_files, is_dataset_directory, read_records
from tfpipe.core.errors import Error
from tfpipe.core.formatting import format_count
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.threads import create_progress_bar, map_ordered
from tfpipe.data import DataFolder
from tfpipe.fields.registry import FIELD_DEFINITIONS
from tfpipe.storage import checksums, file_names
from tfpipe.storage.decoding import decode_field
from tfpipe.storage.records import FOOTER_BYTES, HEADER_BYTES
from tfpipe.storage.schema import ID, SchemaField
from tfpipe.storage.shards import OFFSET_COLUMN, RECORDS_COLUMN, SHARD_COLUMN, TOKENS_COLUMN

_MAX_ERRORS_LISTED = 20


def verify_path(path: io.PathLike) -> str:
    """Returns a line with the record and file counts, or raises an Error that lists the invalid files."""
    checks: list[Callable[[], int]]
    if is_dataset_directory(path):
        checks = _make_dataset_checks(DataFolder(path))
    else:
        checks = [partial(_count_records, name) for name in find_record_files(path)]
    record_count, errors = 0, []
    with create_progress_bar("Verifying", len(checks), "files") as progress_bar:
        for result in map_ordered(_run_check, checks):
            if isinstance(result, str):
                errors.append(result)
            else:
                record_count += result
            progress_bar.update()
    if errors:
        if len(errors) > _MAX_ERRORS_LISTED:
            errors[_MAX_ERRORS_LISTED:] = [f"... and {len(errors) - _MAX_ERRORS_LISTED:,} more files."]
        raise Error("\n".join(errors))
    return f"OK: {record_count:,} records, {format_count(len(checks), 'file')}."


def _run_check(check: Callable[[], int]) -> int | str:
    """Returns the record count that `check` returns, or the message of the Error that it raises."""
    try:
        return check()
    except Error as error:
        return str(error)


def _count_records(path: str) -> int:
    return sum(len(records) for records, _ in read_records(path))


def _make_dataset_checks(dataset: DataFolder) -> list[Callable[[], int]]:
    """Returns one function for each file, which verifies it and returns its record count."""
    checks: dict[str, Callable[[], int]] = {
        name: partial(_check_file, dataset, name) for name in dataset.manifest.files
    }
    for split in dataset.splits:
        shard_names = dataset.get_shard_names(split)
        try:
            index = dataset.read_index(split)
            shard_starts = np.searchsorted(index[:, SHARD_COLUMN], np.arange(1, len(shard_names)))
            index_parts: Any = np.split(index, shard_starts)
        except Error:  # The check of the index file reports the error.
            index_parts = [None] * len(shard_names)
        record_counts = dataset.get_split(split).shard_document_counts
        for name, record_count, index_part in zip(shard_names, record_counts, index_parts, strict=True):
            checks[name] = partial(_check_shard, dataset, split, name, record_count, index_part)
    for name in io.list_directory(dataset.path).keys() - checks.keys() - {file_names.MANIFEST}:
        if name.endswith(".tfrecord") and file_names.is_dataset_file(name):
            checks[name] = partial(_reject_unlisted_shard, dataset, name)
    return list(checks.values())


def _reject_unlisted_shard(dataset: DataFolder, name: str) -> int:
    raise Error(f"{io.join_path(dataset.name, name)} is not in the manifest, but a glob would match it as a shard.")


def _check_file(dataset: DataFolder, name: str) -> int:
    """Verifies the size and the full checksum of a file. Returns a record count of 0."""
    path = io.join_path(dataset.path, name)
    dataset.check_size(name, io.find_file(path).size if io.exists(path) else None)
    if checksums.compute_entry(path) != dataset.manifest.files[name]:
        raise dataset.make_corruption_error(name, "its checksum differs")
    return 0


def _check_shard(dataset: DataFolder, split: str, name: str, expected_count: int, index: IntArray | None) -> int:
    """Verifies a shard's records, its checksum and its `index` rows (unless None). Returns the record count."""
    path, display_path = io.join_path(dataset.path, name), io.join_path(dataset.name, name)
    if not io.exists(path):
        dataset.check_size(name, None)
    offsets, token_counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    record_count = end_offset = 0
    for records, buffer_offset in read_records(path):
        offsets.append(buffer_offset + records.starts - HEADER_BYTES)
        columns = {field: decode_field(records, field)[0] for field in dataset.get_fields(split)}
        for problem, is_invalid in _find_invalid_records(dataset, columns, len(records)):
            if is_invalid.any():
                row = int(is_invalid.argmax())
                location = f"record {record_count + row + 1:,} at offset {offsets[-1][row]:,}"
                raise Error(f"{display_path}, {location}: {problem}.")
        token_counts.append(np.sum([column.lengths for field, column in columns.items() if field.is_text], axis=0))
        record_count += len(records)
        end_offset = buffer_offset + int(records.ends[-1]) + FOOTER_BYTES
    if record_count < expected_count and end_offset < dataset.manifest.files[name]["size"]:
        raise Error(
            f"{display_path}, record {record_count + 1:,} at offset {end_offset:,}: the file is truncated; "
            f"expected {expected_count:,} records."
        )
    _check_file(dataset, name)
    if index is not None:
        matches_index = _matches_index(index, np.concatenate(offsets), np.concatenate(token_counts))
        if record_count != expected_count or not matches_index:
            raise Error(f"{display_path}: its {record_count:,} records do not match the index and the manifest.")
    return record_count


def _matches_index(index: IntArray, offsets: IntArray, token_counts: IntArray) -> bool:
    """Returns whether a shard's `index` rows match the byte offsets and the token counts of its records."""
    block_starts = compute_offsets(index[:, RECORDS_COLUMN])
    return bool(
        block_starts[-1] == len(offsets)
        and np.array_equal(offsets[block_starts[:-1]], index[:, OFFSET_COLUMN])
        and np.array_equal(np.diff(compute_offsets(token_counts)[block_starts]), index[:, TOKENS_COLUMN])
    )


def _find_invalid_records(
    dataset: DataFolder, columns: dict[SchemaField, Ragged], record_count: int
) -> Iterator[tuple[str, BoolArray]]:
    """Yields each possible problem, with a mask of the records that have it. A check relies on those before it."""
    for field, column in columns.items():
        yield f"{field.name} is missing", np.arange(record_count) >= len(column)
        if field == ID:
            yield f"{field.name} is empty", column.lengths == 0
        elif field.is_scalar and field.dtype != "string":
            yield f"{field.name} is not one value", column.lengths != 1
        limit = dataset.manifest.vocabularies[field.vocabulary_name].size if field.vocabulary_name else np.inf
        lower_bound = -np.inf if field.dtype == "float32" else -1
        if (is_outside := ~((lower_bound < column.values) & (column.values < limit))).any():
            description = f"the {'id' if field.vocabulary_name else 'value'} {column.values[is_outside][0]}"
            yield f"{field.name} has {description}, which is out of range", column.filter_values(is_outside).lengths > 0
    for definition in FIELD_DEFINITIONS:
        yield from definition.check_records(columns)
