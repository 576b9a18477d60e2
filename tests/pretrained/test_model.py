import json
import pickle

import pytest

from tests.pretrained.support import make_added_token, make_byte_level_config, write_model
from tfpipe import Error
from tfpipe.pretrained.model import PretrainedModel
from tfpipe.text import HuggingFaceTokenizer

GO, STOP, BOS, EOS = range(261, 265)


def test_load_special_token_ids_prefers_settings_and_ignores_ordinary_tokens(tmp_path):
    config = {"bos_token_id": 5, "eos_token_id": [EOS], "pad_token_id": [7, GO], "n_positions": 64}
    model = PretrainedModel.load(write_model(tmp_path, config=config, eos_token={"content": "<|stop|>"}))
    assert model.special_token_ids == {"pad_id": GO, "start_id": BOS, "end_id": STOP, "unk_id": None}
    assert model.revision is None
    assert model.max_length == 64
    assert model.chat.source == ""
    restored = HuggingFaceTokenizer.from_config(json.loads(json.dumps(model.tokenizer.to_config())))
    assert restored.vocab.special_token_ids == model.special_token_ids
    assert pickle.loads(pickle.dumps(model.tokenizer)).vocab.special_token_ids == model.special_token_ids


def test_load_settings_add_special_tokens(tmp_path):
    entries = {"265": make_added_token("<tool>", special=False), "266": make_added_token("<hole>", special=False)}
    model = PretrainedModel.load(write_model(tmp_path, added_tokens_decoder=entries, mask_token="<hole>"))
    assert model.special_token_ids["mask_id"] == 266
    assert model.tokenizer.encode("<tool>") == [265]
    assert 266 not in model.tokenizer.encode("<hole>")


def test_load_chat_template_from_file_or_default_entry(tmp_path):
    entries = [{"name": "tools", "template": "no"}, {"name": "default", "template": "{{ eos_token }}{{ bos_token }}"}]
    write_model(tmp_path, chat_template=entries, bos_token=None)
    assert PretrainedModel.load(tmp_path).chat.render([], []) == "<eos>"
    (tmp_path / "chat_template.jinja").write_text("file")
    assert PretrainedModel.load(tmp_path).chat.render([], []) == "file"


def test_load_bert_from_vocab_txt(tmp_path):
    (tmp_path / "vocab.txt").write_bytes(b"[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nhi\r\nHi\r\n##s\r\n")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    model = PretrainedModel.load(tmp_path)
    assert model.tokenizer.encode("His x") == [5, 7, 1]
    assert model.special_token_template["before"] == [2]
    assert model.special_token_template["after"] == [3]
    assert model.special_token_ids["mask_id"] == 4
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert PretrainedModel.load(tmp_path).tokenizer.encode("His") == [6, 7]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(Error, match="neither a tokenizer.json nor BERT's vocab.txt"):
        PretrainedModel.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", "{", "its config.json is not valid JSON"),
        ("config.json", "[]", "must hold a JSON object"),
        ("tokenizer.json", "{}", "not in the format that transformers writes"),
        (
            "tokenizer.json",
            json.dumps(make_byte_level_config() | {"added_tokens": []}),
            "no special token that ends a text",
        ),
    ],
    ids=["truncated", "list", "empty", "no end"],
)
def test_load_corrupt_file_raises(tmp_path, name, content, message):
    (write_model(tmp_path) / name).write_text(content)
    with pytest.raises(Error, match=message):
        PretrainedModel.load(tmp_path)


@pytest.mark.beside
@pytest.mark.parametrize(
    ("name", "max_length", "decoder_start"),
    [
        ("google-bert/bert-base-cased", 512, 101),
        ("dslim/bert-base-NER", 512, 101),
        ("FacebookAI/roberta-base", 512, 0),
        ("albert/albert-base-v2", 512, 2),
        ("google-t5/t5-small", 512, 0),
        ("facebook/bart-base", 1024, 2),
        ("openai-community/gpt2", 1024, 50256),
    ],
)
def test_load_special_tokens_equal_transformers(name, max_length, decoder_start):
    from transformers import AutoTokenizer

    model, oracle = PretrainedModel.load(name), AutoTokenizer.from_pretrained(name)
    template = model.special_token_template
    text, pair = model.tokenizer.encode("One Café"), model.tokenizer.encode("two")
    first, second = template["before"] + text + template["between"], pair + template["after"]
    expected = oracle("One Café", "two", return_token_type_ids=True)
    assert first + second == expected["input_ids"]
    assert [0] * len(first) + [template["pair_type"]] * len(second) == expected["token_type_ids"]
    assert model.max_length == max_length
    assert template["decoder_start"] == decoder_start
    assert len(model.revision) == 40
    # GPT-2's files define no unknown token.
    assert model.special_token_ids["unk_id"] == (None if "gpt2" in name else oracle.unk_token_id)
    for oracle_name, id_name in {"pad": "pad", "eos": "end", "bos": "start", "mask": "mask"}.items():
        assert getattr(oracle, f"{oracle_name}_token_id") in (None, model.special_token_ids.get(f"{id_name}_id"))
