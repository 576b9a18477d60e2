"""Models that have a SentencePiece file, or vocab.json and merges.txt, and no tokenizer.json."""

import codecs
import importlib.util
import shutil
from pathlib import Path

import pytest
import sentencepiece

from tests.pretrained import tiny_models
from tests.pretrained.support import make_added_token, to_messages
from tests.pretrained.tiny_models import SENTENCES, build_dataset, make_byte_pair_files, read_tokens, write_files
from tests.pretrained.tiny_models import train_sentencepiece as train
from tfpipe import Error
from tfpipe.commands.verify import verify_path
from tfpipe.pretrained.model import PretrainedModel

TEXTS = tiny_models.generate_edge_case_texts()
ROBERTA_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
INSTRUCT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


def make_llama_files(**settings):
    return {"tokenizer.model": train(**tiny_models.LLAMA_OPTIONS), "tokenizer_config.json": settings}


def load_files(directory, contents, model_type=None):
    config = {"config.json": {"model_type": model_type}} if model_type else {}
    return PretrainedModel.load(write_files(directory, contents | config))


def test_build_with_bpe_file_stores_library_ids(tmp_path):
    directory = write_files(tmp_path / "model", make_llama_files())
    dataset = build_dataset(tmp_path, directory)
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(directory / "tokenizer.model"))
    assert read_tokens(dataset) == oracle.encode(SENTENCES)
    assert dataset.decode(dataset.encode(SENTENCES[3])) == SENTENCES[3]
    assert dataset.manifest.model.special_token_template["before"] == [oracle.bos_id()]
    assert dataset.manifest.format_version == 3
    assert verify_path(dataset.path).startswith("OK")
    reused = build_dataset(tmp_path / "reused", directory, reuse=tmp_path / "out")
    assert reused.manifest.format_version == 3
    assert read_tokens(reused) == oracle.encode(SENTENCES)


def test_build_with_unigram_file_can_be_reused(tmp_path):
    directory = write_files(tmp_path / "model", {"spiece.model": train(**tiny_models.T5_OPTIONS)})
    build_dataset(tmp_path, directory)
    reused = build_dataset(tmp_path / "reused", directory, reuse=tmp_path / "out")
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(directory / "spiece.model"))
    assert read_tokens(reused) == oracle.encode(SENTENCES)
    assert reused.manifest.model.special_token_template["after"] == [oracle.eos_id()]


def test_xlm_roberta_ids_are_shifted(tmp_path):
    model = load_files(tmp_path, {"sentencepiece.bpe.model": train()}, "xlm-roberta")
    oracle = sentencepiece.SentencePieceProcessor(model_proto=train())
    expected = [[i + 1 if i else 3 for i in ids] for ids in oracle.encode(TEXTS)]
    assert model.tokenizer.encode_batch(TEXTS).to_list() == expected
    assert model.special_token_ids == {"start_id": 0, "pad_id": 1, "end_id": 2, "unk_id": 3, "mask_id": len(oracle) + 1}


def test_declared_special_token_stays_text(tmp_path):
    files = {"tokenizer.model": train(**tiny_models.GEMMA_OPTIONS)}
    files["tokenizer_config.json"] = {"additional_special_tokens": ["<end_of_turn>"]}
    tokenizer = load_files(tmp_path, files, "gemma").tokenizer
    token_id = tokenizer.token_to_id("<end_of_turn>")
    assert token_id not in tokenizer.encode("<end_of_turn>")
    assert tokenizer.encode_batch(["<end_of_turn>"], allow_special=["<end_of_turn>"]).to_list() == [[token_id]]


def test_byte_pair_files_with_bom_crlf_and_empty_lines_equal_clean_files(tmp_path):
    files = make_byte_pair_files(*ROBERTA_TOKENS)
    expected = load_files(tmp_path / "clean", files).tokenizer.to_config()
    files["merges.txt"] = codecs.BOM_UTF8 + files["merges.txt"].replace("\n", " \r\n\r\n").encode()
    assert load_files(tmp_path / "edited", files).tokenizer.to_config() == expected


@pytest.mark.parametrize(
    ("make_files", "model_type", "message"),
    [
        (lambda: {"spiece.model": train()}, "pegasus", "only spiece.model.*type 'pegasus'.*save_pretrained"),
        (lambda: {"sentencepiece.bpe.model": train()}, None, "depend on the architecture"),
        (lambda: {"spiece.model": train(**tiny_models.ALBERT_OPTIONS)}, None, "name no architecture"),
        (lambda: {"spiece.model": train(**tiny_models.T5_OPTIONS)}, "xlm-roberta", "begins with '<pad>', '</s>'"),
        (lambda: {"tokenizer.model": train()}, "gemma", "bos_token is '<bos>', which is not in its vocabulary"),
        (lambda: {"tokenizer.model": "IQ== 0\n"}, "llama", "not a complete SentencePiece model"),
        (lambda: make_llama_files(do_lower_case=True), "llama", "cannot reproduce do_lower_case"),
        (lambda: make_llama_files() | {"added_tokens.json": {"<x>": 500}}, "llama", "'<x>' has the id 500"),
        (lambda: make_byte_pair_files("<|endoftext|>"), "clip", "only vocab.json and merges.txt.*type 'clip'"),
        (lambda: make_byte_pair_files("<|endoftext|>", "a</w>"), None, "not that of a byte-level BPE model"),
        (lambda: make_byte_pair_files("<|endoftext|>") | {"merges.txt": "h i\nq z"}, "gpt2", "line 2: 'q z'"),
        (lambda: make_byte_pair_files("<|endoftext|>") | {"merges.txt": ""}, "gpt2", "has no merges"),
        (lambda: make_byte_pair_files("</s>"), "roberta", "bos_token is '<s>', which is not in its vocabulary"),
        (lambda: make_byte_pair_files("</s>", "<s>") | {"added_tokens.json": {"<x>": 9}}, None, "'<x>' has the id 9"),
    ],
)
def test_load_uncertain_or_corrupt_model_raises(tmp_path, make_files, model_type, message):
    with pytest.raises(Error, match=message):
        load_files(tmp_path, make_files(), model_type)


def assert_equals_transformers(directory, texts):
    """Compares the ids of texts and of a pair, the special token ids and the vocabulary size."""
    from transformers import AutoTokenizer

    model, oracle = PretrainedModel.load(directory), AutoTokenizer.from_pretrained(directory)
    assert model.tokenizer.encode_batch(texts).to_list() == oracle(texts, add_special_tokens=False)["input_ids"]
    template, first, second = model.special_token_template, model.tokenizer.encode("a"), model.tokenizer.encode("the")
    pair = oracle("a", "the", return_token_type_ids=True)
    assert [*template["before"], *first, *template["between"], *second, *template["after"]] == pair["input_ids"]
    assert template["pair_type"] == pair["token_type_ids"][-1]
    assert template["end"] == oracle.eos_token_id
    assert template["pad"] == (oracle.eos_token_id if oracle.pad_token_id is None else oracle.pad_token_id)
    assert list(model.tokenizer.vocab) == oracle.convert_ids_to_tokens(range(model.tokenizer.vocab_size))


@pytest.mark.beside
@pytest.mark.parametrize(
    ("model_type", "make_files"),
    [
        ("t5", lambda: {"spiece.model": train(**tiny_models.T5_OPTIONS)}),
        ("xlm-roberta", lambda: {"sentencepiece.bpe.model": train()}),
        ("deberta-v2", lambda: {"spm.model": train(**tiny_models.DEBERTA_OPTIONS)}),
        ("llama", lambda: make_llama_files(add_bos_token=True, tokenizer_class="LlamaTokenizer")),
        (
            "llama",
            lambda: make_llama_files(add_bos_token=False, add_prefix_space=False, tokenizer_class="LlamaTokenizer"),
        ),
        (
            "gemma",
            lambda: make_llama_files(add_bos_token=True) | {"tokenizer.model": train(**tiny_models.GEMMA_OPTIONS)},
        ),
    ],
)
def test_sentencepiece_file_equals_transformers(tmp_path, model_type, make_files):
    write_files(tmp_path, make_files() | {"config.json": {"model_type": model_type}})
    assert_equals_transformers(tmp_path, SENTENCES)


@pytest.mark.beside
@pytest.mark.parametrize(
    ("model_type", "special_tokens", "settings"),
    [
        ("gpt2", ["<|endoftext|>"], {"add_prefix_space": True}),
        ("bart", ROBERTA_TOKENS, {}),
        (
            "opt",
            ROBERTA_TOKENS,
            {"add_bos_token": True, "bos_token": "</s>", "eos_token": "</s>", "pad_token": "<pad>"},
        ),
        ("qwen2", [], {"added_tokens_decoder": {"266": make_added_token("<|endoftext|>")}}),
    ],
)
def test_byte_pair_files_equal_transformers(tmp_path, model_type, special_tokens, settings):
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings}
    assert_equals_transformers(write_files(tmp_path, make_byte_pair_files(*special_tokens) | files), TEXTS)


@pytest.mark.parametrize(
    ("name", "file_names"),
    [("google-t5/t5-small", ["spiece.model"]), ("openai-community/gpt2", ["vocab.json", "merges.txt"])],
)
def test_published_files_equal_their_tokenizer_json(tmp_path, hub, name, file_names):
    for file_name in [*file_names, "config.json"]:
        shutil.copy(hub(name, file_name), tmp_path)
    model, expected = PretrainedModel.load(tmp_path), PretrainedModel.load(name)
    assert model.tokenizer.encode_batch(SENTENCES).to_list() == expected.tokenizer.encode_batch(SENTENCES).to_list()
    assert list(model.tokenizer.vocab) == list(expected.tokenizer.vocab)
    assert model.special_token_template == expected.special_token_template


@pytest.mark.beside
@pytest.mark.parametrize("legacy", [False, True])
def test_chat_with_added_tokens_equals_transformers(tmp_path, legacy):
    from transformers import LlamaTokenizer

    tokens = [
        make_added_token("[INST]"),
        make_added_token("[/INST]", rstrip=True),
        make_added_token("<x>", special=False),
    ]
    settings = {"added_tokens_decoder": dict(enumerate(tokens, 400)), "chat_template": INSTRUCT_TEMPLATE}
    directory = write_files(tmp_path / "model", make_llama_files(legacy=legacy, **settings))
    chat = to_messages([("user", "hi<x>the <x> dog"), ("assistant", "A fox"), ("user", " 中\n"), ("assistant", "tea")])
    dataset = build_dataset(tmp_path, directory, text={"chat": [chat]}, text_field=None, messages_field="chat")
    expected = LlamaTokenizer.from_pretrained(directory).apply_chat_template(chat)["input_ids"]
    assert read_tokens(dataset) == [expected]


@pytest.mark.beside
def test_mistral_file_equals_library(tmp_path):
    package = Path(importlib.util.find_spec("mistral_common").origin).parent
    path = shutil.copy(package / "data/mistral_instruct_tokenizer_240323.model.v3", tmp_path / "tokenizer.model")
    texts = [*TEXTS * 8, "[INST] <s>[REFERENCE_DOC_1]"]
    expected = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(texts)
    assert PretrainedModel.load(tmp_path).tokenizer.encode_batch(texts).to_list() == expected
