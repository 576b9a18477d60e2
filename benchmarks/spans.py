"""Benchmarks of builds with character offsets and windows."""

import json
import random
import re

import numpy as np

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import CORE_COUNT, Peer, compare_speed, read_lines

MODEL = "google-bert/bert-base-cased"
WINDOW, OVERLAP = 384, 128
QUESTION_COUNT, QUESTIONS_PER_CONTEXT = 30_000, 5
CONTEXT_CHARS = {"english": 750, "cjk": 250}  # SQuAD's mean is 750.


def write_questions(path, lines, context_chars):
    """Writes questions in Hugging Face's layout. Each answer is a run of letters in its context."""
    rng, texts, records = random.Random(0), iter(lines), []
    while len(records) < QUESTION_COUNT:
        context, char_count = "", context_chars * rng.lognormvariate(-0.1, 0.45)
        while len(context) < char_count and (text := next(texts, None)) is not None:
            context += text + " "
        if not context:
            break
        context = context[: int(char_count) + 20]
        words = list(re.finditer(r"(?<![A-Za-z])[A-Za-z]+(?![A-Za-z])|[\u4e00-\u9fff]{1,4}", context))
        for word in rng.choices(words, k=QUESTIONS_PER_CONTEXT) if words else ():
            answers = {"text": [word[0]], "answer_start": [word.start()]}
            records.append(
                {"question": rng.choice(lines)[: context_chars // 12], "context": context, "answers": answers}
            )
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return len(records)


def prepare_features(batch, tokenizer):
    """The usual preprocessing for question answering, with the tokenizer's own lookup from characters to tokens."""
    options = {"truncation": "only_second", "max_length": WINDOW, "stride": OVERLAP, "return_overflowing_tokens": True}
    encoded, positions = tokenizer(batch["question"], batch["context"], **options), []
    for index, row in enumerate(encoded["overflow_to_sample_mapping"]):
        [text], [start] = batch["answers"][row]["text"], batch["answers"][row]["answer_start"]
        span = [encoded.char_to_token(index, char, 1) for char in (start, start + len(text) - 1)]
        positions.append([0, 0] if None in span else span)
    return {"input_ids": encoded["input_ids"], "positions": positions}


def have_same_features(data, expected):
    """Compares the number of windows and ids, and the sum of the answers' positions."""
    options = {"batch_size": 1024, "target": "span", "padding_mask": True}
    batches = tfpipe.input_fn(data, **options).as_numpy_iterator()
    totals = np.sum([[len(y), x["padding_mask"].sum(), y.sum()] for x, y, _ in batches], axis=0).tolist()
    columns = expected.to_dict()
    return totals == [len(expected), sum(map(len, columns["input_ids"])), int(np.sum(columns["positions"]))]


def run(get_corpus, scratch_dir):
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    directories = OutputDirectories(scratch_dir)
    for language, context_chars in CONTEXT_CHARS.items():
        path = scratch_dir / f"{language}.jsonl"
        question_count = write_questions(path, read_lines(get_corpus(language)), context_chars)

        def run_peer(process_count):
            table = datasets.Dataset.from_json(str(path), cache_dir=str(directories.make_path()))
            options = {"fn_kwargs": {"tokenizer": AutoTokenizer.from_pretrained(MODEL)}, "num_proc": process_count}
            return table.map(prepare_features, batched=True, remove_columns=table.column_names, **options)

        def build():
            fields = {"text_field": "question", "pair_field": "context", "answer_field": "answers"}
            output_dir = directories.make_path()
            return tfpipe.build(
                text=path, **fields, pretrained=MODEL, window=WINDOW, overlap=OVERLAP, output_dir=output_dir
            )

        compare_speed(
            f"Build of {question_count:,} questions with windows, {language}",
            build,
            Peer("`datasets.map`, threaded tokenizer", lambda: run_peer(None), 10, have_same_features, 1),
            Peer("`datasets.map`, a process for each core", lambda: run_peer(CORE_COUNT), 10, have_same_features, 1),
        )
