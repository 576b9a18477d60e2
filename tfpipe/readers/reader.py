"""Partitions inputs into input splits of similar size, and reads a split in any format."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.options import TableArgument
from tfpipe.core.strings import Strings
from tfpipe.io import InputFile
from tfpipe.io.archives import is_compressed_or_archived
from tfpipe.io.directories import read_small_files
from tfpipe.io.lines import MAX_LINE_BYTES, format_too_long_message, is_utf8
from tfpipe.readers import formats
from tfpipe.readers.derived_fields import add_derived_fields, to_stored_request
from tfpipe.readers.documents import (
    TEXT_FLAG,
    DocumentColumns,
    FormatBatch,
    ReadRequest,
    count_documents,
    create_row_error,
    get_texts,
)
from tfpipe.readers.formats import FORMATS, FileFormat
from tfpipe.readers.inputs import TableInput, find_inputs
from tfpipe.readers.source import ByteInterval, InputSource, open_source

MAX_SPLIT_BYTES = 16 << 20
MIN_SPLIT_BYTES = 4 << 20
_SMALL_FILE_BYTES = 1 << 18


class TableRowRange(NamedTuple):
    table: TableArgument
    start: int
    stop: int


class InputSlice(NamedTuple):
    """A whole file, the lines that start within a byte range of it, or a row range of an in-memory table."""

    file_index: int  # Index into the inputs.
    path: str
    byte_range: ByteInterval | None = None
    is_small: bool = False  # Whether the file is small enough to read whole, in one batch with others.
    file_size: int | None = 0  # The size of a whole file when it was listed. None for a pipe.
    # The rows of an in-memory table, or the path that `spill_table_rows` wrote them to.
    table_rows: TableRowRange | str | None = None


class DocumentBatch(NamedTuple):
    """Consecutive documents, with the number of rows that come from each input."""

    documents: DocumentColumns
    file_indices: list[int]  # Indices into the inputs.
    row_counts: list[int]
    # The file offset of the texts' buffer, if `Strings.from_lines` of those bytes reproduces the texts.
    byte_offset: int | None = None


def detect_format(file: InputFile, request: ReadRequest) -> str:
    """Returns the format name of `file`; "table" for an in-memory one. Opens it only if its name is inconclusive."""
    if isinstance(file, TableInput):
        return "table"
    format_name = formats.detect_by_name(file.path, request)
    if file.size is None or not formats.needs_content_detection(format_name, request):
        return format_name
    with open_source(file.path, request.encoding, None, is_pipe=False, rereads=False) as source:
        return formats.detect_by_content(format_name, source.head)


def compute_split_size(total_bytes: int) -> int:
    """Returns a split size in bytes that makes the split count a multiple of eight, so few cores idle at the end."""
    return max(MIN_SPLIT_BYTES, total_bytes // (8 * (total_bytes // (8 * MAX_SPLIT_BYTES) + 1)) + 1)


def create_input_splits(inputs: Sequence[InputFile], request: ReadRequest) -> list[list[InputSlice]]:
    """Partitions `inputs` in order, splitting large ones where their format allows and grouping small ones."""
    split_size = compute_split_size(sum(file.size or 0 for file in inputs))
    is_utf8_input = is_utf8(request.encoding)
    input_splits: list[list[InputSlice]] = []
    # Keyed by directory and extensions, which thousands of files share.
    format_cache: dict[tuple[str, str], tuple[FileFormat, bool]] = {}
    remaining_bytes = 0
    for index, file in enumerate(inputs):
        size = split_size if file.size is None else file.size
        split_count = -(-size // split_size)
        if isinstance(file, TableInput):
            ranges = _split_range(len(file.table.value.rows), split_count)
            input_splits += [
                [InputSlice(index, file.path, table_rows=TableRowRange(file.table, *bounds))] for bounds in ranges
            ]
            remaining_bytes = 0
            continue
        directory, _, name = file.path.rpartition("/")
        key = directory, name.partition(".")[2]
        if key not in format_cache:
            format_cache[key] = (
                FORMATS[formats.detect_by_name(file.path, request)],
                is_compressed_or_archived(file.path),
            )
        file_format, needs_extraction = format_cache[key]
        is_plain_file = is_utf8_input and file.size is not None and not needs_extraction
        if is_plain_file and file_format.is_splittable and split_count > 1:
            input_splits += [[InputSlice(index, file.path, bounds)] for bounds in _split_range(size, split_count)]
            remaining_bytes = 0
            continue
        if remaining_bytes <= 0:
            input_splits.append([])
            remaining_bytes = split_size
        is_small = is_plain_file and size <= _SMALL_FILE_BYTES and file_format.read_files is not None
        input_splits[-1].append(InputSlice(index, file.path, None, is_small, file.size))
        remaining_bytes -= size + 1
    return input_splits


def _split_range(total: int, count: int) -> list[tuple[int, int]]:
    """Splits `range(total)` into `count` (start, stop) pairs of near-equal length."""
    return list(pairwise(total * i // max(count, 1) for i in range(count + 1)))


def spill_table_rows(input_split: list[InputSlice], request: ReadRequest, path: str) -> list[InputSlice]:
    """Returns `input_split` in a form that another process can read, writing in-memory table rows to `path`."""
    if not isinstance(input_split[0].table_rows, TableRowRange):
        return input_split
    from tfpipe.readers import memory

    memory.save_batches(_read_table(input_split[0].table_rows, to_stored_request(request)), path)
    return [input_split[0]._replace(table_rows=path)]


def read_input_split(
    input_split: Sequence[InputSlice], request: ReadRequest, *, text_only: bool = False
) -> Iterator[DocumentBatch]:
    """Yields the documents of `input_split` in order.

    Unless `text_only`, raises if `request` omits the labels or tags of an annotated format.
    """
    stored_request = to_stored_request(request)
    for is_small, group in groupby(input_split, lambda input_slice: input_slice.is_small):
        slices = list(group)
        if is_small and (batch := _read_small_slices(slices, stored_request)):
            file_indices = [input_slice.file_index for input_slice in slices]
            row_counts = [row_count for _, row_count in batch.origins]
            yield DocumentBatch(add_derived_fields(batch, request, ""), file_indices, row_counts)
        else:
            for input_slice in slices:
                yield from _to_document_batches(input_slice, _read_slice(input_slice, request, text_only), request)


def read_texts(sources: Iterable[io.PathLike | TableArgument], request: ReadRequest) -> Iterator[Strings]:
    """Yields the texts of `sources` in order, for single-pass jobs that need no tasks."""
    for input_split in create_input_splits(find_inputs(sources, request), request):
        for batch in read_input_split(input_split, request, text_only=True):
            yield get_texts(batch.documents)


def _read_small_slices(slices: list[InputSlice], stored_request: ReadRequest) -> FormatBatch | None:
    """Reads small files as one batch. Returns None if they must be read one by one."""
    paths = [input_slice.path for input_slice in slices]
    read_files = FORMATS[formats.detect_by_name(slices[0].path, stored_request)].read_files
    assert read_files
    return read_files(
        paths, read_small_files(paths, [input_slice.file_size or 0 for input_slice in slices]), stored_request
    )


def _to_document_batches(
    input_slice: InputSlice, batches: Iterator[FormatBatch], request: ReadRequest
) -> Iterator[DocumentBatch]:
    """Adds the derived fields and the file index to each non-empty batch. Raises if a text is too long."""
    row_offset = input_slice.table_rows.start if isinstance(input_slice.table_rows, TableRowRange) else 0
    for batch in batches:
        documents = add_derived_fields(batch, request, input_slice.path)
        row_count = count_documents(batch.documents)
        if not row_count:
            continue
        for cells in documents.values():
            if isinstance(cells, Strings) and len(cells.data) > MAX_LINE_BYTES and cells.sizes.max() > MAX_LINE_BYTES:
                raise create_row_error(
                    input_slice.path, row_offset + int(cells.sizes.argmax()) + 1, format_too_long_message("text")
                )
        is_unchanged = input_slice.byte_range is not None and documents.get(TEXT_FLAG) is batch.documents.get(TEXT_FLAG)
        yield DocumentBatch(
            documents, [input_slice.file_index], [row_count], batch.byte_offset if is_unchanged else None
        )
        row_offset += row_count


def _read_slice(input_slice: InputSlice, request: ReadRequest, text_only: bool) -> Iterator[FormatBatch]:
    """Detects the format of `input_slice` and yields its stored fields. See `read_input_split` for `text_only`."""
    stored_request = to_stored_request(request)
    if input_slice.table_rows is not None:
        yield from map(FormatBatch, _read_table(input_slice.table_rows, stored_request))
        return
    format_name = formats.detect_by_name(input_slice.path, request)
    if FORMATS[format_name].opens_archives:
        yield from FORMATS[format_name].read(InputSource(input_slice.path, request.encoding), stored_request)
        return
    rereads = FORMATS[format_name].rereads
    with open_source(
        input_slice.path,
        request.encoding,
        input_slice.byte_range,
        is_pipe=input_slice.file_size is None,
        rereads=rereads,
    ) as source:
        if formats.needs_content_detection(format_name, request):
            format_name = formats.detect_by_content(format_name, source.head)
        if not text_only:
            _check_annotations_requested(format_name, input_slice.path, stored_request)
        if input_slice.byte_range and not FORMATS[format_name].is_splittable:
            # The file was split by its extension, but its content is not splittable: the first range reads all of it.
            if input_slice.byte_range[0]:
                return
            source.byte_range = None
        yield from FORMATS[format_name].read(source, stored_request)


def _read_table(rows: TableRowRange | str, stored_request: ReadRequest) -> Iterator[DocumentColumns]:
    """Reads a row range of an in-memory table or, if `rows` is a path, the file that `spill_table_rows` wrote."""
    from tfpipe.readers import memory

    if isinstance(rows, str):
        return memory.load_batches(rows, stored_request)
    return memory.read_rows(rows.table.value, stored_request, rows.start, rows.stop)


def _check_annotations_requested(format_name: str, path: str, request: ReadRequest) -> None:
    """Raises if the format has labels or tags and `request` includes none of them."""
    annotations = FORMATS[format_name].annotations
    is_requested = any((column.field or "").casefold() in annotations for column in request.columns)
    if not annotations or request.column_names or is_requested:
        return
    if request.format:
        raise Error(f"{io.redact_path(path)} has the field {annotations[0]!r}, which this build would drop.")
    raise Error(
        f"{io.redact_path(path)} is in the {format_name} format, whose {annotations[0]} this build would drop. "
        f"Pass --format={format_name} to keep them, or --format=lines to read each line unchanged."
    )
