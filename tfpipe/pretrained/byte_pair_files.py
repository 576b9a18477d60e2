"""Loads a byte-level BPE model from a vocabulary and a list of merges."""

import json
from typing import Any

from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained.architectures import QWEN2, Architecture, infer_architecture
from tfpipe.pretrained.special_tokens import LoadedTokenizer, check_added_token_id
from tfpipe.pretrained.tokenizer_file import load_tokenizer_json
from tfpipe.text.bpe.pretokenizer import PATTERNS, PretokenizerPattern

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def load_byte_pairs(
    vocabulary: str, merges: str, architecture: Architecture | None, settings: dict[str, Any], config: dict[str, Any]
) -> LoadedTokenizer:
    """Loads the texts of vocab.json and merges.txt. The other arguments are those of `load_sentencepiece`."""
    piece_ids = json.loads(vocabulary)
    if architecture is None and ("Ġ" not in piece_ids or any(piece.endswith("</w>") for piece in piece_ids)):
        raise Error("its files name no architecture, and its vocabulary is not that of a byte-level BPE model.")
    architecture = architecture or infer_architecture(piece_ids, is_byte_level=True)
    settings = architecture.settings | settings
    model = {"type": "BPE", "vocab": piece_ids, "merges": _parse_merges(merges, piece_ids)}
    content = {"version": "1.0", "added_tokens": [], "pre_tokenizer": _BYTE_LEVEL, "decoder": _BYTE_LEVEL}
    if architecture is QWEN2:
        content |= _build_qwen2_steps(bool(settings.get("add_prefix_space")))
    loaded = load_tokenizer_json(json.dumps(content | {"model": model}), settings, config)
    vocab = loaded.tokenizer.vocab
    for token_id, token in (settings.get("added_tokens_decoder") or {}).items():
        check_added_token_id(token["content"], int(token_id), vocab.token_to_id(token["content"]))
    architecture.check_tokens({vocab[i]: i for i in loaded.tokenizer.special_ids}, settings)
    return loaded._replace(template=architecture.create_template(loaded.token_ids, settings))


def _parse_merges(text: str, piece_ids: dict[str, int]) -> list[list[str]]:
    merges = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if not (pair := line.split()) or line.lstrip().startswith("#version:"):
            continue
        if len(pair) != 2 or not all(piece in piece_ids for piece in (*pair, "".join(pair))):
            raise Error(
                f"its merges.txt, line {line_number:,}: {quote_text(line)} is not two pieces of its vocabulary that "
                "join into a third. The two files may be incomplete, or belong to different models."
            )
        merges.append(pair)
    if not merges:
        raise Error("its merges.txt has no merges, so the download may be incomplete.")
    return merges


def _build_qwen2_steps(add_prefix_space: bool) -> dict[str, Any]:
    qwen2 = PretokenizerPattern(is_llama3_style=True, max_digits=1)
    pattern = next(regex for regex, pattern in PATTERNS.items() if pattern == qwen2)
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    byte_level = _BYTE_LEVEL | {"add_prefix_space": add_prefix_space, "use_regex": False}
    return {"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]}}
