"""Pure-Python reference implementations, test data generators and shared helpers."""

import random
import re
import subprocess
import sys
import unicodedata
from collections import Counter
from pathlib import Path

from hypothesis import strategies as st

ROOT = Path(__file__).parent.parent
PAD, START, END, UNK = range(4)
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
EDGE_CASE_CHARS = (
    "abAB .,'#12\t\x00\x1f\x85\xa0\xadéßΣİ\u0301\u0323\u0345\u200b\u2028\u3000▁ﬁ¨≠한\u1161\u11a8中ｶﾞー😀\ufffd\ufeff"
)
# Characters that this Python's Unicode version has assigned, weighted towards the edge cases.
characters = st.sampled_from(EDGE_CASE_CHARS) | st.characters(exclude_categories=["Cs", "Cn"])
texts = st.text(EDGE_CASE_CHARS, max_size=30) | st.lists(characters, max_size=30).map("".join)


def split_words(text):
    return re.findall(f"[^{WHITE_SPACE}]+", text)


def sort_by_frequency(items, min_count=1):
    """Returns the distinct items that occur at least `min_count` times, by descending count and then by value."""
    counts = Counter(items)
    return sorted((item for item in counts if counts[item] >= min_count), key=lambda item: (-counts[item], item))


def split_nfc_words(text):
    return split_words(unicodedata.normalize("NFC", text))


def make_corpus(document_count, seed=0, max_words=12):
    """Returns distinct lines of a unique word and fewer than `max_words` Zipf-distributed words."""
    rng = random.Random(seed)
    words = ["END", "PAD", "cafe\u0301", "café", "猫", "a-word-longer-than-a-slot", *(f"w{i}" for i in range(200))]
    weights = [1 / (rank + 1) for rank in range(len(words))]
    return [
        " ".join([f"d{i}", *rng.choices(words, weights, k=rng.randrange(max_words))]) for i in range(document_count)
    ]


def make_keyword_lines(document_count, seed=1):
    rng = random.Random(seed)
    return [" ".join(f"k{int(rng.expovariate(0.3))}" for _ in range(rng.randrange(4))) for _ in range(document_count)]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def read_examples(data, split="train"):
    """Returns a split's Examples as dicts in stored order, decoded by TensorFlow's reader and protobuf."""
    import tensorflow as tf

    paths = sorted(map(str, Path(data.path).glob(f"{split}-*.tfrecord")))
    records = [record for batch in tf.data.TFRecordDataset(paths).batch(4096) for record in batch.numpy()]
    features = (tf.train.Example.FromString(record).features.feature for record in records)
    return [{name: [*v.int64_list.value, *v.float_list.value] for name, v in example.items()} for example in features]


def read_examples_by_row(data, split="train"):
    return {example["row"][0]: example for example in read_examples(data, split)}


def read_files(directory, include_manifest=False):
    """Returns the bytes of each file by name. The manifest records the input files, so it is omitted by default."""
    paths = Path(getattr(directory, "path", directory)).iterdir()
    return {
        path.name: path.read_bytes()
        for path in paths
        if path.is_file() and (include_manifest or path.name != "manifest.json")
    }


def run_python(*arguments, check=True, **options):
    """Runs Python in a subprocess and captures its output. With `check`, asserts that the exit code is 0."""
    options = {"capture_output": True, "text": True, "timeout": 600} | options
    result = subprocess.run([sys.executable, *map(str, arguments)], check=False, **options)
    assert not check or result.returncode == 0, result.stderr
    return result
