"""Tokenizer objects as `pretrained`. Those of keras-hub are in test_keras_preset.py."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.pretrained.support import TEMPLATES, make_byte_level_config, to_messages, write_model
from tests.pretrained.tiny_models import SENTENCES, build_dataset, make_byte_pair_files, read_tokens, write_files
from tfpipe import Error
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.plan import create_build_plan
from tfpipe.pretrained.model import PretrainedModel
from tfpipe.text import HuggingFaceTokenizer


class UnpicklableTokenizer:
    """The part of transformers' interface that tfpipe uses."""

    name_or_path = ""
    convert_tokens_to_ids = None

    def __init__(self, id_offset=0):
        self.id_offset = id_offset

    def save_pretrained(self, directory):
        write_model(Path(directory))

    def encode(self, text, add_special_tokens):
        return [i + self.id_offset for i in HuggingFaceTokenizer(json.dumps(make_byte_level_config())).encode(text)]

    def __reduce__(self):
        raise AssertionError("The tokenizer object was pickled.")


def test_task_arguments_exclude_object(tmp_path):
    options = {"text": {"text": SENTENCES}, "text_field": "text", "output_dir": tmp_path}
    plan = create_build_plan(BuildOptions(pretrained=UnpicklableTokenizer(), **options), write_shards=True)
    task_options, _ = pickle.loads(pickle.dumps((plan.options, plan.fields)))
    assert task_options.is_subword
    assert plan.settings["pretrained"] == "UnpicklableTokenizer"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "or a tokenizer of keras-hub or transformers; got int"),
        (SimpleNamespace(tokenizer=None), r"Pass its \.tokenizer"),
        (SimpleNamespace(preprocessor=SimpleNamespace(tokenizer=None)), r"Pass its \.preprocessor\.tokenizer"),
        (UnpicklableTokenizer(id_offset=1), "gives other ids"),
    ],
    ids=["int", "preprocessor", "task", "custom code"],
)
def test_load_invalid_object_raises(source, message):
    with pytest.raises(Error, match=message):
        PretrainedModel.load(source)


@pytest.fixture
def tokenizer(tmp_path):
    from transformers import AutoTokenizer

    files = make_byte_pair_files("<s>", "<pad>", "</s>", "<unk>", "<mask>")
    files["config.json"] = {"model_type": "bart", "decoder_start_token_id": 2}
    return AutoTokenizer.from_pretrained(write_files(tmp_path / "model", files))


@pytest.mark.beside
def test_chat_with_added_tokens_and_changed_template_equals_transformers(tmp_path, tokenizer):
    tokenizer.add_tokens(["quick brown"])
    tokenizer.add_special_tokens({"eos_token": "<|stop|>", "extra_special_tokens": ["<|go|>"]})
    tokenizer.chat_template = TEMPLATES["trims"]
    chat = to_messages([("user", SENTENCES[0]), ("assistant", SENTENCES[1])])
    dataset = build_dataset(tmp_path, tokenizer, text={"chat": [chat]}, text_field=None, messages_field="chat")
    assert read_tokens(dataset) == [tokenizer.apply_chat_template(chat)["input_ids"]]
    assert dataset.stop_ids == [tokenizer.eos_token_id]
    assert len(dataset.vocab) == len(tokenizer)


@pytest.mark.beside
def test_decoder_start_is_read_from_model_config(tokenizer):
    assert PretrainedModel.load(tokenizer).special_token_template["decoder_start"] == 2


@pytest.mark.beside
@pytest.mark.parametrize(
    "edit",
    [lambda tokenizer: tokenizer.add_tokens(["fox"]), lambda tokenizer: setattr(tokenizer, "chat_template", "x")],
    ids=["added token", "template"],
)
def test_fingerprint_depends_on_content_and_not_on_calls(tmp_path, tokenizer, edit):
    fingerprint = build_dataset(tmp_path, tokenizer).manifest.fingerprint
    tokenizer(SENTENCES, truncation=True, padding="max_length", max_length=8)
    assert build_dataset(tmp_path, tokenizer).manifest.fingerprint == fingerprint
    edit(tokenizer)
    with pytest.raises(Error, match="holds another build"):
        build_dataset(tmp_path, tokenizer)
