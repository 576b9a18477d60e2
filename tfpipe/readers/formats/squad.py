"""Reads SQuAD's nested JSON, one document per question, with the fields id, title, context, question and answers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.readers.documents import FormatBatch, ReadRequest, attach_source_table, create_row_error
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.records import RowCells, record_to_row, reject_record, rows_to_documents
from tfpipe.readers.source import InputSource

MAX_FILE_BYTES = 1 << 30  # The file is parsed whole. SQuAD's largest has 42 MB.
IMPLIED_FIELDS = {"text_field": "question", "pair_field": "context", "answer_field": "answers", "id_field": "id"}
_BATCH_CHARS = 1 << 20
_HEAD = re.compile(
    rb'\s*\{\s*(?:"\w+"\s*:\s*(?:"[^"]*"|[\d.]+)\s*,\s*)*"data"\s*:\s*\[\s*\{.*?"paragraphs"\s*:', re.DOTALL
)


def matches_head(head: bytes) -> bool:
    return bool(_HEAD.match(head))


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    for first_row, records in _group_into_batches(_flatten_questions(_load_json(source), source.path)):
        invalid_rows = InvalidRows(request, lambda index, problem: create_row_error(source.path, index + 1, problem))
        indices = range(first_row, first_row + len(records))
        rows = [_read_record(record, i, request, invalid_rows) for i, record in zip(indices, records, strict=True)]
        batches = invalid_rows.attach_problems(rows_to_documents(rows, request), indices)
        if request.all_columns:
            from tfpipe.readers.source_tables import records_to_table  # pyarrow is slow to import.

            batches = attach_source_table(batches, records_to_table(records))
        yield from map(FormatBatch, batches)


def _load_json(source: InputSource) -> Any:
    name = io.redact_path(source.path)
    with source.open() as stream:
        contents = b"".join(_read_limited(stream, name))
    try:
        return json.loads(contents.decode(source.encoding).removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not {source.encoding} at byte {error.start:,}. See --encoding.") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} is not valid JSON, and may be truncated: {error}.") from None


def _read_limited(stream: Any, name: str) -> Iterator[bytes]:
    byte_count = 0
    while chunk := stream.read(1 << 24):
        if (byte_count := byte_count + len(chunk)) > MAX_FILE_BYTES:
            raise Error(f"{name} exceeds 1 GB, the limit of --format=squad. Convert it to JSON Lines.")
        yield chunk


def _flatten_questions(root: Any, path: str) -> Iterator[dict[str, Any]]:
    """Yields each question with the fields of its paragraph and its article. An impossible one has no answers."""
    row_count = 0
    try:
        for article in root["data"]:
            for paragraph in article["paragraphs"]:
                shared = {"title": article.get("title"), "context": paragraph["context"], "answers": None}
                for question in paragraph["qas"]:
                    yield shared | question | ({"answers": []} if question.get("is_impossible") else {})
                    row_count += 1
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else "a value has another type"
        layout = '{"data": [{"paragraphs": [{"context": ..., "qas": [{...}]}]}]}'
        raise create_row_error(path, row_count + 1, f"{problem}; --format=squad expects {layout}.") from None


def _group_into_batches(records: Iterator[dict[str, Any]]) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    """Yields the index of each batch's first record, and its records."""
    first_row, batch, char_count = 0, [], 0
    for record in records:
        batch.append(record)
        char_count += 100 + len(str(record["context"]))
        if char_count >= _BATCH_CHARS:
            yield first_row, batch
            first_row, batch, char_count = first_row + len(batch), [], 0
    yield first_row, batch


def _read_record(record: dict[str, Any], index: int, request: ReadRequest, invalid_rows: InvalidRows) -> RowCells:
    try:
        return record_to_row(record, request)
    except Error as error:
        return reject_record(error, index, request, invalid_rows)
