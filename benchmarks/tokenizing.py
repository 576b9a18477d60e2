"""Benchmarks of batch tokenization and normalization.

Every run starts with an empty word cache: tfpipe's lasts for one call, and tokie is reloaded before each run.
"""

import gigatoken
import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text
import tokenizers

from benchmarks.harness import CORE_COUNT, Peer, append_file_size, compare_speed, download_model_file, read_lines
from benchmarks.stock import open_tokie
from tfpipe import text
from tfpipe.core.strings import Strings

BERT = {"english": "google-bert/bert-base-uncased"}
GPT2, MULTILINGUAL_BERT = "openai-community/gpt2", "google-bert/bert-base-multilingual-cased"
T5, XLM_R = ("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")


def make_map_runner(lines, function):
    """Returns a function that maps `function` over `lines`, which are converted to a tensor beforehand."""
    dataset = tf.data.Dataset.from_tensors(tf.constant(lines)).rebatch(2048).map(function, CORE_COUNT)
    return lambda: list(dataset)


def make_token_count_check(count_peer_tokens, tolerance):
    """Returns a check that token counts agree within `tolerance`, for peers whose rules differ in rare cases."""
    return lambda ours, theirs: abs(count_peer_tokens(theirs) / ours.row_splits[-1] - 1) <= tolerance


def count_ragged_values(batches):
    return sum(int(tf.size(tf.nest.flatten(batch)[0].flat_values)) for batch in batches)


class UncachedTokie:
    """A tokie peer whose `reset` discards all caches."""

    def __init__(self, repository, lines):
        self._path, self._lines = download_model_file(repository, "tokenizer.json"), lines

    def reset(self):
        self._tokenizer = open_tokie(self._path)
        # A str caches its UTF-8 encoding after a Rust tokenizer reads it. Real input has no such cache.
        self._lines[:] = [line.encode().decode() for line in self._lines]

    def make_peer(self, floor):
        return Peer(
            "tokie",
            lambda: self._tokenizer.batch(self._lines),
            floor,
            make_token_count_check(lambda r: len(r[0]), 0.05),
        )


def make_tokenizers_peer(repository, lines, agrees):
    compiled = tokenizers.Tokenizer.from_file(download_model_file(repository, "tokenizer.json")).compile()
    return Peer(
        "tokenizers",
        lambda: compiled.encode_batch(lines, add_special_tokens=False, encode_special_tokens=True),
        None,
        agrees,
        2,
    )


def benchmark_wordpiece(name, lines, repository):
    ours = text.WordPieceTokenizer.from_file(download_model_file(repository, "vocab.txt"))
    tokie = UncachedTokie(repository, lines)
    tf_text_tokenizer = tensorflow_text.FastBertTokenizer(
        list(ours.vocab), lower_case_nfd_strip_accents=ours.lower_case
    )
    compare_speed(
        f"WordPiece, {name}",
        lambda: ours.encode_batch(lines),
        tokie.make_peer(3),
        make_tokenizers_peer(
            repository, lines, lambda a, b: np.array_equal(a.values, [i for row in b for i in row.ids])
        ),
        Peer(
            "TF Text",
            make_map_runner(lines, tf_text_tokenizer.tokenize),
            None,
            make_token_count_check(count_ragged_values, 0.05),
            1,
        ),
        reset=tokie.reset,
    )


def benchmark_unigram(name, lines, model, floor):
    ours, tokie = text.UnigramTokenizer.from_file(download_model_file(*model)), UncachedTokie(model[0], lines)
    processor = sentencepiece.SentencePieceProcessor(model_file=download_model_file(*model))
    compare_speed(
        f"Unigram, {'T5' if model == T5 else 'XLM-R'}, {name}",
        lambda: ours.encode_batch(lines),
        tokie.make_peer(floor),
        Peer(
            "sentencepiece",
            lambda: processor.encode(lines, num_threads=CORE_COUNT),
            None,
            make_token_count_check(lambda r: sum(map(len, r)), 1e-4),
            2,
        ),
        make_tokenizers_peer(model[0], lines, make_token_count_check(lambda r: sum(len(row.ids) for row in r), 0.01)),
        reset=tokie.reset,
    )


def benchmark_bpe(name, lines, floor):
    """Times GPT-2's BPE. Each peer is reloaded for each run, because all three cache words between calls."""
    path = download_model_file(GPT2, "tokenizer.json")
    ours, unused, used = text.HuggingFaceTokenizer.from_file(path), {}, []
    factories = {
        "gigatoken": lambda: gigatoken.Tokenizer(path),
        "tokenizers": lambda: tokenizers.Tokenizer.from_file(path).compile(),
        "tokie": lambda: open_tokie(path),
    }

    def reset():
        used.clear()
        unused.update({name: make() for name, make in factories.items() if name not in unused})
        lines[:] = [line.encode().decode() for line in lines]

    def make_peer(name, method, agrees, **options):
        def run():
            used.append(unused.pop(name))  # So that freeing it is not timed.
            return getattr(used[-1], method)(lines, **options)

        return Peer(name, run, floor, agrees)

    compare_speed(
        f"BPE, GPT-2, {name}",
        lambda: ours.encode_batch(lines),
        make_peer("gigatoken", "encode_batch", lambda a, b: a.to_list() == b.to_list()),
        make_peer(
            "tokenizers", "encode_batch", lambda a, b: a.to_list() == [list(r.ids) for r in b], add_special_tokens=False
        ),
        make_peer("tokie", "batch", make_token_count_check(lambda r: len(r[0]), 0.05)),
        reset=reset,
    )


def benchmark_splitters(name, lines, encoded):
    cases = {
        "Whitespace": (text.WhitespaceTokenizer(), tensorflow_text.WhitespaceTokenizer().tokenize_with_offsets, 5),
        "Character": (text.UnicodeCharTokenizer(), tensorflow_text.UnicodeCharTokenizer().tokenize_with_offsets, 5),
        "Script": (
            text.UnicodeScriptTokenizer(True),
            tensorflow_text.UnicodeScriptTokenizer(True).tokenize_with_offsets,
            5,
        ),
        "Regex, a set": (
            text.RegexTokenizer("[ ,.]+"),
            lambda x: tensorflow_text.regex_split_with_offsets(x, "[ ,.]+"),
            None,
        ),
        "Regex, general": (
            text.RegexTokenizer(", | +"),
            lambda x: tensorflow_text.regex_split_with_offsets(x, ", | +"),
            None,
        ),
    }
    for op_name, (ours, theirs, floor) in cases.items():
        peer = Peer(
            "TF Text", make_map_runner(lines, theirs), floor, make_token_count_check(count_ragged_values, 0.001), 2
        )
        compare_speed(f"{op_name} with offsets, {name}", lambda: ours.tokenize_batch(encoded), peer, repeats=3)


def benchmark_normalizers(name, lines, encoded):
    def have_same_texts(ours, theirs):
        return ours.tolist() == [value.decode() for batch in theirs for value in batch.numpy()]

    cases = {
        **{
            form: (text.NormalizeUTF8(form), lambda x, form=form: tensorflow_text.normalize_utf8(x, form), 1)
            for form in ("NFC", "NFKC", "NFD")
        },
        "CaseFold": (text.CaseFold(), tensorflow_text.case_fold_utf8, 1),
        "RegexReplace": (text.RegexReplace("[0-9]+", "#"), lambda x: tf.strings.regex_replace(x, "[0-9]+", "#"), None),
    }
    for op_name, (ours, theirs, floor) in cases.items():
        compare_speed(
            f"{op_name}, {name}",
            lambda: ours.batch(encoded),
            Peer("TF Text", make_map_runner(lines, theirs), floor, have_same_texts),
        )


def run(get_corpus, scratch_dir):
    for language in ("english", "cjk", "russian"):
        name, lines = append_file_size(language, get_corpus(language)), read_lines(get_corpus(language))
        benchmark_wordpiece(name, lines, BERT.get(language, MULTILINGUAL_BERT))
        benchmark_unigram(name, lines, *{"english": (T5, 4), "cjk": (XLM_R, 4), "russian": (XLM_R, None)}[language])
        benchmark_bpe(name, lines, {"english": 1.5, "cjk": 1}.get(language))
        # The TF Text comparisons start from UTF-8 on both sides, so that conversion is timed separately.
        compare_speed(
            f"A list of str to UTF-8, {name}",
            lambda: Strings.from_texts(lines),
            Peer("`tf.constant`", lambda: tf.constant(lines)),
            repeats=3,
        )
        benchmark_splitters(name, lines, Strings.from_texts(lines))
        benchmark_normalizers(name, lines, Strings.from_texts(lines))
