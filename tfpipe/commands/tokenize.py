"""Converts lines of text to lines of tokens, ids or offsets."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from tfpipe.config.tokenizer import TokenizerOptions
from tfpipe.core.errors import Error
from tfpipe.core.kernels import ByteArray
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import CR, LF, Strings, TokenSpans
from tfpipe.core.threads import map_ordered
from tfpipe.data import load
from tfpipe.readers.reader import read_texts
from tfpipe.readers.source import read_validated_lines
from tfpipe.text.encoder import Encoder


@options_class
class TokenizeOptions(TokenizerOptions):
    text: tuple[str, ...] = option((), "Files, globs or URLs; repeatable. By default, standard input.")
    data_dir: str | None = option(None, "Use this dataset's normalizers, tokenizer and vocabulary.")
    output: str = option(
        "tokens",
        "For each line: tokens or ids with spaces between them; a JSON list; or JSON [token, start, end] triples.",
        choices=("tokens", "ids", "json", "offsets"),
    )

    def validate(self) -> None:
        super().validate()
        self.reject_explicit_if(
            self.data_dir, "is taken from --data_dir", "tokenizer", "pretrained", "normalize", "replace"
        )
        self.reject_unless(self.text, "needs --text", "text_field", "format")
        if self.output == "offsets":
            reason = "would change the offsets, which are byte offsets into the original text"
            self.reject_explicit_if(self.normalize != "none", reason, "normalize")
            self.reject_unless(False, reason, "replace", "data_dir")
        if self.output == "ids" and not (self.is_subword or self.data_dir):
            raise Error("--output=ids needs a vocabulary: --data_dir, or a subword --tokenizer with its --vocab_file.")


def tokenize_lines(source: BinaryIO, **flags: Any) -> Iterator[Any]:
    """Yields the output, block by block: exactly one line for each line of input."""
    options = TokenizeOptions.from_keywords(**flags)
    dataset = load(options.data_dir) if options.data_dir else None
    encoder = dataset.encoder if dataset else Encoder(options.create_normalizers(), options.create_tokenizer())
    tokenizer = encoder.tokenizer
    encode: Any = None
    if dataset and (options.output == "ids" or encoder.subword_tokenizer is not None):
        vocab, encode = dataset.vocab, partial(encoder.encode, vocab=dataset.vocab)
    elif (subword_tokenizer := encoder.subword_tokenizer) is not None:
        vocab, encode_block = subword_tokenizer.vocab, subword_tokenizer.create_block_encoder()
        encode = lambda texts: encode_block(encoder.normalize(texts))  # noqa: E731
    if encode:
        token_texts = Strings.from_texts(map(str, range(len(vocab)))) if options.output == "ids" else vocab.tokens
        spaced_tokens = _append_spaces(token_texts)

    def format_block(texts: Strings) -> Any:
        if options.output == "offsets":
            block = tokenizer.tokenize_block_with_offsets(texts)
            triples = list(zip(block.tokens, block.starts.tolist(), block.ends.tolist(), strict=True))
            return _format_json_lines([triples[start:end] for start, end in pairwise(block.row_splits)])
        if not encode:
            spans = tokenizer.tokenize_block(encoder.normalize(texts))
            if options.output == "json":
                return _format_json_lines(spans.to_list())
            return _terminate_lines(_append_spaces(spans.tokens).merge_rows(spans.row_splits))
        ids = encode(texts)
        if options.output == "json":
            return _format_json_lines(TokenSpans(token_texts[ids.values], ids.row_splits).to_list())
        return _terminate_lines(spaced_tokens.take(ids.values).merge_rows(ids.row_splits))

    if options.text:
        yield from map_ordered(format_block, read_texts(options.text, options.request))
    else:  # On a pipe, each line's output is written as soon as the line arrives, so nothing is prefetched.
        blocks = (block.lines for block in read_validated_lines(source, "standard input", options.encoding))
        yield from map_ordered(format_block, blocks, None if source.seekable() else 1)


def _format_json_lines(rows: list[Any]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def _append_spaces(tokens: Strings) -> Ragged:
    """Returns one row for each token, with its bytes followed by a space."""
    data = tokens.join(ord(" "))
    data[(data == LF) | (data == CR)] = ord(" ")  # A table cell can contain line breaks.
    return Ragged(data, compute_offsets(tokens.sizes + 1))


def _terminate_lines(rows: Ragged) -> ByteArray:
    """Joins `rows` as lines: replaces each row's final space with a line break, and inserts one for an empty row."""
    ends, is_empty = rows.row_splits[1:], rows.lengths == 0
    rows.values[ends[~is_empty] - 1] = LF
    return np.insert(rows.values, ends[is_empty], LF) if is_empty.any() else rows.values
