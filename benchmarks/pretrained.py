"""Benchmarks of builds and input pipelines for pretrained models. The input benchmark needs keras-hub."""

import importlib.util
import os

import numpy as np
import sentencepiece

import tfpipe
from benchmarks import stock
from benchmarks.build import OutputDirectories, make_shard_check
from benchmarks.harness import Peer, append_file_size, compare_speed, download_model_file, read_lines, record_row
from tfpipe.pretrained.model import PretrainedModel

GPT2 = "openai-community/gpt2"
BERT = "distilbert/distilbert-base-uncased"
DOCUMENT_COUNT, SEQUENCE_LENGTH, BATCH_SIZE = 30_000, 128, 32


def run(get_corpus, scratch_dir):
    directories = OutputDirectories(scratch_dir)
    benchmark_sentencepiece_bpe(get_corpus("english"), scratch_dir)
    for benchmark, package in (benchmark_build, "tokie"), (benchmark_classifier_input, "keras_hub"):
        if importlib.util.find_spec(package):
            benchmark(get_corpus("english"), directories, scratch_dir)
        else:
            record_row(benchmark.__name__.replace("_", " ").capitalize(), f"not run: {package} is not installed")


def download_tokenizer(name):
    """Downloads a model's tokenizer files and returns their directory, so that no timed run uses the network."""
    download_model_file(name, "config.json")
    download_model_file(name, "tokenizer_config.json")
    return download_model_file(name, "tokenizer.json").removesuffix("/tokenizer.json")


def benchmark_build(path, directories, scratch_dir):
    model = download_tokenizer(GPT2)
    compare_speed(
        append_file_size("Build, GPT-2's BPE, english", path),
        lambda: tfpipe.build(text=path, pretrained=model, output_dir=directories.make_path()),
        Peer(
            "tokie, one reused Example",
            lambda: stock.build_pieces(path, directories.make_path(), f"{model}/tokenizer.json"),
            4,
            make_shard_check(0.99),
            3,
        ),
        reset=directories.delete_old,
    )


def benchmark_sentencepiece_bpe(path, scratch_dir, vocab_size=16_000):
    """Times a model with Llama's options, which is trained on the first lines of the corpus."""
    lines, directory = read_lines(path), scratch_dir / "sentencepiece"
    directory.mkdir()
    with (directory / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:20_000]),
            model_writer=file,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    ours = PretrainedModel.load(directory).tokenizer
    processor = sentencepiece.SentencePieceProcessor(model_file=str(directory / "tokenizer.model"))
    compare_speed(
        append_file_size("SentencePiece BPE, english", path),
        lambda: ours.encode_batch(lines),
        Peer(
            "sentencepiece",
            lambda: processor.encode(lines, return_type="numpy", num_threads=os.process_cpu_count()),
            2,
            lambda ids, expected: ids.to_list() == [row.tolist() for row in expected],
            3,
        ),
    )


def benchmark_classifier_input(corpus_path, directories, scratch_dir):
    import keras_hub
    import tensorflow as tf

    # The two tokenizers differ on control characters and very long words.
    texts = [text for text in read_lines(corpus_path) if text.isascii() and text.isprintable()][:DOCUMENT_COUNT]
    labels = np.arange(len(texts), dtype=np.int32) % 2
    table, fields = {"text": texts, "label": labels.tolist()}, {"text_field": "text", "label_field": "label"}
    data = tfpipe.build(
        text=table, pretrained=download_tokenizer(BERT), shuffle=False, output_dir=scratch_dir / "labels", **fields
    )
    options = {
        "num_steps": SEQUENCE_LENGTH,
        "truncate": True,
        "target": "label",
        "features": ["token_ids", "padding_mask"],
    }
    ours = tfpipe.input_fn(data, batch_size=BATCH_SIZE, shuffle=False, **options)
    preprocessor = keras_hub.models.TextClassifierPreprocessor.from_preset(
        f"hf://{BERT}", sequence_length=SEQUENCE_LENGTH
    )
    strings = tf.data.Dataset.from_tensor_slices((texts, labels))
    baseline = strings.batch(BATCH_SIZE).map(preprocessor, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    large_batch_baseline = (
        strings.batch(32 * BATCH_SIZE).map(preprocessor, tf.data.AUTOTUNE).prefetch(2).rebatch(BATCH_SIZE)
    )

    def make_checksum_runner(dataset):
        """Returns a function that computes a checksum per row in one graph, without per-batch Python overhead."""
        positions = tf.range(1, SEQUENCE_LENGTH + 1)
        sums = dataset.map(lambda features, *_: tf.reduce_sum(features["token_ids"] * positions, 1))
        return sums.rebatch(len(texts)).get_single_element

    def agrees(first, second):
        return np.mean(first == second) > 0.99

    compare_speed(
        f"An epoch for DistilBERT, {len(texts):,} texts, batch {BATCH_SIZE}",
        make_checksum_runner(ours),
        Peer("keras-hub's preprocessor in tf.data", make_checksum_runner(baseline), None, agrees, 3),
        Peer("The same, on 1,024 texts at a time", make_checksum_runner(large_batch_baseline), None, agrees, 3),
    )
