import unicodedata

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import EDGE_CASE_CHARS, make_corpus, texts
from tests.text.huggingface import small
from tfpipe import Error, text
from tfpipe.graph.encoding import GraphEncoder
from tfpipe.text.encoder import Encoder
from tfpipe.text.normalizing.normalizers import FORMS

PIECES = [("<unk>", 0), ("a", 0.1), ("b", 0.1), ("ab", 0.01), ("▁", 0.1), ("<s>", 0)]
JSON = "tokenizer.json"
OPS = {
    "whitespace": lambda hub: text.WhitespaceTokenizer(),
    "char": lambda hub: text.UnicodeCharTokenizer(),
    "script": lambda hub: text.UnicodeScriptTokenizer(),
    "script, whitespace": lambda hub: text.UnicodeScriptTokenizer(keep_whitespace=True),
    "regex set": lambda hub: text.RegexTokenizer(r"[\s\p{P}]+"),
    "regex": lambda hub: text.RegexTokenizer(r"^a|\s+|\d{1,2}|[.,]", r"\d*|,"),
    **{form: lambda hub, form=form: text.NormalizeUTF8(form) for form in FORMS},
    "casefold": lambda hub: text.CaseFold(),
    "replace": lambda hub: text.RegexReplace(r"(?P<w>\w)(\s|\.)+?|.\Z", r"\2\\<\g<w>\g<0>\n"),
    "replace once": lambda hub: text.RegexReplace(r"(?i)[aß]b{,2}", "é", replace_all=False),
    "bert uncased": lambda hub: text.WordPieceTokenizer.from_file(hub("google-bert/bert-base-uncased", "vocab.txt")),
    "bert cased": lambda hub: text.WordPieceTokenizer.from_file(
        hub("google-bert/bert-base-multilingual-cased", "vocab.txt")
    ),
    "wordpiece, unusable pieces": lambda hub: text.WordPieceTokenizer(
        ["a", "", "##", "#", "##b", "[UNK]", "a", "é" * 300, "b c", "##b", "0", "##0"], max_word_chars=20
    ),
    "t5": lambda hub: text.UnigramTokenizer.from_file(hub("google-t5/t5-small", "spiece.model")),
    "albert": lambda hub: text.UnigramTokenizer.from_file(hub("albert/albert-base-v2", "spiece.model")),
    "unigram, bytes": lambda hub: text.UnigramTokenizer.train(
        [*make_corpus(50), EDGE_CASE_CHARS], 340, byte_fallback=True
    ),
    "unigram, words": lambda hub: text.UnigramTokenizer.train(["a b ab"], 7, method="words"),
    "unigram, no marker": lambda hub: text.UnigramTokenizer(PIECES[:4]),
    "unigram, list": lambda hub: text.UnigramTokenizer(PIECES),
    "json, bert": lambda hub: text.HuggingFaceTokenizer.from_file(hub("google-bert/bert-base-uncased", JSON), True),
    "json, t5": lambda hub: text.HuggingFaceTokenizer.from_file(hub("google-t5/t5-small", JSON)),
    "json, albert": lambda hub: text.HuggingFaceTokenizer.from_file(hub("albert/albert-base-v2", JSON), True),
    "json, metaspace": lambda hub: text.HuggingFaceTokenizer(small.make_tokenizer_json("metaspace")),
    "json, wordpiece": lambda hub: text.HuggingFaceTokenizer(small.make_tokenizer_json("wordpiece")),
}


def assert_matches_python(op, function, values):
    result = function(tf.constant(values, tf.string))
    if isinstance(op, text.op.Tokenizer):
        actual = [[token.decode() for token in row] for row in result.to_list()]
        expected = op.tokenize_batch(values).to_list()
    else:
        actual, expected = [value.decode() for value in result.numpy()], op.batch(values).tolist()
    assert [(v, a, b) for v, a, b in zip(values, actual, expected, strict=True) if a != b] == []


@pytest.mark.parametrize("name", OPS)
def test_as_tf_matches_python(hub, name):
    op = OPS[name](hub)
    function = tf.function(op.as_tf(), input_signature=[tf.TensorSpec([None], tf.string)])
    assigned = [chr(code) for code in range(0x110000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]
    values = [" ".join(f"a{char}b" for char in assigned[i : i + 20]) for i in range(0, len(assigned), 20)]
    assert_matches_python(
        op,
        function,
        [
            *values,
            "12 34",
            "",
            " ",
            "é" * 100,
            "é" * 101,
            "<s> a",
            "##b #",
            *small.generate_edge_case_texts(500),
            *("." * n + " " + "0" * n for n in range(60)),
        ],
    )

    @settings(max_examples=40)
    @given(st.lists(texts, max_size=6))
    def check_random_texts(values):
        assert_matches_python(op, function, values)

    check_random_texts()


def test_as_tf_unigram_breaks_ties_like_python(hub, real_data):
    lines = [line for path in real_data.glob("novels/*") for line in path.read_text("utf-8").split("\n")]
    op = text.UnigramTokenizer.from_file(hub("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"))
    assert_matches_python(op, op.as_tf(), [*lines, *(char * n for char in "-=*.0a" for n in range(90))])


@pytest.mark.parametrize("model_type", ["metaspace", "wordpiece"])
def test_saved_model_encodes_added_and_allowed_tokens(model_type, tmp_path):
    op, values = text.HuggingFaceTokenizer(small.make_tokenizer_json(model_type)), small.generate_edge_case_texts(300)
    module = tf.Module()
    module.encoder = GraphEncoder(Encoder([], op, allow_special=["<mask>"]), op.vocab, has_words=False)
    module.encode = tf.function(module.encoder.__call__, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.encode(values).to_list() == op.encode_batch(values, ["<mask>"]).to_list()


def test_as_tf_accepts_any_rank():
    split = text.WhitespaceTokenizer().as_tf()
    rows = tf.data.Dataset.from_tensor_slices(["a b", ""]).map(split)
    assert [row.numpy().tolist() for row in rows] == [[b"a", b"b"], []]
    assert split([["a b"], ["c"]]).to_list() == [[[b"a", b"b"]], [[b"c"]]]


@pytest.mark.parametrize(
    "op",
    [
        *(
            text.RegexReplace(pattern, "")
            for pattern in [r"\bx", "(?<=a)b", r"(a)\1", "a*", "a$", "(a?)+b", "a++", "a{2000}", r"\X"]
        ),
        text.JiebaTokenizer(),
        text.HuggingFaceTokenizer(small.make_tokenizer_json("gpt2")),
        text.UnigramTokenizer(PIECES, mode="greedy"),
    ],
)
def test_as_tf_without_exact_equivalent_raises(op):
    with pytest.raises(Error, match="TensorFlow"):
        op.as_tf()


@pytest.mark.parametrize(
    "name", ["whitespace", "char", "regex", "wordpiece, unusable pieces", "unigram, no marker", "json, metaspace"]
)
@pytest.mark.parametrize("invalid_bytes", [b"a\xffb c", b"a \xe4", b"\xed\xa0\x80", b"\xc0\x80"])
def test_as_tf_invalid_utf8_raises(name, invalid_bytes):
    with pytest.raises(tf.errors.InvalidArgumentError, match="not UTF-8"):
        list(tf.data.Dataset.from_tensors([b"valid", invalid_bytes]).map(OPS[name](None).as_tf()))
