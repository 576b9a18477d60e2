"""Whole builds of public chat files with real vocabularies, compared with transformers."""

import json
from importlib.metadata import distribution

import pytest

import tfpipe
from tests.pretrained.chat.published import CHATS, list_templates
from tests.support import read_examples_by_row

pytestmark = pytest.mark.beside

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def make_llama3():
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    path = distribution("llama-models").locate_file("llama_models/llama3/tokenizer.model")
    names = "begin_of_text end_of_text reserved_0 reserved_1 pad reserved_2 start_header_id end_header_id eom_id eot_id"
    special_tokens = [f"<|{name}|>" for name in names.split()]
    tokenizer = TikTokenConverter(str(path), LLAMA_PATTERN, extra_special_tokens=special_tokens).converted()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=special_tokens[0], eos_token="<|eot_id|>")


def make_mistral(directory):
    from transformers import LlamaTokenizer

    path = distribution("mistral-common").locate_file("mistral_common/data/mistral_instruct_tokenizer_240323.model.v3")
    directory.mkdir()
    (directory / "tokenizer.model").write_bytes(path.read_bytes())
    return LlamaTokenizer.from_pretrained(directory)


def load_smollm2():
    """Its special tokens are those of Qwen3's template too."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMOL)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    return tokenizer


def build_with_template(oracle, template, directory, text, **options):
    oracle.chat_template = list_templates()[template].read_text()
    oracle.save_pretrained(directory / template)
    options |= {"pretrained": directory / template, "output_dir": directory / f"{template}-out"}
    return tfpipe.build(text=text, **{"messages_field": "messages"} | options)


def get_weights(example):
    spans = list(zip(example["answers"][::2], example["answers"][1::2], strict=True))
    return [int(any(start <= i < stop for start, stop in spans)) for i in range(len(example["tokens"]))]


@pytest.mark.parametrize(
    ("make_oracle", "template", "cases", "stop_token"),
    [
        (lambda _: make_llama3(), "llama3_1", ["plain", "system", "tool call", "tool result"], "<|eot_id|>"),
        (make_mistral, "mistral_7b_v0_3", ["plain", "multi-turn", "tool call"], "</s>"),
    ],
    ids=["llama3", "mistral"],
)
def test_build_with_real_vocabulary_equals_transformers(tmp_path, make_oracle, template, cases, stop_token):
    oracle = make_oracle(tmp_path / "source")
    records = [{"messages": CHATS[case][0], "tools": CHATS[case][1]} for case in cases]
    dataset = build_with_template(oracle, template, tmp_path, records)
    assert dataset.vocab.decode(dataset.stop_ids) == [stop_token]
    for row, example in read_examples_by_row(dataset).items():
        messages, tools = CHATS[cases[row]]
        assert example["tokens"] == oracle.apply_chat_template(messages, tools=tools)["input_ids"]
        prompt = oracle.apply_chat_template(messages[:-1], tools=tools, add_generation_prompt=True)["input_ids"]
        assert dataset.features([messages[:-1]], tools=tools)["input_data"].numpy().tolist() == [prompt]
        assert example["answers"][-2:] == [len(prompt), len(example["tokens"])]

    dataset = build_with_template(oracle, f"{template}_training", tmp_path, records)
    for row, example in read_examples_by_row(dataset).items():
        messages, tools = CHATS[cases[row]]
        expected = oracle.apply_chat_template(messages, tools=tools, return_assistant_tokens_mask=True)
        assert get_weights(example) == expected["assistant_masks"]


def convert_call(function):
    return {"type": "function", "function": function}


def convert_drone(record):
    for message in record["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return record["messages"], record["tools"]


def convert_glaive(record):
    roles = {"human": "user", "gpt": "assistant", "observation": "tool"}
    messages = [
        {"role": roles[turn["from"]], "content": turn["value"]}
        if turn["from"] in roles
        else {"role": "assistant", "tool_calls": [convert_call(json.loads(turn["value"]))]}
        for turn in record["conversations"]
    ]
    return messages, json.loads(record["tools"]) or None


def convert_reasoning(record):
    messages = []
    for turn in record["messages"]:
        parts = {
            part_type: [part["value"] for part in turn["content"] if part["type"] == part_type]
            for part_type in ("text", "reasoning", "tool_call")
        }
        calls = [convert_call(json.loads(call)) for call in parts["tool_call"]]
        optional_keys = {"reasoning_content": "".join(parts["reasoning"]) or None, "tool_calls": calls or None}
        messages.append({"role": turn["role"], "content": "".join(parts["text"]), **optional_keys})
    return messages, json.loads(record["tools"]) or None


@pytest.mark.parametrize(
    ("name", "field", "convert"),
    [
        ("drone.jsonl", "messages", convert_drone),
        ("glaive.json", "conversations", convert_glaive),
        ("reasoning.jsonl", "messages", convert_reasoning),
    ],
)
def test_build_public_chats_equals_transformers(tmp_path, real_data, name, field, convert):
    path, oracle = real_data / "chats" / name, load_smollm2()
    records = json.loads(path.read_text()) if name.endswith(".json") else list(map(json.loads, path.open()))
    chats = list(map(convert, records))
    for template in ("qwen3", "qwen3_training"):
        examples = read_examples_by_row(build_with_template(oracle, template, tmp_path, path, messages_field=field))
        assert len(examples) == len(chats)
        has_blocks = template.endswith("training")
        for row, (messages, tools) in enumerate(chats):
            expected = oracle.apply_chat_template(messages, tools=tools, return_assistant_tokens_mask=has_blocks)
            assert examples[row]["tokens"] == expected["input_ids"]
            assert not has_blocks or get_weights(examples[row]) == expected["assistant_masks"]


def test_build_list_of_json_column(tmp_path):
    import datasets

    messages, tools = CHATS["tool result"]
    features = datasets.Features({name: datasets.List(datasets.Json()) for name in ("messages", "tools")})
    dataset, oracle = datasets.Dataset.from_dict({"messages": [messages], "tools": [tools]}, features), load_smollm2()
    dataset.to_parquet(tmp_path / "chats.parquet")
    for text in (dataset, tmp_path / "chats.parquet"):
        [example] = read_examples_by_row(build_with_template(oracle, "qwen3", tmp_path, text, overwrite=True)).values()
        assert example["tokens"] == oracle.apply_chat_template(messages, tools=tools)["input_ids"]
