"""Tests that the fast path for a single text gives the same ids as a batch."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.text.huggingface.small import generate_edge_case_texts, make_tokenizer_json
from tfpipe import Error, text
from tfpipe.core.strings import Strings
from tfpipe.text.encoder import Encoder
from tfpipe.text.subwords.single_text import MAX_BYTES

# Includes texts at and above MAX_BYTES, both before normalization and only after it.
TEXTS = [
    *generate_edge_case_texts(400),
    "END MASK",
    "ﷺ" * 1000,
    "한" * 1300,
    *("." * (MAX_BYTES + n) for n in (-1, 0, 1)),
]
TOKENIZERS = {
    "whitespace": text.WhitespaceTokenizer,
    "char": text.UnicodeCharTokenizer,
    "wordpiece": lambda: text.WordPieceTokenizer(["[UNK]", "a", "##b", ".", "the", "ᄒ", "##ᅡ"]),
    "unigram": lambda: text.UnigramTokenizer.train(TEXTS[:100], 400, byte_fallback=True),
    "unigram, whole texts": lambda: text.UnigramTokenizer([("▁", 0.1), ("a▁", 0.1), ("the", 0.1), (".", 0.1)]),
    "bpe": lambda: text.HuggingFaceTokenizer(
        make_tokenizer_json("qwen2").replace('"special": false', '"special": true')
    ),
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_encode_text_matches_batch_across_threads_and_after_pickling(name):
    encoder = Encoder([text.NormalizeUTF8("NFC")], TOKENIZERS[name]())
    word_vocab = text.Vocabulary.from_tokens(" ".join(TEXTS[:200]).split()).with_mask()
    vocab = encoder.tokenizer.vocab if encoder.is_subword else word_vocab
    expected = encoder.encode(Strings.from_texts(TEXTS), vocab).to_list()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda value: encoder.encode_text(value, vocab), TEXTS)) == expected
    assert pickle.loads(pickle.dumps(encoder)).encode_text(TEXTS[1], vocab) == expected[1]


@pytest.mark.parametrize("ids", [[0, -1], [0, 6], [0, 1.0], [0, "a"]])
def test_decode_list_with_invalid_id_raises(ids):
    with pytest.raises(Error, match="id"):
        text.Vocabulary.from_tokens("ab").decode(ids)
