"""Compares every chat template in the trl package with transformers. docs/chats.md explains each exception."""

import json
import re
from collections import Counter

import pytest

from tests.pretrained.chat.published import CHATS, EXCHANGES, STOP_TOKENS, list_templates, write_model_for_template
from tfpipe.pretrained.chat.encoder import ChatEncoder
from tfpipe.pretrained.chat.messages import DROPPABLE_PARTS, parse_chat
from tfpipe.pretrained.model import PretrainedModel

pytestmark = pytest.mark.beside

# These take another form of input than the chats have. transformers is given that form, since it would fail otherwise.
NEEDS_PARTS = re.compile(r"idefics|llava_next|smolvlm(_training)?$")
NEEDS_JSON_ARGUMENTS = re.compile(r"deepseek_r1_distill|deepseekv3_v3|deepseekv3(_v[2456])?$")
NEEDS_NULL_CONTENT = re.compile(r"(deepseek_r1_distill(_v2)?|deepseekv3_v3)$")
NEEDS_EMPTY_CONTENT = re.compile(r"qwen3_v2|deepseekv3(_v[2456])?$")
NUMBERS_CALLS = re.compile(r"deepseek_r1_distill|deepseekv3")  # Some write the first call of a chat differently.
WRITES_NO_STOP_TOKEN = re.compile(r"glm(?!.*_training)")


class Comparison:
    """One template in tfpipe and in transformers."""

    def __init__(self, name, directory, source):
        from transformers import PreTrainedTokenizerFast

        self.name, self.has_blocks = name, "endgeneration" in source
        model = PretrainedModel.load(write_model_for_template(directory, source))
        self.tokenizer, self.oracle = model.tokenizer, PreTrainedTokenizerFast.from_pretrained(directory)
        self.encoder = ChatEncoder(model.chat, model.tokenizer, allow_dropped=DROPPABLE_PARTS)
        self.stop_pattern = re.compile("|".join(map(re.escape, [*STOP_TOKENS, *["<|end|>"] * name.startswith("phi")])))

    def apply_oracle(self, messages, tools, **options):
        """Returns None if transformers refuses the chat."""
        from transformers.utils.chat_template_utils import render_jinja_template

        adapted = [self._adapt(message) for message in messages]
        try:
            if not any(message.get("content", "") is None for message in adapted):
                return self.oracle.apply_chat_template(adapted, tools=tools, **options)
            # apply_chat_template would remove the null content.
            [text], _ = render_jinja_template(
                [adapted], tools, chat_template=self.oracle.chat_template, **self.oracle.special_tokens_map, **options
            )
        except Exception:
            return None
        return self.oracle(text, add_special_tokens=False)

    def _adapt(self, message):
        message = dict(message)
        if NEEDS_PARTS.match(self.name) and "content" in message:
            message["content"] = [{"type": "text", "text": message["content"]}]
        if calls := message.get("tool_calls"):
            if NEEDS_NULL_CONTENT.match(self.name) or NEEDS_EMPTY_CONTENT.match(self.name):
                message["content"] = None if NEEDS_NULL_CONTENT.match(self.name) else ""
            if NEEDS_JSON_ARGUMENTS.match(self.name):
                message["tool_calls"] = [
                    call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
                    for call in calls
                ]
        return message

    def check(self, messages, tools):
        """Asserts that the two agree on a chat, and returns the outcome."""
        expected = self.apply_oracle(messages, tools, return_assistant_tokens_mask=self.has_blocks)
        encoded = self.encoder.encode([parse_chat(messages, tools=tools)])
        if expected is None:
            assert "the chat template refuses" in encoded.errors[0]
            return "both refuse"
        if encoded.errors:
            assert "nothing to train on" in encoded.errors[0]
            assert "Oslo" not in self.tokenizer.decode(expected["input_ids"]).partition("Oslo")[2]
            return "the only response is a call that the template omits"

        ids, spans = encoded.ids[0].tolist(), encoded.responses[0].reshape(-1, 2).tolist()
        ends_in_first_call = "tool_calls" in messages[-1] and NEEDS_NULL_CONTENT.match(self.name)
        appended = [self.tokenizer.vocab.end_id] if ends_in_first_call or WRITES_NO_STOP_TOKEN.match(self.name) else []
        assert ids == expected["input_ids"] + appended
        prompt = self.apply_oracle(messages[:-1], tools, add_generation_prompt=True)["input_ids"]
        assert self.encoder.encode_prompts([parse_chat(messages[:-1], tools=tools)]).ids[0].tolist()[:-1] == prompt
        if self.has_blocks:
            weights = [int(any(start <= i < stop for start, stop in spans)) for i in range(len(ids))]
            assert weights == expected["assistant_masks"] + [1] * len(appended)
            return "weights equal the mask"
        return self._check_last_response(ids, spans[-1], prompt, messages[-2]["content"].strip()[-6:])

    def check_dropped_exchanges(self, earlier, last, tools):
        """Asserts that deleting all but the last exchange gives the ids of a chat that has only that one."""
        system = [message for message in earlier if message["role"] == "system"]
        long, short = (parse_chat([*messages, *last], tools=tools) for messages in (earlier, system))
        encoded = self.encoder.encode([long, short])
        if encoded.errors or encoded.omitted.keys() & {"tool_calls", "system"}:
            return
        if NUMBERS_CALLS.match(self.name) and any("tool_calls" in message for message in earlier):
            return
        ids, exchanges = encoded.ids[0].tolist(), encoded.exchanges[0]
        decode = self.tokenizer.decode
        assert decode(ids[: exchanges[0]] + ids[exchanges[-1] :]) == decode(encoded.ids[1])

    def _check_last_response(self, ids, span, prompt_ids, last_content):
        decode = self.tokenizer.decode
        text, prompt, (start, stop) = decode(ids), decode(prompt_ids), span
        assert self.stop_pattern.search(decode(ids[start:stop])).end() == len(decode(ids[start:stop]))
        assert ids[stop - 1] in self.encoder.stop_ids
        if text.startswith(prompt):
            # The first trained token may begin inside the prompt, as "\n\n" does after "<think>\n".
            assert len(decode(ids[:start])) <= len(prompt) < len(decode(ids[: start + 1]))
            return "weights continue the generation prompt"
        last_header = decode(ids[:start])[-12:]
        shared_length = next(i for i, character in enumerate(prompt) if text[i : i + 1] != character)
        if shared_length > prompt.rfind(last_content) >= 0:
            # The two may share the first characters of different tags.
            assert text[len(decode(ids[:start])) : shared_length] in ("", "<", "<|", "\n")
            assert len(decode(ids[:start])) <= shared_length
            return "weights begin where the text departs from the generation prompt"
        assert last_header.strip() in prompt[-40:]
        return "the history differs from that in the generation prompt"


def test_templates_agree_with_transformers(tmp_path, subtests):
    templates, outcomes = list_templates(), Counter()
    for name, path in templates.items():
        comparison = Comparison(name, tmp_path / name, path.read_text())
        for case, (messages, tools) in CHATS.items():
            with subtests.test(template=name, chat=case):
                outcomes[comparison.check(messages, tools)] += 1
        for case, (earlier, last, tools) in EXCHANGES.items():
            with subtests.test(template=name, exchanges=case):
                comparison.check_dropped_exchanges(earlier, last, tools)
    print(len(templates), outcomes)  # With -s, these are the counts for docs/chats.md.
    assert len(templates) >= 220
    assert outcomes["weights equal the mask"] > 700
    assert outcomes["weights continue the generation prompt"] > 500
