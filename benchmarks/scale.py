"""Benchmark of a 2 GB build. The corpus is smaller than that, so it is repeated with its letters permuted.

That keeps the statistics of real text, repeats nothing, and gives tens of millions of distinct words.
"""

import random
import shutil
import string
import time

import tfpipe
from benchmarks import stock
from benchmarks.build import OutputDirectories, make_shard_check
from benchmarks.harness import (
    Peer,
    append_file_size,
    compare_speed,
    format_duration,
    measure_peak_megabytes,
    record_row,
)

VOCAB_SIZE = 1_000_000


def write_enlarged_corpus(source, path, size):
    data, letters, rng = source.read_bytes(), list(string.ascii_letters), random.Random(0)
    with path.open("wb") as stream:
        while stream.tell() < size:
            stream.write(data.translate(bytes.maketrans(string.ascii_letters.encode(), "".join(letters).encode())))
            rng.shuffle(letters)
    return path


def run(get_corpus, scratch_dir):
    for size in (0.19e9, 2e9):
        path = write_enlarged_corpus(get_corpus("english"), scratch_dir / "big.txt", size)
        start = time.perf_counter()
        statement = (
            f"tfpipe.build(text={str(path)!r}, max_vocab_size={VOCAB_SIZE}, output_dir={str(scratch_dir / 'out')!r})"
        )
        peak = measure_peak_megabytes("import tfpipe", statement)[1]
        record_row(
            append_file_size("Peak memory and time of a whole process", path),
            "",
            f"{peak:.0f} MB, {format_duration(time.perf_counter() - start)}",
            "",
            "",
            "under 1 GB",
        )
        shutil.rmtree(scratch_dir / "out")
    directories = OutputDirectories(scratch_dir)
    compare_speed(
        append_file_size("Build, words", path),
        lambda: tfpipe.build(text=path, max_vocab_size=VOCAB_SIZE, output_dir=directories.make_path()),
        Peer(
            "Polars, one reused Example",
            lambda: stock.build_words(path, directories.make_path(), VOCAB_SIZE),
            5,
            make_shard_check(1),
            repeats=1,
        ),
        reset=directories.delete_old,
        repeats=3,
    )
