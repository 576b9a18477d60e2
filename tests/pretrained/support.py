"""Small models and model-written chat templates, each modeled on a published family."""

import json

_PROMPT = "{% if add_generation_prompt %}<|go|>assistant\n{% endif %}"
# It writes tools, calls, and the reasoning of the last exchange.
TOOL_TEMPLATE = (
    "{% set ns = namespace(last_user=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set ns.last_user = loop.index0 %}{% endif %}{% endfor %}"
    "{% if tools %}<|go|>tools\n{{ tools | tojson }}<|stop|>{% endif %}"
    "{% for m in messages %}<|go|>{{ m.role }}{{ '\n' }}"
    "{% if m.reasoning_content and loop.index0 > ns.last_user %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|stop|>{% endfor %}"
    + _PROMPT
    + "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"
)
TEMPLATES = {
    "adds a system turn": (
        "{% if messages[0].role != 'system' %}<|go|>system\nBe kind.<|stop|>\n{% endif %}"
        "{% for m in messages %}{{ '<|go|>' + m.role + '\n' + m['content'] + '<|stop|>\n' }}{% endfor %}" + _PROMPT
    ),
    "trims": (
        "{{ bos_token }}{% for m in messages %}<|go|>{{ m.role ~ ':\n\n' ~ m.content|trim }}<|stop|>{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant:\n\n{% endif %}"
    ),
    "folds the system turn in": (
        "{% set ns = namespace(rules='') %}{% for m in messages %}"
        "{% if m.role == 'system' %}{% set ns.rules = '(' + m.content + ') ' %}"
        "{% elif m.role == 'user' %}{{ bos_token + '[Q] ' + (ns.rules + m.content).strip() + ' [A]' }}"
        "{% set ns.rules = '' %}{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}{% endfor %}"
    ),
    "has a macro": (
        "{% macro turn(m) %}<|go|>{{ m.role }}\n{{ m.content }}<|stop|>{% endmacro %}"
        "{% for m in messages %}{{ turn(m) }}{% endfor %}" + _PROMPT
    ),
    "drops thoughts": (
        "{% for m in messages %}<|go|>{{ m.role }}\n"
        "{% set text = m.content.split('</think>')[-1] + '<|stop|>' %}{% if m.role != 'assistant' %}{{ text }}"
        "{% else %}{% generation %}{{ text }}{% endgeneration %}{% endif %}{% endfor %}" + _PROMPT
    ),
}
SPECIAL_TOKENS = ["<|go|>", "<|stop|>", "<bos>", "<eos>"]


def make_added_token(content, token_id=0, **flags):
    default_flags = dict.fromkeys(("normalized", "lstrip", "rstrip", "single_word"), False)
    return {"id": token_id, "content": content, "special": True} | default_flags | flags


def make_byte_level_config(**flags):
    """Returns a tokenizer.json with a piece for each byte and a few merges, some across a content's boundary."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    merges = [["Ċ", "Ċ"], ["Ġ", "a"], ["Ġ", "Ġ"], ["h", "i"], ["Ġ", "hi"]]
    pieces = [*map(chr, [*visible, *range(256, 324)]), *map("".join, merges)]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return _make_bpe_config(pieces, merges, flags) | {"pre_tokenizer": step, "decoder": step}


def make_metaspace_config():
    """Returns a SentencePiece-style tokenizer.json with byte fallback, which prepends a space only to a whole text."""
    merges = [["▁", "a"], ["h", "i"], ["▁", "hi"]]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁ahi", *map("".join, merges)]
    parts = _make_bpe_config(pieces, merges, {})
    parts["model"]["byte_fallback"] = True
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return parts | {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]},
    }


def _make_bpe_config(pieces, merges, flags):
    return {
        "version": "1.0",
        "added_tokens": [make_added_token(token, i, **flags) for i, token in enumerate(SPECIAL_TOKENS, len(pieces))],
        "model": {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": merges},
    }


def write_model(directory, tokenizer=None, config=None, **settings):
    directory.mkdir(exist_ok=True)
    contents = {
        "tokenizer": tokenizer or make_byte_level_config(),
        "config": config or {},
        "tokenizer_config": settings,
    }
    for name, content in contents.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    return directory


def to_messages(chat):
    return [{"role": role, "content": content} for role, content in chat]
