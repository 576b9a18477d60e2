"""The chat templates of the trl package, a tokenizer for each, and model-written chats to compare them on."""

import re
from importlib.metadata import distribution
from pathlib import Path

from tests.pretrained.support import make_added_token, make_byte_level_config, write_model

# The tokens at which the published models stop generating, from their model cards and generation_config.json.
STOP_TOKENS = (
    *("</s>", "<|im_end|>", "<|eot_id|>", "<|END_OF_TURN_TOKEN|>", "<｜end▁of▁sentence｜>", "<end_of_turn>", "<turn|>"),
    *("<|tool_response>", "<|return|>", "<|call|>", "<|eot|>", "<end_of_utterance>", "<|content_model_end_sampling|>"),
    "</assistant>",
)
_SPECIAL_TOKEN = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|</assistant>|<sop>|\[gMASK\]"
)
_ADDED_TOKENS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


def make_call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def make_tool(name, description, parameter):
    properties = {parameter: {"type": "string", "description": f"The {parameter}"}}
    parameters = {"type": "object", "properties": properties, "required": [parameter]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def make_message(role, content=None, **keys):
    return {"role": role, **({} if content is None else {"content": content}), **keys}


TOOLS = [make_tool("get_weather", "Gives the weather", "city"), make_tool("get_time", "Gives the time", "zone")]
_QUESTION, _ANSWER = make_message("user", "What is 2 + 2, s'il te plaît?"), make_message("assistant", 'It is "4".')
_FOLLOW_UP, _SECOND_ANSWER = make_message("user", "And 猫 + 1?\n"), make_message("assistant", "No\nnumber.")
_WEATHER_QUESTION = make_message("user", "Is it cold in Oslo?")
_CALL = make_message("assistant", "", tool_calls=[make_call("call12345", "get_weather", city="Oslo")])
_RESULT = make_message("tool", '{"celsius": -3}', name="get_weather", tool_call_id="call12345")
_TWO_CALLS = [*_CALL["tool_calls"], make_call("call67890", "get_time", zone="CET")]
_SECOND_RESULT = make_message("tool", "noon", name="get_time", tool_call_id="call67890")
CHATS = {
    "plain": ([_QUESTION, _ANSWER], None),
    "multi-turn": ([_QUESTION, _ANSWER, _FOLLOW_UP, _SECOND_ANSWER], None),
    "system": ([make_message("system", "Be brief."), _QUESTION, _ANSWER, _FOLLOW_UP, _SECOND_ANSWER], None),
    "reasoning": (
        [
            *(_QUESTION, _ANSWER | {"reasoning_content": "Add them."}),
            *(_FOLLOW_UP, _SECOND_ANSWER | {"reasoning_content": "A cat is no number."}),
        ],
        None,
    ),
    "inline reasoning": ([_QUESTION, make_message("assistant", "<think>\nAdd them.\n</think>\n\nFour.")], None),
    "tool call": ([_WEATHER_QUESTION, _CALL], TOOLS),
    "tool result": ([make_message("system", "Use tools."), _WEATHER_QUESTION, _CALL, _RESULT, _ANSWER], TOOLS),
    "parallel calls": (
        [
            *(_QUESTION, _ANSWER, _WEATHER_QUESTION),
            make_message("assistant", tool_calls=_TWO_CALLS, reasoning_content="Ask for both."),
            *(_RESULT, _SECOND_RESULT, _SECOND_ANSWER),
        ],
        TOOLS,
    ),
}
_SYSTEM, _TAGGED = make_message("system", "Be brief."), make_message("user", "<doc>Text</doc> What is it?", name="Ada")
# The system message with earlier exchanges, the last exchange, and the tools.
EXCHANGES = {
    "plain": ([_SYSTEM, _QUESTION, _ANSWER, _WEATHER_QUESTION, _ANSWER], [_FOLLOW_UP, _SECOND_ANSWER], None),
    "tags": ([_SYSTEM, _TAGGED, _ANSWER], [_TAGGED | {"content": "<q>Why?</q>"}, _SECOND_ANSWER], None),
    "tools": ([_SYSTEM, _WEATHER_QUESTION, _CALL, _RESULT, _ANSWER], [_WEATHER_QUESTION, _CALL], TOOLS),
    "tools, without system": ([_QUESTION, _ANSWER], [_WEATHER_QUESTION, _CALL], TOOLS),
}


def list_templates():
    """Returns the path of each template, by name. trl lacks its dependencies here, so it is not imported."""
    directory = Path(distribution("trl").locate_file("trl/chat_templates"))
    return {path.stem: path for path in sorted(directory.glob("*.jinja"))}


def write_model_for_template(directory, source):
    """Writes a byte-level model whose special tokens are those that the template writes. Its END is always </s>."""
    tokenizer = make_byte_level_config()
    special_tokens = sorted({"<s>", "</s>", *_SPECIAL_TOKEN.findall(source)})
    added = [
        *map(make_added_token, special_tokens),
        *(make_added_token(token, special=False) for token in _ADDED_TOKENS),
    ]
    first_id = len(tokenizer["model"]["vocab"])
    tokenizer["added_tokens"] = [token | {"id": i} for i, token in enumerate(added, first_id)]
    return write_model(directory, tokenizer, bos_token="<s>", eos_token="</s>", chat_template=source)
