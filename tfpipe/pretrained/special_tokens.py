"""Which of a model's tokens are PAD, START, END, UNK and MASK, and where an input has them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.subwords.tokenizer import CONVENTIONAL_SPECIAL_TOKENS, SubwordTokenizer

TOKEN_NAMES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# The tokenizer_config.json keys for each special token, by priority. config.json has the same keys with `_id` appended.
SETTING_NAMES = {
    "pad_id": ("pad_token",),
    "start_id": ("bos_token", "cls_token"),
    "end_id": ("eos_token", "sep_token"),
    "unk_id": ("unk_token",),
    "mask_id": ("mask_token",),
}
CONVENTIONAL_TOKENS = CONVENTIONAL_SPECIAL_TOKENS | {"mask_id": ("[MASK]", "<mask>")}

SpecialTokenIds = dict[str, int | None]


class InputTemplate(NamedTuple):
    """The ids in an input, which is prefix, text, suffix; or prefix, text, separator, pair, suffix."""

    prefix: list[int]
    separator: list[int]
    suffix: list[int]
    pair_type_id: int | None = 1


class LoadedTokenizer(NamedTuple):
    tokenizer: SubwordTokenizer
    token_ids: SpecialTokenIds  # Unlike in `tokenizer.vocab`, a token that the model lacks is None.
    template: InputTemplate
    added_ids: Collection[int] = ()  # The tokens that are matched before the model runs.


def get_token_text(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def get_named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """Returns {"bos_token": "<s>", ...} for the standard special tokens that `settings` defines."""
    return {name: get_token_text(settings[name]) for name in TOKEN_NAMES if settings.get(name)}


def get_extra_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """Returns {"eot_token": "<eot>", ...} for the special tokens with model-specific names."""
    tokens = {name: value for name, value in settings.items() if name.endswith("_token") and name not in TOKEN_NAMES}
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(settings.get(key), dict):
            tokens |= settings[key]
    return {name: get_token_text(token) for name, token in tokens.items() if isinstance(token, str | dict)}


def list_special_tokens(settings: dict[str, Any]) -> list[str]:
    """Returns every token that `settings` declares special, with or without a name."""
    unnamed_tokens = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    unnamed_tokens = unnamed_tokens.values() if isinstance(unnamed_tokens, dict) else unnamed_tokens
    named_tokens = [*get_named_tokens(settings).values(), *get_extra_tokens(settings).values()]
    return [*named_tokens, *map(get_token_text, unnamed_tokens)]


def check_added_token_id(token: str, declared_id: int, actual_id: int | None) -> None:
    if declared_id != actual_id:
        raise Error(
            f"its added token {quote_text(token)} has the id {declared_id:,}, but its vocabulary gives it {actual_id}. "
            "The files may belong to different models."
        )


def find_special_token_ids(
    ids_by_token: dict[str, int], unk_id: int | None, settings: dict[str, Any], config: dict[str, Any]
) -> SpecialTokenIds:
    """Returns "pad_id", "start_id" and the other special token ids, with None for any that the model lacks.

    Each is the first of the special tokens in `ids_by_token` that is found in `settings`, then in `config`, then among
    the conventional names. Raises an Error if there is no END.
    """
    named_tokens, special_ids = get_named_tokens(settings), set(ids_by_token.values())
    token_ids = {}
    for id_name, names in SETTING_NAMES.items():
        candidates = [unk_id] if id_name == "unk_id" else []
        candidates += [ids_by_token.get(named_tokens[name]) for name in names if name in named_tokens]
        for name in names:
            ids = config.get(f"{name}_id")
            candidates += ids if isinstance(ids, list) else [ids]
        candidates += map(ids_by_token.get, CONVENTIONAL_TOKENS[id_name])
        token_ids[id_name] = next((i for i in candidates if i in special_ids), None)
    if token_ids["end_id"] is None:
        raise Error("its files define no special token that ends a text (eos_token or sep_token).")
    return token_ids


def read_input_template(spec: TokenizerSpec) -> InputTemplate:
    """Returns the special tokens that the post-processor of `spec` adds."""
    template = InputTemplate([], [], [])
    for step in spec.get_steps("post_processor"):
        if step["type"] == "TemplateProcessing":
            prefix, suffix = _get_special_token_groups(step["single"], step)
            separator = _get_special_token_groups(step["pair"], step)[1]
            template = InputTemplate(prefix, separator, suffix, _get_pair_type_id(step))
        elif step["type"] == "BertProcessing":
            template = InputTemplate([step["cls"][1]], [step["sep"][1]], [step["sep"][1]])
        elif step["type"] == "RobertaProcessing":
            template = InputTemplate([step["cls"][1]], [step["sep"][1]] * 2, [step["sep"][1]], 0)
    return template


def _get_pair_type_id(processor: dict[str, Any]) -> int | None:
    """Returns the token type id of a pair's second text.

    Returns None unless all items before that text have type id 0, and the remaining items all have 0 or all have 1.
    """
    items = [*processor["single"], *processor["pair"]]
    second_index = max(index for index, item in enumerate(items) if "Sequence" in item)
    type_ids = [part["type_id"] for item in items for part in item.values()]
    return (
        type_ids[second_index]
        if not any(type_ids[:second_index]) and set(type_ids[second_index:]) in ({0}, {1})
        else None
    )


def _get_special_token_groups(template: list[dict[str, Any]], processor: dict[str, Any]) -> list[list[int]]:
    """Returns the ids around each sequence of `template`: [CLS] A [SEP] B [SEP] gives [[101], [102], [102]]."""
    groups: list[list[int]] = [[]]
    for item in template:
        if "Sequence" in item:
            groups.append([])
        else:
            groups[-1] += processor["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    return groups
