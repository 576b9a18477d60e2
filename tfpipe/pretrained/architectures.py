"""What a tokenizer's class defines in code, and a SentencePiece file or a vocabulary therefore lacks."""

from typing import Any, NamedTuple

from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained.special_tokens import InputTemplate, SpecialTokenIds, get_named_tokens

_START, _END = "start_id", "end_id"


class Architecture(NamedTuple):
    """A family of models. `prefix`, `separator` and `suffix` are those of `InputTemplate`, as names of ids."""

    settings: dict[str, Any]  # The defaults for tokenizer_config.json.
    prefix: tuple[str, ...] = ()
    separator: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    pair_type_id: int = 1
    has_fairseq_ids: bool = False  # If True, the ids are <s>, <pad>, </s>, <unk>, and then SentencePiece's plus 1.
    appends_mask: bool = False  # If True, a mask token that is no piece gets the id after the last piece.

    def create_template(self, token_ids: SpecialTokenIds, settings: dict[str, Any]) -> InputTemplate:
        """Returns the template with ids. Without a fixed one, add_bos_token and add_eos_token in `settings` decide."""
        groups = self.prefix, self.separator, self.suffix
        if not any(groups):
            prefix = (_START,) if settings.get("add_bos_token") else ()
            suffix = (_END,) if settings.get("add_eos_token") else ()
            groups = prefix, suffix + prefix, suffix
        ids: dict[str, Any] = token_ids
        if _START in groups[0] and ids[_START] is None:
            raise Error("its inputs begin with a special token (bos_token or cls_token), but its files define none.")
        prefix_ids, separator_ids, suffix_ids = ([ids[name] for name in group] for group in groups)
        return InputTemplate(prefix_ids, separator_ids, suffix_ids, self.pair_type_id)

    def check_tokens(self, token_ids: dict[str, int], settings: dict[str, Any]) -> None:
        """Raises an Error unless `token_ids` has the START and END that `settings` name."""
        for name, token in get_named_tokens(settings).items():
            if name in ("bos_token", "eos_token", "cls_token", "sep_token") and token not in token_ids:
                raise Error(f"its {name} is {quote_text(token)}, which is not in its vocabulary.")


_FAIRSEQ_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
_BERT_TOKENS = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]", "mask_token": "[MASK]"}

BERT = Architecture(_BERT_TOKENS, (_START,), (_END,), (_END,))
ALBERT = BERT._replace(settings=_BERT_TOKENS | {"pad_token": "<pad>"})
DEBERTA_V3 = BERT._replace(appends_mask=True)
ROBERTA = Architecture(_FAIRSEQ_TOKENS | {"mask_token": "<mask>"}, (_START,), (_END, _END), (_END,), pair_type_id=0)
XLM_ROBERTA = ROBERTA._replace(has_fairseq_ids=True, appends_mask=True)
T5 = Architecture({"eos_token": "</s>", "pad_token": "<pad>", "extra_ids": 100}, (), (_END,), (_END,), pair_type_id=0)
GPT2 = Architecture(dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"))
OPT = Architecture({"bos_token": "</s>", "eos_token": "</s>", "pad_token": "<pad>", "add_bos_token": True})
QWEN2 = Architecture(dict.fromkeys(("eos_token", "pad_token", "unk_token"), "<|endoftext|>"))
LLAMA = Architecture({"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True, "legacy": False})
GEMMA = Architecture({"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "add_bos_token": True})


def infer_architecture(tokens: dict[str, int], *, is_byte_level: bool) -> Architecture:
    """Returns the conventional architecture for a vocabulary whose files name none. `tokens` maps pieces to ids."""
    if is_byte_level:
        candidates = [(ROBERTA, ("<s>", "</s>")), (GPT2, ("<|endoftext|>",))]
    else:
        t5 = T5._replace(settings=T5.settings | {"extra_ids": 0})
        candidates = [(LLAMA, ("<s>", "</s>")), (GEMMA, ("<bos>", "<eos>")), (t5, ("</s>",))]
    for architecture, required_tokens in candidates:
        if all(token in tokens for token in required_tokens):
            return architecture
    expected = " or ".join(dict.fromkeys(required_tokens[-1] for _, required_tokens in candidates))
    raise Error(
        f"its files name no architecture and its vocabulary has no {expected}, so its special tokens are unknown."
    )
