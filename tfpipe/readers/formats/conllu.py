"""CoNLL-U, the format of Universal Dependencies. Each of its ten columns is a field, and `form` is the text."""

import re
from collections.abc import Iterator

from tfpipe.core.errors import quote_text
from tfpipe.io.lines import LineError
from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.formats.sentences import read_sentences, sentences_to_batch
from tfpipe.readers.source import InputSource, split_head_lines

ANNOTATION_FIELDS = ("upos", "xpos", "lemma", "feats", "head", "deprel", "deps", "misc", "id")
_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COLUMN_INDICES = {"text": _COLUMNS.index("form")} | {name: index for index, name in enumerate(_COLUMNS)}
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_FILE_START = re.compile(rb"\s*(#|[01][-.\t])")
_WORD_LINE = re.compile(rb"\d+([-.]\d+)?(\t[^\t]+){9}\t*")


def matches_head(head: bytes) -> bool:
    if not _FILE_START.match(head) or b"\t_" not in head:
        return False
    word_lines = [line for line in split_head_lines(head) if not line.startswith(b"#")]
    return (
        bool(word_lines)
        and word_lines[0].startswith((b"1\t", b"1-", b"0."))
        and all(map(_WORD_LINE.fullmatch, word_lines))
    )


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    def parse_line(line: str, line_number: int) -> list[str] | None:
        if line.startswith("#"):
            return None
        cells = line.rstrip(" \t").split("\t")
        is_word = cells[0].isdecimal()
        if len(cells) != len(_COLUMNS) or not (is_word or _RANGE_OR_EMPTY_NODE.fullmatch(cells[0])):
            problem = (
                f"found {quote_text(line)}; expected a CoNLL-U line with an index and nine more tab-separated columns. "
                "See --format."
            )
            raise LineError(source.path, line_number, problem)
        return cells if is_word else None

    for sentences in read_sentences(source, parse_line):
        yield sentences_to_batch(sentences, _COLUMN_INDICES, request, source.path)
