"""The file format registry. To add a format, write a module with `read(source, request)` and list it in FORMATS."""

import importlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.strings import Strings
from tfpipe.readers.derived_fields import FILENAME_FIELDS, expand_templates
from tfpipe.readers.documents import TEXT_FLAG, FormatBatch, ReadRequest
from tfpipe.readers.formats import conll, conllu, fasttext, lines, squad, whole_files
from tfpipe.readers.source import HEAD_BYTES, InputSource

FormatReader = Callable[[InputSource, ReadRequest], Iterator[FormatBatch]]
# Takes the paths and contents of small files. Returns one batch for all, or None if they must be read one by one.
MultiFileReader = Callable[[list[str], Strings, ReadRequest], FormatBatch | None]


class FileFormat(NamedTuple):
    read: FormatReader
    extensions: tuple[str, ...] = ()
    is_splittable: bool = False  # Whether any range of whole lines can be read independently.
    rereads: bool = False  # Whether it seeks, or opens its source twice.
    opens_archives: bool = False  # Whether it reads a whole archive rather than a single member.
    annotations: tuple[str, ...] = ()  # Its label or tag fields, of which a build must request at least one.
    overrides_formats: tuple[str, ...] = ()  # The name-based formats that a match of `matches_head` overrides.
    matches_head: Callable[[bytes], bool] = lambda _: False  # Detects the format from `InputSource.head`.
    read_files: MultiFileReader | None = None


def _create_lazy_reader(module: str) -> FormatReader:
    """Returns a reader that imports `module` on first use. Importing pyarrow takes 0.1 s, which plain text avoids."""
    return lambda source, request: importlib.import_module(f"{__name__}.{module}").read(source, request)


def _is_json_array(head: bytes) -> bool:
    return head.lstrip().startswith(b"[")


def _read_line_files(paths: list[str], contents: Strings, request: ReadRequest) -> FormatBatch | None:
    """Calls `lines.read_files`, which returns None if content detection gives any file another format."""

    def is_lines(content: bytes) -> bool:
        return request.format is not None or detect_by_content("lines", content[:HEAD_BYTES]) == "lines"

    return lines.read_files(paths, contents, request, is_lines)


FORMATS = {
    "lines": FileFormat(lines.read, is_splittable=True, read_files=_read_line_files),
    "csv": FileFormat(_create_lazy_reader("csv"), (".csv",), rereads=True),
    "tsv": FileFormat(_create_lazy_reader("tsv"), (".tsv",), rereads=True),
    "jsonl": FileFormat(_create_lazy_reader("json_lines"), (".jsonl", ".ndjson", ".json"), is_splittable=True),
    "parquet": FileFormat(_create_lazy_reader("parquet"), (".parquet",), rereads=True),
    "json": FileFormat(_create_lazy_reader("json_array"), overrides_formats=("jsonl",), matches_head=_is_json_array),
    "squad": FileFormat(squad.read, overrides_formats=("jsonl",), matches_head=squad.matches_head),
    "files": FileFormat(whole_files.read, opens_archives=True, read_files=whole_files.read_files),
    "fasttext": FileFormat(
        fasttext.read,
        is_splittable=True,
        annotations=("labels",),
        overrides_formats=("lines",),
        matches_head=fasttext.matches_head,
    ),
    "conllu": FileFormat(
        conllu.read,
        (".conllu",),
        annotations=conllu.ANNOTATION_FIELDS,
        overrides_formats=("lines", "conll"),
        matches_head=conllu.matches_head,
    ),
    "conll": FileFormat(
        conll.read, (".conll",), annotations=("tags",), overrides_formats=("lines",), matches_head=conll.matches_head
    ),
}
FORMATS_WITH_COLUMN_NAMES = ("csv", "tsv", "conll")  # The formats that --columns applies to.
_FORMAT_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}
_CONTENT_DETECTORS = {
    default: [(name, format.matches_head) for name, format in FORMATS.items() if default in format.overrides_formats]
    for default in FORMATS
}


def detect_by_name(path: str, request: ReadRequest) -> str:
    """Returns the format given by --format or else by the file extension. Raises if other options conflict with it."""
    if request.format:
        return request.format
    name = _FORMAT_BY_EXTENSION.get(io.get_extension(path), "lines")
    if name == "lines" and request.text_field is not None and _text_needs_stored_field(request):
        raise Error(
            f"--text_field reads a file by its extension, one of {', '.join(_FORMAT_BY_EXTENSION)}; "
            f"got {io.redact_path(path)}. Specify the format, such as --format=tsv, "
            "or --format=lines for a template around {text}. Save a spreadsheet as CSV."
        )
    if request.column_names and name not in FORMATS_WITH_COLUMN_NAMES:
        raise Error(
            f"--columns is for CSV, TSV and CoNLL files, but {io.redact_path(path)} is read as {name}. See --format."
        )
    if request.quotes != "auto" and name not in ("csv", "tsv"):
        raise Error(f"--quotes is for CSV and TSV files, but {io.redact_path(path)} is read as {name}. See --format.")
    return name


def _text_needs_stored_field(request: ReadRequest) -> bool:
    """Returns whether --text_field refers to any field other than @folder and @file."""
    return any(
        column.flag.startswith(TEXT_FLAG) and column.field not in FILENAME_FIELDS
        for column in expand_templates(request)
    )


def needs_content_detection(default_format: str, request: ReadRequest) -> bool:
    """Returns whether a file's content can override `default_format`, the result of `detect_by_name`."""
    return request.format is None and not request.column_names and bool(_CONTENT_DETECTORS[default_format])


def detect_by_content(default_format: str, head: bytes) -> str:
    """Returns the format that `head` matches among those that override `default_format`, or else `default_format`."""
    for name, matches_head in _CONTENT_DETECTORS[default_format]:
        if matches_head(head):
            return name
    return default_format
