"""The tokenizer.json files of published models."""

import json
import re
import unicodedata
from pathlib import Path

import pytest
import tokenizers

from tests.text.huggingface.small import generate_edge_case_texts
from tests.text.oracles import TokenizersOracle, find_differences
from tfpipe.text import HuggingFaceTokenizer
from tfpipe.text.huggingface.native import NativePipeline

GPT2, T5, BERT = "openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED = [GPT2, T5, BERT, SMOL, "distilbert/distilbert-base-uncased", "albert/albert-base-v2"]
PUBLISHED += ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "facebook/bart-large-mnli"]


@pytest.fixture(scope="module")
def read_tokenizer_json(hub):
    return lambda name: Path(hub(name, "tokenizer.json")).read_text("utf-8")


@pytest.mark.parametrize("name", [GPT2, T5, BERT])
def test_encode_ignores_truncation_and_special_tokens(read_tokenizer_json, name):
    text, special_text = "a fairly long sentence of plain words", "a </s> <pad> [SEP] [PAD] <|endoftext|>"
    oracle = TokenizersOracle(read_tokenizer_json(name))
    truncation = {"truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}}
    tokenizer = HuggingFaceTokenizer(json.dumps(json.loads(read_tokenizer_json(name)) | truncation))
    assert tokenizer.encode_batch([text, ""]).to_list() == oracle.encode([text, ""])
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert not {tokenizer.vocab.end_id, tokenizer.vocab.pad_id} & set(tokenizer.encode(special_text))
    special_tokens = [tokenizer.vocab[i] for i in tokenizer.special_ids]
    expected = oracle.encode([special_text], allow_special=True)
    assert tokenizer.encode_batch([special_text], special_tokens).to_list() == expected
    assert tokenizer.vocab.mask_id is None


def generate_assigned_character_texts():
    chars = [chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]
    return [" ".join(f"a{char}b {char}\u0301" for char in chars[i : i + 8]) for i in range(0, len(chars), 8)]


def generate_texts():
    plain_texts = [text for text in generate_edge_case_texts(2000) if not re.search("<(s|mask|unk)>", text)]
    return [*plain_texts, *generate_assigned_character_texts(), *(char * n for char in "-=*.0a " for n in range(80))]


@pytest.mark.skipif(tokenizers.__version__ < "1", reason="0.x has an older Unicode, which the next test covers")
@pytest.mark.parametrize("name", PUBLISHED)
def test_ids_equal_tokenizers(read_tokenizer_json, name):
    source, texts = read_tokenizer_json(name), generate_texts()
    tokenizer, oracle = HuggingFaceTokenizer(source), TokenizersOracle(source)
    assert isinstance(tokenizer.pipeline, NativePipeline)
    ids = tokenizer.encode_batch(texts).to_list()
    assert find_differences(texts, ids, oracle.encode(texts)) == []
    assert find_differences(ids[:500], map(tokenizer.decode, ids[:500]), map(oracle.decode, ids[:500])) == []


@pytest.mark.beside
@pytest.mark.parametrize("name", PUBLISHED)
def test_ids_and_offsets_equal_transformers(hub, read_tokenizer_json, name):
    transformers = pytest.importorskip("transformers")
    tokenizer, texts = HuggingFaceTokenizer(read_tokenizer_json(name), like_transformers=True), generate_texts()
    if name == SMOL:  # Its class in transformers omits the file's Digits step.
        oracle = transformers.PreTrainedTokenizerFast(tokenizer_file=hub(name, "tokenizer.json")).backend_tokenizer
    else:
        oracle = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    oracle.post_processor = None  # RoBERTa's post-processor trims spaces from offsets.
    expected = [row.ids for row in oracle.encode_batch(texts)]
    assert find_differences(texts, tokenizer.encode_batch(texts).to_list(), expected) == []
    for text in ["Héllo,  wörld's 2027\ttest", "\nПривет 世界 😀 naïve", "ｆｕｌｌ width"]:
        spans = [[len(text[:index].encode()) for index in span] for span in oracle.encode(text).offsets]
        assert list(map(list, zip(*tokenizer.tokenize_with_offsets(text)[1:], strict=True))) == spans
