"""The data of a Unigram model, and its two file formats: unigram.json and SentencePiece's .model."""

import base64
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.text.normalizing.charmap import CharMap
from tfpipe.text.subwords.tokenizer import CONVENTIONAL_SPECIAL_TOKENS
from tfpipe.text.words.vocabulary import SPECIAL_ID_NAMES

MODEL_FILE = "unigram.json"
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
_MIN_PROBABILITY = 1e-300


@dataclass(frozen=True)
class UnigramModel:
    pieces: list[str]
    scores: list[float]  # Natural logarithms of probabilities.
    special_token_ids: dict[str, Any]  # By name: always "unk_id", and "pad_id" etc. if the model has them.
    special_ids: list[int] = field(default_factory=list)  # All special tokens. They never match text.
    byte_ids: list[int] = field(default_factory=list)  # With byte fallback, the id of each of the 256 bytes.
    charmap: CharMap | None = None  # None: pieces have no word-boundary marker, and whitespace separates words.
    symbol_ids: list[int] = field(default_factory=list)  # SentencePiece's user-defined symbols, which are never split.

    def __post_init__(self) -> None:
        if not all(isinstance(piece, str) and piece for piece in self.pieces):
            raise Error("every piece must be a string of at least one character.")
        if not all(abs(score) < 1e30 for score in self.scores):
            raise Error("every piece must have a finite probability.")
        named_ids = [i for i in self.special_token_ids.values() if i is not None]
        ids = [self.special_token_ids["unk_id"], *named_ids, *self.special_ids, *self.byte_ids, *self.symbol_ids]
        if not all(type(i) is int and 0 <= i < len(self.pieces) for i in ids) or len(self.byte_ids) not in (0, 256):
            raise Error("the ids of its unknown token, special tokens or byte pieces are not in its vocabulary.")

    @property
    def text_ids(self) -> Any:
        """The ids of the pieces that are matched against text."""
        reserved_ids = [self.special_token_ids["unk_id"], *self.special_ids, *self.byte_ids]
        return np.setdiff1d(np.arange(len(self.pieces)), reserved_ids)


def to_log_probabilities(probabilities: list[Any]) -> list[float]:
    """Returns the logarithms of `probabilities`, or the values unchanged if any is negative."""
    if not all(isinstance(value, int | float | np.floating) for value in probabilities):
        raise Error("every probability must be a number.")
    if any(value < 0 for value in probabilities):
        return [float(value) for value in probabilities]
    return [math.log(max(value, _MIN_PROBABILITY)) for value in probabilities]


def read_model(path: io.PathLike) -> UnigramModel:
    """Reads a unigram.json, a directory that contains one, or a SentencePiece .model."""
    if MODEL_FILE in io.list_directory(path):
        path = io.join_path(path, MODEL_FILE)
    data = io.read_bytes(path)
    io.check_file_type(data, path, "a Unigram model")
    try:
        # The end is checked too: a .model starts with a line feed and its first entry's size, and 123 is '{'.
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and data.rstrip().endswith(b"}"):
            return from_json(json.loads(data))
        return _from_sentencepiece(data)
    except Error as error:
        raise Error(f"{io.redact_path(path)}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(f"{io.redact_path(path)} is not a valid unigram.json ({type(error).__name__}: {error}).") from None


def to_json(model: UnigramModel) -> dict[str, Any]:
    """Returns the contents of the unigram.json for `model`."""
    # Scores that underflow or have mixed signs would not round-trip as probabilities, so they stay logarithms.
    as_logarithms = min(model.scores) < math.log(_MIN_PROBABILITY) or min(model.scores) < 0 < max(model.scores)
    probabilities = model.scores if as_logarithms else map(math.exp, model.scores)
    vocab = [
        {"id": i, "token": piece, "prob": probability}
        for i, (piece, probability) in enumerate(zip(model.pieces, probabilities, strict=True))
    ]
    document = {
        "type": "Unigram",
        **model.special_token_ids,
        "special_ids": model.special_ids,
        "byte_ids": model.byte_ids,
    }
    if model.symbol_ids:
        document["symbol_ids"] = model.symbol_ids
    document["vocab"] = vocab
    if model.charmap is not None:
        document["normalizer"] = {
            "add_dummy_prefix": model.charmap.add_dummy_prefix,
            "remove_extra_whitespaces": model.charmap.remove_extra_whitespaces,
            "rules": base64.b64encode(model.charmap.rules).decode(),
        }
    return document


def from_json(document: dict[str, Any]) -> UnigramModel:
    """Builds a model from the parsed contents of a unigram.json."""
    if "model" in document and "vocab" not in document:
        raise Error("this is a Hugging Face tokenizer.json. Read it with --tokenizer=huggingface.")
    if document.get("type") != "Unigram":
        raise Error(f"its type is {quote_text(str(document.get('type')))}; expected 'Unigram'.")
    entries = sorted(document["vocab"], key=lambda entry: entry["id"])
    if [entry["id"] for entry in entries] != list(range(len(entries))) or not entries:
        raise Error("its ids must be consecutive from 0, without duplicates.")
    pieces = [entry["token"] for entry in entries]
    symbol_ids = list(document.get("symbol_ids", []))
    named_ids = {name: document[name] for name in (*SPECIAL_ID_NAMES, "mask_id") if name in document}
    charmap = None
    if spec := document.get("normalizer"):
        flags = bool(spec["add_dummy_prefix"]), bool(spec["remove_extra_whitespaces"])
        charmap = CharMap(base64.b64decode(spec["rules"], validate=True), *flags, tuple(pieces[i] for i in symbol_ids))
    return UnigramModel(
        pieces=pieces,
        scores=to_log_probabilities([entry["prob"] for entry in entries]),
        special_token_ids={"unk_id": 0} | named_ids,
        special_ids=list(document.get("special_ids", [])),
        byte_ids=list(document.get("byte_ids", [])),
        charmap=charmap,
        symbol_ids=symbol_ids,
    )


def parse_proto(data: bytes) -> Any:
    """Returns the SentencePiece ModelProto in `data`, or an empty one if `data` is something else."""
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    try:
        return ModelProto.FromString(data)
    except DecodeError:
        return ModelProto()


def _from_sentencepiece(data: bytes) -> UnigramModel:
    proto = parse_proto(data)
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        raise Error(
            "this SentencePiece model has model_type=BPE; expected Unigram. Name it tokenizer.model, and pass its "
            "directory as --pretrained."
        )
    return convert_proto(proto)


def convert_proto(proto: Any) -> UnigramModel:
    """Returns the pieces and the normalizer of a ModelProto. Those of a BPE model are valid too, but not its scores."""
    piece_types, trainer, normalizer = proto.SentencePiece, proto.trainer_spec, proto.normalizer_spec
    ids_by_type: dict[int, list[int]] = {piece_type: [] for piece_type in piece_types.Type.values()}
    for i, piece in enumerate(proto.pieces):
        ids_by_type[piece.type].append(i)
    if len(ids_by_type[piece_types.UNKNOWN]) != 1:
        raise Error("this is neither a unigram.json nor a complete SentencePiece model.")
    unsupported = {
        f"model_type={trainer.ModelType.Name(trainer.model_type)}": trainer.model_type in (trainer.WORD, trainer.CHAR),
        "treat_whitespace_as_suffix": trainer.treat_whitespace_as_suffix,
        "escape_whitespaces=false": not normalizer.escape_whitespaces,
        "denormalization rules": proto.denormalizer_spec.precompiled_charsmap,
    }
    if features := [feature for feature, present in unsupported.items() if present]:
        raise Error(
            f"this SentencePiece model has {' and '.join(features)}, which tfpipe does not support. "
            "Use its tokenizer.json with --tokenizer=huggingface."
        )
    pieces = [piece.piece for piece in proto.pieces]
    control_ids = {pieces[i]: i for i in ids_by_type[piece_types.CONTROL]}
    byte_piece_ids = {pieces[i]: i for i in ids_by_type[piece_types.BYTE]}
    declared_tokens = {"pad_id": trainer.pad_piece, "start_id": trainer.bos_piece, "end_id": trainer.eos_piece}
    named_ids: dict[str, int | None] = {}
    for id_name, declared_token in declared_tokens.items():
        # ALBERT disables SentencePiece's START and END, and uses [CLS] and [SEP] instead.
        candidates = (declared_token, *CONVENTIONAL_SPECIAL_TOKENS[id_name])
        named_ids[id_name] = next((control_ids[token] for token in candidates if token in control_ids), None)
    return UnigramModel(
        pieces=pieces,
        scores=[piece.score for piece in proto.pieces],
        special_token_ids=named_ids | {"unk_id": ids_by_type[piece_types.UNKNOWN][0]},
        special_ids=ids_by_type[piece_types.CONTROL] + ids_by_type[piece_types.UNUSED],
        byte_ids=[byte_piece_ids.get(piece, -1) for piece in BYTE_PIECES] if trainer.byte_fallback else [],
        charmap=CharMap(
            normalizer.precompiled_charsmap,
            normalizer.add_dummy_prefix,
            normalizer.remove_extra_whitespaces,
            tuple(pieces[i] for i in ids_by_type[piece_types.USER_DEFINED]),
        ),
        symbol_ids=ids_by_type[piece_types.USER_DEFINED],
    )


def to_sentencepiece(model: UnigramModel) -> bytes:
    """Serializes `model` as a SentencePiece ModelProto."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    if model.charmap is None:
        raise Error(
            "SentencePiece cannot reproduce a model whose pieces have no word-boundary marker. Save it as unigram.json."
        )
    proto, piece_types = ModelProto(), ModelProto.SentencePiece
    type_by_id = dict.fromkeys(model.special_ids, piece_types.CONTROL)
    type_by_id |= dict.fromkeys(model.byte_ids, piece_types.BYTE)
    type_by_id |= dict.fromkeys(model.symbol_ids, piece_types.USER_DEFINED)
    type_by_id[model.special_token_ids["unk_id"]] = piece_types.UNKNOWN
    for i, (piece, score) in enumerate(zip(model.pieces, model.scores, strict=True)):
        proto.pieces.add(piece=piece, score=score, type=type_by_id.get(i, piece_types.NORMAL))
    proto.trainer_spec.vocab_size = len(model.pieces)
    proto.trainer_spec.byte_fallback = bool(model.byte_ids)
    for id_name, prefix in zip(SPECIAL_ID_NAMES, ("pad", "bos", "eos", "unk"), strict=True):
        token_id = model.special_token_ids.get(id_name)
        setattr(proto.trainer_spec, f"{prefix}_id", -1 if token_id is None else token_id)
        if token_id is not None:
            setattr(proto.trainer_spec, f"{prefix}_piece", model.pieces[token_id])
    proto.normalizer_spec.precompiled_charsmap = model.charmap.rules
    proto.normalizer_spec.add_dummy_prefix = model.charmap.add_dummy_prefix
    proto.normalizer_spec.remove_extra_whitespaces = model.charmap.remove_extra_whitespaces
    return bytes(proto.SerializeToString())
