"""Exported tokenizers, with the tokenizers library and AutoTokenizer as oracles. The sample data is model-written."""

import json
import unicodedata
from functools import cache

import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.pretrained.support import TEMPLATES, write_model
from tests.support import EDGE_CASE_CHARS, characters, make_corpus, write_lines
from tests.text.huggingface.small import make_tokenizer_json
from tests.text.oracles import TokenizersOracle, find_differences
from tfpipe import Error, text
from tfpipe.commands.export import export_dataset
from tfpipe.text.encoder import Encoder
from tfpipe.text.export.tokenizer_json import convert_encoder
from tfpipe.text.huggingface.normalizers import UNNORMALIZED_AFTER_UNICODE_9

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")

SPECIAL_TEXTS = [
    *("PAD", "END", "UNK", "MASK", "[PAD]", "[PPAD]", "[END]", "[END_2]", "[UNK]", "[MASK]", "[SEP]"),
    *("<s>", "</s>", "<unk>", "<mask>", "<0x41>"),
]
AWKWARD_TEXTS = [
    "",
    " \t",
    " WEEKEND Straße\xa0ΟΔΟΣ İ …  ﬁne\u200d ｶﾞ ™\ufe0f ᾳ\u0301 ꭰ,;,x\r\n\tindent ",
    unicodedata.normalize("NFD", "Việt 한국어 café"),
    "Viê\u0323t \u0628\u0651\u064e 1000000 ------- a▁b 2027, 我喜欢English!",
    " ".join(SPECIAL_TEXTS),
    "".join(SPECIAL_TEXTS),
    *SPECIAL_TEXTS,
]
# It has no [PAD], so that name stays free, and has [END], so that one does not.
CORPUS = [*make_corpus(60), *AWKWARD_TEXTS[2:5], "[END] x <unk> 00 000 -- --- [ ] < > / s", " ".join(EDGE_CASE_CHARS)]
BUILDS = {
    "words": {"mask_token": "MASK"},
    "casefold": {"normalize": "casefold", "tokenizer": "script"},
    "word list": {
        "vocab": ["w1", "<unk>", "<s>", "</s>", "<pad>", "weekend", "END", "[END]"],
        "normalize": "lower_ascii",
        "start_token": "<s>",
        "end_token": "</s>",
    },
    "characters": {"normalize": "nfkd", "tokenizer": "char"},
    "unk_token": {"tokenizer": "script", "keep_whitespace": True, "unk_token": "<unk>"},
    "delimiter set": {"tokenizer": "regex", "delim_pattern": r"[\s\p{C},]", "keep_delim_pattern": r"[\s\p{C},]"},
    "delimiter pattern": {"tokenizer": "regex", "delim_pattern": r"\s+|[,;]{1,2}", "keep_delim_pattern": ",+"},
    "replace": {"replace": [r"\d{2}?", r"\Aa|(?:k|K)"], "replace_with": ["#", r"$1\\"]},
    "bpe": {"tokenizer": "bpe", "max_vocab_size": 330, "mask_token": "MASK"},
    "some special tokens": {"tokenizer": "bpe", "max_vocab_size": 330, "allow_special": "</s>"},
    "wordpiece": {"tokenizer": "wordpiece", "max_vocab_size": 250, "lower_case": True, "mask_token": "MASK"},
    "unigram": {"tokenizer": "unigram", "max_vocab_size": 160, "mask_token": "[MASK]"},
    "all special tokens": {"tokenizer": "unigram", "vocab_file": "identity/unigram.json", "allow_special": "all"},
    "BERT": {"tokenizer": "wordpiece", "vocab_file": "vocab.txt"},
    "byte fallback": {"tokenizer": "unigram", "vocab_file": "bytes/unigram.json", "allow_special": "none"},
    "unknown brackets": {"tokenizer": "unigram", "vocab_file": "identity/unigram.json", "allow_special": "none"},
    "learned brackets": {"tokenizer": "unigram", "vocab_file": "learned/unigram.json"},
    **{
        f"tokenizer.json {variant}": {"tokenizer": "huggingface", "vocab_file": f"{variant}.json", "end_token": "<s>"}
        for variant in ("llama3", "wordpiece", "byte fallback")
    },
}
# The documented limit: tokenizers 0.x has the Unicode 9 tables.
_is_recent = regex.compile(rf"{UNNORMALIZED_AFTER_UNICODE_9}|[\p{{P}}--\x00-\xff]", regex.V1).match
awkward_texts = st.lists(
    st.sampled_from([*SPECIAL_TEXTS, " ", " ", "w1", "0", "-"]) | characters.filter(lambda x: not _is_recent(x)),
    max_size=12,
).map("".join)


@pytest.fixture(scope="module")
def export_build(tmp_path_factory):
    """Returns a function that gives the dataset of one of BUILDS, and the directory of its export."""
    root = tmp_path_factory.mktemp("exports")
    corpus = write_lines(root / "corpus.txt", [line.replace("\r\n", " ") for line in CORPUS])
    write_lines(root / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abw[]PAD,é中", "##1", "##D", "END", "w1"])
    for variant in ("llama3", "wordpiece", "byte fallback"):
        (root / f"{variant}.json").write_text(make_tokenizer_json(variant))
    text.UnigramTokenizer.train(CORPUS, 420, byte_fallback=True, normalization="identity").save(root / "bytes")
    text.UnigramTokenizer.train(["ab ba abab"], 8, normalization="identity").save(root / "identity")

    pieces = ["<unk>", "</s>", *"▁</s>unk", "</", "/s", "s>"]
    text.UnigramTokenizer([(piece, -2.0) for piece in pieces]).save(root / "learned")

    @cache
    def export(name):
        options = {key: root / value if key == "vocab_file" else value for key, value in BUILDS[name].items()}
        dataset = tfpipe.build(text=corpus, output_dir=root / name / "data", **options)
        export_dataset(dataset, "tokenizer", root / name)
        return dataset, root / name

    return export


@cache
def load_library_encoder(directory):
    oracle = TokenizersOracle((directory / "tokenizer.json").read_text())
    splits_special_tokens = json.loads((directory / "tokenizer_config.json").read_text())["split_special_tokens"]
    return lambda texts: oracle.encode(texts, allow_special=not splits_special_tokens)


def load_auto_tokenizer(directory):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(directory)


def export_and_load(dataset, directory):
    export_dataset(dataset, "tokenizer", directory / "export")
    return load_auto_tokenizer(directory / "export")


@pytest.mark.parametrize("name", BUILDS)
def test_library_gives_dataset_ids(export_build, name):
    dataset, directory = export_build(name)
    texts = [*AWKWARD_TEXTS, *CORPUS]
    assert not find_differences(texts, load_library_encoder(directory)(texts), dataset.encode_batch(texts).to_list())


@pytest.mark.parametrize("name", BUILDS)
@settings(max_examples=8)
@given(st.lists(awkward_texts, min_size=8, max_size=8))
def test_library_gives_dataset_ids_on_generated_text(export_build, name, texts):
    dataset, directory = export_build(name)
    assert not find_differences(texts, load_library_encoder(directory)(texts), dataset.encode_batch(texts).to_list())


@pytest.mark.slow
def test_library_gives_ids_of_text_vectorization(build, tmp_path):
    import keras

    layer = keras.layers.TextVectorization(max_tokens=40, ragged=True)
    layer.adapt(CORPUS[55:-1])
    export_dataset(build(make_corpus(5), vocab=layer), "tokenizer", tmp_path / "export")
    texts = [*AWKWARD_TEXTS, *CORPUS]
    assert not find_differences(texts, load_library_encoder(tmp_path / "export")(texts), layer(texts).to_list())


@pytest.mark.beside
@pytest.mark.parametrize("name", BUILDS)
def test_auto_tokenizer_gives_dataset_ids(export_build, name):
    dataset, directory = export_build(name)
    tokenizer, texts, vocab = load_auto_tokenizer(directory), [*AWKWARD_TEXTS, *CORPUS], dataset.vocab
    expected = [[vocab.start_id, *ids, vocab.end_id] for ids in dataset.encode_batch(texts).to_list()]
    assert not find_differences(texts, tokenizer(texts)["input_ids"], expected)
    assert len(tokenizer) == len(vocab)
    assert tokenizer.pad_token_id == vocab.pad_id
    assert tokenizer.mask_token_id == vocab.mask_id


@pytest.mark.beside
@pytest.mark.parametrize("name", ["words", "characters", "bpe", "wordpiece", "unigram", "byte fallback"])
def test_auto_tokenizer_decodes(export_build, name):
    tokenizer = load_auto_tokenizer(export_build(name)[1])
    assert tokenizer.decode(tokenizer("w1 w2 d10")["input_ids"], skip_special_tokens=True) == "w1 w2 d10"


@pytest.mark.beside
@pytest.mark.parametrize("name", ["google-t5/t5-small", "FacebookAI/roberta-base"])
def test_auto_tokenizer_gives_features_of_pretrained_pairs(build, hub, tmp_path, name):
    hub(name, "tokenizer.json")
    dataset = build(pa.table({"a": ["x"], "b": ["y"]}), text_field="a", pair_field="b", pretrained=name)
    texts = [*AWKWARD_TEXTS, *("-" * length for length in range(40))]
    expected = dataset.features(texts, pairs=texts[::-1], target=None, features=["input_ids", "token_type_ids"])
    actual = export_and_load(dataset, tmp_path)(texts, texts[::-1], padding=True, return_token_type_ids=True)
    assert actual["input_ids"] == expected["input_ids"].numpy().tolist()
    assert actual["token_type_ids"] == expected["token_type_ids"].numpy().tolist()


@pytest.mark.beside
def test_auto_tokenizer_gives_ids_of_tagged_words(build, tmp_path):
    words = ["w1", "café", "w2!"]
    table = pa.table({"words": [words] * 3, "tags": [["O", "B-x", "O"]] * 3})
    dataset = build(table, text_field="words", tags_field="tags", tokenizer="bpe", max_vocab_size=280)
    actual = export_and_load(dataset, tmp_path)(words, is_split_into_words=True, add_special_tokens=False)
    assert actual["input_ids"] == dataset.encode_batch([words]).to_list()[0]


@pytest.mark.beside
def test_auto_tokenizer_applies_chat_template_with_arguments(build, tmp_path):
    source = "\n{{ greeting }}" + next(iter(TEMPLATES.values()))
    model = write_model(tmp_path / "model", chat_template=source)
    chat = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": "c"}]
    dataset = build(pa.table({"m": [chat]}), messages_field="m", pretrained=model, template_args={"greeting": "it's"})
    actual = export_and_load(dataset, tmp_path).apply_chat_template(chat[:1], add_generation_prompt=True)
    expected = dataset.features([chat[:1]], target="completion", features=["input_ids"])
    assert actual["input_ids"] == expected["input_ids"].numpy()[0].tolist()


def test_chat_model_keeps_special_tokens_of_plain_texts_as_text(build, tmp_path):
    model = write_model(tmp_path / "model", chat_template=next(iter(TEMPLATES.values())))
    dataset = build(["a <eos>", "b", "c"], pretrained=model)
    assert "to apply_chat_template" in export_dataset(dataset, "tokenizer", tmp_path / "export")
    assert load_library_encoder(tmp_path / "export")(["a <eos>"]) == [dataset.encode("a <eos>")]


def test_special_tokens_get_brackets_and_avoid_words(export_build):
    config = json.loads((export_build("words")[1] / "tokenizer.json").read_text())
    assert [token["content"] for token in config["added_tokens"]] == ["[PAD]", "[START]", "[END_2]", "[UNK]", "[MASK]"]


def test_vocabulary_without_start_and_end_converts():
    vocab = text.Vocabulary(["", "[UNK]", "a"], pad_id=0, unk_id=1)
    config = convert_encoder(Encoder([], text.WhitespaceTokenizer()), vocab).config
    assert TokenizersOracle(json.dumps(config)).encode(["a [PAD] b"]) == [[2, 1, 1]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"replace": "(a)", "replace_with": r"\1\1"}, "refers to a group"),
        ({"tokenizer": "regex", "delim_pattern": r"\b"}, "another regex engine"),
        ({"tokenizer": "bpe", "max_vocab_size": 270, "unk_token": "<unk>"}, "--unk_token for a subword model"),
    ],
)
def test_export_without_equal_ids_raises(build, tmp_path, options, reason):
    with pytest.raises(Error, match=f"cannot be exported with equal ids: .*{reason}"):
        export_dataset(build(["a b"], **options), "tokenizer", tmp_path / "export")
    assert not (tmp_path / "export").exists()


class CustomSplitter(text.WhitespaceTokenizer):
    pass


class CustomNormalizer(text.CaseFold):
    pass


@pytest.mark.parametrize(
    ("encoder", "unk_id", "reason"),
    [
        (Encoder([], CustomSplitter()), 0, "CustomSplitter"),
        (Encoder([CustomNormalizer()], text.WhitespaceTokenizer()), 0, "CustomNormalizer"),
        (Encoder([], text.WhitespaceTokenizer()), None, "no unknown token"),
        (Encoder([], text.UnigramTokenizer([("a", 1)], mode="greedy")), 1, "greedy"),
        (Encoder([], text.UnigramTokenizer([("a", 0.3)])), 1, "break ties"),
        (Encoder([], text.HuggingFaceTokenizer(make_tokenizer_json("metaspace"))), 0, "id of that special token"),
    ],
)
def test_convert_unsupported_encoder_raises(encoder, unk_id, reason):
    vocab = encoder.tokenizer.vocab if encoder.is_subword else text.Vocabulary(["UNK", "a"], unk_id=unk_id)
    with pytest.raises(Error, match=reason):
        convert_encoder(encoder, vocab)


def test_export_over_existing_files_raises(export_build):
    dataset, directory = export_build("words")
    with pytest.raises(Error, match="tokenizer.json exists"):
        export_dataset(dataset, "tokenizer", directory)
