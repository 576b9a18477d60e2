"""Benchmarks of single-string calls, and of the commands and graph functions that no other group covers."""

import unicodedata
from collections import Counter

import keras
import numpy as np
import regex
import sentencepiece
import tensorflow as tf
import tensorflow_text
import tokenizers

import tfpipe
from benchmarks.harness import Peer, append_file_size, compare_speed, download_model_file, read_lines, run_python
from benchmarks.stock import open_tokie
from benchmarks.tokenizing import BERT, MULTILINGUAL_BERT, XLM_R, make_map_runner
from tfpipe import text
from tfpipe.commands.export import export_embeddings
from tfpipe.commands.inspect import inspect_path
from tfpipe.commands.report import write_report
from tfpipe.commands.verify import verify_path


def benchmark_single_strings(language, lines, data):
    def compare_calls(work, ours, *peers, items=lines):
        def make_loop(function):
            return lambda: [function(item) for item in items]

        peers = [Peer(name, make_loop(call)) for name, call in peers]
        compare_speed(f"One string, {work}, {language}", make_loop(ours), *peers, call_count=len(items))

    repository = BERT.get(language, MULTILINGUAL_BERT)
    json_path = download_model_file(repository, "tokenizer.json")
    hf_tokenizer, tokie_tokenizer = tokenizers.Tokenizer.from_file(json_path).compile(), open_tokie(json_path)
    wordpiece = text.WordPieceTokenizer.from_file(download_model_file(repository, "vocab.txt"))
    compare_calls(
        "WordPiece",
        wordpiece.encode,
        ("tokie", lambda x: tokie_tokenizer.encode(x).tolist()),
        ("tokenizers", lambda x: hf_tokenizer.encode(x).ids),
    )
    compare_calls(
        "WordPiece `decode`",
        wordpiece.decode,
        ("tokie", lambda ids: tokie_tokenizer.decode(np.array(ids, np.uint32))),
        items=list(map(wordpiece.encode, lines)),
    )
    processor = sentencepiece.SentencePieceProcessor(model_file=download_model_file(*XLM_R))
    unigram = text.UnigramTokenizer.from_file(download_model_file(*XLM_R))
    compare_calls("Unigram", unigram.encode, ("sentencepiece", processor.encode))
    compare_calls(
        "Unigram `decode`", unigram.decode, ("sentencepiece", processor.decode), items=processor.encode(lines)
    )
    compare_calls(
        "whitespace with offsets",
        text.WhitespaceTokenizer().tokenize_with_offsets,
        ("TF Text, eager", tensorflow_text.WhitespaceTokenizer().tokenize_with_offsets),
    )
    compare_calls("NFKC", text.NormalizeUTF8(), ("unicodedata", lambda x: unicodedata.normalize("NFKC", x)))
    compare_calls("regex split", text.RegexTokenizer(", | +").tokenize, ("regex", regex.compile(", | +").split))
    ids = {word: i for i, word in enumerate(data.vocab)}
    compare_calls(
        "`data.encode`", data.encode, ("`str.split`, dict", lambda x: [ids.get(word, 3) for word in x.split()])
    )


def benchmark_dataset_methods(language, lines, data):
    ids = {word: i for i, word in enumerate(data.vocab)}
    peer = Peer("`str.split`, dict", lambda: [[ids.get(word, 3) for word in line.split()] for line in lines])
    compare_speed(f"`data.encode_batch`, {language}", lambda: data.encode_batch(lines), peer, repeats=3)
    rows, words = data.encode_batch(lines[:: len(lines) // 500 + 1]).to_list(), list(data.vocab)
    peer = Peer("list, `str.join`", lambda: [" ".join([words[i] for i in row]) for row in rows])
    compare_speed(
        f"One row, `data.decode`, {language}", lambda: list(map(data.decode, rows)), peer, call_count=len(rows)
    )
    compare_speed(f"`data.features` of 32 texts, {language}", lambda: data.features(lines[1000:1032]))
    vectorizer = keras.layers.TextVectorization(standardize=None, output_sequence_length=128, vocabulary=words[4:])
    ours = data.encoder_layer(num_steps=128, truncate=True)
    peer = Peer("`TextVectorization`", make_map_runner(lines[::4], vectorizer), 1)
    compare_speed(f"`encoder_layer`, a quarter of {language}", make_map_runner(lines[::4], ours), peer, repeats=3)


def benchmark_command_startup(scratch_dir, vocab):
    """Runs each command in a new process on the sample data, which measures its startup time."""
    commands = [
        f"embeddings --vectors=vectors.txt --output_dir={scratch_dir}/e --overwrite",
        f"build --text=reviews.csv --text_field=text --vectors=vectors.txt --output_dir={scratch_dir}/b --overwrite",
        "tokenize --text=docs.txt",
        f"piece_probs --corpus=docs.txt --vocab_file={vocab} --output_file={scratch_dir}/p",
        f"train_unigram --text=docs.txt --vocab_size=80 --output_dir={scratch_dir}/u --overwrite",
        f"inspect {scratch_dir}/b",
        f"verify {scratch_dir}/b",
        f"report {scratch_dir}/b --output_file={scratch_dir}/r.html",
        f"export {scratch_dir}/b --format=word2vec --output_dir={scratch_dir}/x --overwrite",
    ]
    for name, *flags in map(str.split, commands):
        compare_speed(
            f"Tiny `{name}`, whole process",
            lambda: run_python("-m", "tfpipe", name, *flags, cwd="examples/data"),
            repeats=3,
        )


def run(get_corpus, scratch_dir):
    vocab, json_path = (download_model_file(MULTILINGUAL_BERT, name) for name in ("vocab.txt", "tokenizer.json"))
    for language in ("english", "cjk"):
        path, lines = get_corpus(language), read_lines(get_corpus(language))
        name, data = append_file_size(language, path), tfpipe.build(text=path, output_dir=scratch_dir / language)
        benchmark_single_strings(language, lines[:: len(lines) // 500 + 1], data)
        benchmark_dataset_methods(language, lines, data)

        def count_with_tokie():
            return np.bincount(open_tokie(json_path).batch(read_lines(path))[0])

        compare_speed(
            f"`piece_probs`, {name}",
            lambda: tfpipe.piece_probs(corpus=path, vocab_file=vocab, output_file=scratch_dir / "p"),
            Peer("tokie, bincount", count_with_tokie),
        )
        command = [
            "-m",
            "tfpipe",
            "tokenize",
            f"--text={path}",
            "--tokenizer=wordpiece",
            f"--vocab_file={vocab}",
            "--output=ids",
        ]
        compare_speed(f"`tokenize` to ids, whole process, {name}", lambda: run_python(*command), repeats=3)
        words = " ".join(lines).split()
        compare_speed(
            f"`Vocabulary.from_tokens`, {name}",
            lambda: text.Vocabulary.from_tokens(words),
            Peer("Counter, sorted", lambda: sorted(Counter(words).items(), key=lambda x: (-x[1], x[0]))),
            repeats=3,
        )

        shards = [f"{data.path}/{shard}" for shard in data.get_shard_names("train")]
        compare_speed(
            f"`verify`, {name}",
            lambda: verify_path(data.path),
            Peer("TFRecordDataset, CRCs only", lambda: list(tf.data.TFRecordDataset(shards).batch(4096))),
        )
        compare_speed(f"`inspect`, {name}", lambda: inspect_path(data.path))
        compare_speed(f"`report`, {name}", lambda: write_report(data.path, scratch_dir / "r.html"))
        compare_speed(f"`load` and first batch, {name}", lambda: next(iter(tfpipe.input_fn(data.path, batch_size=32))))

        sample = lines[::4]
        peer = Peer("TF Text", make_map_runner(sample, tensorflow_text.WhitespaceTokenizer().tokenize))
        compare_speed(
            f"Whitespace `as_tf()`, a quarter of {language}",
            make_map_runner(sample, text.WhitespaceTokenizer().as_tf()),
            peer,
            repeats=3,
        )
        ours = text.WordPieceTokenizer.from_file(vocab)
        peer = Peer("TF Text", make_map_runner(sample, tensorflow_text.FastBertTokenizer(list(ours.vocab)).tokenize), 1)
        compare_speed(
            f"WordPiece `as_tf()`, a quarter of {language}",
            make_map_runner(sample, ours.as_tf().encode),
            peer,
            repeats=3,
        )

    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(100)
    keyed_vectors.add_vectors(
        data.vocab[4:50_004], np.random.default_rng(0).normal(size=(len(data.vocab[4:50_004]), 100))
    )
    matrix = tfpipe.build_embeddings(vectors=keyed_vectors, output_dir=scratch_dir / "matrix")
    peer = Peer("gensim", lambda: keyed_vectors.save_word2vec_format(scratch_dir / "g.txt"))
    compare_speed(
        "`export` 50,000 x 100 as text",
        lambda: export_embeddings(matrix, "word2vec", scratch_dir, overwrite=True),
        peer,
        repeats=3,
    )
    benchmark_command_startup(scratch_dir, vocab)
