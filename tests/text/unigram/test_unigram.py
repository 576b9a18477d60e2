import inspect
import json
import math
import random
from io import BytesIO, StringIO

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests.support import texts
from tfpipe import Error
from tfpipe.text import HuggingFaceTokenizer, UnigramTokenizer, Vocabulary, WordPieceTokenizer
from tfpipe.text.unigram.trainer import TrainOptions

ALBERT = ("albert/albert-base-v2", "spiece.model")
MODELS = [ALBERT, ("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")]
PIECES = [("<unk>", 0), ("a", 0.1), ("b", 0.1), ("c", 0.01), ("ab", 0.05), ("bc", 0.3)]


def generate_lines(line_count, seed=0):
    rng = random.Random(seed)
    prefixes = ["", "", "re", "un"]
    stems = ["walk", "talk", "jump", "read", "paint", "climb", "東京", "дом"]
    suffixes = ["", "s", "ed", "ing", "er", "ers,"]

    def generate_word():
        return rng.choice(prefixes) + rng.choice(stems) + rng.choice(suffixes)

    return [" ".join(generate_word() for _ in range(8)) for _ in range(line_count)]


def train_with_sentencepiece(**options):
    model = BytesIO()
    settings = {"vocab_size": 60, "hard_vocab_limit": False, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(generate_lines(300)), model_writer=model, **settings
    )
    return model.getvalue()


def assert_same_or_tied(tokenizer, reference, values):
    """Asserts that the two segmentations of each text are equal or have equal scores. Returns how many differ."""
    rows = zip(tokenizer.encode_batch(values).to_list(), reference.encode(values), strict=True)
    differing = [(actual, expected) for actual, expected in rows if actual != expected]
    for actual, expected in differing:
        assert tokenizer.decode(actual) == tokenizer.decode(expected)
        # sentencepiece sums in float32 along the whole line, which limits the precision of its scores.
        assert sum(map(reference.get_score, actual)) == pytest.approx(sum(map(reference.get_score, expected)), rel=1e-6)
    return len(differing)


@pytest.fixture(scope="module", params=MODELS)
def published(request, hub):
    path = hub(*request.param)
    return UnigramTokenizer.from_file(path), sentencepiece.SentencePieceProcessor(model_file=path)


@given(values=st.lists(texts, min_size=1, max_size=4))
def test_published_models_match_sentencepiece_on_generated_text(published, values):
    assert_same_or_tied(*published, values)


def test_published_models_match_sentencepiece_on_real_text(published, real_data):
    paths = [real_data / "wikitext-2/valid.txt", *real_data.glob("novels/*")]
    lines = [line for path in paths for line in path.read_text("utf-8").split("\n")]
    assert assert_same_or_tied(*published, lines) < 0.01 * len(lines)


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": True, "vocab_size": 320},
        {"add_dummy_prefix": False},
        {"remove_extra_whitespaces": False, "normalization_rule_name": "identity"},
        {"split_by_whitespace": False, "vocab_size": 200},
        {"normalization_rule_name": "nmt_nfkc_cf", "control_symbols": ["<sep>"]},
        {"user_defined_symbols": ["<sep>", "ﬁ", "alk", "a", "Σ¨", "▁re", "²x"]},
    ],
)
def test_from_file_reproduces_sentencepiece_options(tmp_path, options):
    (tmp_path / "m.model").write_bytes(model := train_with_sentencepiece(**options))
    tokenizer = UnigramTokenizer.from_file(UnigramTokenizer.from_file(tmp_path / "m.model").save(tmp_path))
    reference = sentencepiece.SentencePieceProcessor(model_proto=model)

    @given(
        st.lists(
            texts | st.sampled_from([*generate_lines(5, 1), "  a  <sep> ", "ﬁ Σ¨ ²x² a\u0301", "\ufdfa" * 20]),
            min_size=1,
            max_size=4,
        )
    )
    def check_encoding(values):
        assert_same_or_tied(tokenizer, reference, values)

    check_encoding()


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"model_type": "bpe"}, "BPE"),
        ({"treat_whitespace_as_suffix": True}, "as_suffix"),
    ],
)
def test_from_file_unsupported_model_raises(tmp_path, options, name):
    (tmp_path / "m.model").write_bytes(train_with_sentencepiece(**options))
    with pytest.raises(Error, match=name):
        UnigramTokenizer.from_file(tmp_path / "m.model")


def test_user_defined_symbols_round_trip_through_save_and_export(hub, tmp_path):
    tokenizer, values = UnigramTokenizer.from_file(hub(*ALBERT)), ['a (well-known) "fact"... £5–€6', "e.g. [SEP]"]
    expected = sentencepiece.SentencePieceProcessor(model_file=hub(*ALBERT)).encode(values)
    tokenizer.export(tmp_path / "m.model")
    assert sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "m.model")).encode(values) == expected
    assert UnigramTokenizer.from_file(tokenizer.save(tmp_path)).encode_batch(values).to_list() == expected
    assert tokenizer.vocab.start_id == 2
    assert tokenizer.vocab.end_id == 3
    assert tokenizer.special_ids == [0, 1, 2, 3, 4]
    assert tokenizer.get_word_start_mask()[[3, 14, 15]].tolist() == [True, True, False]


def test_to_config_preserves_mode():
    config = json.loads(json.dumps(UnigramTokenizer(PIECES, mode="greedy").to_config()))
    assert UnigramTokenizer.from_config(config).tokenize("abc") == ["ab", "c"]


def test_named_ids_are_always_special_tokens():
    config = UnigramTokenizer([*PIECES, ("▁", 0.1), ("</s>", 0.1), ("<eos>", 0.1)]).to_config()
    unmarked = {key: config[key] for key in ("type", "vocab", "normalizer")}
    assert UnigramTokenizer.from_config(unmarked | {"special_ids": [8]}).vocab.end_id == 8
    assert 7 not in UnigramTokenizer.from_config(unmarked | {"end_id": 7}).encode("</s>")


def test_tokenize_viterbi_greedy_and_unknown_text():
    tokens, starts, ends = UnigramTokenizer(PIECES).tokenize_with_offsets("abc 猫犬a")
    assert tokens == ["a", "bc", "<unk>", "a"]
    assert starts == [0, 1, 4, 10]
    assert ends == [1, 3, 10, 11]
    assert UnigramTokenizer(PIECES, mode="greedy").tokenize("abc") == ["ab", "c"]
    assert UnigramTokenizer(PIECES[1:]).encode("ax") == [0, 5]
    with_bytes = UnigramTokenizer(PIECES, byte_fallback=True)
    assert with_bytes.tokenize("aé") == ["a", "<0xC3>", "<0xA9>"]
    assert with_bytes.decode(with_bytes.encode("a猫<unk>")) == "a猫<unk>"


@pytest.mark.parametrize("convert", [float, lambda p: math.log(p or 1)])
def test_from_file_reads_minimal_json(tmp_path, convert):
    vocab = [{"id": i, "token": piece, "prob": convert(p)} for i, (piece, p) in enumerate(PIECES)]
    (tmp_path / "unigram.json").write_text(json.dumps({"type": "Unigram", "vocab": vocab[::-1]}))
    assert UnigramTokenizer.from_file(tmp_path).encode("abc  x b") == [1, 5, 0, 2]


@pytest.fixture(scope="module")
def trained():
    return UnigramTokenizer.train(generate_lines(500), 80)


def test_offsets_index_the_text_before_normalization(trained):
    text = "  ｗalk  東京 "
    tokens, starts, ends = trained.tokenize_with_offsets(text)
    assert "".join(tokens) == "▁walk▁東京"
    assert starts[0] == 2
    assert starts[1:] == ends[:-1]
    assert text.encode()[starts[0] : ends[-1]].decode() == text.strip()


def test_train_finds_morphemes_and_covers_every_character(trained):
    assert trained.vocab_size == 80
    assert trained.vocab[:4] == ["PAD", "START", "END", "UNK"]
    assert {"▁walk", "ing"} <= set(trained.vocab)
    assert all(trained.decode(trained.encode(line)) == line for line in generate_lines(50, 1))
    assert not set(trained.encode("END PAD START")) & {0, 1, 2}
    assert sum(map(math.exp, trained.model.scores[4:])) == pytest.approx(1, abs=0.01)


def test_saved_and_exported_models_give_same_ids(trained, tmp_path):
    import tensorflow_text

    lines = [*generate_lines(50, 2), "ﬁ  unknown ☃☃ ☃", " ".join(generate_lines(40))]
    expected = trained.encode_batch(lines).to_list()
    trained.export(tmp_path / "m.model")
    assert UnigramTokenizer.from_file(trained.save(tmp_path)).encode_batch(lines).to_list() == expected
    assert sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "m.model")).encode(lines) == expected
    tf_tokenizer = tensorflow_text.SentencepieceTokenizer((tmp_path / "m.model").read_bytes())
    assert tf_tokenizer.tokenize(lines).to_list() == expected


def test_train_applies_each_option(trained):
    def train(size=80, **options):
        return UnigramTokenizer.train(generate_lines(500), size, **options)

    assert max(map(len, train(max_piece_length=3).vocab[4:])) == 3
    vocab = train(special_tokens=["<s>", "</s>"], unk_token="<oov>").vocab
    assert vocab[:3] == ["<s>", "</s>", "<oov>"]
    assert vocab.start_id == 0
    assert vocab.unk_id == 2
    assert train(shrinking_factor=0.1).model.scores != trained.model.scores
    assert train(n_sub_iterations=1).model.scores != trained.model.scores
    assert 3 not in train(340, byte_fallback=True).encode("☃")
    assert "j" not in train(character_coverage=0.8).vocab
    assert train(normalization="nmt_nfkc_cf").encode("WALK") != trained.encode("WALK")
    initial_model = UnigramTokenizer([("▁w", 0.3), ("alk", 0.3), ("▁t", 0.3)])
    assert "alk" in train(45, initial_model=initial_model).vocab
    assert "alk" not in train(45).vocab


@pytest.mark.parametrize("show", [True, False])
def test_train_show_progress(monkeypatch, show):
    import tqdm

    terminal, original_tqdm = StringIO(), tqdm.tqdm
    terminal.isatty = lambda: True
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: original_tqdm(**options | {"file": terminal, "delay": 0}))
    UnigramTokenizer.train(generate_lines(50), 60, show_progress=show)
    assert ("Pruning" in terminal.getvalue()) == show


def test_train_is_independent_of_thread_count_and_line_order(trained, monkeypatch):
    for core_count in (1, 5):
        monkeypatch.setattr("tfpipe.core.threads.count_usable_cores", lambda core_count=core_count: core_count)
        assert UnigramTokenizer.train(reversed(generate_lines(500)), 80).model == trained.model


def test_train_includes_long_lines():
    assert "Ω" in UnigramTokenizer.train(["ab" * 200_000 + "Ω"], 12).vocab


def test_train_words_method_keeps_frequent_words():
    model = UnigramTokenizer.train(["b a b c", "b a"], 6, method="words").model
    assert model.pieces[4:] == ["▁b", "▁a"]
    assert list(map(math.exp, model.scores[4:])) == pytest.approx([3 / 6, 2 / 6])


def test_train_impossible_vocab_size_reports_range():
    for size in (6, 11):
        with pytest.raises(Error, match="from 7 to 10"):
            UnigramTokenizer.train(["ab"], size)
    assert [UnigramTokenizer.train(["ab"], size).vocab_size for size in (7, 10)] == [7, 10]


def test_train_compresses_as_well_as_sentencepiece(real_data):
    lines = (real_data / "commongen/text.txt").read_text().split("\n")
    model = BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines[::4]), model_writer=model, vocab_size=2000, character_coverage=1.0, minloglevel=2
    )
    reference_token_count = sum(
        map(len, sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(lines[2::4]))
    )
    assert len(UnigramTokenizer.train(lines[::4], 2000).encode_batch(lines[2::4]).values) < 1.01 * reference_token_count


@pytest.fixture(scope="module")
def model_files(trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    trained.export(directory / "a")
    UnigramTokenizer(PIECES).save(directory)
    trained.vocab.save(directory / "b")
    wordpiece = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 9,
        "vocab": {"[UNK]": 0, "a": 1},
    }
    return [
        (UnigramTokenizer.from_file, (directory / "a").read_bytes()),
        (UnigramTokenizer.from_file, (directory / "unigram.json").read_bytes()),
        (Vocabulary.load, (directory / "b").read_bytes()),
        (WordPieceTokenizer.from_file, b"[UNK]\na\n"),
        (HuggingFaceTokenizer.from_file, json.dumps({"version": "1.0", "model": wordpiece}).encode()),
    ]


def test_unmutated_model_files_load(model_files, tmp_path):
    """Ensures that the mutation test, which accepts any Error, starts from valid files."""
    for read, contents in model_files:
        (tmp_path / "file").write_bytes(contents)
        assert read(tmp_path / "file").encode("a")


@given(data=st.data())
def test_mutated_file_loads_or_raises_error(model_files, tmp_path, data):
    for _, original in model_files:
        mutated = bytearray(original)
        mutations = st.tuples(st.integers(0, len(original) - 1), st.binary(max_size=2))
        for offset, replacement in data.draw(st.lists(mutations, max_size=6)):
            mutated[offset : offset + 1] = replacement
        (tmp_path / "file").write_bytes(mutated)
        for read in (
            UnigramTokenizer.from_file,
            WordPieceTokenizer.from_file,
            HuggingFaceTokenizer.from_file,
            Vocabulary.load,
        ):
            try:
                result = read(tmp_path / "file")
                ids = result.encode("walk ﬁ 猫 a")
            except Error:
                continue
            assert all(0 <= i < len(getattr(result, "vocab", result)) for i in ids)


def test_with_mask_is_saved_and_never_matches_text(tmp_path):
    unmasked = UnigramTokenizer.train(generate_lines(50, 1), 60)
    masked = UnigramTokenizer.from_file(unmasked.with_mask().save(tmp_path))
    assert unmasked.vocab.mask_id is None
    assert masked.vocab.mask_id == 60
    assert masked.special_ids == [0, 1, 2, 3, 60]
    assert masked.encode("a MASK walks") == unmasked.encode("a MASK walks")
    with pytest.raises(Error, match="'UNK' is already a piece"):
        unmasked.with_mask("UNK")


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([1], "item 0 is 1"),
        ([("a", 0.1), "bc"], "item 1 is 'bc'"),
        ([("a", 0.1, 2)], "item 0 is"),
        (1, "pairs, got int"),
        ([], "one or more"),
    ],
)
def test_constructor_invalid_pieces_raises(pieces, message):
    with pytest.raises(Error, match=message):
        UnigramTokenizer(pieces)


@pytest.mark.parametrize(
    ("corpus", "message"),
    [([1], "as str, got int"), (["a", None], "as str, got NoneType"), (1, "iterable of texts, got int")],
)
def test_train_invalid_texts_raises(corpus, message):
    with pytest.raises(Error, match=message):
        UnigramTokenizer.train(corpus)


def test_train_signature_has_each_option_with_its_default():
    parameters = inspect.signature(UnigramTokenizer.train).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    assert defaults == TrainOptions.get_defaults()


def test_train_unknown_option_raises_with_suggestion():
    with pytest.raises(Error, match=r"byte_falback.*byte_fallback"):
        UnigramTokenizer.train(["ab"], byte_falback=True)


def test_save_round_trips_everything_except_mode(tmp_path):
    greedy = UnigramTokenizer(PIECES, mode="greedy", byte_fallback=True)
    path = greedy.save(tmp_path)
    assert UnigramTokenizer.from_file(path).mode == "viterbi"
    restored = UnigramTokenizer.from_file(path, mode="greedy")
    assert restored.vocab == greedy.vocab
    assert restored.special_ids == greedy.special_ids
    assert restored.scores.tolist() == greedy.scores.tolist()
    assert restored.tokenize("abcé") == ["ab", "c", "<0xC3>", "<0xA9>"]
