"""Reads CoNLL files. The words are the field `text` and their tags the field `tags`, unless --columns is set."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.io.lines import LineError
from tfpipe.readers.documents import FormatBatch, ReadRequest, format_names
from tfpipe.readers.field_paths import match_field_names
from tfpipe.readers.formats.conll_columns import ConllLayout, SampleColumn, infer_layout, split_columns
from tfpipe.readers.formats.sentences import Sentence, read_sentences, sentences_to_batch
from tfpipe.readers.source import InputSource, split_head_lines

_DOCUMENT_START = "-DOCSTART-"
# Where the words are the first column, any other line that starts with # has a word such as '#' or a hashtag.
_COMMENT = r"# (?:id[ \t:=]|\w+ ?= |[\w.:-]+ =(?: |$)|new(?:doc|par)\b)|#(?:begin|end) document"
_match_comment = re.compile(_COMMENT).match
_TAGGED_LINE = re.compile(
    rb"\s*(?:-DOCSTART-|%s|\S++(?:[ \t]++\S++){0,8}?[ \t]++(O|[BIESLU][-_][A-Za-z]\S*|[BI])[ \t]*(?:[\r\n]|$))"
    % _COMMENT.encode()
)
# A quick test that most plain text fails: the first line after any comments is short and has a cell like a tag.
_MAY_HAVE_COLUMNS = re.compile(
    rb"(?:\s*+#[^\r\n]*+)*+\s*+(?=(?:\S++[ \t]*+){2,12}+[\r\n])(?:\S++[ \t]++)*?(?:[BIESLUM][-_]\S++|[A-Z$`]++)\s"
)
_MULTIWORD_INDEX = re.compile(r"\d+[-.]\d+")  # A range or an empty node, as in CoNLL-U.
_ALIASES = {"text": ("text", "word", "token", "form"), "tags": ("tags", "tag", "ner")}
_UNUSED_NAMES = ("_", "")


def matches_head(head: bytes) -> bool:
    return _ends_in_tags(head) or _has_tag_column(head)


def _ends_in_tags(head: bytes) -> bool:
    """Returns whether all lines have the same column count and end in a tag such as O or B-PER."""
    if not _TAGGED_LINE.match(head):
        return False
    if head.lstrip().startswith(_DOCUMENT_START.encode()):
        return True
    matches = [_TAGGED_LINE.match(line) for line in split_head_lines(head)]
    word_matches = [match for match in matches if match and match[1]]
    column_counts = {len(word.string.split()) for word in word_matches}
    return (
        all(matches)
        and len(word_matches) > 1
        and len(column_counts) == 1
        and any(len(word[1]) > 1 or word[1] == b"O" for word in word_matches)
    )


def _has_tag_column(head: bytes) -> bool:
    """Returns whether `head` has several sentences, a constant column count, and a column of span or POS tags."""
    # This runs for each of thousands of small text files, so a short prefix rejects most of them.
    if not _MAY_HAVE_COLUMNS.match(head) or _has_varying_column_count(
        _parse_sample(head[: head.rfind(b"\n", 0, 512) + 1])
    ):
        return False
    sample = _parse_sample(head)
    if len(sample) < 2 or _has_varying_column_count(sample) or len(sample[0][0]) < 2 or max(map(len, sample)) < 2:
        return False
    columns = split_columns(sample)
    return any(len(set(column.cells)) > 1 and (column.has_span_tags or column.has_pos_tags) for column in columns)


def _has_varying_column_count(sample: list[Sentence]) -> bool:
    return len(set(map(len, chain.from_iterable(sample)))) > 1


def _split_cells(line: str) -> list[str]:
    # Only ASCII whitespace separates columns: a word may be a no-break space, and between tabs it may hold spaces.
    line = line.rstrip(" \t")
    return [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else list(filter(None, line.split(" ")))


def _parse_sample(head: bytes) -> list[Sentence]:
    """Parses the sentences of an `InputSource.head`, omitting any line that may be a comment or truncated."""
    lines = [line.decode(errors="replace") for line in head.splitlines()]
    if len(lines) > 2 and not head.endswith((b"\n", b"\r")):
        lines.pop()
    rows = [_split_cells(line) for line in lines if not line.lstrip(" ").startswith(("#", _DOCUMENT_START))]
    return [list(sentence) for is_word, sentence in groupby(rows, bool) if is_word]


def _sample_columns(head: bytes) -> list[SampleColumn]:
    """Returns the columns of `head`.

    Omits the lines whose column count differs from the first line's; `read` reports those.
    """
    sample = _parse_sample(head)
    uniform = [[row for row in rows if len(row) == len(sample[0][0])] for rows in sample]
    return split_columns(list(filter(None, uniform))) if sample else []


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    columns = _sample_columns(source.head)
    layout = infer_layout(columns) if columns else None
    token_index = layout.token_index if layout else None
    first_index = "" if token_index is None else columns[token_index].cells[0]
    has_integer_indices = token_index is not None and any(map(str.isdecimal, columns[token_index].cells))
    column_count = 0

    def parse_line(line: str, line_number: int) -> list[str] | None:
        """Returns a word's cells, or None for a comment, a -DOCSTART- line, a multiword range or an empty node."""
        nonlocal column_count
        cells = _split_cells(line)
        if cells[0].startswith(_DOCUMENT_START) or (line[0] == "#" and (first_index or _match_comment(line))):
            return None
        column_count = column_count or len(cells)
        if len(cells) != column_count:
            problem = f"{quote_text(line)} has {len(cells)} column(s), but the first word has {column_count}."
            raise LineError(source.path, line_number, problem)
        return None if has_integer_indices and _MULTIWORD_INDEX.fullmatch(cells[token_index or 0]) else cells

    for sentences in read_sentences(source, parse_line):
        if token_index is not None and first_index in ("0", "1"):
            sentences = [part for rows in sentences for part in _split_at_restarts(rows, token_index, first_index)]
        if request.column_names:
            indices = _get_named_indices(request, column_count, source.path)
        else:
            default = ConllLayout(None, [0], [column_count - 1] if column_count > 1 else [])
            indices = _get_inferred_indices(layout or default, sentences[0][0], request, source.path)
        yield sentences_to_batch(sentences, indices, request, source.path)


def _split_at_restarts(rows: Sentence, token_index: int, first_index: str) -> list[Sentence]:
    """Splits `rows` into sentences wherever column `token_index` restarts at `first_index`."""
    starts = [index for index, row in enumerate(rows) if index == 0 or row[token_index] == first_index]
    return [rows[start:stop] for start, stop in pairwise([*starts, len(rows)])]


def _is_requested(field: str, request: ReadRequest) -> bool:
    """Returns whether a column of `request` names `field`. A column without a field names `text`."""
    return any(match_field_names(field, column.candidate_fields or ["text"]) for column in request.columns)


def _get_inferred_indices(
    layout: ConllLayout, example_cells: list[str], request: ReadRequest, path: str
) -> dict[str, int]:
    """Returns the column index of each field. Raises if a requested field has several candidates.

    `example_cells` has the cells of one word, for the error message.
    """
    candidates = {"text": layout.word_candidates, "tags": layout.tag_candidates}
    for field, indices in candidates.items():
        if len(indices) > 1 and _is_requested(field, request):
            names = ["_"] * len(example_cells)
            names[layout.word_candidates[-1]] = "text"
            for index in layout.tag_candidates[:1]:
                names[index] = "tags"
            choices = " or ".join(f"{index + 1} ({quote_text(example_cells[index])})" for index in indices)
            raise Error(
                f"{io.redact_path(path)}: the columns are ambiguous. The field {field!r} may be column {choices}. "
                f"Name them, such as --format=conll --columns={','.join(names)}."
            )
    return {field: indices[0] for field, indices in candidates.items() if indices}


def _get_named_indices(request: ReadRequest, column_count: int, path: str) -> dict[str, int]:
    """Returns the column index of each field that --columns names. A held-out file may have only the words."""
    names = [name for name in request.column_names if name not in _UNUSED_NAMES]
    if len(set(names)) < len(names):
        raise Error(f"--columns has a name twice: {format_names(names)}. Write _ for each column that is not needed.")
    indices = {name: request.column_names.index(name) for name in names}
    for field, aliases in _ALIASES.items():
        if matches := [name for alias in aliases for name in match_field_names(alias, names)]:
            indices[field] = indices[matches[0]]
    if column_count == 1:
        return {name: 0 for name, index in indices.items() if index == indices.get(request.text_field or "text")}
    if column_count != len(request.column_names):
        raise Error(
            f"{io.redact_path(path)} has {column_count} columns, but --columns names {len(request.column_names)}."
        )
    if "tags" not in indices and len(names) > 1 and _is_requested("tags", request):
        raise Error(
            "--columns has no column 'tags'. Give one that name, "
            f"or pass --tags_field with one of {format_names(names)}."
        )
    return indices
