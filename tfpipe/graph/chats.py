"""Encodes chats that are not in the dataset."""

import json
from collections.abc import Mapping
from typing import Any

from tfpipe.core.errors import Error
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import as_list
from tfpipe.pretrained.chat.messages import Chat, normalize_chat, parse_chat
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import CONTENT_SPANS, EXCHANGE_STARTS, RESPONSE_SPANS, TOKENS
from tfpipe.targets.feature_converter import FeatureConverter


def encode_new_chats(dataset: StoredDataset, chats: Any, tools: Any, converter: FeatureConverter) -> dict[str, Ragged]:
    """Returns the fields that `converter` needs, by name.

    For a language model, each chat ends in a generation prompt.

    Args:
        chats: Each is the text of a user message, a list of messages, or a dict with "messages" and optionally
            "tools" and "system".
        tools: The default tools, for chats that specify none.
    """
    parsed = []
    for index, chat in enumerate(as_list(chats)):
        try:
            parsed.append(normalize_chat(_parse_new_chat(chat, tools), dataset.encoder.normalizers))
        except Error as error:
            raise Error(f"texts[{index}]: {error}") from None
    is_prompt = RESPONSE_SPANS in converter.fields
    encoded = dataset.chat_encoder.encode_prompts(parsed) if is_prompt else dataset.chat_encoder.encode(parsed)
    if encoded.errors:
        index = min(encoded.errors)
        raise Error(f"texts[{index}]: {encoded.errors[index]}")
    if not is_prompt:
        return {TOKENS.name: encoded.ids}
    if parsed:
        lengths = encoded.compute_minimum_lengths()
        converter.check_truncation(int(lengths.max()), f"texts[{lengths.argmax()}]")
    fields = {
        TOKENS: encoded.ids,
        RESPONSE_SPANS: encoded.responses,
        EXCHANGE_STARTS: encoded.exchanges,
        CONTENT_SPANS: encoded.contents,
    }
    return {field.name: rows for field, rows in fields.items()}


def _parse_new_chat(chat: Any, tools: Any) -> Chat:
    if isinstance(chat, str):
        chat = [{"role": "user", "content": chat}]
    record = chat if isinstance(chat, Mapping) else {"messages": chat}
    if "messages" not in record:
        raise Error(f'expected a str, a list of messages, or a dict with "messages"; got {chat!r:.80}.')
    values = [record["messages"], tools if record.get("tools") is None else record["tools"], record.get("system")]
    try:  # A JSON round trip leaves only the types that a build reads.
        messages, tools, system = json.loads(json.dumps(values, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise Error(f"a chat and its tools must hold only JSON values ({error}).") from None
    if not messages:
        raise Error("the chat has no messages.")
    return parse_chat(messages, tools=tools, system=system)
