"""Selects the tokenizer files of a model in transformers' format."""

import json
from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained import architectures
from tfpipe.pretrained.architectures import Architecture
from tfpipe.pretrained.byte_pair_files import load_byte_pairs
from tfpipe.pretrained.repository import ModelRepository
from tfpipe.pretrained.sentencepiece_file import load_sentencepiece
from tfpipe.pretrained.special_tokens import LoadedTokenizer
from tfpipe.pretrained.tokenizer_file import build_bert_config, load_tokenizer_json

_FAIRSEQ_FILE = "sentencepiece.bpe.model"
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.model", _FAIRSEQ_FILE)
_BYTE_PAIR_FILES = ("vocab.json", "merges.txt")
# The keys are results of `_get_model_type`. Other types have such files too, but other ids or preprocessing.
_BERT_MODEL_TYPES = ("bert", "distilbert", "electra", "mobilebert")
_SENTENCEPIECE_ARCHITECTURES = {
    **dict.fromkeys(("t5", "mt5"), architectures.T5),
    **dict.fromkeys(("llama", "mistral", "mixtral"), architectures.LLAMA),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text"), architectures.GEMMA),
    **dict.fromkeys(("xlmroberta", "xlm-roberta"), architectures.XLM_ROBERTA),
    **dict.fromkeys(("debertav2", "deberta-v2"), architectures.DEBERTA_V3),
}
_BYTE_PAIR_ARCHITECTURES = {
    **dict.fromkeys(("gpt2", "gpt_neo", "gptj"), architectures.GPT2),
    **dict.fromkeys(("roberta", "bart", "longformer"), architectures.ROBERTA),
    "opt": architectures.OPT,
    "qwen2": architectures.QWEN2,
}
_CONVERSION_HINT = (
    "write its tokenizer.json with transformers' AutoTokenizer.from_pretrained(name).save_pretrained(directory), and "
    "pass that directory."
)


def load_tokenizer(repository: ModelRepository, settings: dict[str, Any], config: dict[str, Any]) -> LoadedTokenizer:
    """Loads the first that the model has of tokenizer.json, vocab.txt, a SentencePiece file and vocab.json."""
    if "tokenizer.json" in repository.file_contents:
        return load_tokenizer_json(repository.file_contents["tokenizer.json"], settings, config)
    model_type = _get_model_type(settings, config)
    if "vocab.txt" in repository.file_contents and model_type in _BERT_MODEL_TYPES:
        return load_tokenizer_json(json.dumps(build_bert_config(repository)), settings, config)
    if "added_tokens_decoder" not in settings:
        added_ids = repository.parse_json("added_tokens.json")
        settings = settings | {"added_tokens_decoder": {i: {"content": token} for token, i in added_ids.items()}}
    paths = repository.fetch_files([*_SENTENCEPIECE_FILES, *_BYTE_PAIR_FILES])
    if file_name := next((name for name in _SENTENCEPIECE_FILES if name in paths), None):
        architecture = _get_architecture(model_type, _SENTENCEPIECE_ARCHITECTURES, file_name)
        if architecture is None and file_name == _FAIRSEQ_FILE:
            raise Error(
                f"the ids of a {file_name} depend on the architecture, which its files do not name. For XLM-R, add a "
                'config.json with {"model_type": "xlm-roberta"}.'
            )
        if options := [name for name in ("do_lower_case", "split_by_punct", "sp_model_kwargs") if settings.get(name)]:
            raise Error(f"its {file_name} alone cannot reproduce {options[0]}. Instead, {_CONVERSION_HINT}")
        return load_sentencepiece(io.read_bytes(paths[file_name]), architecture, settings, config)
    if all(name in paths for name in _BYTE_PAIR_FILES):
        architecture = _get_architecture(model_type, _BYTE_PAIR_ARCHITECTURES, " and ".join(_BYTE_PAIR_FILES))
        vocabulary, merges = (io.read_text(paths[name]) for name in _BYTE_PAIR_FILES)
        return load_byte_pairs(vocabulary, merges, architecture, settings, config)
    raise Error(
        "it has neither a tokenizer.json nor BERT's vocab.txt, nor a SentencePiece file such as tokenizer.model, nor "
        f"vocab.json and merges.txt. If it is a text model, {_CONVERSION_HINT}"
    )


def _get_model_type(settings: dict[str, Any], config: dict[str, Any]) -> str | None:
    """Returns a name such as "bert": from the tokenizer class if one is set, and otherwise from config.json."""
    if tokenizer_class := settings.get("tokenizer_class") or config.get("tokenizer_class"):
        return str(tokenizer_class).removesuffix("Fast").removesuffix("Tokenizer").lower()
    return config.get("model_type")


def _get_architecture(model_type: str | None, supported: dict[str, Architecture], files: str) -> Architecture | None:
    """Returns the architecture of `model_type`, or None if the files name no type."""
    if model_type is not None and model_type not in supported:
        raise Error(
            f"it has only {files}, and tfpipe does not know which ids and special tokens the type "
            f"{quote_text(str(model_type))} derives from that. Instead, {_CONVERSION_HINT}"
        )
    return None if model_type is None else supported[model_type]
