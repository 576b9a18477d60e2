"""Small tokenizer.json files, trained here, of the variants whose real models are too large or not free to download."""

import json
import random
from collections import Counter
from functools import cache
from itertools import pairwise

from tests.support import EDGE_CASE_CHARS

_SNIPPETS = [
    *EDGE_CASE_CHARS, *"  \n\r'", "'s", "'re", "'LL", "'ſ", "  ", "\r\n", "123", "4", "the", " the", "ab",
    "``", "''", "--",
    "の", "世界", "\u200d", "™", "\u0600", "क", "्", "\u0958", "ᄀ", "\x04", "<s>", "<mask>", "<unk>", "<tool>",
    "Tail", "s>x",
]  # fmt: skip
_CONTRACTIONS, _WHITESPACE = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|", r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "llama3": _CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _WHITESPACE,
    "qwen2": _CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _WHITESPACE,
    "qwen3.5": _CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + _WHITESPACE,
    "other pattern": r"\p{L}+|\P{L}+",
}
NATIVE = ["gpt2", "prefix space", "digits", "missing bytes", "llama3", "qwen2", "qwen3.5", "metaspace", "wordpiece"]
NOT_NATIVE = ["other pattern", "byte fallback", "no unknown piece"]
SPECIAL_TOKENS = ["<unk>", "<s>", "<mask>"]

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_TO_CHAR = {byte: chr(256 + i) for i, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}


def to_byte_level(text):
    return text.encode().decode("latin-1").translate(_BYTE_TO_CHAR)


def generate_edge_case_texts(count, seed=0):
    rng = random.Random(seed)
    runs = [snippet * rng.randrange(20, 80) for snippet in rng.choices(_SNIPPETS, k=count // 10)]
    texts = ["".join(rng.choices(_SNIPPETS, k=rng.randrange(rng.choice([6, 50])))) for _ in range(count)]
    return ["", *texts, *(rng.choice(texts)[:9] + run + rng.choice(texts)[:9] for run in runs)]


def _train_merges(rows, count):
    """Learns merges across word boundaries too, so that a pre-tokenization error changes the ids."""
    merges, rows = [], [" " + "  ".join(row) + " " for row in rows]
    for _ in range(count // 10):
        for (left, right), _ in Counter(pair for row in rows for pair in pairwise(row.split())).most_common(10):
            merges.append([left, right])
            rows = [row.replace(f" {left}  {right} ", f" {left}{right} ") for row in rows]
    return merges


@cache
def _get_merges(byte_level):
    rows = generate_edge_case_texts(200, seed=1)
    return _train_merges([to_byte_level(row) if byte_level else "▁".join(row.split()) for row in rows], 1200)


def _make_byte_level_step(prefix=False, regex=True):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": False, "use_regex": regex}


def _make_bpe_model(alphabet, merges, extra_pieces=(), **options):
    merges = [pair for pair in merges if set("".join(pair)) <= set(alphabet)]
    pieces = dict.fromkeys([*SPECIAL_TOKENS, *alphabet, *map("".join, merges), *extra_pieces])
    return {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": merges, **options}


def _make_components(variant):
    """Returns the normalizer, the pre-tokenizer, the model and the decoder of `variant`."""
    chars = sorted(set("".join(_SNIPPETS) + "▁") - set("😀中"))
    pieces = list(dict.fromkeys([*SPECIAL_TOKENS, *chars, *map("".join, _get_merges(False))]))
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    if variant == "metaspace":
        steps = [
            {"type": "NFKC"},
            {"type": "Lowercase"},
            {"type": "Strip", "strip_left": False, "strip_right": True},
            {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"},
        ]
        model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1 - i % 7 / 4] for i, piece in enumerate(pieces)]}
        return {"type": "Sequence", "normalizers": steps}, metaspace, model, metaspace
    if variant == "wordpiece":
        vocab = {piece: i for i, piece in enumerate(dict.fromkeys(pieces + ["##" + piece for piece in pieces]))}
        normalizer_options = {
            "clean_text": True,
            "handle_chinese_chars": False,
            "strip_accents": None,
            "lowercase": True,
        }
        options = {"unk_token": "<unk>", "continuing_subword_prefix": "##", "max_input_chars_per_word": 30}
        model, decoder = {"type": "WordPiece", "vocab": vocab, **options}, {"prefix": "##", "cleanup": True}
        return (
            {"type": "BertNormalizer", **normalizer_options},
            {"type": "BertPreTokenizer"},
            model,
            {"type": "WordPiece", **decoder},
        )
    if variant == "byte fallback":
        byte_pieces = [f"<0x{byte:02X}>" for byte in range(256)]
        model = _make_bpe_model(chars, _get_merges(False), byte_pieces, byte_fallback=True, unk_token="<unk>")
        return None, metaspace, model, metaspace
    if variant == "no unknown piece":
        return None, metaspace, _make_bpe_model(chars, _get_merges(False)), metaspace
    alphabet = [
        chr(byte).translate(_BYTE_TO_CHAR) for byte in range(256) if variant != "missing bytes" or byte not in b"\4\xb8"
    ]
    extra_pieces = [to_byte_level(word) for word in (" thethe", "世界世界", "abab")]  # No merge produces these.
    model = _make_bpe_model(alphabet, _get_merges(True), extra_pieces, ignore_merges=variant == "llama3")
    steps = [_make_byte_level_step(prefix=variant == "prefix space", regex=variant not in PATTERNS)]
    if variant in PATTERNS:
        steps.insert(
            0, {"type": "Split", "pattern": {"Regex": PATTERNS[variant]}, "behavior": "Isolated", "invert": False}
        )
    if variant == "digits":
        steps.insert(0, {"type": "Digits", "individual_digits": True})
    normalizer = {"type": "NFC"} if variant.startswith("qwen") else None
    return normalizer, {"type": "Sequence", "pretokenizers": steps}, model, _make_byte_level_step()


@cache
def make_tokenizer_json(variant):
    normalizer, pre_tokenizer, model, decoder = _make_components(variant)
    pieces = [piece for piece, _ in model["vocab"]] if model["type"] == "Unigram" else list(model["vocab"])
    flags = dict.fromkeys(("special", "normalized", "lstrip", "rstrip", "single_word"), False)
    added = [flags | {"content": content, "special": True, "lstrip": content == "<mask>"} for content in SPECIAL_TOKENS]
    added += [flags | {"content": "<tool>", "rstrip": True}, flags | {"content": "s>x"}]
    added += [flags | {"content": "Tail", "normalized": variant != "wordpiece"}]
    for token in added:
        pieces += [] if token["content"] in pieces else [token["content"]]
        token["id"] = pieces.index(token["content"])
    components = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "model": model, "decoder": decoder}
    return json.dumps({"version": "1.0", "added_tokens": added, "post_processor": None, **components})
