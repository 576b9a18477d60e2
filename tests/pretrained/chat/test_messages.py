import json

import pytest

from tfpipe import Error
from tfpipe.pretrained.chat.messages import MAX_MESSAGES, parse_chat, to_source_messages

USER, RESPONSE = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
FUNCTION = {"name": "add", "arguments": {"a": 1, "b": 2.0}}
CALL = {"role": "assistant", "tool_calls": [{"type": "function", "function": FUNCTION}]}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"from": "Human", "value": "Hi"}, USER),
        ({"role": "user", "content": "Hi", "name": None}, USER),
        ({"role": "user", "content": "Hi", "name": "Ada", "mood": [1]}, USER | {"name": "Ada", "mood": [1]}),
        ({"role": "user", "content": [{"type": "text", "text": "H"}, {"type": "text", "value": "i"}]}, USER),
        ({"role": "system", "content": ""}, {"role": "system", "content": ""}),
        ({"role": "system", "content": None}, {"role": "system", "content": ""}),
        ({"role": "assistant", "content": 42}, {"role": "assistant", "content": "42"}),
        ({"from": "function_call", "value": json.dumps(FUNCTION)}, CALL),
        ({"from": "function_call", "value": json.dumps([FUNCTION])}, CALL),
        ({"role": "assistant", "content": None, "function_call": FUNCTION}, CALL),
        ({"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(FUNCTION)}]}, CALL),
        ({"role": "assistant", "content": [{"type": "tool_use", "name": "add", "input": {"a": 1, "b": 2.0}}]}, CALL),
        (
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2.0}'}}],
            },
            CALL,
        ),
        ({"from": "observation", "value": "3"}, {"role": "tool", "content": "3"}),
        ({"role": "tool", "content": [{"type": "cat"}]}, {"role": "tool", "content": [{"type": "cat"}]}),
        (
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": "3"}]},
            {"role": "tool", "tool_call_id": "x", "content": "3"},
        ),
        (
            {
                "role": "assistant",
                "content": [{"type": "reasoning", "value": "Hm"}, {"type": "text", "value": "Hello"}],
            },
            RESPONSE | {"reasoning_content": "Hm", "thinking": "Hm"},
        ),
        (
            RESPONSE | {"reasoning_content": "", "reasoning": "Hm"},
            RESPONSE | {"reasoning_content": "Hm", "thinking": "Hm", "reasoning": "Hm"},
        ),
        (RESPONSE | {"thinking": "Hm"}, RESPONSE | {"reasoning_content": "Hm", "thinking": "Hm"}),
    ],
)
def test_parse_chat_message_layouts(message, expected):
    assert parse_chat([message]).messages == [expected]


def test_parse_chat_weight_zero_is_context():
    chat = parse_chat([USER, RESPONSE | {"weight": 0}, USER, RESPONSE | {"loss_weight": 1.0}], system="Be kind.")
    assert chat.context_indices == (2,)
    assert chat.messages == [{"role": "system", "content": "Be kind."}, USER, RESPONSE, USER, RESPONSE]
    assert parse_chat(to_source_messages(chat)) == chat


@pytest.mark.parametrize("completion", [[RESPONSE], RESPONSE, "Hello", json.dumps([RESPONSE], indent=2)])
def test_parse_chat_prompt_is_context(completion):
    chat = parse_chat([USER, RESPONSE, USER], completion=completion)
    assert chat.messages == [USER, RESPONSE, USER, RESPONSE]
    assert chat.context_indices == (0, 1, 2)


def test_parse_chat_functions_become_tools():
    assert parse_chat([USER], functions=[FUNCTION]).tools == [{"type": "function", "function": FUNCTION}]


def test_parse_chat_system_field_equal_to_first_message_is_not_repeated():
    system = {"role": "system", "content": "Be kind."}
    assert parse_chat([system, USER], system="Be kind.").messages == [system, USER]
    assert parse_chat([USER], system="").messages == [USER]


@pytest.mark.parametrize(
    ("tools", "expected"),
    [([FUNCTION], [FUNCTION]), (json.dumps([FUNCTION]), [FUNCTION]), ("[]", None), ("", None), (None, None)],
)
def test_parse_chat_tools(tools, expected):
    assert parse_chat([USER], tools=tools).tools == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"messages": [USER, {"role": "bot", "content": "b"}]}, "message 2 of the chat has the unknown role 'bot'"),
        ({"messages": [{"content": "a"}]}, "message 1 of the chat has no role"),
        ({"messages": [{"role": ["user"], "content": "a"}]}, "unknown role"),
        ({"messages": [USER, RESPONSE | {"content": " \n"}]}, r"message 2 of the chat \(assistant\) has no content"),
        ({"messages": [USER | {"content": [{"type": "image_url"}]}]}, "part of the type 'image_url'"),
        ({"messages": [USER | {"content": {"a": 1}}]}, "expected text or a list of parts"),
        ({"messages": [RESPONSE | {"weight": 0.5}]}, "weight '0.5'; expected 0 or 1"),
        ({"messages": [{"from": "function_call", "value": "{oops"}]}, "tool call that is not valid JSON"),
        ({"messages": [RESPONSE | {"tool_calls": [{"function": {}}]}]}, "tool call without a name"),
        ({"messages": [RESPONSE | {"reasoning": {"a": 1}}]}, "has the reasoning .*; expected text"),
        ({"messages": ["Hi"]}, "must be an object"),
        ({"messages": "Hi"}, "must be a list of messages"),
        ({"messages": [USER], "tools": "hammer"}, "tools are not valid JSON"),
        ({"messages": [USER], "tools": {"a": 1}}, "--tools_field"),
        ({"messages": [USER], "system": 3}, "--system_field"),
        ({"messages": [USER] * (MAX_MESSAGES + 1)}, "20,001 messages; the limit is 20,000"),
    ],
)
def test_parse_chat_invalid_raises(values, message):
    with pytest.raises(Error, match=message):
        parse_chat(**values)
