"""Renders a chat into pieces of text, whose boundaries mark its responses, exchanges and contents."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.pretrained.chat.copy_proof import CopyConditions, CopyProof
from tfpipe.pretrained.chat.dialect import TemplateDialect
from tfpipe.pretrained.chat.layout import ChatLayout, compute_layout, compute_prompt_layout
from tfpipe.pretrained.chat.markers import ESCAPE, MarkedText, Span, SpecialTokenEscaper, render_with_markers
from tfpipe.pretrained.chat.messages import DROPPABLE_PARTS, Chat
from tfpipe.pretrained.chat.syntax import TurnSyntax
from tfpipe.pretrained.chat.template import ChatTemplate

_PART_DESCRIPTIONS = {
    "tools": "the tools",
    "tool_calls": "the tool calls or their results",
    "system": "the system message",
    "reasoning": "the reasoning of the last response",
}


class PieceBounds(NamedTuple):
    """The fields of a `ChatLayout` as indices of pieces, so that chats with other contents can share them.

    Attributes:
        literals: [start, stop, start, ...] of spans that came from the data. No special token overlaps one.
    """

    responses: list[int]
    exchanges: list[int]
    contents: list[int]
    literals: list[int]


class RenderedChat(NamedTuple):
    pieces: list[str]
    bounds: PieceBounds
    omitted: tuple[str, ...]  # The parts that the template omitted, by the name of their counter.


class RenderedChats(NamedTuple):
    """A block of rendered chats. `bounds` has a column for each field of `PieceBounds`."""

    pieces: TokenSpans
    bounds: list[Ragged]

    @classmethod
    def from_chats(cls, chats: Sequence[RenderedChat]) -> Self:
        pieces = Strings.from_texts(chain.from_iterable(chat.pieces for chat in chats))
        row_splits = compute_offsets(np.array([len(chat.pieces) for chat in chats], np.int64))
        bounds = [
            Ragged.from_lists([chat.bounds[column] for chat in chats]) for column in range(len(PieceBounds._fields))
        ]
        return cls(TokenSpans(pieces, row_splits), bounds)


class ChatTokens(NamedTuple):
    """The texts of a tokenizer's tokens that affect the rendering of a chat."""

    added: Collection[str]  # All that the tokenizer adds to its model, special or not.
    escaped: Collection[str]  # The special tokens that stay text inside a message.
    stop_tokens: list[str]  # Those at which the model's configuration ends generation. The first is END.


class ChatRenderer:
    """Renders chats on any number of threads.

    Args:
        allow_dropped: Those of DROPPABLE_PARTS that the template may omit.
    """

    def __init__(self, template: ChatTemplate, tokens: ChatTokens, allow_dropped: Collection[str] = ()) -> None:
        template.compiled  # noqa: B018  A template syntax error is raised here, not for the first chat.
        self._dialect = TemplateDialect.detect(template)
        self._proof = CopyProof(self._dialect)
        self._escaper, self._stop_token = SpecialTokenEscaper(tokens.escaped), tokens.stop_tokens[0]
        self._allow_dropped = allow_dropped
        make_syntax = partial(TurnSyntax, self._dialect, tokens.added, tokens.stop_tokens)
        self._syntaxes = make_syntax(has_tools=False), make_syntax(has_tools=True)

    @property
    def stop_tokens(self) -> set[str]:
        """The tokens that end a response."""
        return self._syntaxes[0].stop_tokens | self._syntaxes[1].stop_tokens

    def find_conditions(self, chat: Chat) -> CopyConditions | None:
        """See `CopyProof.find_conditions`."""
        return self._proof.find_conditions(chat)

    def render(self, chat: Chat) -> RenderedChat:
        """Renders a chat for training.

        Raises:
            Error: The template rejects the chat or omits a part of it, or the chat has no response.
        """
        _check_has_response(chat)
        chat = self._escaper.escape(self._dialect.adapt_results(chat))
        marked = render_with_markers(self._dialect.render, chat)
        conditions = self._proof.find_conditions(chat)
        if conditions is None or not conditions.are_absent_from(marked.sources):
            self._check_markers_had_no_effect(marked, chat)
        return self._split_by_layout(marked, chat, compute_layout)

    def render_prompt(self, chat: Chat) -> RenderedChat:
        """Renders a chat with its generation prompt. One stop token follows as a placeholder for the response."""
        chat = self._escaper.escape(self._dialect.adapt_results(chat))
        marked = render_with_markers(self._dialect.render, chat, add_generation_prompt=True)
        self._check_markers_had_no_effect(marked, chat, add_generation_prompt=True)
        return self._split_by_layout(marked, chat, compute_prompt_layout)

    def render_placeholders(self, chat: Chat, placeholder: re.Pattern[str]) -> RenderedChat:
        """Renders a plain chat whose contents match `placeholder`. Each of those is one of the literals."""
        _check_has_response(chat)
        marked = render_with_markers(self._dialect.render, chat)
        self._check_markers_had_no_effect(marked, chat)
        literals = [match.span() for match in placeholder.finditer(marked.text)]
        # An anchor lacks the whitespace of its placeholder.
        spans = {start + marked.text[start].isspace(): (start, stop) for start, stop in literals}
        if any(anchor.start not in spans for anchor in marked.anchors):
            raise Error("the chat template changes a placeholder.")
        anchors = [x._replace(start=spans[x.start][0], stop=spans[x.start][1]) for x in marked.anchors]
        layout = compute_layout(marked._replace(anchors=anchors), chat, self._syntaxes[False], self._stop_token)
        return _split_into_pieces(layout, literals, self._check_omitted(marked, chat))

    def _check_markers_had_no_effect(self, marked: MarkedText, chat: Chat, **variables: bool) -> None:
        if marked.text != self._dialect.render(chat.messages, chat.tools, **variables):
            raise Error(
                "the chat template rewrites this chat's contents, other than by trimming, splitting or escaping "
                "them, so the responses cannot be located."
            )

    def _split_by_layout(self, marked: MarkedText, chat: Chat, make_layout: Callable[..., ChatLayout]) -> RenderedChat:
        """Computes the layout of `marked` with `make_layout`, and splits its text into pieces without any ESCAPE."""
        omitted = self._check_omitted(marked, chat) if marked.omitted else ()
        layout = make_layout(marked, chat, self._syntaxes[chat.tools is not None], self._stop_token)
        if ESCAPE not in marked.text:
            return _split_into_pieces(layout, [], omitted)
        rendered = _split_into_pieces(layout, [(x.start(),) * 2 for x in re.finditer(ESCAPE, marked.text)], omitted)
        return rendered._replace(pieces=[piece.removeprefix(ESCAPE) for piece in rendered.pieces])

    def _check_omitted(self, marked: MarkedText, chat: Chat) -> tuple[str, ...]:
        """Returns the names of the parts that the template omitted. Raises if that is not allowed."""
        messages, names = chat.messages, set()
        last_index = next((i for i in reversed(range(len(messages))) if messages[i]["role"] != "tool"), 0)
        for index, part in marked.omitted:
            role = messages[index]["role"]
            if part == "reasoning":
                names.add("reasoning" if index == last_index else "earlier_reasoning")
            elif part == "tools":
                names.add("tools")
            elif part == "call" or role == "tool":
                names.add("tool_calls")
            else:
                names.add("system" if role in ("system", "developer") else "content")
        if disallowed := [part for part in DROPPABLE_PARTS if part in names and part not in self._allow_dropped]:
            allowed = ",".join(part for part in DROPPABLE_PARTS if part in names or part in self._allow_dropped)
            raise Error(
                f"the chat template leaves out {' and '.join(_PART_DESCRIPTIONS[part] for part in disallowed)}. Use a "
                f"model or a --chat_template that writes them, or pass --allow_dropped={allowed}."
            )
        return tuple(sorted(names))


def _check_has_response(chat: Chat) -> None:
    responses = {index for index, message in enumerate(chat.messages) if message["role"] == "assistant"}
    if not responses:
        raise Error("the chat has no assistant message, so there is nothing to train on.")
    if responses.issubset(chat.context_indices):
        raise Error("every assistant message has the weight 0 or is in the prompt, so there is nothing to train on.")


def _split_into_pieces(layout: ChatLayout, literals: list[Span], omitted: tuple[str, ...]) -> RenderedChat:
    """Splits the text of `layout` at all of its offsets and those of `literals`, and converts them to piece indices."""
    groups = layout.responses, layout.exchanges, layout.contents, list(chain.from_iterable(literals))
    offsets = sorted({0, len(layout.text)}.union(*groups))
    indices = {offset: index for index, offset in enumerate(offsets)}
    pieces = [layout.text[start:stop] for start, stop in pairwise(offsets)]
    return RenderedChat(pieces, PieceBounds(*([indices[offset] for offset in group] for group in groups)), omitted)
