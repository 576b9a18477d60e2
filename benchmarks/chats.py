"""Benchmarks of chat builds against transformers. The Qwen3 rows need the templates in the trl package."""

import importlib.util
import json
import shutil
from importlib.metadata import distribution
from itertools import islice

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, append_file_size, choose_size, compare_speed, read_lines, record_row
from benchmarks.pretrained import download_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(get_corpus, scratch_dir):
    if not all(map(importlib.util.find_spec, ("transformers", "trl"))):
        record_row("Builds of chats", "not run: transformers or trl is not installed")
        return
    qwen3 = shutil.copytree(download_tokenizer(SMOL), scratch_dir / "qwen3")
    shutil.copy(distribution("trl").locate_file("trl/chat_templates/qwen3.jinja"), qwen3 / "chat_template.jinja")
    directories = OutputDirectories(scratch_dir)
    for name, model, language, make_record, count, floor in (
        ("Plain chats, SmolLM2's template", download_tokenizer(SMOL), "english", make_plain_record, 40_000, 10),
        ("Plain chats, Qwen3's template", qwen3, "english", make_plain_record, 40_000, 10),
        ("Plain chats, Qwen3's template", qwen3, "cjk", make_plain_record, 10_000, 10),
        ("Chats with tools, Qwen3's template", qwen3, "english", make_tool_record, 5_000, 2),
    ):
        path = write_chats(
            scratch_dir / "chats.jsonl", get_corpus(language), make_record, choose_size(count, count // 20)
        )
        compare_build(append_file_size(f"{name}, {language}", path), path, model, floor, directories)


def write_chats(path, corpus_path, make_record, count):
    # <filename> is one of SmolLM2's special tokens. tfpipe keeps it as text in a message, and the peer does not.
    texts = (line[:2000] for line in read_lines(corpus_path) if line.strip() and "<filename>" not in line)
    with path.open("w", encoding="utf-8") as stream:
        for record_index in range(count):
            try:
                print(json.dumps(make_record(record_index, texts), ensure_ascii=False), file=stream)
            except StopIteration:
                break
    return path


def make_plain_record(record_index, texts):
    roles = ["user", "assistant"] * (1 + record_index % 3)
    return {"messages": [{"role": role, "content": next(texts)} for role in roles]}


def make_tool_record(record_index, texts):
    """Returns a chat with reasoning, a tool call and its result, and three tools that are unique to the chat."""
    functions = []
    for index, text in enumerate(islice(texts, 3)):
        properties = {"query": {"type": "string", "description": text[:60]}, "limit": {"type": "integer"}}
        parameters = {"type": "object", "properties": properties, "required": ["query"]}
        functions.append(
            {"name": f"search_{record_index}_{index}", "description": text[:200], "parameters": parameters}
        )
    question = next(texts)
    call = {"name": f"search_{record_index}_0", "arguments": {"query": question[:40], "limit": 5}}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "reasoning_content": next(texts), "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": next(texts)},
        {"role": "assistant", "content": next(texts)},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": function} for function in functions]}


def compare_build(work, path, model, floor, directories):
    """Times a chat build against `apply_chat_template`.

    The peer only reads, renders and tokenizes, on all cores. It finds no response spans and writes nothing.
    """
    from transformers import PreTrainedTokenizerFast

    def run_peer():
        tokenizer, records = PreTrainedTokenizerFast.from_pretrained(model), list(map(json.loads, read_lines(path)))
        if "tools" not in records[0]:
            return tokenizer.apply_chat_template([record["messages"] for record in records], return_dict=False)
        texts = [tokenizer.apply_chat_template(x["messages"], tools=x["tools"], tokenize=False) for x in records]
        return tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]

    def have_same_ids(data, expected):
        names = ["row", "input_data", "padding_mask"]
        batches = tfpipe.input_fn(data, batch_size=256, shuffle=False, target=None, features=names)
        ids = {
            index: values[mask].tolist()
            for features in batches.as_numpy_iterator()
            for index, values, mask in zip(*map(features.get, names), strict=True)
        }
        return [ids[index] for index in sorted(ids)] == expected

    compare_speed(
        work,
        lambda: tfpipe.build(
            text=path, messages_field="messages", pretrained=model, output_dir=directories.make_path()
        ),
        Peer("`apply_chat_template`", run_peer, floor, have_same_ids, 2),
        reset=directories.delete_old,
    )
