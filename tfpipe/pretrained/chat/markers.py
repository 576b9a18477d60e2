"""Locates the text of each message in a template's output, by rendering a chat with markers around those texts.

That takes one render for a chat of any length, where rendering each prefix would take quadratic time. Markers are
runs of digits, which survive `tojson`, `repr`, `trim` and changes of case.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from tfpipe.core.errors import Error
from tfpipe.pretrained.chat.messages import REASONING_KEYS, Chat, Message, get_function, replace_function
from tfpipe.pretrained.chat.template import BLOCK_END, BLOCK_START, to_json

ESCAPE = "9304718265540173"  # Inside a special token's text, it keeps that text from being found as the token.
MARKER = "8153064927731650"  # A code of `_CODE_LENGTH` digits follows it.
_CODE_LENGTH = 9
_MARKER_PATTERN = re.compile(f"{MARKER}([0-9]{{{_CODE_LENGTH}}})")
_BLOCK_CODE = 0  # Even codes open a span, and the next odd code closes it.
_END_OF_REASONING = "</think>"
# Templates look for tags at the edges of a content, as in startswith("<tool_response>"), so markers go inside them.
_LEADING_TAGS = re.compile(r"(?:\s*+</?[^<>\s]{1,40}>)*+\s*+")
_TRAILING_TAGS = re.compile(r"(?:\s*(?:</?[^<>\s]{1,40}>|/no_?think|/think))*\Z")
_MAX_TRAILING_TAGS_LENGTH = 64

type MessagePart = Literal["content", "reasoning", "call", "tools"]
type Span = tuple[int, int]


class Anchor(NamedTuple):
    """The span of a rendered text that came from one part of a message."""

    start: int
    stop: int
    message: int  # An index into the messages, or -1 for the tools.
    part: MessagePart


class MarkedText(NamedTuple):
    """A rendered chat, with the markers removed.

    Attributes:
        anchors: The first occurrence of each part, in the order of the text.
        omitted: The message index and the part for each one that the template did not write.
        blocks: The spans of the template's `{% generation %}` blocks.
        sources: The text of each part, as the chat has it.
    """

    text: str
    anchors: list[Anchor]
    omitted: list[tuple[int, MessagePart]]
    blocks: list[Span]
    sources: list[str]


def render_with_markers(render: Callable[..., str], chat: Chat, **variables: Any) -> MarkedText:
    """Calls `render(messages, tools, **variables)` on a marked copy of the chat, and parses the result."""
    inserter = _MarkerInserter(chat)
    return inserter.parse(render(*replace_parts(chat, inserter.mark), **_BLOCK_MARKERS, **variables))


def replace_parts(
    chat: Chat, replace: Callable[[str, int, MessagePart], Any]
) -> tuple[list[Message], list[Any] | None]:
    """Returns copies of the messages and the tools, with `replace(text, message index, part)` for each part.

    The part of a call is its name, and that of the tools is the last one's name.
    """
    messages = []
    for index, message in enumerate(chat.messages):
        messages.append(message := dict(message))
        if reasoning := message.get("reasoning_content"):
            replaced = replace(reasoning, index, "reasoning")
            message |= {key: replaced for key in REASONING_KEYS if message.get(key) == reasoning}
        if (content := message.get("content")) and isinstance(content, str):
            message["content"] = replace(content, index, "content")
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                replace_function(call, name=replace(get_function(call)["name"], index, "call")) for call in calls
            ]
    tools = chat.tools
    if tools and isinstance(name := get_function(tools[-1]).get("name"), str):
        tools = [*tools[:-1], replace_function(tools[-1], name=replace(name, -1, "tools"))]
    return messages, tools


@cache
def _make_marker(code: int) -> str:
    return f"{MARKER}{code:0{_CODE_LENGTH}}"


_BLOCK_MARKERS = {BLOCK_START: _make_marker(_BLOCK_CODE), BLOCK_END: _make_marker(_BLOCK_CODE + 1)}


class _MarkerInserter:
    """The parts of one chat that have been marked. Part i has the codes 2i + 2 and 2i + 3."""

    def __init__(self, chat: Chat) -> None:
        self._messages = chat.messages
        self._sources: list[str] = []
        # For each part: its message index, its type, and the leading and trailing tags that its anchor includes.
        self._parts: list[tuple[int, MessagePart, str, str]] = []

    def mark(self, text: str, index: int, part: MessagePart) -> str:
        """Returns `text`, which is `part` of message `index`, with markers around it. Records it for `parse`."""
        self._sources.append(text)
        if part != "content" or self._messages[index]["role"] != "assistant":
            return self._insert_markers(text, index, part, with_tags=part == "content")
        # A response may open with the end of the generation prompt, so its anchors exclude the outer tags.
        reasoning, separator, content = text.rpartition(_END_OF_REASONING)
        if not _LEADING_TAGS.fullmatch(reasoning):
            reasoning = self._insert_markers(reasoning, index, "reasoning", with_tags=False)
        return reasoning + separator + self._insert_markers(content, index, part, with_tags=False)

    def _insert_markers(self, text: str, index: int, part: MessagePart, *, with_tags: bool) -> str:
        """Inserts markers around the inner span of `text`. With `with_tags`, its anchor includes the outer tags."""
        start, stop = _find_inner_span(text)
        if start >= stop:  # A marker would make an empty text truthy.
            return text
        before, after = text[:start], text[stop:]
        self._parts.append((index, part, before.lstrip(), after.rstrip()) if with_tags else (index, part, "", ""))
        code = 2 * len(self._parts)
        return f"{before}{_make_marker(code)}{text[start:stop]}{_make_marker(code + 1)}{after}"

    def parse(self, rendered: str) -> MarkedText:
        """Removes the markers from `rendered`, and returns the text with the span of each marked part."""
        pieces = _MARKER_PATTERN.split(rendered)
        text, codes = "".join(pieces[::2]), list(map(int, pieces[1::2]))
        offsets = list(accumulate(map(len, pieces[:-1:2])))
        first_offsets = dict(zip(reversed(codes), reversed(offsets), strict=True))
        anchors, omitted = [], []
        for number, (index, part, before, after) in enumerate(self._parts, 1):
            start = first_offsets.get(2 * number, first_offsets.get(2 * number + 1))
            if start is None:
                omitted.append((index, part))
                continue
            stop = max(start, first_offsets.get(2 * number + 1, start))
            start -= len(before) if text.endswith(before, 0, start) else 0
            stop += len(after) if text.startswith(after, stop) else 0
            anchors.append(Anchor(start, stop, index, part))
        blocks = _pair_blocks(zip(offsets, codes, strict=True)) if _BLOCK_CODE in first_offsets else []
        return MarkedText(text, sorted(anchors), omitted, blocks, self._sources)


def _find_inner_span(text: str) -> Span:
    """Returns the span of `text` without its outer whitespace and, unless it is all tags, without its outer tags."""
    if text[:1].isalnum() and text[-1] not in ">k" and not text[-1].isspace():  # The usual case.
        return 0, len(text)
    stop = len(text.rstrip())
    start = _LEADING_TAGS.match(text).end()  # type: ignore[union-attr]
    if start >= stop:
        return len(text) - len(text.lstrip()), stop
    if text.endswith((">", "think"), 0, stop):
        tags = _TRAILING_TAGS.search(text, max(start + 1, stop - _MAX_TRAILING_TAGS_LENGTH), stop)
        stop = tags.start() if tags else stop
    return start, stop


def _pair_blocks(bounds: Iterable[tuple[int, int]]) -> list[Span]:
    """Returns the outermost non-empty spans, from the offset and the code of each marker."""
    spans, depth, start = [], 0, 0
    for offset, code in bounds:
        if code == _BLOCK_CODE:
            start, depth = start if depth else offset, depth + 1
        elif code == _BLOCK_CODE + 1 and depth:
            depth -= 1
            if not depth and start < offset:
                spans.append((start, offset))
    return spans


class SpecialTokenEscaper:
    """Puts ESCAPE into the text of each special token that a chat contains, in any key, argument or tool."""

    def __init__(self, tokens: Collection[str]) -> None:
        # The search runs on the chat's JSON, so the tokens are written as they are there.
        suffixes_by_first_char: dict[str, list[str]] = {}
        for token in tokens:
            if len(token) > 1:
                suffixes_by_first_char.setdefault(_to_json_pattern(token[0]), []).append(_to_json_pattern(token[1:]))
        alternatives = [f"{first}(?={'|'.join(suffixes)})" for first, suffixes in suffixes_by_first_char.items()]
        self._pattern = re.compile("|".join(alternatives) or "(?!)")

    def escape(self, chat: Chat) -> Chat:
        """Inserts ESCAPE after the first character of each special token. Raises if `chat` has ESCAPE or MARKER."""
        text = to_json([chat.messages, chat.tools])
        if ESCAPE in text or MARKER in text:
            raise Error(f"the chat contains {ESCAPE} or {MARKER}. Those numbers are reserved as markers.")
        escaped, count = self._pattern.subn(rf"\g<0>{ESCAPE}", text)
        if not count:
            return chat
        messages, tools = json.loads(escaped)
        return chat._replace(messages=messages, tools=tools)


def _to_json_pattern(text: str) -> str:
    """Returns a regex that matches `text` as it appears inside a JSON string."""
    return re.escape(json.dumps(text, ensure_ascii=False)[1:-1])
