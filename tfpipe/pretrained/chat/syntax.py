"""Infers from a few probe chats how a template opens and closes a turn."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import Any

from tfpipe.core.errors import Error
from tfpipe.pretrained.chat.dialect import (
    PROBE_CALL,
    PROBE_ID,
    PROBE_NAME,
    PROBE_RESPONSE,
    PROBE_RESULT,
    PROBE_TOOLS,
    PROBE_USER,
    TemplateDialect,
)
from tfpipe.pretrained.chat.markers import MarkedText, render_with_markers
from tfpipe.pretrained.chat.messages import Chat, Message

_CHATS_ENDING_IN: dict[str, list[Any]] = {
    "user": [PROBE_USER],
    "assistant": [PROBE_USER, PROBE_RESPONSE],
    "tool": [PROBE_USER, PROBE_CALL, PROBE_RESULT],
}


class TurnSyntax:
    """The text that a template writes between messages.

    Args:
        dialect: The template.
        tokens: The text of each token that the tokenizer adds to its model, special or not.
        model_stop_tokens: Those at which the model's configuration ends generation.
        has_tools: Whether this is for chats with tools, which some models render with another template.

    Attributes:
        token_pattern: Matches any of `tokens`.
        end_pattern: Matches any token that ends an assistant turn.
        stop_tokens: Those of them at which generation must stop. The rest also occur inside a response.
        openers: The text between the end of an assistant turn and the next content, by the role of that content.
    """

    def __init__(
        self, dialect: TemplateDialect, tokens: Collection[str], model_stop_tokens: Collection[str], *, has_tools: bool
    ) -> None:
        self._dialect, self._tools = dialect, PROBE_TOOLS if has_tools else None
        self.token_pattern = _compile_alternatives(tokens)
        self.get_generation_prompt = lru_cache(256)(self._find_generation_prompt)

        after_last = self._get_text_after([PROBE_USER, PROBE_RESPONSE], 1)
        before_user = self._get_text_after([PROBE_USER, PROBE_RESPONSE] * 3, 1)  # Tools may precede the last user.
        after_call = self._get_text_after([PROBE_USER, PROBE_CALL], 1)
        before_result = self._get_text_after([PROBE_USER, PROBE_CALL, PROBE_RESULT, PROBE_RESPONSE], 1)
        end_tokens = {*model_stop_tokens, *self._find_end_tokens(after_last, before_user)}
        call_tokens = self.token_pattern.findall(after_call)
        if end_tokens.isdisjoint(call_tokens):  # A call ends in a token of its own, or in the next turn's first.
            is_closed = self.token_pattern.search(after_last)
            last = call_tokens[-1:] if is_closed else self._match_token(before_result, len(after_call))
            end_tokens |= set(last) - set(self.token_pattern.findall(self._get_text_between_calls()))

        self.end_pattern = _compile_alternatives(end_tokens)
        inside_response = self._get_text_after([PROBE_USER, _add_reasoning(PROBE_RESPONSE)], 1, "reasoning")
        self.stop_tokens = end_tokens - set(self.token_pattern.findall(inside_response)) | {*model_stop_tokens}
        self.openers = {
            "user": self._get_opener(before_user, after_last),
            "tool": self._get_opener(before_result, after_call).partition(PROBE_NAME)[0].partition(PROBE_ID)[0],
        }

    def _find_end_tokens(self, after_last: str, before_user: str) -> list[str]:
        """Returns the tokens that end a response, from the text after the last one and after an earlier one."""
        last, earlier = self.token_pattern.findall(after_last), self.token_pattern.findall(before_user)
        if not last:  # As in GLM, where the token that opens the next turn is the one that the model stops at.
            return self._match_token(before_user, _get_common_prefix_length(after_last, before_user))
        prompt = self.get_generation_prompt("user", None)
        if prompt == self._get_text_after([PROBE_USER], 0):
            # The template ignores add_generation_prompt. If it always writes one, that follows a response too.
            shared_count = _get_common_prefix_length(last[::-1], self.token_pattern.findall(prompt)[::-1])
            if shared_count:
                return [last[-shared_count]]
        shared_count = _get_common_prefix_length(last, earlier)
        return [last[shared_count - 1]] if shared_count else [last[-1], *earlier[:1]]

    def _match_token(self, text: str, offset: int) -> list[str]:
        """Returns the token that is next in `text` from `offset`, if only whitespace precedes it."""
        match = self.token_pattern.match(text[offset:].lstrip())
        return [match[0]] if match else []

    def _get_opener(self, between: str, closer: str) -> str:
        """Returns the start of the next turn: the text `between` two contents, after its end token or else `closer`."""
        if end := self.end_pattern.search(between):
            return between[end.end() :].lstrip()
        tags = split_into_tags(between)
        return "".join(tags[_get_common_prefix_length(tags, split_into_tags(closer)) :]).lstrip()

    def _find_generation_prompt(self, role: str, system: str | None) -> str:
        """Returns what `add_generation_prompt=True` writes after the content of a last message with this role.

        `system` is the chat's system message, in which some templates look for a switch such as /no_think.
        """
        messages = _CHATS_ENDING_IN.get(role, [PROBE_USER])
        if system is not None:
            messages = [{"role": "system", "content": system}, *messages]
        prompt = self._get_text_after(messages, len(messages) - 1, add_generation_prompt=True)
        if not prompt and (role, system) != ("user", None):
            return self.get_generation_prompt(*(("user", None) if system is None else (role, None)))
        return prompt.rpartition(PROBE_ID)[2].rpartition(PROBE_NAME)[2]

    def _get_text_between_calls(self) -> str:
        """Returns the text between two calls of one message. A token that occurs there does not end the turn."""
        marked = self._render([PROBE_USER, PROBE_CALL | {"tool_calls": 2 * PROBE_CALL["tool_calls"]}])
        calls = [anchor for anchor in marked.anchors if anchor.part == "call"]
        return marked.text[calls[0].stop : calls[-1].start] if calls else ""

    def _render(self, messages: list[Any], **variables: Any) -> MarkedText:
        """Renders `messages` with markers. Returns an empty result if the template raises an Error."""
        try:
            return render_with_markers(self._dialect.render, Chat(messages, self._tools), **variables)
        except Error:
            return MarkedText("", [], [], [], [])

    def _get_text_after(self, messages: list[Any], index: int, part: str | None = None, **variables: Any) -> str:
        """Returns the template's text from the last part of message `index`, or from `part`, to the next one.

        It is empty if the template rejects the chat or omits that part.
        """
        marked = self._render(messages, **variables)
        anchors = [anchor for anchor in marked.anchors if anchor.message == index and part in (None, anchor.part)]
        if not anchors:
            return ""
        later = (anchor.start for anchor in marked.anchors if anchor.start > anchors[-1].start)
        return marked.text[anchors[-1].stop : next(later, None)]


def split_into_tags(text: str) -> list[str]:
    """Splits text into tags and single characters, so that <think> and </think> have nothing in common."""
    return re.findall(r"<[^<>\s]+>|.", text, re.DOTALL)


def _add_reasoning(message: Message) -> Message:
    return message | {"reasoning_content": "Probe reasoning", "thinking": "Probe reasoning"}


def _get_common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def _compile_alternatives(texts: Collection[str]) -> re.Pattern[str]:
    """Returns a regex that matches the longest of `texts`, and never matches if there are none."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)")
