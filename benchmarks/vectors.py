"""Benchmarks of reading word vectors against gensim and Polars."""

import gzip

import numpy as np
import polars as pl
from gensim.models import KeyedVectors

import tfpipe
from benchmarks.harness import (
    Peer,
    append_file_size,
    choose_size,
    compare_speed,
    measure_peak_megabytes,
    record_row,
    session,
)

VECTOR_COUNT, DIM = 100_000, 300


def read_with_polars(path):
    schema = {"word": pl.String} | {str(i): pl.Float32 for i in range(DIM)}
    table = pl.read_csv(path, has_header=False, skip_rows=1, separator=" ", quote_char=None, schema=schema)
    return table["word"], table.drop("word").to_numpy(order="c")


def run(get_corpus, scratch_dir):
    words = list(dict.fromkeys(get_corpus("english").read_text("utf-8").split()))[: choose_size(VECTOR_COUNT, 3000)]
    matrix = np.random.default_rng(0).normal(0, 0.4, (len(words), DIM))

    def matches_gensim(ours, theirs):
        return np.array_equal(ours[1][4:], theirs.vectors)

    def matches_polars(ours, theirs):
        return np.allclose(ours[1][4:], theirs[1], rtol=2e-7, atol=0)

    for name, number_format in (
        ("5 digits", " %.5g"),
        ("17 digits", " %.17g"),
        ("exponents", " %.6e"),
        ("5 digits, gzip", " %.5g"),
    ):
        path = scratch_dir / ("v.txt.gz" if "gzip" in name else "v.txt")
        with gzip.open(path, "wt", 6, "utf-8") if "gzip" in name else path.open("w", encoding="utf-8") as stream:
            stream.write(f"{len(words)} {DIM}\n")
            stream.writelines(
                word + number_format * DIM % tuple(values) + "\n" for word, values in zip(words, matrix, strict=True)
            )
        floors = (None, None) if "gzip" in name else (50, 2)
        compare_speed(
            append_file_size(f"Text vectors, {name}", path),
            lambda: tfpipe.read_vectors(path),
            Peer("gensim", lambda: KeyedVectors.load_word2vec_format(path), floors[0], matches_gensim, repeats=1),
            Peer("Polars", lambda: read_with_polars(path), floors[1], matches_polars),
        )
    keyed_vectors = KeyedVectors(DIM)
    keyed_vectors.add_vectors(words, matrix)
    keyed_vectors.save_word2vec_format(path := scratch_dir / "v.bin", binary=True)
    binary_peer = Peer("gensim", lambda: KeyedVectors.load_word2vec_format(path, binary=True), 2, matches_gensim)
    compare_speed(append_file_size("Binary vectors", path), lambda: tfpipe.read_vectors(path), binary_peer)
    if not session.is_quick:  # With a small matrix, the read buffers would dominate the memory.
        measure_memory(matrix, scratch_dir)


def measure_memory(matrix, scratch_dir):
    setup = "import tfpipe; tfpipe.read_vectors('examples/data/vectors.txt')"
    for name in ("v.txt", "v.txt.gz", "v.bin"):
        before, after = measure_peak_megabytes(setup, f"tfpipe.read_vectors({str(scratch_dir / name)!r})")
        record_row(
            f"Memory over the matrix's size, {name[2:]}",
            "",
            f"{(after - before) / (matrix.size * 4e-6):.2f}x",
            "",
            "",
            "under 1.5x",
        )
