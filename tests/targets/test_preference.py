import json
import random
import re

import keras
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pipeline.support import (
    assert_workers_resume_identically,
    build_table,
    input_fn,
    read_batches,
    to_python,
    unbatch_rows,
)
from tests.pretrained.support import TOOL_TEMPLATE, to_messages, write_model
from tests.support import END, START
from tests.targets.reference import truncate_longest_first
from tfpipe import Error

FIELDS = {"chosen_field": "chosen", "rejected_field": "rejected"}
FEATURES = ["input_data", "padding_mask", "row", "source"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def make_records(seed, count):
    """Returns pairs whose responses often share a beginning, or of which one is a prefix of the other."""
    rng, records = random.Random(seed), []
    while len(records) < count:
        prompt, chosen, rejected = (" ".join(rng.choices("xxxy", k=rng.randint(1, 9))) for _ in range(3))
        if chosen != rejected:
            records.append({"prompt": prompt, "chosen": chosen, "rejected": rejected})
    return records


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    records = make_records(0, 41)
    return build_table(tmp_path_factory.mktemp("texts"), records, text_field="prompt", **FIELDS), records


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    directory, records = tmp_path_factory.mktemp("chats"), make_records(1, 30)
    for index, record in enumerate(records):
        history = [("system", "sys " * (index % 5 + 1))] * (index % 2) + [("user", "old"), ("assistant", "reply")] * (
            index % 3
        )
        record["prompt"] = to_messages([*history, ("user", record["prompt"] * (index % 4 + 1))])
    model = write_model(directory / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")
    return build_table(directory, records, messages_field="prompt", pretrained=model, **FIELDS), records


def make_expected_rows(data, record, num_steps):
    """Returns the (inputs, labels, weights) of the chosen and of the rejected response."""
    prompt, *responses = (data.encode(record[name]) for name in ("prompt", "chosen", "rejected"))
    if num_steps:
        kept_length, _ = truncate_longest_first(len(prompt), max(map(len, responses)), num_steps - 1)
        prompt = prompt[len(prompt) - kept_length :]
    rows = []
    for response in responses:
        labels = [*prompt, *response, END][:num_steps]
        rows.append(([START, *labels[:-1]], labels, [0] * len(prompt) + [1] * (len(labels) - len(prompt))))
    return rows


def to_pairs(batches):
    """Returns (source row, [chosen, rejected]) for each pair. A row is its unpadded (inputs, labels, weights)."""
    pairs = []
    for batch in batches:
        rows = unbatch_rows([batch])
        for pair in zip(rows[::2], rows[1::2], strict=True):
            assert pair[0]["row"] == pair[1]["row"]
            names = ("input_data", "target", "weights")
            pairs.append((pair[0]["row"], [tuple(x[name][: sum(x["padding_mask"])] for name in names) for x in pair]))
    return pairs


def read_pairs(data, **options):
    return dict(to_pairs(read_batches(input_fn(data, batch_size=8, target="preference", features=FEATURES, **options))))


@settings(max_examples=4)
@given(st.sampled_from([None, 15, 17]), st.booleans(), st.booleans(), st.sampled_from([2, 6]), st.integers(0, 5))
def test_batches_match_reference(texts, num_steps, bucket, is_mixed, batch_size, step):
    data, records = texts
    datasets = {data: 2, data.path: 1} if is_mixed else data
    options = {"num_steps": num_steps, "truncate": bool(num_steps), "bucket": bucket, "batch_size": batch_size}
    options |= {"target": "preference", "features": FEATURES, "seed": step}
    dataset = input_fn(datasets, **options)
    batches = read_batches(dataset)
    pairs = to_pairs(batches)
    assert len(batches) == len(dataset)
    assert len(batches[0][1]) == 2 * batch_size
    assert len(pairs) == len(records) * (1 + is_mixed)
    for row, rows in pairs:
        assert rows == make_expected_rows(data, records[row], num_steps)
    assert_workers_resume_identically(datasets, batches, 2, step, **options)


def test_distinct_length_is_smallest_length_with_different_rows(texts):
    data, records = texts
    lengths = dict(zip(data.column("row").tolist(), data.column("distinct_length").tolist(), strict=True))
    for row, record in enumerate(records):
        differs = [n for n in range(1, 20) if len({str(x) for x in make_expected_rows(data, record, n)}) == 2]
        assert differs == list(range(lengths[row], 20))
    required = max(lengths.values())
    first_row = min(row for row in lengths if lengths[row] == required)
    with pytest.raises(Error, match=f"responses equal.*row={first_row}. Pass at least num_steps={required}"):
        read_pairs(data, num_steps=required - 1, truncate=True)
    for row, rows in read_pairs(data, num_steps=required, truncate=True).items():
        assert rows == make_expected_rows(data, records[row], required)


def test_chat_weights_cover_only_the_response(chats):
    data, records = chats
    pairs = read_pairs(data)
    assert len(pairs) == len(records)
    for row, rows in pairs.items():
        prompt = (
            "".join(f"<|go|>{x['role']}\n{x['content']}<|stop|>" for x in records[row]["prompt"]) + "<|go|>assistant\n"
        )
        for name, (inputs, labels, weights) in zip(("chosen", "rejected"), rows, strict=True):
            assert data.encoder.tokenizer.decode([inputs[0], *labels]) == f"{prompt}{records[row][name]}<|stop|>"
            assert data.encoder.tokenizer.decode(labels[weights.index(1) :]) == f"{records[row][name]}<|stop|>"


@pytest.mark.parametrize("offset", [0, 12, -6])
def test_truncated_chats_share_prompt_and_differ_from_distinct_length(chats, offset, monkeypatch):
    data, _ = chats
    monkeypatch.setattr("tfpipe.targets.Preference.check_split", lambda *_: None)
    lengths = dict(zip(data.column("row").tolist(), data.column("distinct_length").tolist(), strict=True))
    num_steps = max(lengths.values()) + offset
    for row, (chosen, rejected) in read_pairs(data, num_steps=num_steps, truncate=True).items():
        start = chosen[2].index(1)
        assert rejected[2].index(1) == start
        assert chosen[0][: start + 1] == rejected[0][: start + 1]
        assert re.search(
            r"<\|go\|>user\n[xy ]+<\|stop\|><\|go\|>assistant\n$", data.encoder.tokenizer.decode(chosen[0][: start + 1])
        )
        assert (chosen != rejected) == (lengths[row] <= num_steps)


def test_completion_reads_the_chosen_response(texts):
    data, records = texts
    rows = unbatch_rows(read_batches(input_fn(data, batch_size=41, target="completion", features=FEATURES)))
    labels = {x["row"]: x["target"][: sum(x["padding_mask"])] for x in rows}
    assert labels == {row: make_expected_rows(data, record, None)[0][1] for row, record in enumerate(records)}


def test_features_give_one_prompt_for_each_text(texts, chats):
    inputs = {"token_ids": keras.Input([None], dtype="int32"), "padding_mask": keras.Input([None], dtype="int32")}
    model = keras.Model(inputs, inputs["token_ids"] * inputs["padding_mask"])
    features = to_python(texts[0].features(["x y"], target="preference", features=model))
    assert features == {"token_ids": [[START, *texts[0].encode("x y")]], "padding_mask": [[1, 1, 1]]}
    [ids] = to_python(chats[0].features(["hi"], target="preference"))["input_data"]
    assert chats[0].encoder.tokenizer.decode(ids) == "<|go|>user\nhi<|stop|><|go|>assistant\n"


def test_unsupported_options_raise(texts, chats, get_dataset):
    with pytest.raises(Error, match="built with --chosen_field and --rejected_field"):
        read_pairs(get_dataset("targets")[0])
    with pytest.raises(Error, match="pack"):
        input_fn(texts[0], batch_size=2, target="preference", pack=True, num_steps=32)
    with pytest.raises(Error, match="do not fit num_steps=16"):
        read_pairs(texts[0], num_steps=16)


@pytest.mark.beside
def test_real_pairs_match_apply_chat_template(build, real_data, hub):
    from transformers import PreTrainedTokenizerFast

    hub(SMOL, "tokenizer.json")
    path, tokenizer = real_data / "preferences/pairs.json", PreTrainedTokenizerFast.from_pretrained(SMOL)
    pairs = read_pairs(build(path, messages_field="conversations", pretrained=SMOL, **FIELDS))
    roles = {"human": "user", "gpt": "assistant", "system": "system"}
    for row, record in enumerate(json.loads(path.read_text())):
        for name, (inputs, labels, weights) in zip(("chosen", "rejected"), pairs[row], strict=True):
            chat = to_messages((roles[x["from"]], x["value"]) for x in [*record["conversations"], record[name]])
            assert [inputs[0], *labels] == tokenizer.apply_chat_template(chat, return_dict=False)
            prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True, return_dict=False)
            # A response that starts with whitespace shares a token with the end of the prompt.
            assert weights.index(1) == len(prompt) - 1 or record[name]["value"][0].isspace()
