"""Gives a template its input in the form that it needs. Almost all take the standard form, and get that unchanged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, Self

from tfpipe.core.errors import Error
from tfpipe.pretrained.chat.messages import Chat, Message, get_function, replace_function
from tfpipe.pretrained.chat.template import ChatTemplate, to_json

PROBE_NAME, PROBE_ID = "probe_function", "probe1234"  # Mistral's templates need an id of nine characters.
PROBE_USER = {"role": "user", "content": "Probe question"}
PROBE_RESPONSE = {"role": "assistant", "content": "Probe response"}
PROBE_RESULT = {"role": "tool", "content": "Probe result", "name": PROBE_NAME, "tool_call_id": PROBE_ID}
PROBE_CALL: Message = {
    "role": "assistant",
    "tool_calls": [{"id": PROBE_ID, "type": "function", "function": {"name": PROBE_NAME, "arguments": {"x": "y"}}}],
}
_PROBE_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}
_PROBE_FUNCTION = {"name": PROBE_NAME, "description": "Probe description", "parameters": _PROBE_PARAMETERS}
PROBE_TOOLS = [{"type": "function", "function": _PROBE_FUNCTION}]


@dataclass(frozen=True)
class TemplateDialect:
    """A template, and how its input differs from the output of `parse_chat`.

    Attributes:
        content_as_parts: Each text is a list of one part, as the templates of some vision models need.
        empty_content: The value that replaces a missing content in a message with tool calls.
        arguments_as_json: The arguments of a call are a JSON string.
        results_as_json: A tool result that is not a string is serialized as JSON.
        nested_tools: A tool's definition is under "function".
    """

    template: ChatTemplate
    content_as_parts: bool = False
    empty_content: Literal["unchanged", "", None] = "unchanged"
    arguments_as_json: bool = False
    results_as_json: bool = False
    nested_tools: bool = False

    @classmethod
    def detect(cls, template: ChatTemplate) -> Self:
        """Returns the dialect with the fewest adaptations in which the template renders the probe chats' contents."""
        dialect = cls(template)
        candidates = (dialect, replace(dialect, content_as_parts=True))
        dialect = _find_dialect(candidates, "Probe response", [PROBE_USER, PROBE_RESPONSE]) or dialect
        dialect = _find_dialect(dialect._iter_call_variants(), PROBE_NAME, [PROBE_USER, PROBE_CALL]) or dialect
        results = ([PROBE_USER, PROBE_CALL, PROBE_RESULT | {"content": x}] for x in ({"probe": 271828}, [271828]))
        dialect = replace(dialect, results_as_json=not all(dialect._renders_text("271828", chat) for chat in results))
        candidates = (dialect, replace(dialect, nested_tools=True))
        return _find_dialect(candidates, PROBE_NAME, [PROBE_USER], [_PROBE_FUNCTION]) or dialect

    def _iter_call_variants(self) -> Iterator[Self]:
        """Yields a copy for each combination of `arguments_as_json` and `empty_content`."""
        contents: tuple[Literal["unchanged", "", None], ...] = ("unchanged", "", None)
        for arguments_as_json, empty_content in product((False, True), contents):
            yield replace(self, arguments_as_json=arguments_as_json, empty_content=empty_content)

    def _renders_text(self, text: str, messages: list[Any], tools: Any = None) -> bool:
        try:
            return text in self.render(messages, tools)
        except Error:
            return False

    def adapt_results(self, chat: Chat) -> Chat:
        """Returns the chat with each tool result as text, if the template needs that. Only text can be marked."""
        if not self.results_as_json:
            return chat
        messages = [
            message | {"content": to_json(message["content"])}
            if message["role"] == "tool" and not isinstance(message["content"], str)
            else message
            for message in chat.messages
        ]
        return chat._replace(messages=messages)

    def render(self, messages: list[Message], tools: list[Any] | None = None, **variables: Any) -> str:
        """Returns the text of a chat; see `ChatTemplate.render`."""
        return self.template.render(*self.adapt(messages, tools), **variables)

    def adapt(self, messages: list[Message], tools: list[Any] | None) -> tuple[list[Message], list[Any] | None]:
        """Returns the messages and the tools in the form that the template needs."""
        if tools and self.nested_tools:
            tools = [{"type": "function", "function": tool} if get_function(tool) is tool else tool for tool in tools]
        if self.content_as_parts or self.arguments_as_json or self.empty_content != "unchanged":
            messages = list(map(self._adapt_message, messages))
        return messages, tools

    def _adapt_message(self, message: Message) -> Message:
        message, calls = dict(message), message.get("tool_calls")
        if calls and self.empty_content != "unchanged" and not message.get("content"):
            message["content"] = self.empty_content
        if calls and self.arguments_as_json:
            message["tool_calls"] = [
                replace_function(call, arguments=to_json(get_function(call).get("arguments"))) for call in calls
            ]
        if self.content_as_parts and not isinstance(message.get("content"), list | dict | None):
            message["content"] = [{"type": "text", "text": message["content"]}]
        return message


def _find_dialect[T: TemplateDialect](
    candidates: Iterable[T], text: str, messages: list[Any], tools: Any = None
) -> T | None:
    """Returns the first of `candidates` whose rendering of the chat contains `text`."""
    return next((dialect for dialect in candidates if dialect._renders_text(text, messages, tools)), None)
