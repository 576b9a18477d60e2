"""Reads a keras-hub preset, without importing keras-hub."""

from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained import architectures
from tfpipe.pretrained.architectures import Architecture
from tfpipe.pretrained.byte_pair_files import load_byte_pairs
from tfpipe.pretrained.repository import ModelRepository
from tfpipe.pretrained.sentencepiece_file import load_sentencepiece
from tfpipe.pretrained.special_tokens import (
    CONVENTIONAL_TOKENS,
    LoadedTokenizer,
    find_special_token_ids,
    list_special_tokens,
)
from tfpipe.text.wordpiece.keras_hub import KerasWordPieceTokenizer
from tfpipe.text.wordpiece.tokenizer import CONTINUATION

_ASSET_DIRECTORY = "assets/tokenizer"
_MAX_CONFIG_CHARS = 1 << 20
# By class name. None is a base class, which is not tied to a model.
_WORDPIECE_ARCHITECTURES: dict[str, Architecture | None] = {
    **dict.fromkeys(("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"), architectures.BERT),
    "WordPieceTokenizer": None,
}
_BYTE_PAIR_ARCHITECTURES = {
    "GPT2Tokenizer": architectures.GPT2._replace(settings=architectures.GPT2.settings | {"add_bos_token": True}),
    "OPTTokenizer": architectures.OPT,
    **dict.fromkeys(("RobertaTokenizer", "BartTokenizer"), architectures.ROBERTA),
    "BytePairTokenizer": None,
}
_SENTENCEPIECE_ARCHITECTURES = {
    **dict.fromkeys(("AlbertTokenizer", "FNetTokenizer"), architectures.ALBERT),
    "DebertaV3Tokenizer": architectures.DEBERTA_V3,
    "XLMRobertaTokenizer": architectures.XLM_ROBERTA,
    "T5Tokenizer": architectures.T5,
    **dict.fromkeys(("LlamaTokenizer", "MistralTokenizer", "MixtralTokenizer"), architectures.LLAMA),
    **dict.fromkeys(("GemmaTokenizer", "Gemma3Tokenizer"), architectures.GEMMA),
    "SentencePieceTokenizer": None,
}


def is_keras_preset(repository: ModelRepository) -> bool:
    """Returns whether tokenizer.json or, without that file, config.json is a serialized Keras object."""
    file_name = "tokenizer.json" if "tokenizer.json" in repository.file_contents else "config.json"
    text = repository.file_contents.get(file_name, "")
    return len(text) < _MAX_CONFIG_CHARS and '"class_name"' in text and "class_name" in repository.parse_json(file_name)


def read_preset_config(repository: ModelRepository, loaded: LoadedTokenizer) -> dict[str, Any]:
    """Returns the properties of the preset's backbone, under the keys of transformers' config.json."""
    backbone = repository.parse_json("config.json").get("config", {})
    config = {"max_position_embeddings": backbone.get("max_sequence_length")}
    if repository.parse_json("tokenizer.json")["class_name"] == "BartTokenizer":
        config["decoder_start_token_id"] = loaded.token_ids["end_id"]
    return config


def load_preset_tokenizer(repository: ModelRepository) -> LoadedTokenizer:
    if not (layer := repository.parse_json("tokenizer.json")):
        raise Error(
            "this keras-hub preset has no tokenizer. Add it with the tokenizer's or the preprocessor's save_to_preset."
        )
    class_name, options = layer["class_name"], layer["config"]
    if class_name in _WORDPIECE_ARCHITECTURES:
        [path] = _fetch_assets(repository, "vocabulary.txt")
        return _load_wordpiece(io.read_text(path), _WORDPIECE_ARCHITECTURES[class_name], options)
    if class_name in _BYTE_PAIR_ARCHITECTURES:
        vocabulary, merges = map(io.read_text, _fetch_assets(repository, "vocabulary.json", "merges.txt"))
        settings = {
            "add_prefix_space": bool(options.get("add_prefix_space")),
            "extra_special_tokens": sorted(options.get("unsplittable_tokens") or []),
        }
        loaded = load_byte_pairs(vocabulary, merges, _BYTE_PAIR_ARCHITECTURES[class_name], settings, {})
    elif class_name in _SENTENCEPIECE_ARCHITECTURES:
        [path] = _fetch_assets(repository, "vocabulary.spm")
        settings = {"extra_ids": 0, "legacy": True}  # keras-hub adds no pieces, and leaves spaces to the model.
        settings |= {f"{name}_token": True for name in ("add_bos", "add_eos") if options.get(name)}
        loaded = load_sentencepiece(io.read_bytes(path), _SENTENCEPIECE_ARCHITECTURES[class_name], settings, {})
    else:
        supported = {*_WORDPIECE_ARCHITECTURES, *_BYTE_PAIR_ARCHITECTURES, *_SENTENCEPIECE_ARCHITECTURES}
        raise Error(
            f"keras-hub's {quote_text(str(class_name))} defines its ids and special tokens in code that tfpipe does "
            "not reproduce. Pass the model's Hugging Face name or directory instead. The supported classes are "
            f"{', '.join(sorted(supported))}."
        )
    if loaded.template.prefix:
        _check_preprocessor(repository)
    return loaded


def _fetch_assets(repository: ModelRepository, *file_names: str) -> list[str]:
    names = [f"{_ASSET_DIRECTORY}/{name}" for name in file_names]
    paths = repository.fetch_files(names)
    if missing := [name for name in names if name not in paths]:
        raise Error(f"this keras-hub preset is incomplete: it has no {missing[0]}.")
    return [paths[name] for name in names]


def _check_preprocessor(repository: ModelRepository) -> None:
    """Raises an Error if the preset's preprocessor omits the START with which every target begins a row."""
    if repository.parse_json("preprocessor.json").get("config", {}).get("add_start_token") is False:
        raise Error(
            "its preprocessor has add_start_token=False, but tfpipe's rows begin with the start token. To train with "
            "that token anyway, pass the tokenizer object, or a directory from the tokenizer's save_to_preset."
        )


def _load_wordpiece(text: str, architecture: Architecture | None, options: dict[str, Any]) -> LoadedTokenizer:
    for name, expected in {"split": True, "suffix_indicator": CONTINUATION}.items():
        if options.get(name, expected) != expected:
            raise Error(f"its tokenizer has {name}={options[name]!r}, and tfpipe supports only {expected!r}.")
    pieces = [line.rstrip() for line in text.removesuffix("\n").split("\n")]
    piece_ids = {piece: i for i, piece in enumerate(pieces)}
    if (unk_token := options.get("oov_token", "[UNK]")) not in piece_ids:
        raise Error(f"its oov_token is {quote_text(unk_token)}, which is not in its vocabulary.")
    special_tokens = [unk_token, *(options.get("special_tokens") or [])]
    if architecture:
        settings = architecture.settings
        architecture.check_tokens(piece_ids, settings)
    else:  # keras-hub's examples train vocabularies with [START] and [END].
        architecture, settings = architectures.BERT, {"bos_token": "[START]", "eos_token": "[END]"}
        special_tokens += [token for tokens in CONVENTIONAL_TOKENS.values() for token in tokens]
    special_tokens += list_special_tokens(settings)
    special_ids = {token: piece_ids[token] for token in special_tokens if token in piece_ids}
    token_ids = find_special_token_ids(special_ids, piece_ids[unk_token], settings, {})
    tokenizer = KerasWordPieceTokenizer(
        pieces,
        token_ids,
        sorted(special_ids.values()),
        lowercase=bool(options.get("lowercase")),
        strip_accents=bool(options.get("strip_accents")),
        split_cjk=bool(options.get("split_on_cjk", True)),
    )
    return LoadedTokenizer(tokenizer, token_ids, architecture.create_template(token_ids, settings))
