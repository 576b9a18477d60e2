"""Describes a source that is not built yet, from its first rows."""

import contextlib
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.io.archives import list_members
from tfpipe.readers import detect_format, find_inputs
from tfpipe.readers.documents import RECORD_COLUMN, ColumnSpec, ReadRequest, join_list_cells
from tfpipe.readers.formats import FORMATS, conllu, parquet
from tfpipe.readers.formats.delimited import SEPARATORS, read_head_rows
from tfpipe.readers.inputs import ArchiveInput
from tfpipe.readers.invalid_rows import get_problems
from tfpipe.readers.source import InputSource, open_source

MAX_ROWS, _MAX_FILES, _MAX_FIELDS = 1000, 100, 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FIXED_FIELDS = {
    "fasttext": ["text", "labels"],
    "conll": ["text", "tags"],
    "conllu": ["text", *conllu.ANNOTATION_FIELDS],
    "squad": ["id", "question", "context", "answers"],
}


@dataclass
class SourceColumn:
    name: str
    cells: list[Any]  # A JSON value for each examined row.

    @cached_property
    def values(self) -> list[Any]:
        """The cells that are not empty."""
        return [cell for cell in self.cells if cell not in (None, [], {}) and format_cell(cell).strip()]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(format_cell(value).strip() for value in self.values)

    @property
    def empty_count(self) -> int:
        return len(self.cells) - len(self.values)

    @cached_property
    def number_count(self) -> int:
        return sum(count for text, count in self.counts.items() if _NUMBER.fullmatch(text))

    @cached_property
    def type(self) -> str:
        if not self.values:
            return "empty"
        if any(isinstance(value, dict) for value in self.values):
            return "object"
        if lists := [value for value in self.values if isinstance(value, list)]:
            keys = {key for items in lists for item in items if isinstance(item, dict) for key in item}
            return "messages" if "role" in keys or {"from", "value"} <= keys else "objects" if keys else "list"
        if self.number_count == len(self.values):
            return "integer" if all(re.fullmatch(r"[-+]?\d+([.,]0)?", text) for text in self.counts) else "number"
        return "boolean" if set(map(str.lower, self.counts)) <= {"true", "false"} else "text"


@dataclass
class SourcePreview:
    path: str
    request: ReadRequest  # Has the detected format and, for a table without a header, its column names.
    file_paths: list[str]  # For the format `files`, an archive counts as its members.
    columns: list[SourceColumn] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # One for each invalid row among those examined.
    unreadable_fields: list[str] = field(default_factory=list)
    is_plain_text: bool = False  # Whether a row is one text without a field name.
    needs_format_flag: bool = False
    is_stream: bool = False  # Whether the file is a URL without a size, which cannot seek.


def format_cell(cell: Any) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def preview_source(path: str, request: ReadRequest) -> SourcePreview:
    """Reads up to MAX_ROWS rows of the first file at `path` or, if each file is a document, a sample of the files."""
    inputs = find_inputs([path], replace(request, format="files"))
    file, paths = inputs[0], [file.path for file in inputs]
    if file.size is None and not io.is_url(path):
        raise Error(f"{io.redact_path(path)} can be read only once. Save its first lines to a file, and inspect that.")
    is_tree = io.exists(path) and io.stat_file(path) is None
    if is_tree and not io.is_url(path):  # The listing is absolute, and the command should spell paths as typed.
        paths = [path.rstrip("/") + name.removeprefix(io.to_local_path(path).rstrip("/")) for name in paths]
    if isinstance(file, ArchiveInput) and len(members := list_members(file.archive_path)) > 1:
        is_tree, paths = True, list(map(file.archive_path.format_member_path, members))
    if is_tree and request.format != "files":
        extensions = {extension for file_format in FORMATS.values() for extension in file_format.extensions}
        tables = [name for name in paths if request.format or io.get_extension(name) in extensions]
        if 2 * len(tables) >= len(paths):
            raise Error(
                f"{io.redact_path(path)} holds files of many rows. Inspect one, such as {io.redact_path(tables[0])}, "
                "or a quoted glob. If each file is one document, pass --format=files."
            )
    if is_tree or request.format == "files":
        return _preview_files(
            SourcePreview(path, replace(request, format="files"), paths, needs_format_flag=True), file
        )
    format_name = detect_format(file._replace(size=0), request)  # Without a size, the content would be ignored.
    preview = SourcePreview(
        path, replace(request, format=format_name, on_invalid="skip"), paths, is_stream=file.size is None
    )
    names = _list_fields(preview)
    preview.is_plain_text, preview.needs_format_flag = (
        not names,
        request.format is not None or (preview.is_stream and format_name in _FIXED_FIELDS),
    )
    try:
        # With quotes="auto", the reader would scan all of a TSV file before its first row.
        _read_columns(preview, names, quotes="csv")
    except Error:
        if format_name not in ("tsv", "parquet"):
            raise
        if format_name == "parquet":  # Images and audio have no text form.
            names = [name for name in names if _is_readable(preview, name)] or names
        _read_columns(preview, names, quotes="text")
    if not any(column.values for column in preview.columns):
        raise Error(f"{io.redact_path(file.path)}: {next(iter(preview.problems), 'the first rows have no values.')}")
    return preview


def list_class_directories(file_paths: list[str]) -> list[str]:
    """Returns the directories at the most common depth, which excludes that of a README beside the classes."""
    depth = Counter(path.count("/") for path in file_paths).most_common(1)[0][0]
    return sorted({posixpath.dirname(path) for path in file_paths if path.count("/") == depth})


def _preview_files(preview: SourcePreview, first_input: io.InputFile) -> SourcePreview:
    directories = set(list_class_directories(preview.file_paths))
    paths = [path for path in preview.file_paths if posixpath.dirname(path) in directories]
    # Files are sorted by class, so the sample is strided. An archive is read in order: each access would rescan it.
    sample = [first_input.path] if isinstance(first_input, ArchiveInput) else paths[:: len(paths) // _MAX_FILES + 1]
    batches = (
        batch
        for path in sample
        for batch in FORMATS["files"].read(InputSource(path, preview.request.encoding), preview.request)
    )
    rows = (
        (text, posixpath.basename(posixpath.dirname(path)))
        for batch in batches
        for text, (path, _) in zip(join_list_cells(batch.documents["text_field"]), batch.origins, strict=True)
        if posixpath.dirname(path) in directories or len(directories) == 1
    )
    columns = zip(("text", "@folder"), zip(*islice(rows, MAX_ROWS), strict=True), strict=True)
    return replace(preview, columns=[SourceColumn(name, list(cells)) for name, cells in columns])


def _read_rows(preview: SourcePreview, request: ReadRequest) -> Iterator[tuple[list[str], str | None]]:
    """Yields the cells of each row of the first file, and its problem if it is invalid."""
    with _open_first_file(preview) as source:
        for batch in FORMATS[str(request.format)].read(source, request):
            problems = get_problems(batch.documents)
            columns = [join_list_cells(batch.documents[column.flag])[:MAX_ROWS] for column in request.columns]
            yield from ((list(row), problems.get(index)) for index, row in enumerate(zip(*columns, strict=True)))


def _open_first_file(preview: SourcePreview) -> contextlib.AbstractContextManager[InputSource]:
    rereads = preview.request.format == "parquet"
    # Parquet's schema is at its end, so a URL that cannot seek is downloaded.
    is_pipe = rereads and preview.is_stream
    return open_source(preview.file_paths[0], preview.request.encoding, None, is_pipe=is_pipe, rereads=rereads)


def _read_columns(preview: SourcePreview, names: list[str], quotes: str) -> None:
    """Sets the columns and the problems of `preview`. Without `names`, each row is one text."""
    is_optional = preview.request.format not in SEPARATORS  # Required fields locate the header.
    specs = [
        ColumnSpec(f"columns[{i}]", name, allows_lists=True, optional=is_optional, as_json=True)
        for i, name in enumerate(names)
    ]
    request = replace(preview.request, columns=tuple(specs) or ReadRequest().columns, quotes=quotes)
    rows, preview.problems = [], []
    for row, problem in islice(_read_rows(preview, request), MAX_ROWS):
        try:
            if problem:
                raise ValueError(problem)
            rows.append([json.loads(cell or "null") for cell in row] if names else row)
        except ValueError as error:
            preview.problems.append(str(error))
    preview.columns = [SourceColumn(name, [row[i] for row in rows]) for i, name in enumerate(names or ["text"])]


def _is_readable(preview: SourcePreview, name: str) -> bool:
    with contextlib.suppress(Error):
        _read_columns(preview, [name], quotes="auto")
        return True
    preview.unreadable_fields.append(name)
    return False


def _list_fields(preview: SourcePreview) -> list[str]:
    """Returns the field names of the first file; none if its rows are plain texts."""
    format_name = str(preview.request.format)
    if preview.request.column_names:
        return [name for name in preview.request.column_names if name not in ("", "_")]
    if format_name in ("json", "jsonl"):
        names: dict[str, None] = {}
        for (text,), _ in islice(_read_rows(preview, replace(preview.request, columns=(RECORD_COLUMN,))), MAX_ROWS):
            with contextlib.suppress(ValueError, RecursionError):  # Reading the fields reports it.
                record = json.loads(text)
                names |= dict.fromkeys(_flatten_keys(dict(enumerate(record)) if isinstance(record, list) else record))
        # An object that is null in some records also appears as a leaf.
        parents = {name.rpartition(".")[0] for name in names}
        return [name for name in names if name not in parents][:_MAX_FIELDS]
    with _open_first_file(preview) as source:
        if format_name == "parquet":
            return _flatten_keys(parquet.read_shape(source))
        if format_name not in SEPARATORS:
            return _FIXED_FIELDS.get(format_name, [])
        cells, is_header = _guess_header(read_head_rows(source, SEPARATORS[format_name]))
    if is_header:
        return [name for name in cells if name.strip() and cells.count(name) == 1]
    preview.request = replace(preview.request, column_names=tuple(f"column{i + 1}" for i in range(len(cells))))
    return list(preview.request.column_names)


def _flatten_keys(record: Any, depth: int = 3) -> list[str]:
    """Returns the paths into nested objects: {"a": {"b": 1}, "c": [2]} gives a.b and c."""
    if not isinstance(record, dict) or not depth:
        return []
    subpaths = {str(key): _flatten_keys(value, depth - 1) for key, value in record.items()}
    return [name for key, paths in subpaths.items() for name in [f"{key}.{path}" for path in paths] or [key]]


def _guess_header(tables: list[list[list[str]]]) -> tuple[list[str], bool]:
    """Takes the first rows under each separator. Returns the first row below any titles, and if it is a header."""
    candidates = []
    for table in tables:
        width = Counter(len(row) for row in reversed(table) if any(row)).most_common(1)
        candidates.append([row for row in table if width and len(row) == width[0][0] and any(row[len(row) > 1 :])])
    first, *body = max(candidates, key=lambda rows: (bool(rows) and len(rows[0]) > 1, len(rows))) or [[]]
    columns = [SourceColumn(name, [row[i] for row in body if row != first]) for i, name in enumerate(first)]
    if numeric_names := [column.name for column in columns if column.name and column.type in ("integer", "number")]:
        return first, not all(_NUMBER.fullmatch(name.strip()) for name in numeric_names)
    # A name is short, is not a sentence, and does not recur in its column.
    return first, not any(
        column.name in column.counts or len(column.name.split()) > 5 or column.name.endswith((".", "!", "。"))
        for column in columns
    )
