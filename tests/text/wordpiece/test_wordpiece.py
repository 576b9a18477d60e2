from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import texts, write_lines
from tests.text.oracles import TokenizersOracle, find_differences
from tfpipe import Error
from tfpipe.core.strings import Strings
from tfpipe.text import WordPieceTokenizer

PIECES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "hel",
    "##lo",
    "world",
    "!",
    "[",
    "]",
    "sep",
    "ᄒ",
    "##ᅡ",
    "##ᆫ",
    "a",
    "##a",
]


@pytest.fixture(scope="module", params=["bert-base-cased", "bert-base-uncased", "bert-base-multilingual-cased"])
def bert(request, hub):
    name = f"google-bert/{request.param}"
    oracle = TokenizersOracle(Path(hub(name, "tokenizer.json")).read_text("utf-8")).encode
    return WordPieceTokenizer.from_file(hub(name, "vocab.txt")), oracle


def test_encode_every_code_point_matches_tokenizers(bert):
    tokenizer, oracle = bert
    code_points = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0xF0000, 0xFFFFE, 0x10FFFF]
    values = [f"a{chr(code_point)}b {chr(code_point)}" for code_point in code_points]
    assert find_differences(values, tokenizer.encode_batch(values).to_list(), oracle(values)) == []


@given(values=st.lists(texts, min_size=1, max_size=4))
def test_encode_generated_text_matches_tokenizers(bert, values):
    tokenizer, oracle = bert
    assert tokenizer.encode_batch(values).to_list() == list(map(tokenizer.encode, values)) == oracle(values)
    assert tokenizer.tokenize_batch(values).to_list() == [tokenizer.vocab.decode(ids) for ids in oracle(values)]


def test_encode_real_text_matches_tokenizers(bert, real_data, monkeypatch):
    monkeypatch.setattr("tfpipe.text.subwords.word_cache._MAX_IDS", 5000)
    tokenizer, oracle = bert
    paths = [real_data / "wikitext-2/valid.txt", *real_data.glob("novels/*")]
    lines = [line for path in paths for line in path.read_text("utf-8").split("\n")]
    assert tokenizer.encode_batch(lines).to_list() == oracle(lines)


def test_offsets_index_the_original_text():
    tokens, starts, ends = WordPieceTokenizer(PIECES).tokenize_with_offsets(" HÉL\0lo wo\u0301rld! 한 zzz")
    assert tokens == ["hel", "##lo", "world", "!", "ᄒ", "##ᅡ", "##ᆫ", "[UNK]"]
    assert list(zip(starts, ends, strict=True)) == [(1, 6), (6, 8), (9, 16), (16, 17), *[(18, 21)] * 3, (22, 25)]


def test_decode_long_words_special_tokens_and_casing():
    tokenizer = WordPieceTokenizer(PIECES)
    assert tokenizer.decode(tokenizer.encode("Hello world")) == "hello world"
    assert [len(tokenizer.encode("a" * size)) for size in (100, 101, 10**6)] == [100, 1, 1]
    assert tokenizer.tokenize("[SEP]") == ["[", "sep", "]"]
    assert WordPieceTokenizer([*PIECES, "Hel"]).tokenize("Hello") == ["Hel", "##lo"]


def test_from_file_reads_crlf_and_requires_unk(tmp_path):
    (tmp_path / "windows.txt").write_bytes("\r\n".join([*PIECES, " ", ""]).encode("utf-8-sig"))
    assert list(WordPieceTokenizer.from_file(tmp_path / "windows.txt").vocab) == PIECES
    with pytest.raises(Error, match=r"bad.txt.*\[UNK\]"):
        WordPieceTokenizer.from_file(write_lines(tmp_path / "bad.txt", ["a", "b"]))


def test_special_tokens_and_word_start_mask():
    tokenizer = WordPieceTokenizer([*PIECES, "[MASK]"])
    values = ["hello[SEP]a [CLS]", "[UNK]", "[sep]"]
    assert tokenizer.special_ids == [0, 1, 2, 3, 16]
    assert tokenizer.encode_batch(values, ["[SEP]"]).to_list() == [[4, 5, 3, 14, 8, 1, 9], [8, 1, 9], [8, 10, 9]]
    block = Strings.from_texts(values)
    assert tokenizer.contains_special_token(block).tolist() == [True, True, False]
    assert tokenizer.contains_special_token(block, include_unk=False).tolist() == [True, False, False]
    assert tokenizer.get_word_start_mask()[3:7].tolist() == [True, True, False, True]
    with pytest.raises(Error, match="'world' is not a special token"):
        tokenizer.encode_batch(values, ["world"])


def test_word_cache_is_valid_after_interrupted_call(monkeypatch):
    tokenizer, block = WordPieceTokenizer(PIECES), Strings.from_texts(["hello world aaa"] * 5000)
    encode = tokenizer.create_block_encoder()
    encode(Strings.from_texts(["hello"] * 9000))
    with monkeypatch.context() as patch:
        patch.setattr(tokenizer, "encode_words", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            encode(block)
    assert encode(block).to_list() == [[4, 5, 6, 14, 15, 15]] * 5000
