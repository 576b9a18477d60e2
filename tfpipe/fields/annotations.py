"""Parses and validates ranges of characters, in the layouts that annotation tools and QA datasets write."""

import ast
import bisect
import json
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpipe.config.corpus import CorpusOptions
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import IntArray
from tfpipe.core.options import option, options_class
from tfpipe.core.strings import Strings

_START_KEYS = ("start", "start_offset", "start_char", "begin")
_ANSWER_START_KEYS = ("answer_start", *_START_KEYS)
_END_KEYS = ("end", "end_offset", "end_char")
_LABEL_KEYS = ("label", "labels", "entity_group", "entity", "type")
_SUPPLEMENTARY_CHAR = re.compile("[\U00010000-\U0010ffff]")  # It has two UTF-16 code units.
_NUMPY_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=\w+)?\)", re.DOTALL)


@options_class
class OffsetOptions(CorpusOptions):
    help_group = "Spans, answers and long documents"

    offset_unit: str = option(
        "code_point", "What offsets count. JavaScript tools count utf16.", choices=("code_point", "utf16")
    )

    def validate_with_format(self) -> None:
        super().validate_with_format()
        has_offsets = self.has_any("spans_field", "answer_field")
        self.reject_unless(has_offsets, "needs --spans_field or --answer_field", "offset_unit")

    def check_not_template(self, text_flag: str, annotation_flag: str) -> None:
        if getattr(self, annotation_flag) and "{" in (getattr(self, text_flag) or ""):
            raise Error(f"--{text_flag} cannot be a template, since the offsets of --{annotation_flag} refer to it.")


class CharSpan(NamedTuple):
    start: int
    end: int
    label: str  # Empty for an answer.
    text: str | None  # If the annotation includes it.


SpanParser = Callable[[Any], Iterator[CharSpan]]
ParsedSpans = tuple[list[list[CharSpan]], dict[int, str]]
# Validating and tokenizing read the same column, and parsing it is most of a build's time.
_PARSED_SPANS = weakref.WeakKeyDictionary[Strings, ParsedSpans]()


def parse_entities(value: Any) -> Iterator[CharSpan]:
    """Yields the spans of doccano, Prodigy, spaCy or Label Studio."""
    if isinstance(value, dict) and not any(key in value for key in _START_KEYS):
        value = _get_first(value, ("entities", "ents", "spans", "result"))
    for item in _to_items(value):
        if isinstance(item, dict) and "from_name" in item:  # One of Label Studio's results.
            item = item.get("value")
        if item is None or (isinstance(item, dict) and ("choices" in item or item.get("type") == "relation")):
            continue  # Label Studio lists relations and document labels among the spans.
        if isinstance(item, dict):
            start, end, label = (_get_first(item, keys) for keys in (_START_KEYS, _END_KEYS, _LABEL_KEYS))
        elif isinstance(item, list | tuple) and len(item) == 3:
            start, end, label = item
        else:
            raise Error(f"a span must be {{start, end, label}} or [start, end, label]; got {_quote_value(item)}")
        [label] = label if isinstance(label, list) and len(label) == 1 else [label]
        if not isinstance(label, str | int) or not str(label).strip():
            raise Error(f"a span must have one label; got {_quote_value(label)}")
        text = item.get("text") if isinstance(item, dict) else None
        yield CharSpan(_to_offset(start), _to_offset(end), str(label).strip(), text if isinstance(text, str) else None)


def parse_answers(value: Any) -> Iterator[CharSpan]:
    """Yields the answers as SQuAD or Hugging Face lists them. Their `end` is unknown, and equals their start."""
    for item in _to_items(value):
        if not (isinstance(item, dict) and isinstance(text := item.get("text"), str)):
            raise Error(f"an answer must be {{text, answer_start}}; got {_quote_value(item)}")
        start = _to_offset(_get_first(item, _ANSWER_START_KEYS))
        if text or start > 0:  # Some datasets write an empty text at -1 or 0 for no answer.
            yield CharSpan(start, start, "", text)


def _to_items(value: Any) -> Any:
    """Returns a list of items for a list, for one item, or for a dict of lists as Hugging Face has them."""
    if isinstance(value, dict) and set(map(type, value.values())) == {list}:
        try:
            return [dict(zip(value, row)) for row in zip(*value.values(), strict=True)]  # noqa: B905
        except ValueError:
            raise Error(f"the lists of {_quote_value(value)} differ in length") from None
    return value if isinstance(value, (list, tuple)) else [] if value is None else [value]


def _get_first(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in item:
            return item[key]
    raise Error(f"{_quote_value(item)} has no {keys[0]!r}")


def _to_offset(value: Any) -> int:
    """Also takes 3.0 and "3", which a table has where a column mixes types."""
    if type(value) is int:
        return value
    if not re.fullmatch(r"-?[0-9]{1,18}(\.0)?", str(value)):
        raise Error(f"an offset must be an integer; got {_quote_value(value)}")
    return int(str(value).removesuffix(".0"))


def _quote_value(value: Any) -> str:
    return quote_text(json.dumps(value, ensure_ascii=False, default=str))


def _decode_cell(cell: str) -> Any:
    """Decodes a cell's JSON. A string, as from a CSV file, holds the annotations as JSON or as Python wrote them."""
    try:
        value = json.loads(cell or "null")
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value.strip() or "null")
        except ValueError:
            return ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", value.strip()))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        raise Error(f"{quote_text(cell)} is not a list of annotations with offsets") from None


def _resolve_spans(spans: list[CharSpan], text: str, offset_unit: str) -> list[CharSpan]:
    """Returns the spans in code points and without whitespace at their ends. Raises if one does not fit `text`."""
    # The UTF-16 offset of the second unit of each character that has two.
    second_units = []
    if offset_unit == "utf16":
        second_units = [match.start() + i + 1 for i, match in enumerate(_SUPPLEMENTARY_CHAR.finditer(text))]
    resolved = []
    for span in spans:
        start, end, label, expected_text = span
        if second_units:
            start, end = (offset - bisect.bisect_left(second_units, offset) for offset in (start, end))
        end = end if label else start + len(expected_text or "")
        covered = text[start:end]
        stripped = covered.strip()
        if not (stripped and 0 <= start < end <= len(text) and expected_text in (None, covered)):
            raise Error(_describe_mismatch(span, start, end, text))
        start += covered.index(stripped)
        resolved.append(CharSpan(start, start + len(stripped), label, stripped))
    return resolved


def _describe_mismatch(span: CharSpan, start: int, end: int, text: str) -> str:
    """Returns why `span`, which covers the code points `start` to `end`, does not fit `text`."""
    noun = "span" if span.label else "answer"
    if not 0 <= start < end <= len(text):
        problem = "empty" if start == end else "reversed" if start > end else f"outside its text of {len(text):,}"
        return (
            f"the {noun} from {span.start:,} to {span.end if span.label else span.start + end - start:,} is {problem}"
        )
    if span.text not in (None, covered := text[start:end]):
        return (
            f"the {noun} {quote_text(str(span.text))} is not at offset {span.start:,}, which has {quote_text(covered)}"
        )
    return f"the {noun} at offset {span.start:,} has only whitespace"


def _suggest_other_unit(spans: list[CharSpan], text: str, offset_unit: str) -> str:
    other_unit = "code_point" if offset_unit == "utf16" else "utf16"
    try:
        _resolve_spans(spans, text, other_unit)
    except Error:
        return ""
    return f" With --offset_unit={other_unit}, it fits."


def read_spans(cells: Strings, texts: Strings, parse: SpanParser, offset_unit: str, option_text: str) -> ParsedSpans:
    """Returns the spans of each document, and a message for each invalid document, which has none."""
    if cells in _PARSED_SPANS:
        return _PARSED_SPANS[cells]
    spans_by_document, problems = [], {}
    for index, (cell, text) in enumerate(zip(cells.tolist(), texts.tolist(), strict=True)):
        spans = None
        try:
            spans = list(parse(_decode_cell(cell)))
            spans_by_document.append(_resolve_spans(spans, text, offset_unit))
        except Error as error:
            hint = _suggest_other_unit(spans, text, offset_unit) if spans else ""
            problems[index] = f"{error} ({option_text}).{hint}"
            spans_by_document.append([])
    return _PARSED_SPANS.setdefault(cells, (spans_by_document, problems))


def flatten_spans(spans_by_document: list[list[CharSpan]]) -> tuple[IntArray, IntArray, IntArray]:
    """Returns the document index, the start and the end of every span."""
    rows = [(index, span.start, span.end) for index, spans in enumerate(spans_by_document) for span in spans]
    documents, starts, ends = np.array(rows, np.int64).reshape(-1, 3).T
    return documents, starts, ends
