import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.pretrained.support import TOOL_TEMPLATE, to_messages, write_model
from tests.support import read_examples_by_row, write_lines
from tfpipe import Error

FIELDS = {"chosen_field": "chosen", "rejected_field": "rejected"}
PROMPT, GOOD, BAD = (to_messages([message]) for message in [("user", "Hi?"), ("assistant", "Yes"), ("assistant", "No")])


@pytest.fixture
def build_pairs(build, tmp_path):
    def run_build(records, **options):
        if isinstance(records, list):
            records = write_lines(tmp_path / "pairs.jsonl", map(json.dumps, records))
        return build(records, **FIELDS | options)

    return run_build


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")


def read_texts(data):
    """Returns the stored texts of each record, in source order."""
    names = ("tokens", "target_tokens", "rejected_tokens")
    examples = sorted(read_examples_by_row(data).items())
    decode = data.encoder.tokenizer.decode if data.encoder.is_subword else data.decode
    return [[decode(example[name]) for name in names if name in example] for _, example in examples]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"prompt": PROMPT, "chosen": GOOD, "rejected": BAD}, {"messages_field": "prompt"}),
        (
            {"prompt": PROMPT, "chosen": GOOD[0], "rejected": {"from": "gpt", "value": "No"}},
            {"messages_field": "prompt"},
        ),
        ({"prompt": "Hi?", "chosen": "Yes", "rejected": "No"}, {"messages_field": "prompt"}),
        ({"prompt": "Hi", "chosen": GOOD, "rejected": BAD}, {"text_field": "{prompt}?"}),
        ({"prompt": "Hi?", "chosen": PROMPT + GOOD, "rejected": PROMPT + BAD}, {"text_field": "prompt"}),
        ({"prompt": PROMPT, "chosen": PROMPT + GOOD, "rejected": PROMPT + BAD}, {"messages_field": "prompt"}),
        ({"chosen": PROMPT + GOOD, "rejected": PROMPT + BAD}, {}),
    ],
)
@pytest.mark.parametrize("format_name", ["jsonl", "csv", "parquet"])
def test_chat_layouts_give_same_records(build_pairs, model, tmp_path, record, options, format_name):
    record, path = record | {"tools": [{"name": "add"}], "system": "Be kind."}, tmp_path / f"table.{format_name}"
    if format_name == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist([record]), path)
    elif format_name == "csv":
        with path.open("w") as stream:
            csv.writer(stream).writerows(
                [record, [x if isinstance(x, str) else json.dumps(x) for x in record.values()]]
            )
    else:
        path.write_text(json.dumps(record))
    data = build_pairs(path, pretrained=model, **options)
    prompt = (
        '<|go|>tools\n[{"name": "add"}]<|stop|><|go|>system\nBe kind.<|stop|><|go|>user\nHi?<|stop|><|go|>assistant\n'
    )
    assert read_texts(data) == [[f"{prompt}Yes<|stop|>", f"{prompt}No<|stop|>"]]
    example = read_examples_by_row(data)[0]
    assert data.encoder.tokenizer.decode(example["tokens"][: example["shared_prompt_length"][0]]) == prompt


def test_shared_turns_and_tool_results_have_no_weight(build_pairs, model):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    history, result = PROMPT + GOOD + PROMPT, {"role": "tool", "content": "3"}
    data = build_pairs(
        [{"chosen": history + BAD, "rejected": [*history, call, result, *GOOD]}],
        pretrained=model,
        replace="Yes",
        replace_with="yes",
    )
    example = read_examples_by_row(data)[0]
    responses = [
        [
            data.encoder.tokenizer.decode(example[text][a:b])
            for a, b in zip(example[spans][::2], example[spans][1::2], strict=True)
        ]
        for text, spans in (("tokens", "answers"), ("rejected_tokens", "rejected_answers"))
    ]
    assert responses == [["No<|stop|>"], ['{"name": "f", "arguments": {}}<|stop|>', "yes<|stop|>"]]


def test_implicit_text_prompt_ends_between_words(build_pairs, model):
    records = [
        {"chosen": "Q: up? A: good", "rejected": "Q: up? A: gone"},
        {"chosen": "空は青い", "rejected": "空は緑だ"},
    ]
    assert read_texts(build_pairs(records, pretrained=model)) == [
        ["Q: up? A:", " good", " gone"],
        ["空は", "青い", "緑だ"],
    ]


def test_space_that_joins_one_response_leaves_the_prompt(build_pairs, model):
    data = build_pairs([{"prompt": "Q: ", "chosen": "hi", "rejected": 5}], text_field="prompt", pretrained=model)
    assert read_texts(data) == [["Q:", " hi", " 5"]]


def test_trained_tokenizer_covers_both_responses(build_pairs):
    records = [{"prompt": f"p{i}", "chosen": "abc", "rejected": "xyz"} for i in range(20)]
    data = build_pairs(records, text_field="prompt", tokenizer="unigram", max_vocab_size=25)
    assert {"a", "z"} <= set(data.vocab)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rejected": "a"}, "are equal"),
        ({"rejected": " a "}, "equal token ids"),
        ({"rejected": None}, "rejected_field= is empty"),
        ({"prompt": " "}, "text_field= is empty"),
        ({"chosen": GOOD}, "expected a text"),
        ({"chosen": "\ud800"}, "surrogate"),
        ({"system": "Be kind."}, "needs messages_field"),
    ],
)
def test_invalid_text_pair_raises_or_is_skipped(build_pairs, changes, message):
    valid = {"prompt": "p", "chosen": "a", "rejected": "b"}
    records = [valid, valid | changes, valid]
    with pytest.raises(Error, match=f"pairs.jsonl, row 2: .*{message}.*on_invalid"):
        build_pairs(records, text_field="prompt")
    data = build_pairs(records, text_field="prompt", on_invalid="skip")
    assert read_texts(data) == [["p", "a", "b"]] * 2
    assert data.dropped_rows()["row"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rejected": GOOD}, "are equal"),
        ({"rejected": [GOOD[0] | {"name": "unrendered"}]}, "equal token ids"),
        ({"rejected": [BAD[0] | {"weight": 0}]}, "nothing to train on"),
        ({"rejected": [{"role": "robot", "content": "x"}]}, "in rejected_field=, message 1 .* unknown role"),
        ({"rejected": PROMPT + BAD}, "rejected_field= continues the prompt with a user message"),
        ({"prompt": "Other", "chosen": PROMPT + GOOD, "rejected": PROMPT + BAD}, "another prompt than 'Other'"),
    ],
)
def test_invalid_chat_pair_raises_or_is_skipped(build_pairs, model, changes, message):
    valid = {"prompt": "Hi?", "chosen": GOOD, "rejected": BAD}
    records, options = [valid, valid | changes, valid], {"text_field": "prompt", "pretrained": model}
    with pytest.raises(Error, match=f"pairs.jsonl, row 2: .*{message}"):
        build_pairs(records, **options)
    assert sorted(read_examples_by_row(build_pairs(records, on_invalid="skip", **options))) == [0, 2]


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (("a", "b"), {"rejected_field": None}, "needs rejected_field"),
        (("a", "b"), {"pair_field": "chosen"}, "does not go with chosen_field"),
        (("a", "b"), {"text_field": "chosen", "allow_dropped": "tools"}, "allow_dropped= needs chats"),
        (("a", "b"), {}, "share no prompt"),
        ((GOOD, BAD), {}, "need a chat template"),
    ],
)
def test_invalid_options_raise(build_pairs, responses, options, message):
    with pytest.raises(Error, match=message):
        build_pairs([dict(zip(("chosen", "rejected"), responses, strict=True))], **options)
