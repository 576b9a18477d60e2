"""--decontaminate: drops the documents that share a passage with a benchmark.

The stage builder/stages/contamination.py finds them once, and saves its verdicts with each block.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.options import SourcesOption, StringsOption, option, options_class
from tfpipe.core.ragged import split_by_size
from tfpipe.core.strings import BLOCK_BYTES, Strings
from tfpipe.fields.base import FieldBuilder
from tfpipe.readers.documents import DocumentColumns, count_documents, join_list_cells
from tfpipe.transforms.base import Transform, TransformContext, TransformOptions
from tfpipe.transforms.passage_index import NO_MATCH, PassageIndex
from tfpipe.transforms.shingles import compute_word_hashes
from tfpipe.transforms.verdicts import VerdictFilter

DECONTAMINATE = "decontaminate"


@options_class
class DecontaminateOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    decontaminate: SourcesOption = option(
        (),
        "A benchmark's file; repeatable. Drops each document that shares 13 consecutive words with one of its items, "
        "or contains a whole item of 8 to 12 words.",
        path=True,
        tables=True,
    )
    decontaminate_field: StringsOption = option(
        (), "The field with a benchmark's items; repeatable. By default, that of --text_field."
    )

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.decontaminate, "needs --decontaminate", "decontaminate_field")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [VerdictFilter(DECONTAMINATE, has_details=True)] if self.decontaminate else []


def match_documents(index: PassageIndex, fields: Sequence[FieldBuilder], cells: DocumentColumns) -> IntArray:
    """Returns, for each document, an item that shares a passage with any of its texts, or NO_MATCH."""
    items = np.full(count_documents(cells), NO_MATCH)
    for column in (column for builder in fields if builder.field.is_text for column in builder.columns):
        texts, documents = join_list_cells(cells[column.flag]), np.arange(len(items))
        if column.as_json:
            texts, documents = _extract_json_strings(texts)
        for rows in split_by_size(texts.sizes + 1, BLOCK_BYTES):  # The word hashes stay in the processor's cache.
            matches = index.find_items(compute_word_hashes(texts[rows]))
            is_new = (matches != NO_MATCH) & (items[documents[rows]] == NO_MATCH)
            matched_documents, first_indices = np.unique(documents[rows][is_new], return_index=True)
            items[matched_documents] = matches[is_new][first_indices]
    return items


def _extract_json_strings(cells: Strings) -> tuple[Strings, IntArray]:
    """Returns all strings in the JSON `cells`, such as the messages of chats, and the index of each one's cell."""
    lists = [[text.encode(errors="replace") for text in _list_strings(cell)] for cell in cells]
    strings = Strings.from_bytes([text for texts in lists for text in texts])
    return strings, np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64))


def _list_strings(cell: str) -> Iterator[str]:
    """Yields the strings in `cell`. One that holds JSON, as a CSV cell or a call's arguments do, is parsed in turn."""
    pending: list[Any] = [cell]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if value.lstrip().startswith(("[", "{", '"')):
                with contextlib.suppress(ValueError, RecursionError):
                    pending.append(json.loads(value))
                    continue
            yield value
        elif isinstance(value, list | dict):
            pending += reversed(value.values() if isinstance(value, dict) else value)
