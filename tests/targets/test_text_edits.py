"""Prompts that are tokenized with their targets, and texts that have their own START or END."""

import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.pipeline.support import build_table, input_fn, read_batches, stream_fn, to_python, unbatch_rows
from tests.pretrained.support import make_byte_level_config, make_metaspace_config, write_model
from tests.text.oracles import TokenizersOracle

TEXTS = st.lists(st.sampled_from(["hi", "h", "i", "a", " ", "\n", "猫", ":"]), min_size=1, max_size=5).map("".join)
PAIRS = st.lists(st.tuples(TEXTS.filter(str.strip), TEXTS.filter(str.strip)), min_size=1, max_size=30)


def build_with_model(directory, rows, tokenizer=None, **options):
    model = write_model(directory / "model", tokenizer, bos_token="<bos>", eos_token="<eos>")
    return build_table(directory, rows, **{"pretrained": model, "text_field": "text", "shuffle": False} | options)


def read_ids(data, name, mask="padding_mask", **options):
    batches = read_batches(input_fn(data, **{"batch_size": 4, "shuffle": False, "padding_mask": True} | options))
    return [[i for i, keep in zip(row[name], row[mask], strict=True) if keep] for row in unbatch_rows(batches)]


@pytest.mark.parametrize("tokenizer", [make_byte_level_config(), make_metaspace_config()], ids=["bytes", "spaces"])
@settings(max_examples=4)
@given(pairs=PAIRS)
def test_completion_has_joined_ids_and_text_has_separate_ids(tmp_path_factory, tokenizer, pairs):
    rows = [{"text": prompt, "target": target} for prompt, target in [*pairs, ("a: ", "hi"), ("h", "i")]]
    data = build_with_model(tmp_path_factory.mktemp("joined"), rows, tokenizer, target_field="target")
    encode, end = TokenizersOracle(json.dumps(tokenizer)).encode, data.vocab.end_id
    joined = encode([row["text"] + row["target"] for row in rows])
    assert read_ids(data, "target", target="completion") == [[*ids, end] for ids in joined]
    for row, ids, trained in zip(rows, joined, read_ids(data, "target", "weights", target="completion"), strict=True):
        first, decode = len(ids) + 1 - len(trained), data.encoder.tokenizer.decode
        assert decode(ids[first:]).endswith(row["target"])
        assert not decode(ids[first + 1 :]).endswith(row["target"])

    options = {"target": "text", "num_steps": "longest"}
    assert read_ids(data, "input_data", **options) == encode([row["text"] for row in rows])
    assert read_ids(data, "target", "weights", **options) == [
        [*x, end] for x in encode([row["target"] for row in rows])
    ]


def test_gpt2_space_joins_the_target_in_training_and_serving(tmp_path, hub):
    hub("openai-community/gpt2", "tokenizer.json")
    options = {"text_field": r"{q}\nAnswer: ", "target_field": "a", "pretrained": "openai-community/gpt2"}
    data = build_table(tmp_path, [{"q": "Capital?", "a": "Oslo"}], **options)
    [trained] = read_ids(data, "target", "weights", target="completion")
    assert data.vocab.decode(trained) == ["ĠOslo", "<|endoftext|>"]
    [inputs] = read_ids(data, "input_data", target="completion")
    assert to_python(data.features(["Capital?\nAnswer: "], target="completion"))["input_data"] == [inputs[:-1]]
    assert to_python(data.features(["Answer: "], target="text"))["input_data"] == [data.encode("Answer: ")]
    assert "trained on" in data.summary()


@pytest.mark.parametrize(("target", "expected"), [("hi", "q:"), ("4", "q: ")])
def test_features_keeps_final_space_if_training_did(tmp_path, target, expected):
    data = build_with_model(tmp_path, [{"text": "q: ", "target": target}], target_field="target")
    features = to_python(data.features(["q: "], target="completion"))
    assert features["input_data"] == [[data.vocab.start_id, *data.encode(expected)]]


def test_encoder_decoder_model_keeps_texts_apart(tmp_path, hub):
    hub("facebook/bart-base", "tokenizer.json")
    options = {"text_field": "q", "target_field": "a", "pretrained": "facebook/bart-base"}
    data = build_table(tmp_path, [{"q": "Answer: ", "a": "Oslo"}], **options)
    assert read_ids(data, "target", "weights", target="text") == [[0, *data.encode("Oslo"), 2]]
    assert data.manifest.format_version == 2


ENCLOSED = ["<bos>ab<eos>", "<bos>ab<eos>\n", "ab<eos> \n", "<bos>ab", "ab"]


@pytest.fixture(scope="module")
def enclosed(tmp_path_factory):
    rows = [{"text": text} for text in ENCLOSED * 5]
    return build_with_model(tmp_path_factory.mktemp("enclosed"), rows, allow_special="all")


def test_next_has_each_special_token_once(enclosed):
    start, end, ids = enclosed.vocab.start_id, enclosed.vocab.end_id, enclosed.encode("ab")
    assert read_ids(enclosed, "input_data", num_steps=3) == [[start, *ids]] * 25
    assert read_ids(enclosed, "target", "weights", bucket=True) == [[*ids, end]] * 25
    assert to_python(enclosed.features(ENCLOSED, num_steps=3))["input_data"] == [[start, *ids]] * 5


def test_pack_has_each_special_token_once(enclosed):
    expected = [*enclosed.encode("ab"), enclosed.vocab.end_id] * 25
    rows = read_ids(enclosed, "target", "weights", num_steps=4, pack=True)
    assert len(rows) == 19
    assert np.concatenate(rows).tolist() == expected


@pytest.mark.parametrize("read_stream", [stream_fn, tfpipe.stream_fn], ids=["from shards", "in memory"])
def test_stream_fn_has_each_end_once(enclosed, read_stream):
    texts = [text.rstrip().removesuffix("<eos>") + "<eos>" for text in ENCLOSED * 5]
    expected = enclosed.encode("".join(texts))
    batches = read_batches(read_stream(enclosed, batch_size=1, num_steps=1))
    assert [y[0][0] for _, y in batches] == expected[1:]


def test_target_without_enclosing_tokens_keeps_those_of_the_text(enclosed):
    assert read_ids(enclosed, "input_data", target=None)[:5] == list(map(enclosed.encode, ENCLOSED))


def test_completion_has_each_special_token_once(tmp_path):
    rows = [{"text": "<bos>q<eos>\n", "target": "r<eos>\n"}]
    data = build_with_model(tmp_path, rows, target_field="target", allow_special="all")
    get_ids = partial(read_ids, data, target="completion")
    assert get_ids("input_data") == [data.encode("<bos>q<eos>\nr")]
    assert get_ids("target", "weights") == [data.encode("r<eos>")]


def test_encoder_row_has_each_special_token_once(tmp_path):
    vocab_file = tmp_path / "vocab.txt"
    vocab_file.write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n")
    rows = [{"text": "[CLS] a [SEP]", "pair": "b [SEP]"}]
    options = {"tokenizer": "wordpiece", "vocab_file": vocab_file, "allow_special": "all"}
    data = build_table(tmp_path, rows, text_field="text", pair_field="pair", **options)
    assert read_ids(data, "input_data", target=None) == [[2, 4, 3, 5, 3]]
    in_graph = data.encoder_layer(target=None)(["[CLS] a [SEP]"], pairs=["b [SEP]"])
    assert to_python(in_graph)["input_data"] == [[2, 4, 3, 5, 3]]
