"""Parses a chat, in any of the usual layouts, into the messages that a chat template takes."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.normalizing.normalizers import Normalizer, normalize_text

MAX_MESSAGES = 20_000
DROPPABLE_PARTS = ("tools", "tool_calls", "system", "reasoning")  # What --allow_dropped can list.

type Message = dict[str, Any]

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")}
_ROLES |= {"human": "user", "gpt": "assistant", "model": "assistant", "function_call": "assistant"}
_ROLES |= {"observation": "tool", "function": "tool", "ipython": "tool"}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_MESSAGE_LIST_START = re.compile(r'\s*\[\s*\{\s*"(role|from|content)"')
_WEIGHT_KEYS = ("weight", "loss_weight", "train")
_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("reasoning", "thinking")
_CALL_PARTS = ("tool_call", "tool_use", "function_call")


class Chat(NamedTuple):
    """A parsed chat.

    Attributes:
        messages: Each has a "role" of system, developer, user, assistant or tool, and no value that is None.
        tools: The definitions of the tools, or None if there are none.
        context_indexes: The indices of the messages that are not trained on even if they are the assistant's.
        is_plain: Whether the chat is nothing but roles and non-empty texts.
    """

    messages: list[Message]
    tools: list[Any] | None = None
    context_indices: tuple[int, ...] = ()
    is_plain: bool = False


def parse_chat(
    messages: Any, *, completion: Any = None, tools: Any = None, functions: Any = None, system: Any = None
) -> Chat:
    """Parses the JSON values of one record.

    Args:
        messages: A list of messages, or its JSON. With a `completion`, it may also be the text of a user message.
        completion: Further messages, or the text of a response. Then only these are trained on.
        tools: A list of tool definitions, or its JSON.
        functions: The same in OpenAI's older layout, without the key "function" around each.
        system: The text of a system message to put first.

    Raises:
        Error: The record is not a valid chat. The message is worded to follow a file name and a row number.
    """
    entries = _parse_list(messages, "the chat", "user" if completion is not None else None)
    prompt_length = 0
    if completion is not None:
        prompt_length, entries = len(entries), entries + _parse_list(completion, "the completion", "assistant")
    if len(entries) > MAX_MESSAGES:
        raise Error(f"the chat has {len(entries):,} messages; the limit is {MAX_MESSAGES:,}.")

    parsed: list[Message] = []
    context_indexes: list[int] = []
    is_plain = True
    for index, entry in enumerate(entries):
        if _is_plain_message(entry):
            weight, results = 1.0, [entry]
        else:
            try:
                weight, results = _parse_message(entry)
            except Error as error:
                raise Error(f"message {index + 1} of the chat {error}") from None
            is_plain = is_plain and all(map(_is_plain_message, results))
        if not weight or index < prompt_length:
            context_indexes += range(len(parsed), len(parsed) + len(results))
        parsed += results

    if system is not None and (first := _parse_system(system)) and first != parsed[:1]:
        parsed, context_indexes = first + parsed, [index + 1 for index in context_indexes]
    tools = _parse_tools(tools)
    if tools is None and functions is not None:
        tools = [{"type": "function", "function": function} for function in _parse_tools(functions) or ()] or None
    return Chat(parsed, tools, tuple(context_indexes), is_plain and tools is None)


def get_first_prompt(chat: Chat) -> str:
    """Returns the content of the first user message or, if there is none, of the first message."""
    first = next((message for message in chat.messages if message["role"] == "user"), None)
    return str((first or next(iter(chat.messages), {})).get("content", ""))


def join_by_role(chat: Chat) -> tuple[str, str, str]:
    """Returns three texts: the system messages and tools, the user's messages and tool results, and the assistant's."""
    system, user, assistant = [_flatten_text(chat.tools or [])], list[str](), list[str]()
    parts_by_role = {"system": system, "developer": system, "user": user, "tool": user, "assistant": assistant}
    for message in chat.messages:
        calls = [[x.get("name"), x.get("arguments")] for x in map(get_function, message.get("tool_calls", ()))]
        values = [*(message.get(key) for key in (*REASONING_KEYS, "content")), *calls]
        parts_by_role[message["role"]] += map(_flatten_text, filter(None, values))
    return "\n".join(system), "\n".join(user), "\n".join(assistant)


def _flatten_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_source_messages(chat: Chat) -> list[Message]:
    """Returns messages that `parse_chat` turns into those of `chat`, with the same ones as context."""
    context_indexes = set(chat.context_indices)
    return [message | {"weight": 0} if i in context_indexes else message for i, message in enumerate(chat.messages)]


def normalize_chat(chat: Chat, normalizers: Sequence[Normalizer]) -> Chat:
    """Applies `normalizers` to each content and each reasoning."""
    keys = ("content", *REASONING_KEYS)
    messages = [
        message | {key: normalize_text(normalizers, message[key]) for key in keys if isinstance(message.get(key), str)}
        for message in chat.messages
    ]
    return chat._replace(messages=messages, is_plain=chat.is_plain and all(map(_is_plain_message, messages)))


def get_function(call_or_tool: dict[str, Any]) -> dict[str, Any]:
    """Returns the object that has the name: OpenAI's layout nests it under "function", and others do not."""
    function = call_or_tool.get("function")
    return function if isinstance(function, dict) else call_or_tool


def replace_function(call_or_tool: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """Returns a copy in which the object that `get_function` finds has the `changes`."""
    function = get_function(call_or_tool)
    return function | changes if function is call_or_tool else call_or_tool | {"function": function | changes}


def _is_plain_message(entry: Any) -> bool:
    """Returns whether `entry` has only a user, assistant or system role and a str content that is not whitespace."""
    if type(entry) is not dict or len(entry) != 2:
        return False
    role, content = entry.get("role"), entry.get("content")
    return role in ("user", "assistant", "system") and type(content) is str and content != "" and not content.isspace()


def _parse_json(text: str, subject: str) -> Any:
    """Parses `text`. `subject` starts the error message and includes its verb, as in "the tools are"."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{subject} not valid JSON ({error}): {quote_text(text)}.") from None


def _parse_list(value: Any, subject: str, role_of_text: str | None) -> list[Any]:
    """Returns a list of unparsed messages. A CSV cell has it as JSON in a string."""
    if isinstance(value, str):
        if role_of_text and not _MESSAGE_LIST_START.match(value):
            return [{"role": role_of_text, "content": value}]
        value = _parse_json(value, f"{subject} must be a list of messages, but is a string that is")
    if isinstance(value, dict) and role_of_text:
        return [value]
    if not isinstance(value, list):
        raise Error(f"{subject} must be a list of messages; got {quote_text(json.dumps(value, ensure_ascii=False))}.")
    return value


def _parse_system(system: Any) -> list[Message]:
    if not isinstance(system, str | list):
        raise Error(f"the system message must be text; got {quote_text(json.dumps(system))}. See --system_field.")
    [message] = _parse_message({"role": "system", "content": system})[1]
    return [message] if message["content"].strip() else []


def _parse_tools(tools: Any) -> list[Any] | None:
    if isinstance(tools, str):
        tools = _parse_json(tools, "the tools are") if tools.strip() else None
    if tools is None:
        return None
    if isinstance(tools, list):
        tools = [_parse_json(tool, "a tool is") if isinstance(tool, str) else tool for tool in tools]
        if all(isinstance(tool, dict) for tool in tools):
            return tools or None
    raise Error(
        f"the tools must be a list of objects, or its JSON; got {quote_text(json.dumps(tools))}. See --tools_field."
    )


def _parse_message(entry: Any) -> tuple[float, list[Message]]:
    """Returns the weight of a message, and the message. Tool results among its parts become messages before it."""
    if not isinstance(entry, dict):
        raise Error(f"must be an object with a role and a content; got {quote_text(json.dumps(entry))}.")
    message = {key: value for key, value in entry.items() if value is not None}  # As transformers does.
    weight = _pop_weight(message)
    source_role = str(message.pop("role" if "role" in message else "from", "")).strip().lower()
    if source_role not in _ROLES:
        problem = f"the unknown role {quote_text(source_role)}" if source_role else "no role"
        raise Error(f"has {problem}. The roles are {', '.join(_ROLES)}.")
    if "content" not in message and "value" in message:
        message["content"] = message.pop("value")
    message = {"role": _ROLES[source_role], **message}

    calls = message.pop("content", None) if source_role == "function_call" else message.pop("function_call", None)
    if calls is not None:
        message["tool_calls"] = _parse_calls(calls, wrap=True)
    elif "tool_calls" in message:
        message["tool_calls"] = _parse_calls(message["tool_calls"], wrap=False)
    tool_results = _unpack_parts(message) if _has_parts(message) else []
    # Templates read the reasoning under one of two keys, and transformers sets both.
    if reasonings := [message[key] for key in REASONING_KEYS if key in message]:
        reasoning = next(filter(None, reasonings), "")
        if not isinstance(reasoning, str):
            raise Error(f"has the reasoning {quote_text(json.dumps(reasoning))}; expected text.")
        message = {"thinking": None, **message, "reasoning_content": reasoning}
        message["thinking"] = message["thinking"] or reasoning
    if tool_results and not message.get("content"):
        return weight, tool_results
    _normalize_content(message, weight)
    return weight, [*tool_results, message]


def _pop_weight(message: Message) -> float:
    weights = [message.pop(key) for key in _WEIGHT_KEYS if key in message]
    for weight in weights:
        if weight not in (0, 1):
            raise Error(f"has the weight {quote_text(json.dumps(weight))}; expected 0 or 1.")
    return min(weights, default=1)


def _normalize_content(message: Message, weight: float) -> None:
    """Sets a missing optional content to "" and converts a number to text, in place. Raises if it is invalid."""
    role = message["role"]
    if role in ("system", "developer", "tool"):
        message.setdefault("content", "")
    content = message.get("content", "")
    if role == "tool":  # A result may be any JSON value.
        return
    if isinstance(content, int | float) and not isinstance(content, bool):
        content = message["content"] = str(content)
    if not isinstance(content, str):
        raise Error(f"({role}) has the content {quote_text(json.dumps(content))}; expected text or a list of parts.")
    may_be_empty = not weight or message.get("tool_calls") or message.get("reasoning_content")
    if not content.strip() and (role == "user" or (role == "assistant" and not may_be_empty)):
        raise Error(f"({role}) has no content.")


def _parse_calls(calls: Any, *, wrap: bool) -> list[dict[str, Any]]:
    """Parses one call or a list of them. With `wrap`, each gets OpenAI's layout."""
    if isinstance(calls, str):
        calls = _parse_json(calls, "has a tool call that is") if calls.strip() else []
    parsed = []
    for call in calls if isinstance(calls, list) else [calls]:
        if not isinstance(call, dict) or not isinstance(get_function(call).get("name"), str):
            raise Error(f"has a tool call without a name: {quote_text(json.dumps(call))}.")
        if isinstance(arguments := get_function(call).get("arguments"), str):
            subject = "has a tool call whose arguments are"
            call = replace_function(call, arguments=_parse_json(arguments, subject) if arguments.strip() else {})
        if wrap and get_function(call) is call:
            function = {key: value for key, value in call.items() if key not in ("id", "type")}
            call = ({"id": call["id"]} if "id" in call else {}) | {"type": "function", "function": function}
        parsed.append(call)
    return parsed


def _has_parts(message: Message) -> bool:
    """Returns whether the content of `message` is a list of parts, rather than text or a tool's JSON result."""
    content = message.get("content")
    if not isinstance(content, list):
        return False
    # A tool's result can be a list of anything, even of objects with a "type".
    part_types = (*_TEXT_PARTS, "image", "image_url", "audio", "input_audio")
    is_part = (isinstance(part, dict) and part.get("type") in part_types for part in content)
    return message["role"] != "tool" or (bool(content) and all(is_part))


def _unpack_parts(message: Message) -> list[Message]:
    """Moves each part of the content to its own key of `message`. Returns the tool results, as messages."""
    texts, reasonings, calls, tool_results = [], [], [], []
    for part in message.pop("content"):
        part = part if isinstance(part, dict) else {"type": "text", "text": part}
        part_type = part.get("type", "text")
        if part_type in _TEXT_PARTS:
            texts.append(_get_part_text(part))
        elif part_type in _REASONING_PARTS:
            reasonings.append(_get_part_text(part))
        elif part_type in _CALL_PARTS:
            call = {"arguments" if key == "input" else key: value for key, value in part.items()}
            calls += _parse_calls(part.get("value") or part.get(part_type) or call, wrap=True)
        elif part_type == "tool_result":
            result = {"role": "tool", "tool_call_id": part.get("tool_use_id"), "content": part.get("content")}
            tool_results += _parse_message(result)[1]
        else:
            raise Error(
                f"has a part of the type {quote_text(str(part_type))}. Only text, reasoning and tools can be built."
            )
    if texts or not calls:
        message["content"] = "".join(texts)
    if reasonings:
        message["reasoning_content"] = "".join(reasonings)
    if calls:
        message["tool_calls"] = message.get("tool_calls", []) + calls
    return tool_results


def _get_part_text(part: dict[str, Any]) -> str:
    for key in ("text", "value", *_REASONING_PARTS):
        if isinstance(part.get(key), str):
            return part[key]
    raise Error(f"has a part without text: {quote_text(json.dumps(part))}.")
