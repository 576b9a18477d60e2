"""Exports a dataset's tokenizer in the files that transformers' AutoTokenizer reads."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tfpipe.core.errors import Error, quote_text
from tfpipe.storage import file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import PAIR, RESPONSE_SPANS
from tfpipe.targets.special_tokens import SpecialTokenTemplate, get_max_length
from tfpipe.text import HuggingFaceTokenizer
from tfpipe.text.export.tokenizer_json import convert_encoder, serialize_tokenizer_json
from tfpipe.text.huggingface.components import Component, make_sequence

FILE_NAMES = ("tokenizer.json", "tokenizer_config.json")
_SETTING_NAMES = {
    "pad_id": "pad_token",
    "start_id": "bos_token",
    "end_id": "eos_token",
    "unk_id": "unk_token",
    "mask_id": "mask_token",
}


class ExportedTokenizer(NamedTuple):
    contents: tuple[str, str]  # Of each of FILE_NAMES.
    notes: list[str]  # On how to call the tokenizer.


def convert_dataset_tokenizer(dataset: StoredDataset) -> ExportedTokenizer:
    """Returns the files of the dataset's tokenizer. Raises if they could not give the stored ids."""
    encoder, vocab = dataset.encoder, dataset.vocab
    try:
        config, names = convert_encoder(encoder, vocab, has_words=dataset.has_words)
    except Error as error:
        raise Error(f"The tokenizer of {dataset.name} cannot be exported with equal ids: {error}") from None

    def get_name(token_id: int) -> str:
        return names.get(token_id, vocab[token_id])

    template = SpecialTokenTemplate.from_dataset(dataset)
    config["post_processor"] = _make_post_processor(dataset, template, get_name)
    # transformers adds each token that a setting names, so a setting cannot name an ordinary piece.
    settings: dict[str, Any] = {
        _SETTING_NAMES[name]: names[i] for name, i in vocab.special_token_ids.items() if i in names
    }
    has_type_ids = PAIR in dataset.schema and template.pair_type_id != 0
    settings |= {
        "tokenizer_class": "PreTrainedTokenizerFast",  # A model's own class would replace parts of tokenizer.json.
        "model_input_names": ["input_ids", *["token_type_ids"] * has_type_ids, "attention_mask"],
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": set(encoder.allow_special) != set(names.values()),
    }
    if max_length := get_max_length(dataset):
        settings["model_max_length"] = max_length
    notes = _add_chat_settings(dataset, settings) if file_names.CHAT_TEMPLATE in dataset.manifest.files else []
    if settings["split_special_tokens"]:  # transformers would make a named token special again, and then split it.
        for name in [
            name for name, value in settings.items() if name.endswith("_token") and value in encoder.allow_special
        ]:
            notes.append(
                f"{name} is not set, so that {quote_text(settings.pop(name))} is matched as --allow_special says."
            )
    contents = serialize_tokenizer_json(config), json.dumps(settings, ensure_ascii=False, indent=2)
    return ExportedTokenizer(contents, notes)


def _make_post_processor(
    dataset: StoredDataset, template: SpecialTokenTemplate, get_name: Callable[[int], str]
) -> Component | None:
    """Returns the post-processor that adds the special tokens of an encoder's input."""
    tokenizer = dataset.encoder.tokenizer
    original = tokenizer.spec.get_steps("post_processor") if isinstance(tokenizer, HuggingFaceTokenizer) else []
    if template.pair_type_id is None:  # Only the model's own file has its type ids.
        return make_sequence("post_processor", original)

    def make_items(ids: tuple[int, ...], type_id: int = 0) -> list[Component]:
        return [{"SpecialToken": {"id": get_name(i), "type_id": type_id}} for i in ids]

    first = [*make_items(template.prefix), {"Sequence": {"id": "A", "type_id": 0}}]
    second = [{"Sequence": {"id": "B", "type_id": template.pair_type_id}}]
    ids = (*template.prefix, *template.separator, *template.suffix)
    processor = {
        "type": "TemplateProcessing",
        "single": first + make_items(template.suffix),
        "pair": first + make_items(template.separator) + second + make_items(template.suffix, template.pair_type_id),
        "special_tokens": {get_name(i): {"id": get_name(i), "ids": [i], "tokens": [get_name(i)]} for i in ids},
    }
    offset_steps = [
        {"type": "ByteLevel", "add_prefix_space": step.get("add_prefix_space", True), "trim_offsets": True}
        for step in original
        if step.get("trim_offsets")
    ]
    return make_sequence("post_processor", [*offset_steps, processor])


def _add_chat_settings(dataset: StoredDataset, settings: dict[str, Any]) -> list[str]:
    """Adds the chat template and its variables to `settings`. Returns the notes on special tokens in text."""
    from tfpipe.pretrained.chat.template import DATE_ARGUMENT  # Jinja is slow to import.

    template = dataset.read_chat_template()
    defaults = "".join(
        f"{{% set {name} = {name} if {name} is defined else {value!r} +%}}"
        for name, value in template.arguments.items()
        if name != DATE_ARGUMENT
    )
    sources = {"default": template.source, "tool_use": template.tool_source}
    entries = [{"name": name, "template": defaults + source} for name, source in sources.items() if source]
    settings["chat_template"] = entries if template.tool_source else entries[0]["template"]
    if "bos_token" not in template.tokens:  # START then borrows another id, which the template must not write.
        settings.pop("bos_token", None)
    settings |= template.tokens | template.extra_tokens
    if not settings["split_special_tokens"]:
        return []
    is_plain_text = RESPONSE_SPANS not in dataset.schema and not dataset.encoder.allow_special
    if is_plain_text and dataset.manifest.sum_counter("spell_specials"):
        return [
            "This dataset stores the text of special tokens as text, and so does the export. Pass "
            'tokenizer_kwargs={"split_special_tokens": False} to apply_chat_template.'
        ]
    settings["split_special_tokens"] = False
    return [
        "For its chat template, the export matches special tokens in all text, including a message's content, which "
        "tfpipe encodes as text. For a plain text, pass split_special_tokens=True to the call."
    ]
