"""`Encoder`, the text-to-ids pipeline."""

import json
import pickle

import pytest

from tfpipe import Error, text
from tfpipe.core.strings import Strings
from tfpipe.text.encoder import Encoder

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "##b", "[", "]", "sep", "cls"]
TEXTS, IDS = ["ab[SEP]a [CLS]", "", "[SEP][SEP]", "a"], [[4, 5, 3, 4, 6, 9, 7], [], [3, 3], [4]]


def test_allow_special_survives_config_and_pickle():
    encoder = Encoder([], text.WordPieceTokenizer(PIECES), allow_special=["[SEP]"])
    saved, vocab = json.loads(json.dumps(encoder.to_config())), encoder.tokenizer.vocab
    for copy in (encoder, Encoder.from_config(saved), pickle.loads(pickle.dumps(encoder))):
        assert copy.encode(Strings.from_texts(TEXTS), vocab).to_list() == IDS
        assert [copy.encode_text(value, vocab) for value in TEXTS] == IDS


def test_allow_special_in_graph():
    import tensorflow as tf

    from tfpipe.graph.encoding import GraphEncoder

    encoder = Encoder([], text.WordPieceTokenizer(PIECES), allow_special=["[SEP]"])
    assert GraphEncoder(encoder, encoder.tokenizer.vocab, has_words=False)(tf.constant(TEXTS)).to_list() == IDS


def test_to_config_default_has_released_keys():
    assert list(Encoder([], text.WordPieceTokenizer(PIECES)).to_config()) == ["normalizers", "unk_token", "tokenizer"]


def test_allow_special_invalid_raises():
    with pytest.raises(Error, match="'sep' is not a special token"):
        Encoder([], text.WordPieceTokenizer(PIECES), allow_special=["sep"])
    with pytest.raises(Error, match="needs a subword model"):
        Encoder([], text.WhitespaceTokenizer(), allow_special=["END"])


@pytest.mark.beside
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_encode_split_words_equals_transformers(hub, name):
    transformers = pytest.importorskip("transformers")
    words = ["Unsplittable", "don't", "e.g.", "New York", "猫", "😀", "(", " lead", "x2027"]
    encoder = Encoder([], text.HuggingFaceTokenizer.from_file(hub(name, "tokenizer.json")))
    ids = encoder.encode(Strings.from_texts(words), encoder.tokenizer.vocab, is_split_into_words=True)
    expected = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)(
        words, is_split_into_words=True, add_special_tokens=False
    )
    assert ids.values.tolist() == expected.input_ids
    assert [i for i, row in enumerate(ids) for _ in row] == expected.word_ids()
