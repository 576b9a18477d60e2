"""The decoders of a tokenizer.json, which join pieces into text."""

from tfpipe.text.bpe.model import piece_to_bytes
from tfpipe.text.normalizing.charmap import MARKER

_CLEANUPS = {" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m"}
_CLEANUPS |= {" do not": " don't", " 's": "'s", " 've": "'ve", " 're": "'re"}


def decode_byte_level(pieces: list[str]) -> str:
    """Maps the pieces to bytes and decodes those as UTF-8. Invalid sequences become U+FFFD."""
    data = piece_to_bytes("".join(pieces)) or b"".join(piece_to_bytes(piece) or piece.encode() for piece in pieces)
    return data.decode("utf-8", "replace")


def decode_metaspace(pieces: list[str]) -> str:
    """Joins the pieces and replaces each ▁ with a space. In the first piece, ▁ is removed instead."""
    return "".join(pieces[:1]).replace(MARKER, "") + "".join(pieces[1:]).replace(MARKER, " ")


def decode_wordpiece(pieces: list[str], *, prefix: str, cleanup: bool) -> str:
    """Joins the pieces, with a space before each that lacks `prefix`. `cleanup` removes spaces before punctuation."""
    parts = pieces[:1] + [piece[len(prefix) :] if piece.startswith(prefix) else " " + piece for piece in pieces[1:]]
    text = "".join(parts)
    for old, new in _CLEANUPS.items() if cleanup else ():
        if old in text:  # The tokenizers library cleans up each piece separately.
            parts = [part.replace(old, new) for part in parts]
            text = "".join(parts)
    return text
