"""Loads a SentencePiece model with the ids and special tokens that its architecture gives it."""

import dataclasses
from typing import Any

from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained.architectures import Architecture, infer_architecture
from tfpipe.pretrained.special_tokens import (
    LoadedTokenizer,
    check_added_token_id,
    find_special_token_ids,
    get_named_tokens,
    list_special_tokens,
)
from tfpipe.text.sentencepiece import SentencePieceTokenizer
from tfpipe.text.subwords.literals import LiteralToken
from tfpipe.text.subwords.tokenizer import SubwordTokenizer
from tfpipe.text.unigram.model import convert_proto, parse_proto
from tfpipe.text.unigram.tokenizer import UnigramTokenizer


def load_sentencepiece(
    data: bytes, architecture: Architecture | None, settings: dict[str, Any], config: dict[str, Any]
) -> LoadedTokenizer:
    """Loads the serialized ModelProto `data`. Its pieces are edited so that the model itself emits the final ids.

    Args:
        architecture: If None, it is inferred from the pieces.
        settings: The content of tokenizer_config.json, or its equivalent.
        config: The content of config.json.
    """
    proto = parse_proto(data)
    piece_types = proto.SentencePiece
    if sum(piece.type == piece_types.UNKNOWN for piece in proto.pieces) != 1:
        raise Error("its tokenizer file is not a complete SentencePiece model.")
    architecture = architecture or infer_architecture(_get_piece_ids(proto), is_byte_level=False)
    settings = architecture.settings | settings
    if architecture.has_fairseq_ids:
        _shift_to_fairseq_ids(proto)
    if settings.get("add_prefix_space") is False:
        proto.normalizer_spec.add_dummy_prefix = False
    # T5's sentinel tokens follow the pieces, in descending order.
    appended = [f"<extra_id_{i}>" for i in reversed(range(settings.get("extra_ids") or 0))]
    appended += [get_named_tokens(settings)["mask_token"]] if architecture.appends_mask else []
    declared = {int(i): token for i, token in (settings.get("added_tokens_decoder") or {}).items()}
    piece_ids = _append_pieces(proto, appended, {i: token["content"] for i, token in declared.items()})
    architecture.check_tokens(piece_ids, settings)

    special_tokens = {*list_special_tokens(settings), *appended}
    special_tokens |= {token["content"] for token in declared.values() if token.get("special")}
    for token in special_tokens & piece_ids.keys():
        if (piece := proto.pieces[piece_ids[token]]).type != piece_types.UNKNOWN:
            piece.type = piece_types.CONTROL  # The model matches no control piece in text.
    added_tokens = _get_added_tokens(proto, declared, special_tokens)

    model = convert_proto(proto)
    unk_id = model.special_token_ids["unk_id"]
    special_ids = {*model.special_ids, unk_id} - {token.id for token in added_tokens if token.enabled}
    token_ids = find_special_token_ids({model.pieces[i]: i for i in special_ids}, unk_id, settings, config)
    prefixes_segments = bool(settings.get("legacy", True))
    # UnigramTokenizer has no added tokens, and encodes the text after a special token like any other.
    is_native = prefixes_segments and proto.normalizer_spec.remove_extra_whitespaces
    is_native &= proto.trainer_spec.model_type == proto.trainer_spec.UNIGRAM
    tokenizer: SubwordTokenizer
    if is_native and not any(token.enabled for token in added_tokens):
        tokenizer = UnigramTokenizer(dataclasses.replace(model, special_token_ids=token_ids))
    else:
        tokenizer = SentencePieceTokenizer(proto.SerializeToString(), token_ids, added_tokens, prefixes_segments)
    return LoadedTokenizer(
        tokenizer, token_ids, architecture.create_template(token_ids, settings), {*special_ids, *declared}
    )


def _get_piece_ids(proto: Any) -> dict[str, int]:
    return {piece.piece: i for i, piece in enumerate(proto.pieces)}


def _shift_to_fairseq_ids(proto: Any) -> None:
    """Replaces the first pieces, <unk> <s> </s>, with <s> <pad> </s> <unk>."""
    first_pieces = [piece.piece for piece in proto.pieces[:3]]
    if first_pieces != ["<unk>", "<s>", "</s>"] or "<pad>" in _get_piece_ids(proto):
        raise Error(
            "XLM-R's ids need a SentencePiece model that begins with <unk>, <s> and </s> and has no <pad>; this one "
            f"begins with {', '.join(map(quote_text, first_pieces))}."
        )
    piece_type = proto.SentencePiece
    proto.pieces[0].CopyFrom(piece_type(piece="<s>", type=piece_type.CONTROL))
    proto.pieces[1].CopyFrom(piece_type(piece="<pad>", type=piece_type.CONTROL))
    proto.pieces.insert(3, piece_type(piece="<unk>", type=piece_type.UNKNOWN))


def _append_pieces(proto: Any, tokens: list[str], tokens_by_id: dict[int, str]) -> dict[str, int]:
    """Appends as control pieces the `tokens` that have no id yet, and `tokens_by_id`. Returns every piece's id."""
    piece_ids, declared_tokens = _get_piece_ids(proto), set(tokens_by_id.values())
    undeclared = [(None, token) for token in tokens if token not in declared_tokens]
    for declared_id, token in [*undeclared, *sorted(tokens_by_id.items())]:
        if token not in piece_ids:
            piece_ids[token] = len(proto.pieces)
            proto.pieces.add(piece=token, type=proto.SentencePiece.CONTROL)
        if declared_id is not None:
            check_added_token_id(token, declared_id, piece_ids[token])
    return piece_ids


def _get_added_tokens(proto: Any, declared: dict[int, dict[str, Any]], special_tokens: set[str]) -> list[LiteralToken]:
    """Returns those of the `declared` tokens that the model alone would not match as they specify."""
    added_tokens = []
    for token_id, token in sorted(declared.items()):
        text, lstrip, rstrip = token["content"], bool(token.get("lstrip")), bool(token.get("rstrip"))
        is_special = text in special_tokens
        if token.get("single_word") and not is_special:
            raise Error(f"its added token {quote_text(text)} has single_word, which needs a tokenizer.json.")
        if lstrip or rstrip or not (is_special or proto.pieces[token_id].type == proto.SentencePiece.USER_DEFINED):
            added_tokens.append(LiteralToken(text, token_id, lstrip, rstrip, enabled=not is_special))
    return added_tokens
