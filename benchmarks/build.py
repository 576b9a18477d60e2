"""Benchmarks of complete builds against Polars and tokie."""

import itertools
import os
import shutil
import time
from functools import partial

import tfpipe
from benchmarks import stock
from benchmarks.harness import (
    Peer,
    append_file_size,
    compare_speed,
    download_model_file,
    format_duration,
    record_row,
    run_python,
    session,
)


class OutputDirectories:
    """Provides a new output directory for each run, and deletes old ones outside the timed section."""

    def __init__(self, scratch_dir):
        self._counter, self._paths, self._scratch_directory = itertools.count(), [], scratch_dir

    def make_path(self):
        self._paths.append(self._scratch_directory / f"out{next(self._counter)}")
        return self._paths[-1]

    def delete_old(self):
        while len(self._paths) > 2:  # The outputs of the first runs are still needed for the agreement check.
            shutil.rmtree(self._paths.pop(0))


def make_shard_check(min_agreement):
    """Returns a check that at least `min_agreement` of the documents have identical tokens in both outputs."""
    return lambda ours, theirs: stock.compute_agreement(ours.path, theirs) >= min_agreement


def run(get_corpus, scratch_dir):
    directories = OutputDirectories(scratch_dir)
    vocab, tokenizer = (
        download_model_file("google-bert/bert-base-uncased", peer_name) for peer_name in ("vocab.txt", "tokenizer.json")
    )
    for language in ("english", "cjk", "russian"):
        path = get_corpus(language)
        builds = {
            "words": ({}, "Polars", stock.build_words, 5 if language == "english" else 4, 1),
            "WordPiece": (
                {"tokenizer": "wordpiece", "vocab_file": vocab},
                "tokie",
                partial(stock.build_pieces, tokenizer_json=tokenizer),
                5,
                0.9,
            ),
        }
        for tokenizer_name, (options, peer_name, peer_build, floor, min_agreement) in builds.items():
            compare_speed(
                append_file_size(f"Build, {tokenizer_name}, {language}", path),
                lambda: tfpipe.build(text=path, output_dir=directories.make_path(), **options),
                Peer(
                    f"{peer_name}, new Examples",
                    lambda: peer_build(path, directories.make_path(), reuse_example=False),
                    floor,
                    make_shard_check(min_agreement),
                    3,
                ),
                Peer(
                    f"{peer_name}, one reused Example",
                    lambda: peer_build(path, directories.make_path()),
                    floor,
                    make_shard_check(min_agreement),
                    3,
                ),
                reset=directories.delete_old,
            )

    def run_tiny_build(**options):
        return run_python(
            "-m",
            "tfpipe",
            "build",
            "--flagfile=configs/demo.flags",
            f"--output_dir={directories.make_path()}",
            **options,
        )

    compare_speed(
        "Tiny build, whole process",
        run_tiny_build,
        Peer("`import tensorflow`", lambda: run_python("-c", "import tensorflow"), 2),
    )
    if session.is_quick:
        return
    start = time.perf_counter()
    run_tiny_build(env=os.environ | {"NUMBA_CACHE_DIR": str(scratch_dir / "cache")})
    record_row(
        "The same on a first run, which compiles",
        "",
        format_duration(time.perf_counter() - start),
        "",
        "",
        "under 20 s",
    )
