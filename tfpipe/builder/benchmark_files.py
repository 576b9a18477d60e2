"""Finds and reads the files of --decontaminate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfpipe import io, readers
from tfpipe.builder.inputs import get_canonical_path
from tfpipe.builder.options import BuildOptions
from tfpipe.core.errors import Error, StorageError, quote_text
from tfpipe.core.kernels import IntArray
from tfpipe.core.options import TableArgument, is_array
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.io import InputFile
from tfpipe.io.lines import is_utf8
from tfpipe.readers import reader
from tfpipe.readers.documents import ColumnSpec, ReadRequest, count_documents
from tfpipe.readers.formats import squad
from tfpipe.readers.inputs import TableInput, check_not_text
from tfpipe.text.splitting.whitespace import is_whitespace_only

_FLAG = "decontaminate_field"
_TABLE_FORMATS = ("table", "csv", "tsv", "jsonl", "json", "parquet", "squad")  # The others have one text in a row.


class BenchmarkFile(NamedTuple):
    file: InputFile
    name: str  # For the dataset, which does not record whole paths.
    request: ReadRequest


class BenchmarkItems(NamedTuple):
    texts: Strings
    rows: IntArray  # Of each item in its file, from 0.
    field: str | None


def find_benchmark_files(options: BuildOptions) -> list[BenchmarkFile]:
    """Expands the values of --decontaminate. The corpus's --format, --columns and --quotes do not apply to them."""
    fields = options.decontaminate_field or ((options.text_field,) if options.text_field else ())
    requests: dict[str, tuple[InputFile, ReadRequest]] = {}
    for source in options.decontaminate:
        is_one_column = isinstance(source, TableArgument) and is_array(source.value)
        try:
            for file in readers.find_inputs([source], _create_request(() if is_one_column else fields)):
                format_name = readers.detect_format(file, ReadRequest())
                if format_name == "squad" and not options.decontaminate_field:
                    request = _create_request([squad.IMPLIED_FIELDS["text_field"]])
                elif format_name in _TABLE_FORMATS and not is_one_column:
                    request = _create_request(fields)
                else:
                    request = ReadRequest((ColumnSpec(_FLAG, None),))
                requests[file.path if isinstance(file, TableInput) else get_canonical_path(file)] = file, request
        except Error as error:
            check_not_text(source, "decontaminate", len(options.decontaminate))
            raise _add_context(error) from None
    has_fields = any(request.columns[0].field for _, request in requests.values())
    options.reject_unless(has_fields, "is for tables, but --decontaminate has only plain texts", _FLAG)
    files = [file for file, _ in requests.values()]
    return [BenchmarkFile(file, name, x) for (file, x), name in zip(requests.values(), _name_files(files), strict=True)]


def _create_request(fields: Sequence[str]) -> ReadRequest:
    """Of several fields, a file needs only one."""
    columns = [
        ColumnSpec(f"{_FLAG}[{index}]", field, allows_lists=True, optional=len(fields) > 1)
        for index, field in enumerate(fields)
    ]
    return ReadRequest(tuple(columns or [ColumnSpec(_FLAG, None)]))


def _name_files(files: list[InputFile]) -> list[str]:
    """Returns each file's base name or, if two files share it, that name with its directory's."""
    names = [file.path if isinstance(file, TableInput) else io.get_basename(file.path) for file in files]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else "/".join(get_canonical_path(file).replace("\\", "/").split("/")[-2:])
        for file, name in zip(files, names, strict=True)
    ]


def _add_context(error: Error) -> Error:
    """Rewrites a reader's message, which names the options of --text."""
    message = str(error).partition(" If a file has no header")[0].partition(" If each of its files")[0]
    message = message.replace("Choose one with --text_field", f"Choose one with --{_FLAG}")
    return error if isinstance(error, StorageError) else Error(f"In a benchmark (--decontaminate): {message}")


def read_items(benchmark: BenchmarkFile, corpus_encoding: str) -> list[BenchmarkItems]:
    """Returns the items of a file in batches, without the blank ones. Each text of a list is an item.

    A benchmark is seldom from the same source as the corpus, so --encoding applies only if the file is not UTF-8.
    """
    try:
        batches = _read_file(benchmark.file, benchmark.request)
    except Error as error:
        if is_utf8(corpus_encoding) or benchmark.request.encoding == corpus_encoding or benchmark.file.size is None:
            raise _add_context(error) from None
        request = replace(benchmark.request, encoding=corpus_encoding)
        return read_items(benchmark._replace(request=request), corpus_encoding)
    if not batches:
        fields = " or ".join(quote_text(column.field) for column in benchmark.request.columns if column.field)
        location = f" in the field {fields} (--{_FLAG})" if fields else ""
        raise Error(f"{io.redact_path(benchmark.file.path)} (--decontaminate) has no text{location}.")
    return batches


def _read_file(file: InputFile, request: ReadRequest) -> list[BenchmarkItems]:
    def read_input_split(input_split: list[reader.InputSlice]) -> list[reader.DocumentBatch]:
        return list(reader.read_input_split(input_split, request, text_only=True))

    items, first_row = [], 0
    for batch in chain.from_iterable(map_ordered(read_input_split, reader.create_input_splits([file], request))):
        rows = first_row + np.arange(count_documents(batch.documents))
        first_row += len(rows)
        for column in request.columns:
            cells = batch.documents[column.flag]
            texts = cells if isinstance(cells, Strings) else cells.tokens
            item_rows = rows if isinstance(cells, Strings) else np.repeat(rows, np.diff(cells.row_splits))
            if (has_text := ~is_whitespace_only(texts)).any():
                items.append(BenchmarkItems(texts[has_text], item_rows[has_text], column.field))
    return items
