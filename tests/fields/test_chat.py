import datetime
import itertools
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

import tfpipe
from tests.pretrained.support import TEMPLATES, TOOL_TEMPLATE, to_messages, write_model
from tests.support import read_examples_by_row, read_files, write_lines
from tfpipe import Error
from tfpipe.commands.verify import verify_path

HELLO = to_messages([("user", "hi"), ("assistant", "hello")])
FUNCTION = {"name": "add", "arguments": {"b": 1, "a": 2.5}}
TOOLS = [{"name": "add"}]
AGENT = {
    "system": "Be kind.",
    "tools": json.dumps(TOOLS),
    "messages": [
        {"from": "human", "value": "Sum?"},
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "observation", "value": "3.5"},
        {"from": "gpt", "value": "It is 3.5."},
    ],
}
AGENT_TEXT = (
    '<|go|>tools\n[{"name": "add"}]<|stop|><|go|>system\nBe kind.<|stop|><|go|>user\nSum?<|stop|>'
    '<|go|>assistant\n{"name": "add", "arguments": {"b": 1, "a": 2.5}}<|stop|><|go|>tool\n3.5<|stop|>'
    "<|go|>assistant\nIt is 3.5.<|stop|>"
)


@pytest.fixture
def build_chats(build, tmp_path):
    def run_build(records, template=TOOL_TEMPLATE, settings=None, **options):
        model = write_model(tmp_path / "model", chat_template=template, eos_token="<eos>", **settings or {})
        if isinstance(records, list):
            records = write_lines(tmp_path / "chats.jsonl", map(json.dumps, records))
        return build(records, **{"pretrained": model, "messages_field": "messages"} | options)

    return run_build


def read_texts(data, split="train"):
    """Returns each chat's text and the texts of its responses, by row."""
    decode = data.encoder.tokenizer.decode
    texts = {}
    for row, example in read_examples_by_row(data, split).items():
        ids, response_spans = example["tokens"], itertools.batched(example["answers"], 2, strict=True)
        texts[row] = decode(ids), [decode(ids[start:stop]) for start, stop in response_spans]
    return texts


@pytest.mark.parametrize("layout", ["jsonl", "json", "parquet", "csv", "dict"])
def test_build_keeps_tools_calls_and_system(build_chats, tmp_path, layout):
    path = tmp_path / f"input.{layout}"
    if layout == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist([AGENT]), path)
    elif layout == "csv":
        cells = [value if isinstance(value, str) else json.dumps(value) for value in AGENT.values()]
        write_lines(path, [",".join(AGENT), ",".join('"' + cell.replace('"', '""') + '"' for cell in cells)])
    else:
        path.write_text(json.dumps([AGENT] if layout == "json" else AGENT))
    data = build_chats({key: [value] for key, value in AGENT.items()} if layout == "dict" else path)
    assert read_texts(data) == {0: (AGENT_TEXT, [json.dumps(FUNCTION) + "<|stop|>", "It is 3.5.<|stop|>"])}
    assert data.manifest.format_version == 3
    verify_path(data.path)


def test_build_with_named_or_disabled_fields(build_chats):
    record = {"messages": HELLO, "functions": TOOLS, "system": "gpt-4"}
    [(text, _)] = read_texts(build_chats([record], tools_field="functions", system_field="")).values()
    assert text.startswith('<|go|>tools\n[{"name": "add"}]<|stop|><|go|>user')
    with pytest.raises(Error, match="no field 'rules'"):
        build_chats([record], system_field="rules")


def test_build_prompt_and_completion(build_chats):
    record = {"prompt": [*HELLO, HELLO[0]], "completion": [{"role": "assistant", "content": "again"}]}
    data = build_chats([record], messages_field="prompt", target_field="completion")
    assert read_texts(data)[0][1] == ["again<|stop|>"]
    with pytest.raises(Error, match=r"row 2: the field 'completion' \(target_field=\) is empty"):
        build_chats([record, record | {"completion": []}], messages_field="prompt", target_field="completion")


def test_build_invalid_chats_are_named_or_skipped(build_chats, tiny_tasks):
    image = [{"role": "user", "content": [{"type": "image"}]}, HELLO[1]]
    records = [{"messages": messages} for messages in [HELLO, [], image, HELLO, HELLO[:1], None, HELLO]] * 20
    with pytest.raises(
        Error, match="row 3: message 1 of the chat has a part of the type 'image'.* on_invalid=\"skip\""
    ):
        build_chats(records)
    data = build_chats(records, on_invalid="skip")
    assert sorted(read_texts(data)) == [row for row in range(140) if row % 7 in (0, 3, 6)]
    dropped = data.dropped_rows().to_pylist()[:4]
    assert [(drop["row"], drop["reason"]) for drop in dropped] == [
        (1, "blank"),
        (2, "invalid"),
        (4, "invalid"),
        (5, "blank"),
    ]
    assert "no assistant message" in dropped[2]["detail"]
    assert read_files(data) == read_files(build_chats(records, on_invalid="skip", workers=1))


def test_build_omitted_parts_need_allow_dropped(build_chats):
    with pytest.raises(
        Error, match='row 1: the chat template leaves out the tools and .*allow_dropped="tools,tool_calls"'
    ):
        build_chats([AGENT], TEMPLATES["trims"])
    summary = build_chats([AGENT], TEMPLATES["trims"], allow_dropped="tools,tool_calls").summary()
    assert "tools in 1 chat, tool calls in 1 chat" in summary


def test_build_special_token_in_most_chats_stays_text(build_chats):
    with pytest.warns(tfpipe.DataWarning, match="1 of the 1 chats contain the text of a special token"):
        data = build_chats([{"messages": to_messages([("user", "<eos>"), ("assistant", "a")])}])
    assert data.vocab.end_id not in read_examples_by_row(data)[0]["tokens"]


@pytest.mark.beside
def test_build_dataframe_from_parquet_has_no_null_arguments(build_chats):
    calls = [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {key: 1}}}]} for key in "ab"]
    frame = pa.Table.from_pylist([{"messages": [HELLO[0], call]} for call in calls]).to_pandas()
    assert "null" not in read_texts(build_chats(frame))[0][0]


def test_summary_shows_fraction_of_trained_tokens(build_chats):
    data = build_chats([{"messages": HELLO}])
    [example] = read_examples_by_row(data).values()
    assert "trained on" in data.summary()
    assert f"{len('hello|') / len(example['tokens']):.2%}" in data.summary()


def make_chat_records(questions, response_count):
    return [
        {"messages": to_messages([("system", "Be kind."), ("user", f"q{i}"), ("assistant", f"a{j}")])}
        for j in range(response_count)
        for i in questions
    ]


def test_splits_follow_first_user_message(build_chats):
    data = build_chats(make_chat_records(range(50), 4), splits="train=0.5,test=0.5")
    train, test = ({row % 50 for row in data.column("row", split)} for split in ("train", "test"))
    assert train.isdisjoint(test)
    assert min(len(train), len(test)) > 10


@pytest.mark.parametrize("dedupe", [False, True])
def test_overlap_follows_first_user_message(build_chats, dedupe):
    held_out = make_chat_records(range(8, 12), 3)[8:]
    data = build_chats(make_chat_records(range(10), 2), test_text=held_out, dedupe=dedupe)
    assert data.num_documents("train") == 20
    assert data.get_split("test").counters["in_train"] == 2


def test_dedupe_compares_whole_chats_in_any_layout(build_chats):
    share_gpt = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "hello"}]
    records = [{"messages": HELLO}, {"messages": share_gpt}, {"messages": HELLO, "tools": TOOLS}]
    assert sorted(read_texts(build_chats(records, dedupe=True))) == [0, 2]


def test_template_receives_extra_tokens_and_arguments(build_chats):
    template = "{% for m in messages %}{{ prefix }}{{ m.content }}{{ eot_token }}{% endfor %}"
    data = build_chats([{"messages": HELLO}], template, {"eot_token": "<|stop|>"}, template_args={"prefix": ">"})
    assert read_texts(data)[0][0] == ">hi<|stop|>>hello<|stop|>"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template_args": "enable_thinking=false"}, "must be a JSON object"),
        ({"allow_dropped": "images"}, "must be one of tools, tool_calls, system, reasoning"),
        ({"messages_field": None, "text_field": "a", "tools_field": "b"}, "tools_field= needs messages_field="),
    ],
)
def test_build_invalid_option_raises(build_chats, options, message):
    with pytest.raises(Error, match=message):
        build_chats([{"messages": HELLO}], **options)


def test_template_date_changes_only_on_overwrite(tmp_path, monkeypatch):
    template = "{{ strftime_now('%Y') }}" + TEMPLATES["trims"]
    model = write_model(tmp_path / "model", chat_template=template, eos_token="<eos>")
    path = write_lines(tmp_path / "chats.jsonl", [json.dumps({"messages": HELLO})])

    def build_in_year(year, **options):
        class FixedDate(datetime.date):
            today = staticmethod(lambda: datetime.date(year, 1, 1))

        monkeypatch.setattr("tfpipe.builder.chat_template.date", FixedDate)
        data = tfpipe.build(
            text=path, pretrained=model, messages_field="messages", output_dir=tmp_path / "out", **options
        )
        return read_texts(data)[0][0][:4], data.manifest.fingerprint

    first, repeated, rebuilt = build_in_year(2001), build_in_year(2002), build_in_year(2002, overwrite=True)
    assert repeated == first
    assert first[0] == "2001"
    assert rebuilt[0] == "2002"
    assert rebuilt[1] != first[1]
