"""Benchmarks of --decontaminate with 100,000 items, and of a filter, against a default tfpipe build."""

import json
import random

import pyarrow.compute as pc

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, choose_size, compare_speed, read_lines

DOCUMENT_BYTES = 1500
ITEM_WORDS = 45  # As in an average question of GSM8K.
PLANTED_COUNT = 10


def write_inputs(corpus_path, output_directory, item_count):
    """Writes documents of about 1.5 KB, some with a planted item, and the items. Returns both paths."""
    rng, documents = random.Random(0), [""]
    for line in read_lines(corpus_path):
        if len(documents[-1].encode()) >= DOCUMENT_BYTES:
            documents.append("")
        documents[-1] += f"{line} "
    # The items have the corpus's words in a random order, so that only the planted ones match.
    sample = "".join(rng.sample(documents, min(len(documents), 2000)))
    is_unsegmented = len(sample.encode()) > 1.5 * len(sample)
    words = [x for x in (sample if is_unsegmented else sample.split()) if x.isalpha() and x.isascii() != is_unsegmented]
    items = [("" if is_unsegmented else " ").join(rng.choices(words, k=ITEM_WORDS)) for _ in range(item_count)]
    for index in rng.sample(range(len(documents)), PLANTED_COUNT):
        documents[index] += rng.choice(items)
    text_path, items_path = output_directory / "documents.txt", output_directory / "items.jsonl"
    text_path.write_text("".join(f"{document}\n" for document in documents), "utf-8")
    items_path.write_text("".join(json.dumps({"question": x}, ensure_ascii=False) + "\n" for x in items), "utf-8")
    return text_path, items_path


def keep_long_texts(batch):
    return pc.greater(pc.binary_length(batch["text"]), 100)


def run(get_corpus, scratch_dir):
    directories, item_count = OutputDirectories(scratch_dir), choose_size(100_000, 2_000)

    def build(**options):
        return tfpipe.build(text=text_path, output_dir=directories.make_path(), **options)

    def drops_planted_documents(ours, theirs):
        return theirs.num_documents("train") - ours.num_documents("train") == PLANTED_COUNT

    for language in ("english", "cjk"):
        text_path, items_path = write_inputs(get_corpus(language), scratch_dir, item_count)
        corpus = f"{language}, {text_path.stat().st_size / 1e6:.0f} MB"
        compare_speed(
            f"Build with `--decontaminate` and {item_count:,} items, {corpus}",
            lambda: build(decontaminate=items_path, decontaminate_field="question"),
            Peer("the plain build", build, 0.5, drops_planted_documents),
            reset=directories.delete_old,
        )
        compare_speed(
            f"Build with a `filter` on the length, {corpus}",
            lambda: build(filter=keep_long_texts),
            Peer("the plain build", build),
            reset=directories.delete_old,
        )
