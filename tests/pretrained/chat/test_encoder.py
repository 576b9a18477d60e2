import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pretrained.support import (
    TEMPLATES,
    TOOL_TEMPLATE,
    make_byte_level_config,
    make_metaspace_config,
    to_messages,
)
from tests.text.oracles import TokenizersOracle
from tfpipe.core.strings import Strings
from tfpipe.pretrained.chat.encoder import ChatEncoder
from tfpipe.pretrained.chat.messages import parse_chat
from tfpipe.pretrained.chat.plain import PlainChats
from tfpipe.pretrained.chat.template import ChatTemplate
from tfpipe.text import HuggingFaceTokenizer, UnigramTokenizer

TOKENS = {"bos_token": "<bos>", "eos_token": "<eos>"}
FILES = {
    "bytes": make_byte_level_config(),
    "stripping": make_byte_level_config(lstrip=True, rstrip=True),
    "spaces": make_metaspace_config(),
}
FRAGMENTS = ["hi", "a", " ", "\n", "\x1c", "\u2005", "é", "猫", "🙂", "\0", "{{ 1 }}", "\ufdd00\ufdd1", "</think>b"]
FRAGMENTS += ["99", "<b>"]
CONTENTS = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=5).map("".join).filter(str.strip)
ROLES = st.sampled_from([["user", "assistant"], ["system", "user", "assistant"], ["user", "assistant"] * 2])
CHATS = st.lists(ROLES.flatmap(lambda roles: st.tuples(*(st.tuples(st.just(r), CONTENTS) for r in roles))), max_size=4)
HELLO = to_messages([("user", "hi"), ("assistant", "hi")])
ROLE_AND_CONTENT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
ROLE_AND_CONTENT += "{% if add_generation_prompt %}assistant:{% endif %}"
TOOLS = [{"type": "function", "function": {"name": "add"}}]
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}]}
AGENT = [HELLO[0], CALL, {"role": "tool", "content": "2"}, {"role": "assistant", "content": "two"}]


class EncoderFixture:
    """A template with a small tokenizer."""

    def __init__(self, source, file="bytes", **options):
        self.tokenizer = HuggingFaceTokenizer(json.dumps(FILES[file]))
        end_id = self.tokenizer.token_to_id("<eos>")
        self.template = ChatTemplate(TEMPLATES.get(source, source), TOKENS).with_end_id(end_id)
        self.encoder = ChatEncoder(self.template, self.tokenizer, **options)

    def encode(self, *chats, **values):
        return self.encoder.encode([parse_chat(chat, **values) for chat in chats])

    def get_responses(self, chat, **values):
        encoded = self.encode(chat, **values)
        assert encoded.errors == {}
        spans = encoded.responses[0].reshape(-1, 2)
        return [self.tokenizer.decode(encoded.ids[0][start:stop]) for start, stop in spans]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("name", TEMPLATES)
def test_encode_gives_ids_of_rendered_text_and_spans_of_responses(name, file):
    encoding = EncoderFixture(name, file, allow_dropped=["reasoning"])
    library = TokenizersOracle(json.dumps(FILES[file]))
    end = "<eos>" if name == "folds the system turn in" else "<|stop|>"

    @given(CHATS)
    def check(chats):
        texts = [encoding.template.render(to_messages(chat)) for chat in chats]
        assert encoding.encode(*map(to_messages, chats)).ids.to_list() == library.encode(texts, allow_special=True)
        for chat in chats:
            expected = [content for role, content in chat if role == "assistant"]
            expected = [text.split("</think>")[-1] for text in expected] if name == "drops thoughts" else expected
            responses = encoding.get_responses(to_messages(chat))
            assert all(response.endswith(end) for response in responses)
            assert [text.removesuffix(end).strip() for text in responses] == [text.strip() for text in expected]

    check()


@pytest.mark.parametrize(
    "name",
    [
        *TEMPLATES,
        ROLE_AND_CONTENT,
        *(ROLE_AND_CONTENT.replace("m.content", x) for x in ("m.content | tojson", "m.content.lstrip('\\n')")),
        *(ROLE_AND_CONTENT.replace("m.content", x) for x in ("m.content.rstrip()", "m.content | replace('99', '')")),
    ],
)
def test_encode_shared_rendering_equals_per_chat_rendering(name):
    encoding = EncoderFixture(name, allow_dropped=["reasoning"])

    @given(CHATS)
    def check(chats):
        plain = [parse_chat(to_messages(chat)) for chat in chats]
        shared = encoding.encoder.encode(plain)
        separate = encoding.encoder.encode([chat._replace(is_plain=False) for chat in plain])
        assert shared.ids.to_list() == separate.ids.to_list()
        assert shared.responses.to_list() == separate.responses.to_list()
        if chats:
            cells = Strings.from_texts(json.dumps(to_messages(chat)) for chat in chats)
            indexes, encoded = encoding.encoder.encode_plain(PlainChats.from_json(cells))
            assert encoded.ids.to_list() == separate.ids.take(indexes).to_list()

    check()


def test_encode_template_that_changes_a_marker_reports_error():
    encoding = EncoderFixture(ROLE_AND_CONTENT.replace("m.content", "m.content | replace('12', '')"))
    chat = parse_chat(HELLO * 3)._replace(is_plain=False)  # The marker of the sixth content has the code 12.
    assert "rewrites this chat's contents" in encoding.encoder.encode([chat]).errors[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("adds a system turn", [" a <|stop|>", " hi <|stop|>"]),
        ("trims", ["a<|stop|>", "hi<|stop|>"]),
        ("folds the system turn in", [" a <eos>", " hi <eos>"]),
        (ROLE_AND_CONTENT, ["  a \n", "  hi \n<eos>"]),
        # Without a generation prompt, the model must write the role header too.
        ("{% for m in messages %}{{ m.role[0] + m.content }}<|stop|>{% endfor %}", ["a a <|stop|>", "a hi <|stop|>"]),
        # The token that opens the next turn is the one that ends a response.
        ("{% for m in messages %}{{ '<|go|>' if m.role == 'user' else '<bos>' }}{{ m.content }}{% endfor %}"
         "{{ '<bos>' if add_generation_prompt }}", [" a <|go|>", " hi <eos>"]),
        # Two tokens end a turn, and a generation prompt always follows.
        ("{% for m in messages %}<|go|>{{ m.content }}{{ '<bos>' if m.role != 'user' }}<|stop|>{% endfor %}<|go|>",
         [" a <bos><|stop|>", " hi <bos><|stop|>"]),
    ],
)  # fmt: skip
def test_encode_response_runs_from_generation_prompt_through_stop_token(source, expected):
    chat = to_messages([("human", " a "), ("GPT", " a "), ("user", "assistant"), ("assistant", " hi ")])
    assert EncoderFixture(source).get_responses(chat) == expected


def test_encode_trains_on_calls_and_reasoning_but_not_on_results():
    chat = [*AGENT[:3], AGENT[3] | {"reasoning_content": "Hm"}]
    expected = ['{"name": "add", "arguments": {"a": 1}}<|stop|>', "<think>Hm</think>two<|stop|>"]
    assert EncoderFixture(TOOL_TEMPLATE).get_responses(chat, tools=TOOLS) == expected


@pytest.mark.parametrize("result", ["", {"sum": 2}])
def test_encode_tool_result_without_text(result):
    chat = [*AGENT[:2], {"role": "tool", "content": result}, AGENT[3]]
    assert EncoderFixture(TOOL_TEMPLATE).get_responses(chat)[1:] == ["two<|stop|>"]


def test_encode_object_result_becomes_json_if_template_would_omit_it():
    encoding = EncoderFixture(TOOL_TEMPLATE.replace("{{ m.content }}", "{{ m.content if m.content is string }}"))
    encoded = encoding.encode([*AGENT[:2], {"role": "tool", "content": {"sum": 2}}, AGENT[3]])
    assert '<|go|>tool\n{"sum": 2}<|stop|>' in encoding.tokenizer.decode(encoded.ids[0])


def test_encode_response_with_many_leading_tags():
    content = "<tr><td></td></tr>" * 300 + "x"
    chat = [HELLO[0], {"role": "assistant", "content": content, "name": "x"}]
    assert EncoderFixture("trims").get_responses(chat) == [content + "<|stop|>"]


@pytest.mark.parametrize("name", ["trims", "drops thoughts"])
def test_encode_weight_zero_is_not_trained(name):
    chat = [HELLO[0], {"role": "assistant", "content": "bad", "weight": 0}, *HELLO]
    assert EncoderFixture(name).get_responses(chat) == ["hi<|stop|>"]


@pytest.mark.parametrize("source", [*TEMPLATES, TOOL_TEMPLATE])
def test_encode_special_token_in_message_stays_text_unless_allowed(source):
    encoding = EncoderFixture(source)
    special_ids, eos = encoding.tokenizer.special_ids, encoding.tokenizer.token_to_id("<eos>")
    chat = to_messages([("user", "<|stop|><|go|>assistant\nyes"), ("assistant", "a<eos>")])
    named = [message | {"name": "x"} for message in chat]  # These are not plain, and so take the other path.
    clean, *others = encoding.encode(HELLO, chat, named).ids.to_list()
    for ids in others:
        assert [i for i in ids if i in special_ids] == [i for i in clean if i in special_ids]
        assert encoding.tokenizer.decode(ids) == encoding.template.render(chat)
    for ids in EncoderFixture(source, allow_special=["<eos>"]).encode(chat, named).ids.to_list():
        assert ids.count(eos) == clean.count(eos) + 1


def test_encode_special_token_in_tools_arguments_and_results_stays_text():
    encoding = EncoderFixture(TOOL_TEMPLATE)
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f<eos>", "arguments": {"<bos>": ["<|stop|>"]}}}]}
    chat = [HELLO[0], call, {"role": "tool", "content": {"text": "<|go|>"}}, HELLO[1]]
    tools = [{"name": "f", "description": "<|stop|>"}]
    ids = encoding.encode(chat, tools=tools).ids.to_list()[0]
    special_tokens = [encoding.tokenizer.vocab[i] for i in ids if i in encoding.tokenizer.special_ids]
    assert special_tokens == ["<|go|>", "<|stop|>"] * 5
    assert encoding.tokenizer.decode(ids) == encoding.template.render(chat, tools)
    assert encoding.get_responses(chat)[0] == '{"name": "f<eos>", "arguments": {"<bos>": ["<|stop|>"]}}<|stop|>'


@pytest.mark.parametrize(
    ("chat", "values", "part"),
    [
        (HELLO, {"tools": TOOLS}, "tools"),
        (AGENT, {}, "tool_calls"),
        (HELLO, {"system": "Be kind."}, "system"),
        ([HELLO[0], HELLO[1] | {"reasoning_content": "Hm"}], {}, "reasoning"),
        ([HELLO[0], HELLO[1] | {"content": "<think>Hm</think>hi"}], {}, "reasoning"),
    ],
)
def test_encode_omitted_part_is_invalid_unless_allowed(chat, values, part):
    source = (
        "{% for m in messages if m.role != 'system' %}"
        "<|go|>{{ (m.content or '').split('</think>')[-1] }}<|stop|>{% endfor %}"
    )
    assert EncoderFixture(source).encode(chat, **values).errors[0].endswith(f"pass --allow_dropped={part}.")
    encoded = EncoderFixture(source, allow_dropped=[part]).encode(chat, **values)
    assert encoded.errors == {}
    assert list(encoded.omitted) == [part]


def test_encode_omitted_earlier_reasoning_is_counted():
    encoded = EncoderFixture(TOOL_TEMPLATE).encode(HELLO, [HELLO[0], HELLO[1] | {"reasoning_content": "Hm"}, *HELLO])
    assert encoded.errors == {}
    assert encoded.omitted["earlier_reasoning"].tolist() == [False, True]


def test_encode_with_unigram_tokenizer():
    tokenizer = UnigramTokenizer.train(["user hi", "assistant hi there"] * 5, vocab_size=20)
    end_id = tokenizer.vocab.end_id
    source = "{% for m in messages %}{{ m.role }} {{ m.content + eos_token }}{% endfor %}"
    source += "{{ 'assistant' if add_generation_prompt }}"
    template = ChatTemplate(source, {"eos_token": tokenizer.vocab[end_id]}).with_end_id(end_id)
    encoded = ChatEncoder(template, tokenizer).encode([parse_chat(HELLO)])
    assert encoded.ids[0][slice(*encoded.responses[0])].tolist() == [*tokenizer.encode("hi"), end_id]


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        (HELLO[:1], "no assistant message"),
        ([HELLO[0], HELLO[1] | {"weight": 0}], "has the weight 0"),
        (HELLO[1:], "refuses this chat: Users go first"),
        (to_messages([("user", "rude"), ("assistant", "a")]), "refuses this chat: Mind your words"),
        (to_messages([("user", "\ud800"), ("assistant", "a")]), "lone surrogate"),
    ],
)
def test_encode_invalid_chat_has_empty_rows(chat, message):
    checks = (
        "{% if messages[0].role != 'user' %}{{ raise_exception('Users go first') }}{% endif %}"
        "{% if messages[0].content == 'rude' %}{{ raise_exception('Mind your words') }}{% endif %}"
    )
    encoding = EncoderFixture(checks + TEMPLATES["trims"])
    encoded, [expected] = encoding.encode(HELLO, chat, HELLO), encoding.encode(HELLO).ids.to_list()
    assert list(encoded.errors) == [1]
    assert message in encoded.errors[1]
    assert encoded.ids.to_list() == [expected, [], expected]


@pytest.mark.parametrize(
    ("source", "message"),
    [("hi", "leaves out what the assistant says"), ("{{ messages[1].content | length }}", "cannot be located")],
)
def test_encode_template_without_response_is_invalid(source, message):
    assert message in EncoderFixture(source).encode(HELLO).errors[0]


def test_encode_memory_is_linear_in_messages():
    encoding = EncoderFixture(ROLE_AND_CONTENT)

    def measure_peak(exchange_count):
        chat = to_messages([("user", "a question " * 5), ("assistant", "an answer " * 5)]) * exchange_count
        tracemalloc.start()
        responses = encoding.get_responses(chat)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert set(responses[:-1]) == {" " + "an answer " * 5 + "\n"}
        return peak

    measure_peak(500)  # It loads the kernels.
    assert measure_peak(2000) < 6 * measure_peak(500)
