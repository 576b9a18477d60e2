"""Benchmarks of builds that train a BPE model."""

import io

import sentencepiece

import tfpipe
from benchmarks.harness import CORE_COUNT, Peer, append_file_size, compare_speed, read_lines

VOCAB_SIZE = 8000


def train_and_encode(path):
    """Trains SentencePiece's BPE on every line and encodes them. tokenizers 1 has no trainer to compare with."""
    model, lines = io.BytesIO(), read_lines(path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, model_type="bpe", vocab_size=VOCAB_SIZE, byte_fallback=True,
        hard_vocab_limit=False, max_sentence_length=1 << 24, num_threads=CORE_COUNT, minloglevel=2,
    )  # fmt: skip
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(lines, num_threads=CORE_COUNT)


def run(get_corpus, scratch_dir):
    path = get_corpus("english")
    options = {"text": path, "tokenizer": "bpe", "max_vocab_size": VOCAB_SIZE}
    output_dirs = (scratch_dir / f"bpe{index}" for index in range(1000))
    compare_speed(
        append_file_size(f"Build that trains {VOCAB_SIZE:,} BPE pieces, english", path),
        lambda: tfpipe.build(**options, output_dir=next(output_dirs)),
        Peer("sentencepiece, without writing", lambda: train_and_encode(path), repeats=1),
        repeats=3,
    )
