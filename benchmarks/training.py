"""Benchmarks of Unigram training."""

import io

import sentencepiece

from benchmarks.harness import CORE_COUNT, Peer, compare_speed, read_lines, record_row
from tfpipe.text import UnigramTokenizer


def train_sentencepiece(lines, vocab_size):
    """Trains SentencePiece with tfpipe's defaults: every character, every line and four special tokens."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=vocab_size, character_coverage=1.0,
        max_sentence_length=1 << 24, pad_id=3, num_threads=CORE_COUNT, minloglevel=2,
    )  # fmt: skip
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def run(get_corpus, scratch_dir):
    for language, train_tenths in (("english", 3), ("cjk", 9)):
        lines = read_lines(get_corpus(language))
        train_lines, held_out = [line for i, line in enumerate(lines) if i % 10 < train_tenths], lines[9::10]
        for vocab_size in (8000, 16000):
            work, ratios = f"{vocab_size:,} pieces, {language}, {len(''.join(train_lines).encode()) / 1e6:.0f} MB", []

            def compare_models(ours, theirs):
                ratios.append(sum(map(len, theirs.encode(held_out))) / len(ours.encode_batch(held_out).values))
                return ours.vocab_size == theirs.vocab_size()

            peer = Peer(
                "sentencepiece", lambda: train_sentencepiece(train_lines, vocab_size), 10, compare_models, repeats=1
            )
            compare_speed(
                f"Unigram training, {work}", lambda: UnigramTokenizer.train(train_lines, vocab_size), peer, repeats=3
            )
            record_row(
                "Held-out bytes per token of that model",
                "sentencepiece",
                "",
                "",
                f"{ratios[0]:.3f}x",
                "0.99x" + " **missed**" * (ratios[0] < 0.99),
            )
