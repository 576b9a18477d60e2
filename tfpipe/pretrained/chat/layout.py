"""Finds the responses, the exchanges and the contents of a rendered chat."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from tfpipe.core.errors import Error
from tfpipe.pretrained.chat.markers import Anchor, MarkedText, Span
from tfpipe.pretrained.chat.messages import Chat
from tfpipe.pretrained.chat.syntax import TurnSyntax, split_into_tags

_MAX_HEADER_LINE = 32
_MIN_BOILERPLATE = 48  # A longer run of the template's own text, such as tool definitions, is not a role header.


class ChatLayout(NamedTuple):
    """Offsets into `text`. The last three are in the form of the stored fields of the same meaning.

    Attributes:
        text: The rendered chat, with a stop token appended if the template wrote none after the last response.
        responses: [start, stop, start, ...] of what the model is trained to generate.
        exchanges: See `storage.schema.EXCHANGE_STARTS`.
        contents: See `storage.schema.CONTENT_SPANS`.
    """

    text: str
    responses: list[int]
    exchanges: list[int]
    contents: list[int]


class _Turn(NamedTuple):
    """Consecutive anchors of one message. An assistant's turn extends to all that the model generates around them."""

    start: int
    stop: int
    message: int
    role: str
    is_closed: bool = True  # Whether a token ends it.


def compute_layout(marked: MarkedText, chat: Chat, syntax: TurnSyntax, stop_token: str) -> ChatLayout:
    """Returns the layout of a chat for training. `stop_token` is appended where the template writes none.

    Raises:
        Error: The text has nothing to train on.
    """
    text, turns = marked.text, _find_turns(marked, chat, syntax)
    responses = _assign_blocks(marked.blocks, turns, chat) or [turn for turn in turns if turn.role == "assistant"]
    context_indexes = set(chat.context_indices)
    responses = [response for response in responses if response.message not in context_indexes]
    if not responses:
        raise Error("the chat template leaves out what the assistant says, so there is nothing to train on.")
    last = responses[-1]
    if turns and not turns[-1].is_closed and turns[-1].message == last.message == len(chat.messages) - 1:
        text += stop_token
        responses[-1] = last._replace(stop=len(text))
    last_start = next(response.start for response in responses if response.message == last.message)
    bounds = [bound for response in responses for bound in response[:2]]
    return ChatLayout(text, bounds, *_find_truncation_points(marked, turns, (last_start, responses[-1].stop), syntax))


def compute_prompt_layout(marked: MarkedText, chat: Chat, syntax: TurnSyntax, stop_token: str) -> ChatLayout:
    """Returns the layout of a chat that ends in a generation prompt. `stop_token` is its one-token response."""
    text = marked.text + stop_token
    response = len(marked.text), len(text)
    turns = _find_turns(marked, chat, syntax)
    return ChatLayout(text, list(response), *_find_truncation_points(marked, turns, response, syntax))


def _find_turns(marked: MarkedText, chat: Chat, syntax: TurnSyntax) -> list[_Turn]:
    """Returns the span of each rendered message. An assistant's extends from its generation prompt to its end token."""
    text, messages = marked.text, chat.messages
    turns = []
    for index, group in groupby(marked.anchors, attrgetter("message")):
        anchors, role = list(group), messages[index]["role"] if index >= 0 else "tools"
        turns.append(_Turn(anchors[0].start, anchors[-1].stop, index, role))
    system = messages[0]["content"] if messages[0]["role"] == "system" else None

    for index, turn in enumerate(turns):
        if turn.role != "assistant":
            continue
        previous = turns[index - 1] if index else _Turn(0, 0, -1, "")
        following = turns[index + 1] if index + 1 < len(turns) else None
        # A message without text, such as an empty tool result, has no turn.
        previous_role = messages[max(previous.message, turn.message - 1, 0)]["role"]
        prompt = syntax.get_generation_prompt(previous_role, system)
        has_other_headers = previous.message < turn.message - 1
        start = previous.stop + _find_prompt_end(prompt, text[previous.stop : turn.start], has_other_headers)

        limit = following.start if following else len(text)
        if end_token := syntax.end_pattern.search(text, turn.stop, limit):
            stop = end_token.end()
        else:
            opener = syntax.openers.get(following.role, "") if following else ""
            stop = offset if (offset := text.rfind(opener, turn.stop, limit)) >= 0 else limit
        turns[index] = turn._replace(start=start, stop=stop, is_closed=end_token is not None)
    return turns


@lru_cache(1024)
def _find_prompt_end(prompt: str, gap: str, take_last: bool) -> int:
    """Returns the offset in `gap` at which the first or the last occurrence of the generation prompt ends.

    An earlier turn may have only a part of it: the prompt can open a reasoning block, which the turn then lacks.
    """
    if prompt not in gap:
        units = split_into_tags(prompt)
        match = SequenceMatcher(None, units, split_into_tags(gap), autojunk=False).find_longest_match()
        prompt = "".join(units[match.a : match.a + match.size])
    return (gap.rfind(prompt) if take_last and prompt else gap.find(prompt)) + len(prompt)


def _assign_blocks(blocks: list[Span], turns: list[_Turn], chat: Chat) -> list[_Turn]:
    """Returns each `{% generation %}` block as a turn of the message that it belongs to."""
    assigned, index = [], 0
    for start, stop in blocks:
        while index < len(turns) and turns[index].stop <= start:
            index += 1
        if index < len(turns) and turns[index].start < stop:
            message = turns[index].message
        else:  # The block holds the template's text alone. It ends the previous response, or is an empty one.
            message = turns[index - 1].message if index else -1
            if chat.messages[message]["role"] != "assistant":
                message += 1
        assigned.append(_Turn(start, stop, message, "assistant"))
    return assigned


def _find_truncation_points(
    marked: MarkedText, turns: list[_Turn], last_response: Span, syntax: TurnSyntax
) -> tuple[list[int], list[int]]:
    """Returns `ChatLayout.exchanges` and `ChatLayout.contents`."""
    exchanges = _find_exchanges(marked.text, [turn for turn in turns if turn.start < last_response[0]], syntax)
    contents = list(last_response)
    for region in ((0, exchanges[0]), (exchanges[-1], last_response[0])):
        contents += (bound for span in _find_contents(marked, region, syntax) for bound in span)
    return exchanges, contents


def _find_exchanges(text: str, turns: list[_Turn], syntax: TurnSyntax) -> list[int]:
    """Returns offsets such that deleting the text from the first to any other leaves a well-formed chat."""
    first = next((index for index, turn in enumerate(turns) if turn.role == "user"), None)
    if first is None:
        return [0]
    opener = syntax.openers["user"]
    start = text.rfind(opener, turns[first - 1].stop if first else 0, turns[first].start)
    # If the system message or the tools are inside the first user turn, its header is kept instead of a later one.
    keeps_first_header = start < 0
    exchanges = [turns[first].start if keeps_first_header else start]
    for previous, turn in pairwise(turn for turn in turns[first:] if turn.role not in ("system", "tools")):
        if turn.role != "user" or previous.role not in ("assistant", "tool"):
            continue
        if keeps_first_header:
            exchanges.append(turn.start)
        elif previous.role == "assistant":  # Mistral writes the tools between this response and the last header.
            exchanges.append(turn.start - len(text[previous.stop : turn.start].lstrip()))
        elif end := _find_end_of_result(text, previous, turn, syntax):
            exchanges.append(end)
    return exchanges


def _find_end_of_result(text: str, result: _Turn, user: _Turn, syntax: TurnSyntax) -> int | None:
    """Returns the offset of the user's role header, unless more than a closing tag lies between the two turns."""
    offset = text.rfind(syntax.openers["user"], result.stop, user.start)
    return offset if 0 <= offset - result.stop < _MIN_BOILERPLATE else None


def _find_contents(marked: MarkedText, region: Span, syntax: TurnSyntax) -> Iterator[Span]:
    """Yields the spans in `region` that can be shortened without touching a role header."""
    offset, stop = region
    anchors: list[Anchor] = [x for x in marked.anchors if offset <= x.start and x.stop <= stop]
    for anchor in anchors:
        if anchor.part in ("content", "reasoning"):
            yield from _find_boilerplate(marked.text, offset, anchor.start, syntax)
            yield anchor.start, anchor.stop
            offset = anchor.stop
    yield from _find_boilerplate(marked.text, offset, stop, syntax)


def _find_boilerplate(text: str, start: int, stop: int, syntax: TurnSyntax) -> Iterator[Span]:
    """Yields the long runs without an added token, less a short first or last line, which may name a role."""
    if stop - start < _MIN_BOILERPLATE:
        return
    bounds = [start, *(bound for token in syntax.token_pattern.finditer(text, start, stop) for bound in token.span())]
    for low, high in zip(bounds[::2], [*bounds[1::2], stop], strict=True):
        if high - low >= _MIN_BOILERPLATE:
            low = max(low, text.find("\n", low, low + _MAX_HEADER_LINE) + 1)
            last_line = text.rfind("\n", max(low, high - _MAX_HEADER_LINE), high)
            yield low, high if last_line < 0 else last_line
