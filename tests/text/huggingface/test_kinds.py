"""Each pipeline variant on a small model, compared with the tokenizers library."""

import json
import pickle
import sys

import pytest

from tests.text.huggingface.small import (
    NATIVE,
    NOT_NATIVE,
    SPECIAL_TOKENS,
    generate_edge_case_texts,
    make_tokenizer_json,
)
from tests.text.oracles import TokenizersOracle, find_differences
from tfpipe import Error
from tfpipe.core.strings import Strings
from tfpipe.text import HuggingFaceTokenizer
from tfpipe.text.huggingface.library import LibraryPipeline
from tfpipe.text.huggingface.native import NativePipeline
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec

TEXTS = generate_edge_case_texts(3000)


@pytest.mark.parametrize("variant", NATIVE + NOT_NATIVE)
def test_encode_and_decode_equal_library(variant):
    source = make_tokenizer_json(variant)
    tokenizer, oracle = HuggingFaceTokenizer(source), TokenizersOracle(source)
    assert isinstance(tokenizer.pipeline, NativePipeline) == (variant in NATIVE)
    ids = tokenizer.encode_batch(TEXTS, SPECIAL_TOKENS).to_list()
    assert find_differences(TEXTS, ids, oracle.encode(TEXTS, allow_special=True)) == []
    assert find_differences(ids[:300], map(tokenizer.decode, ids[:300]), map(oracle.decode, ids[:300])) == []
    plain_texts = [text for text in TEXTS if not any(token in text for token in SPECIAL_TOKENS)]
    assert (
        find_differences(plain_texts, tokenizer.encode_batch(plain_texts).to_list(), oracle.encode(plain_texts)) == []
    )
    assert list(map(tokenizer.encode, plain_texts[:300])) == oracle.encode(plain_texts[:300])


@pytest.mark.parametrize("variant", NATIVE)
@pytest.mark.parametrize(("allowed", "is_split_into_words"), [([], False), (["<s>"], True)])
def test_native_pipeline_equals_library_pipeline(variant, allowed, is_split_into_words):
    tokenizer = HuggingFaceTokenizer(make_tokenizer_json(variant))
    library = LibraryPipeline(
        TokenizerSpec(make_tokenizer_json(variant)), "", tokenizer.resolve_special_tokens(allowed), is_split_into_words
    )
    ids = tokenizer.create_block_encoder(allowed, is_split_into_words=is_split_into_words)(Strings.from_texts(TEXTS))
    assert find_differences(TEXTS, ids.to_list(), library.encode(Strings.from_texts(TEXTS)).to_list()) == []
    assert tokenizer.token_to_id("<mask>") not in ids.values


@pytest.mark.parametrize("ignore_merges", [False, True])
@pytest.mark.parametrize("use_regex", [False, True])
def test_encode_merges_do_not_produce_special_token(ignore_merges, use_regex):
    config = json.loads(make_tokenizer_json("gpt2"))
    config["pre_tokenizer"]["pretokenizers"][0]["use_regex"] = use_regex
    config["added_tokens"] = [config["added_tokens"][0] | {"content": "the", "id": config["model"]["vocab"]["the"]}]
    config["model"]["ignore_merges"] = ignore_merges
    tokenizer = pickle.loads(pickle.dumps(HuggingFaceTokenizer(json.dumps(config))))
    assert TokenizersOracle(json.dumps(config)).encode(["the"]) == [tokenizer.special_ids]
    assert len(tokenizer.encode("the")) == 2
    assert tokenizer.decode(tokenizer.encode("the")) == "the"


def test_end_id_ignores_ordinary_piece_with_conventional_name():
    config = json.loads(make_tokenizer_json("gpt2"))
    size = len(config["model"]["vocab"])
    config["model"]["vocab"]["</s>"] = size
    config["added_tokens"] = [config["added_tokens"][0] | {"content": "<|endoftext|>", "id": size + 1}]
    assert HuggingFaceTokenizer(json.dumps(config)).vocab.end_id == size + 1


@pytest.mark.parametrize(
    ("roles", "expected"),
    [(None, 0), ({"end_id": 1}, 0), ({"end_id": 1, "unk_id": 2}, 2), ({"unk_id": None}, None)],
)
def test_unk_id_defaults_to_unknown_token_of_file(roles, expected):
    source = make_tokenizer_json("wordpiece").replace("<unk>", "<oov>")
    tokenizer = HuggingFaceTokenizer(source, roles)
    assert tokenizer.encode("😀") == [0]
    assert tokenizer.vocab.unk_id == expected


def test_unk_id_is_inferred_if_roles_and_file_omit_it():
    tokenizer = HuggingFaceTokenizer(make_tokenizer_json("gpt2"), {"end_id": 1})
    assert tokenizer.vocab.unk_id == tokenizer.token_to_id("<unk>")


@pytest.mark.parametrize(
    ("variant", "counts"),
    [
        ("missing bytes", [3, 0, 0, 0]),
        ("no unknown piece", [3, 4, 0, 0]),
        ("gpt2", [0] * 4),
        ("byte fallback", [0] * 4),
    ],
)
def test_count_dropped_bytes(variant, counts):
    texts = Strings.from_texts(["a\4b\4中", "😀", "", "<tool>"])
    assert HuggingFaceTokenizer(make_tokenizer_json(variant)).count_dropped_bytes(texts).tolist() == counts


def test_encode_megabyte_word():
    word, source = "the" * 200_000 + "ab" * 200_000, make_tokenizer_json("gpt2")
    assert [HuggingFaceTokenizer(source).encode(word)] == TokenizersOracle(source).encode([word])


def test_offsets_cover_whole_source_characters():
    tokens, starts, ends = HuggingFaceTokenizer(make_tokenizer_json("qwen2")).tokenize_with_offsets("e\u0301<tool> Ж")
    assert list(zip(tokens, starts, ends, strict=True)) == [
        ("Ã©", 0, 3),
        ("<tool>", 3, 10),
        ("Ð", 10, 12),
        ("ĸ", 10, 12),
    ]
    with pytest.raises(Error, match="byte fallback.*no offsets"):
        HuggingFaceTokenizer(make_tokenizer_json("byte fallback")).tokenize_with_offsets("a")


@pytest.mark.parametrize(
    "modify_config",
    [
        lambda config: config["pre_tokenizer"]["pretokenizers"][0].update(behavior="MergedWithNext"),
        lambda config: config["pre_tokenizer"]["pretokenizers"][1].update(add_prefix_space=True),
        lambda config: config["pre_tokenizer"]["pretokenizers"][1].update(use_regex=True),
        lambda config: config["model"].update(end_of_word_suffix="</w>"),
        lambda config: config["added_tokens"][-1].update(single_word=True),
        lambda config: config.update(normalizer={"type": "Nmt"}),
        lambda config: config.update(decoder={"type": "Fuse"}),
    ],
)
def test_unknown_option_requires_library(modify_config, monkeypatch):
    config = json.loads(make_tokenizer_json("qwen2"))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert HuggingFaceTokenizer(json.dumps(config)).encode("the")
    modify_config(config)
    with pytest.raises(Error, match=r"A tokenizer\.json with .* needs"):
        HuggingFaceTokenizer(json.dumps(config))
