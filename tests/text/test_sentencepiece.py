"""`SentencePieceTokenizer`, with the sentencepiece library on whole texts as the oracle."""

import json
import pickle
from functools import cache

import pytest
import sentencepiece
from hypothesis import given

from tests.pretrained import tiny_models
from tests.support import texts
from tfpipe import Error
from tfpipe.text.sentencepiece import SentencePieceTokenizer
from tfpipe.text.subwords.literals import LiteralToken

OPTIONS = {
    "llama": tiny_models.LLAMA_OPTIONS,
    "gemma": tiny_models.GEMMA_OPTIONS,
    "nfkc": {"model_type": "bpe"},
    "pieces span spaces": {"model_type": "bpe", "split_by_whitespace": False, "vocab_size": 200},
    "unigram": {},
}
TEXTS = [*tiny_models.generate_edge_case_texts(), *tiny_models.SENTENCES, "<s>a</s> <end_of_turn>a"]


@cache
def load_with_oracle(name):
    model = tiny_models.train_sentencepiece(**OPTIONS[name])
    oracle = sentencepiece.SentencePieceProcessor(model_proto=model)
    return SentencePieceTokenizer(model, {"unk_id": oracle.unk_id()}), oracle


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("repeat_count", [1, 8], ids=["uncached", "cached"])
def test_encode_batch_equals_library(name, repeat_count):
    tokenizer, oracle = load_with_oracle(name)
    assert tokenizer.encode_batch(TEXTS * repeat_count).to_list() == oracle.encode(TEXTS) * repeat_count


@pytest.mark.parametrize("name", OPTIONS)
@given(text=texts)
def test_encode_equals_library(name, text):
    tokenizer, oracle = load_with_oracle(name)
    assert tokenizer.encode(text) == oracle.encode(text)


@pytest.mark.parametrize("name", ["llama", "gemma"])
def test_decode_restores_text(name):
    tokenizer, _ = load_with_oracle(name)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in TEXTS] == [text.replace("▁", " ") for text in TEXTS]


def test_offsets_equal_library():
    tokenizer, oracle = load_with_oracle("nfkc")
    for text in TEXTS:
        _, starts, ends = tokenizer.tokenize_with_offsets(text)
        expected = oracle.encode(text, return_type="offset_mapping", return_bytes=True)["offsets"]
        # The library's first piece also covers the whitespace that the normalizer removes before it.
        assert starts[1:] == [start for start, _ in expected[1:]], text
        assert ends[1:] == [end for _, end in expected[1:]], text


def test_offsets_of_byte_pieces_and_added_tokens():
    model, oracle = tiny_models.train_sentencepiece(**OPTIONS["llama"]), load_with_oracle("llama")[1]
    tokenizer = SentencePieceTokenizer(model, {"unk_id": 0}, [LiteralToken("</s>", oracle.eos_id())], False)
    pieces, starts, ends = tokenizer.tokenize_with_offsets("the\n</s> the")
    assert pieces == ["▁the", "<0x0A>", "</s>", "▁the"]
    assert starts == [0, 3, 4, 8]
    assert ends == [3, 4, 8, 12]


@pytest.mark.parametrize(
    ("name", "prefixes_segments", "expected"),
    [
        ("llama", True, "▁a<s>▁a<s>▁a"),
        ("llama", False, "▁a<s>a<s>▁a"),
        ("nfkc", True, "▁a<s>▁a<s>▁a"),
        ("nfkc", False, "▁a<s>a<s>▁a"),
    ],
)
def test_space_after_allowed_special_token(name, prefixes_segments, expected):
    model = tiny_models.train_sentencepiece(**OPTIONS[name])
    tokenizer = SentencePieceTokenizer(model, {"unk_id": 0}, (), prefixes_segments)
    ids = tokenizer.encode_batch(["a<s>a<s> a"], allow_special=["<s>"]).values.tolist()
    assert "".join(map(tokenizer.id_to_token, ids)) == expected
    assert ids.count(1) == 2


def test_config_and_pickle_round_trip():
    model = tiny_models.train_sentencepiece(**OPTIONS["llama"])
    tokenizer = SentencePieceTokenizer(model, {"unk_id": 0}, [LiteralToken("</s>", 2, lstrip=True)], False)
    from_config = SentencePieceTokenizer.from_config(json.loads(json.dumps(tokenizer.to_config())))
    assert from_config.encode("a </s>a") == tokenizer.encode("a </s>a")
    assert pickle.loads(pickle.dumps(tokenizer)).to_config() == tokenizer.to_config()


def test_word_model_raises():
    with pytest.raises(Error, match="model_type=WORD"):
        SentencePieceTokenizer(tiny_models.train_sentencepiece(model_type="word"), {"unk_id": 0})
