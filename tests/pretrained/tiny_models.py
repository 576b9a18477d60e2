"""Tiny SentencePiece and byte-level BPE models, and the model-written text that they are trained on."""

import io
import json
import random
from functools import cache

import sentencepiece

import tfpipe
from tests.pretrained.support import make_byte_level_config
from tests.support import EDGE_CASE_CHARS, read_examples

SENTENCES = [
    "The quick brown fox jumps over the lazy dog, and the dog sleeps.",
    "A naïve café in Zürich sells 12 kinds of tea for 3.50 each.",
    "hi there, it's a fine day in the garden and the roses are open.",
    "def main():    return the   value of x",
    "Привет, мир! 中文 is written without spaces.",
]
LLAMA_OPTIONS = {
    "model_type": "bpe",
    "vocab_size": 400,
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
GEMMA_OPTIONS = LLAMA_OPTIONS | {
    **{"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "eos_piece": "<eos>", "bos_piece": "<bos>"},
    "add_dummy_prefix": False,
    "user_defined_symbols": "<start_of_turn>,<end_of_turn>",
}
T5_OPTIONS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
DEBERTA_OPTIONS = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]", "unk_piece": "[UNK]"}
DEBERTA_OPTIONS |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]"}
ALBERT_OPTIONS = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": "[CLS],[SEP],[MASK]"}


@cache
def train_sentencepiece(**options):
    """Returns a serialized model, by default a Unigram model with <unk>, <s> and </s>."""
    model = io.BytesIO()
    options = {"vocab_size": 110, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(SENTENCES * 3), model_writer=model, **options)
    return model.getvalue()


def make_byte_pairs(*special_tokens):
    """Returns the vocabulary and the merges of a byte-level model whose first ids are `special_tokens`."""
    model = make_byte_level_config()["model"]
    merges = [*model["merges"], ["t", "h"], ["th", "e"], ["Ġ", "the"], ["1", "2"], ["'", "s"]]
    pieces = dict.fromkeys([*special_tokens, *model["vocab"], *map("".join, merges)])
    return {piece: i for i, piece in enumerate(pieces)}, list(map(" ".join, merges))


def make_byte_pair_files(*special_tokens):
    vocabulary, merges = make_byte_pairs(*special_tokens)
    return {"vocab.json": vocabulary, "merges.txt": "\n".join(["#version: 0.2", *merges, ""])}


def write_files(directory, contents):
    """Writes each of `contents`, which is bytes, a str or a JSON object, under its key. Returns `directory`."""
    for name, content in contents.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def generate_edge_case_texts(count=300):
    rng = random.Random(0)
    fragments = [*EDGE_CASE_CHARS, *" ".join(SENTENCES).split(), *[" "] * 40, "\n", "\r\n", "é" * 60, "a" * 101]
    return ["".join(rng.choices(fragments, k=rng.randrange(12))) for _ in range(count)]


def read_tokens(dataset):
    return [list(example["tokens"]) for example in read_examples(dataset, *dataset.splits)]


def build_dataset(directory, pretrained, texts=SENTENCES, **options):
    options = {"text": {"text": texts}, "text_field": "text", "shuffle": False} | options
    return tfpipe.build(pretrained=pretrained, output_dir=directory / "out", **options)
