"""With a token for each character, the rows of a chat can be read as text."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.pipeline.support import (
    assert_workers_resume_identically,
    build_table,
    input_fn,
    read_batches,
    to_python,
    unbatch_rows,
)
from tests.pretrained.support import TOOL_TEMPLATE, to_messages, write_model
from tests.support import ROOT
from tfpipe import Error
from tfpipe.targets import Completion

TEMPLATE = (
    "{% for m in messages %}<|go|>{{ m.role[0] }}:{{ m.content }}<|stop|>{% endfor %}"
    "{{ '<|go|>a:' if add_generation_prompt }}"
)
CHATS = [
    [("user", "abc"), ("assistant", "de")],
    [("system", "rules"), ("user", "x"), ("assistant", "x"), ("user", "yy"), ("assistant", "zzz")],
]


def build_chats(directory, options=None, chats=CHATS, **settings):
    model = write_model(directory / "model", **{"chat_template": TEMPLATE, "eos_token": "<eos>"} | settings)
    rows = [{"messages": to_messages(chat)} for chat in chats]
    options = {"messages_field": "messages", "shuffle": False, "num_shards": 1} | (options or {})
    return build_table(directory, rows, pretrained=model, **options)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    return build_chats(tmp_path_factory.mktemp("chats"))


def to_text(data, ids, mask):
    text = data.encoder.tokenizer.decode([i for i, keep in zip(ids, mask, strict=True) if keep])
    return text.replace("<|go|>", "[").replace("<|stop|>", "]")


def read_as_text(data, **options):
    """Returns each row's input, its target, and the part of that which has weight."""
    options = {"target": "completion", "batch_size": 2, "shuffle": False, "padding_mask": True} | options
    parts = (("input_data", "padding_mask"), ("target", "padding_mask"), ("target", "weights"))
    rows = unbatch_rows(read_batches(input_fn(data, **options)))
    return [tuple(to_text(data, row[ids], row[mask]) for ids, mask in parts) for row in rows]


def get_prompts(data, texts, **options):
    features = data.features(texts, target="completion", padding_mask=True, **options)
    return [to_text(data, row["input_data"], row["padding_mask"]) for row in unbatch_rows([to_python(features)])]


@pytest.mark.parametrize("num_steps", [None, "longest"])
def test_completion_adds_no_token_and_trains_on_responses(chats, num_steps):
    assert read_as_text(chats, num_steps=num_steps) == [
        ("[u:abc][a:de", "u:abc][a:de]", "de]"),
        ("[s:rules][u:x][a:x][u:yy][a:zzz", "s:rules][u:x][a:x][u:yy][a:zzz]", "x]zzz]"),
    ]


def test_next_trains_on_every_token(chats):
    assert read_as_text(chats, target="next")[0] == ("[u:abc][a:de", "u:abc][a:de]", "u:abc][a:de]")


def test_completion_last_turn_only(chats):
    assert [row[2] for row in read_as_text(chats, target=Completion(turns="last"))] == ["de]", "zzz]"]


def test_completion_last_turn_without_effect_raises(tmp_path):
    with pytest.raises(Error, match="no effect with learn_prompt"):
        Completion(learn_prompt=True, turns="last")
    data = build_table(tmp_path, [{"q": "a", "a": "b"}], text_field="q", target_field="a")
    with pytest.raises(Error, match="needs chats"):
        read_as_text(data, target=Completion(turns="last"))


@pytest.mark.parametrize(
    ("num_steps", "expected"),
    [
        (30, ("[s:rules][u:yy][a:zzz", "zzz]")),
        (20, ("[s:ules][u:yy][a:zzz", "zzz]")),
        (17, ("[s:es][u:yy][a:zz", "zzz")),
        (13, ("[s:s][u:y][a:", "z")),
    ],
)
def test_truncate_drops_exchanges_and_then_shortens_contents(chats, num_steps, expected):
    inputs, _, trained = read_as_text(chats, num_steps=num_steps, truncate=True)[1]
    assert (inputs, trained) == expected


def test_truncate_below_role_headers_raises(chats):
    with pytest.raises(Error, match="cannot be truncated to 12 tokens: .* need 13"):
        read_as_text(chats, num_steps=12, truncate=True)
    with pytest.raises(Error, match=r"texts\[1\] cannot be truncated to 12 tokens"):
        get_prompts(chats, ["a", to_messages(CHATS[1][:-1])], num_steps=12, truncate=True)


def truncate_in_python(chat, max_tokens):
    """Returns the text that is left of a chat whose system message and last exchange fit."""
    last = max(index for index, (role, _) in enumerate(chat) if role == "assistant")

    def render(messages):
        return "".join(f"[{role[0]}:{content}]" for role, content in messages)

    if len(render(chat)) > max_tokens:
        chat = chat[: last + 1]
    first = int(chat[0][0] == "system")
    while len(render(chat)) > max_tokens:
        chat = chat[:first] + chat[first + 2 :]
    return render(chat)


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.booleans(), st.lists(st.text("xyz", min_size=1, max_size=4), min_size=2, max_size=11)),
        min_size=1,
        max_size=8,
    )
)
def test_truncate_equals_python(tmp_path_factory, cases):
    chats = [
        [("system", "s")] * has_system + [(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
        for has_system, texts in cases
    ]
    data = build_chats(tmp_path_factory.mktemp("truncate"), chats=chats)
    rows = read_as_text(data, num_steps=30, truncate=True)
    assert [inputs + targets[-1] for inputs, targets, _ in rows] == [truncate_in_python(chat, 31) for chat in chats]


def test_truncate_keeps_system_message_inside_first_user_turn(tmp_path):
    template = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}<|go|>"
        "{{ '(' + messages[0].content + ')' if loop.first }}{{ m.content }}="
        "{% else %}{{ m.content }}<|stop|>{% endif %}{% endfor %}"
    )
    data = build_chats(tmp_path, chats=CHATS[1:], chat_template=template)
    assert read_as_text(data, num_steps=15, truncate=True) == [("[(rules)yy=zzz", "(rules)yy=zzz]", "zzz]")]


def test_truncate_shortens_tool_definitions(tmp_path):
    model = write_model(tmp_path / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")
    rows = [{"messages": to_messages(CHATS[0]), "tools": [{"name": "f", "description": "x" * 200}]}]
    data = build_table(tmp_path, rows, pretrained=model, messages_field="messages")
    [(inputs, _, trained)] = read_as_text(data, num_steps=41, truncate=True)
    assert inputs == '[tools\nxxxxxxx"}]][user\nabc][assistant\nde'
    assert trained == "de]"


def test_truncate_agent_chats(tmp_path):
    model = write_model(tmp_path / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")
    user, response = to_messages(CHATS[0])
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": "y" * 200}}}]}
    result = {"role": "tool", "content": "r"}
    rows = [{"messages": [user, call, result, user, response]}, {"messages": [user, call, result, response]}]
    data = build_table(tmp_path, rows, pretrained=model, messages_field="messages", shuffle=False)
    dropped, shortened = read_as_text(data, num_steps=80, truncate=True)
    assert dropped[0] == "[user\nabc][assistant\nde"
    assert shortened[2] == "de]"


def test_truncate_released_chats_keeps_last_response():
    data = tfpipe.load(ROOT / "tests/storage/released/0.3.0/chats")
    whole = read_as_text(data, target=Completion(turns="last"))
    num_steps = max(len(row["input_data"]) for row in unbatch_rows(read_batches(input_fn(data, batch_size=1)))) - 2
    truncated = read_as_text(data, target=Completion(turns="last"), num_steps=num_steps, truncate=True)
    assert [row[0] for row in truncated] != [row[0] for row in whole]
    assert [row[2] for row in truncated] == [row[2] for row in whole]


def test_features_normalizes_and_renders_as_the_build(tmp_path):
    data = build_chats(tmp_path, {"replace": "[a-d]+", "replace_with": "0"})
    [stored] = input_fn(data, batch_size=2, target=None)
    assert to_python(data.features(list(map(to_messages, CHATS)), target=None)) == to_python(stored)
    assert get_prompts(data, ["abc"]) == ["[u:0][a:"]


@pytest.mark.parametrize("options", [{"num_steps": 50}, {"num_steps": 25, "truncate": True}])
def test_pack_keeps_chats_whole(chats, options):
    rows = read_as_text(chats, pack=True, **options)
    assert "".join(sorted(trained for _, _, trained in rows)) == ("de]zzz]" if "truncate" in options else "de]x]zzz]")


@pytest.mark.parametrize("options", [{}, {"num_steps": 28, "truncate": True}])
def test_workers_get_the_global_batch(chats, options):
    options |= {"target": "completion", "batch_size": 4, "bucket": True, "features": ["input_data", "source"]}
    assert_workers_resume_identically(chats, read_batches(input_fn(chats, **options)), 2, 0, **options)


def test_features_ends_in_generation_prompt(chats):
    texts = ["abc", to_messages(CHATS[1][:-1])]
    assert get_prompts(chats, texts) == ["[u:abc][a:", "[s:rules][u:x][a:x][u:yy][a:"]
    assert get_prompts(chats, texts, num_steps=16, truncate=True) == ["[u:abc][a:", "[s:les][u:yy][a:"]
    assert get_prompts(chats, [{"messages": to_messages(CHATS[0][:1]), "system": "s"}]) == ["[s:s][u:abc][a:"]


def test_features_passes_tools_and_template_args(tmp_path):
    data = build_chats(tmp_path, {"template_args": '{"enable_thinking": false}'}, chat_template=TOOL_TEMPLATE)
    expected = '[tools\n[{"name": "f"}]][user\nabc][assistant\n<think></think>'
    assert get_prompts(data, ["abc"], tools=[{"name": "f"}]) == [expected]
    assert get_prompts(data, [{"messages": to_messages(CHATS[0][:1]), "tools": '[{"name": "f"}]'}]) == [expected]


def test_features_invalid_chat_raises(chats):
    with pytest.raises(Error, match=r"texts\[1\]: message 1 .* unknown role 'robot'"):
        chats.features(["a", to_messages([("robot", "a")])])
    with pytest.raises(Error, match=r"texts\[0\]: expected a str, a list"):
        chats.features(to_messages(CHATS[0]))
    with pytest.raises(Error, match=r"texts\[0\]: the chat template leaves out the tools"):
        chats.features(["a"], tools=[{"name": "f"}])


def test_features_in_graph_raises(chats):
    with pytest.raises(Error, match="runs only in Python"):
        chats.encoder_layer()
    with pytest.raises(Error, match="runs only in Python"):
        chats.features(tf.constant(["a"]))


def test_decode_stops_at_each_stop_id(chats):
    stop, eos = map(chats.vocab.token_to_id, ["<|stop|>", "<eos>"])
    assert chats.stop_ids == [stop, eos]
    assert chats.decode([*chats.encode("yes"), stop, *chats.encode("no"), eos]) == "yes"


def test_rows_over_model_max_length(tmp_path):
    data = build_chats(tmp_path, model_max_length=20)
    for num_steps in (None, "longest"):
        with pytest.raises(Error, match="1 of the 2 .* maximum length of 20 tokens; the longest needs 31"):
            read_as_text(data, num_steps=num_steps)
        assert [len(row[0]) for row in read_as_text(data, num_steps=num_steps, truncate=True)] == [12, 20]
    with pytest.raises(Error, match="num_steps=40 exceeds the model's maximum length of 20"):
        read_as_text(data, num_steps=40)
    batches = input_fn(data, batch_size=1, shuffle=False, truncate=True)
    assert [features["input_data"].shape[1] for features, _, _ in batches] == [12, 20]
    assert [data.features([text], truncate=True)["input_data"].shape[1] for text in ("a", "a" * 30)] == [8, 20]
    with pytest.raises(Error, match="maximum length"):
        data.features(["a" * 30])
