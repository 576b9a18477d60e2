"""Parses the layouts of preference data into one prompt with two responses."""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import regex

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.strings import check_text
from tfpipe.pretrained.chat.messages import Chat, Message, normalize_chat, parse_chat, to_source_messages
from tfpipe.text.normalizing.normalizers import Normalizer, normalize_text

type Value = str | list[Any]  # A text, or unparsed messages.
type Record = Mapping[str, str]  # The JSON of each cell, by flag.

RESPONSE_FLAGS = ("chosen_field", "rejected_field")
EQUAL_RESPONSES = "the two responses (--chosen_field and --rejected_field) are equal."
_NO_PROMPT = "the two responses share no prompt. Name its field with --text_field or --messages_field."
_MESSAGES_IN_TEXT = re.compile(
    r'\s*(\[\s*)?\{.*"(role|from)"\s*:\s*"(user|human|assistant|gpt|model|function_call)"', re.S
)
# The last word with the whitespace before it. In a script without spaces, any character ends a word.
_LAST_WORD = regex.compile(r"(?r)\s*[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]*\Z")


def decode_cell(cell: str, flag: str) -> Value:
    """Returns the text or the messages in the JSON `cell`. A CSV file has messages as JSON inside a string."""
    value = _load_json(cell, flag)
    if isinstance(value, str) and flag != "text_field" and _MESSAGES_IN_TEXT.match(value):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str | list):
        return value
    return "" if value is None else [value] if isinstance(value, dict) else cell


def normalize_cell(cell: str, flag: str, normalizers: Sequence[Normalizer]) -> str:
    """Returns the JSON `cell` with its texts normalized. An invalid cell is unchanged, and is reported later."""
    try:
        value = decode_cell(cell, flag)
        if isinstance(value, str):
            return json.dumps(normalize_text(normalizers, value))
        return json.dumps(to_source_messages(normalize_chat(parse_chat(value), normalizers)))
    except Error:
        return cell


def parse_texts(record: Record) -> tuple[str, str, str]:
    """Returns the prompt and both responses. An implicit prompt is the words that both begin with."""
    texts = {}
    for flag, cell in record.items():
        if flag in ("text_field", *RESPONSE_FLAGS):
            if not isinstance(text := _decode_nonempty_cell(cell, flag), str):
                raise Error(f"--{flag} holds {quote_text(cell)}; expected a text, as in most rows.")
            check_text(text)
            texts[flag] = text
        elif _load_json(cell, flag):
            raise Error(f"--{flag.partition('[')[0]} holds {quote_text(cell)}, which needs --messages_field.")
    chosen, rejected = (texts[flag] for flag in RESPONSE_FLAGS)
    if chosen == rejected:
        raise Error(EQUAL_RESPONSES)
    if "text_field" in texts:
        return texts["text_field"], chosen, rejected
    prompt = _LAST_WORD.sub("", os.path.commonprefix([chosen, rejected]), 1)  # noqa: RUF071  # These are not paths.
    if not prompt.strip():
        raise Error(_NO_PROMPT)
    return prompt, chosen[len(prompt) :], rejected[len(prompt) :]


def parse_chats(record: Record) -> tuple[Chat, Chat]:
    """Returns the prompt with the chosen and with the rejected response. The messages of the prompt are context."""
    chosen, rejected = (_parse_messages(record, flag, "assistant") for flag in RESPONSE_FLAGS)
    if chosen == rejected:
        raise Error(EQUAL_RESPONSES)
    prompt_flag = next((flag for flag in ("text_field", "messages_field") if flag in record), None)
    prompt = _parse_messages(record, prompt_flag, "user") if prompt_flag else []
    if not prompt or chosen[0]["role"] != "assistant":  # Both are whole chats, or continue the prompt.
        message_pairs = enumerate(zip(chosen[:-1], rejected[:-1], strict=False))
        shared_count = next((i for i, (a, b) in message_pairs if a != b), min(len(chosen), len(rejected)) - 1)
        prompt = _merge_prompts(prompt, chosen[:shared_count], prompt_flag)
        chosen, rejected = chosen[shared_count:], rejected[shared_count:]
    for flag, response in zip(RESPONSE_FLAGS, (chosen, rejected), strict=True):
        if (role := response[0]["role"]) != "assistant":
            raise Error(f"--{flag} continues the prompt with a {role} message; expected the assistant's.")
    context = {
        parameter: _load_json(record.get(flag, ""), flag) or None
        for parameter, flag in (
            ("tools", "tools_field"),
            ("functions", "tools_field[older]"),
            ("system", "system_field"),
        )
    }
    return parse_chat(prompt, completion=chosen, **context), parse_chat(prompt, completion=rejected, **context)


def _merge_prompts(explicit: list[Message], shared: list[Message], flag: str | None) -> list[Message]:
    """Returns the prompt, given the messages of its own field and those that both responses begin with."""
    if not explicit and not shared:
        raise Error(_NO_PROMPT)
    contents = [str(message.get("content")).strip() for message in shared]
    if all(str(message.get("content")).strip() in contents for message in explicit):
        return shared
    if shared and explicit[-1]["role"] == "user":
        content = quote_text(explicit[-1]["content"])
        raise Error(f"the responses begin with another prompt than {content}. To use theirs, omit --{flag}.")
    return explicit + shared


def _parse_messages(record: Record, flag: str, role_of_text: str) -> list[Message]:
    value = _decode_nonempty_cell(record[flag], flag)
    try:
        return to_source_messages(
            parse_chat([{"role": role_of_text, "content": value}] if isinstance(value, str) else value)
        )
    except Error as error:
        raise Error(f"in --{flag}, {error}") from None


def _decode_nonempty_cell(cell: str, flag: str) -> Value:
    value = decode_cell(cell, flag)
    if not (value.strip() if isinstance(value, str) else value):
        raise Error(f"the field of --{flag} is empty.")
    return value


def _load_json(cell: str, flag: str) -> Any:
    try:
        return json.loads(cell) if cell else None
    except (ValueError, RecursionError) as error:
        raise Error(f"--{flag.partition('[')[0]} is not valid JSON ({error}): {quote_text(cell)}.") from None
