"""The WordPiece tokenizer."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, BoolArray, IdArray, kernel
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans, check_text
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.spans import TextArrays
from tfpipe.text.splitting.char_classes import allocate_split_buffers, split_by_classes, split_into_buffers
from tfpipe.text.subwords.single_text import MAX_BYTES, SingleTextEncoder
from tfpipe.text.subwords.tokenizer import (
    PieceBuffers,
    SubwordTokenizer,
    build_subword_vocabulary,
    infer_special_ids,
)
from tfpipe.text.subwords.trie import ROOT, build_trie, find_longest_piece, find_prefix_node
from tfpipe.text.wordpiece.bert import BertNormalizer, get_bert_classes

CONTINUATION = "##"


class WordPieceTokenizer(SubwordTokenizer):
    """BERT's WordPiece tokenizer.

    It splits text at whitespace and punctuation, then segments each word by greedy longest match. A word that cannot be
    segmented becomes `[UNK]`. The attribute `vocab` is the `Vocabulary`, and `special_ids` lists the ids of all special
    tokens.

    Args:
        pieces: The pieces, in id order. One that continues a word starts with "##".
        lower_case: If True, text is lowercased and its accents are stripped. None means True unless a piece has an
            uppercase ASCII letter; bracketed pieces such as `[UNK]` are ignored.
        split_cjk: If True, each CJK ideograph is a separate word.
        max_word_chars: A word with more characters than this becomes `[UNK]`.

    Raises:
        Error: `pieces` is a str or a path (use `from_file`), has an item that is not a valid str, or contains neither
            `[UNK]` nor `<unk>`.
    """

    def __init__(
        self, pieces: Iterable[str], lower_case: bool | None = None, split_cjk: bool = True, max_word_chars: int = 100
    ) -> None:
        if isinstance(pieces, str | os.PathLike):
            raise Error(
                "WordPieceTokenizer takes a list of pieces. For a vocab.txt, call WordPieceTokenizer.from_file."
            )
        tokens = Strings.from_texts(pieces)
        self.special_ids = infer_special_ids(tokens)  # Each contains punctuation, so none can match a word.
        self.vocab = build_subword_vocabulary(tokens, self.special_ids)
        if self.vocab.unk_id is None:
            raise Error("The WordPiece vocabulary does not contain the required piece [UNK].")
        self.lower_case = not _is_cased(tokens) if lower_case is None else lower_case
        self.split_cjk, self.max_word_chars = split_cjk, max_word_chars
        self.normalizer = BertNormalizer(self.lower_case)
        self.classes = get_bert_classes(split_cjk)
        trie = build_trie(tokens, np.arange(len(tokens)))
        self._model = _WordPieceModel(trie, find_prefix_node(trie, CONTINUATION), self.vocab.unk_id, max_word_chars)

    @classmethod
    def from_file(
        cls, path: io.PathLike, lower_case: bool | None = None, split_cjk: bool = True, max_word_chars: int = 100
    ) -> WordPieceTokenizer:
        """Loads a WordPiece vocabulary from a file.

        Args:
            path: The local path or URL of a `vocab.txt`, which has one piece on each line.
            lower_case: If True, text is lowercased and its accents are stripped. None means True unless a piece has an
                uppercase ASCII letter; bracketed pieces such as `[UNK]` are ignored.
            split_cjk: If True, each CJK ideograph is a separate word.
            max_word_chars: A word with more characters than this becomes `[UNK]`.

        Returns:
            A tokenizer whose ids are the zero-based line numbers.

        Raises:
            Error: The file is missing, is not UTF-8, or contains neither `[UNK]` nor `<unk>`.
            StorageError: The filesystem fails while reading the file.
        """
        text = io.read_text(path).rstrip("\r\n \t")
        pieces: Any = Strings.from_lines(np.frombuffer(text.encode(), np.uint8), lone_cr="\n" not in text)
        if " " in text or "\t" in text:
            pieces = [line.rstrip(" \t") for line in pieces]
        try:
            return cls(pieces, lower_case, split_cjk, max_word_chars)
        except Error as error:
            raise Error(f"{io.redact_path(path)}: {error} Is it a BERT vocab.txt, with one piece per line?") from None

    def detokenize(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens).replace(" " + CONTINUATION, "")

    def encode(self, text: str) -> list[int]:
        is_short = isinstance(text, str) and len(text) <= MAX_BYTES
        ids = None
        if is_short and self._single_encoder:
            ids = self._single_encoder(check_text(self.normalizer.rewrite(text)))
        return self.encode_block(Strings.from_text(text)).values.tolist() if ids is None else ids

    def create_single_encoder(self) -> SingleTextEncoder:
        """Returns an encoder whose input must already be normalized."""

        def allocate_arguments() -> tuple[tuple[Any, ...], IdArray]:
            out = PieceBuffers.allocate(MAX_BYTES, MAX_BYTES)
            return ((self.classes, *allocate_split_buffers(MAX_BYTES, 1)), self._model, out), out.ids

        return SingleTextEncoder(_encode_single, allocate_arguments)

    def get_word_start_mask(self) -> BoolArray:
        return np.array([not piece.startswith(CONTINUATION) for piece in self.vocab])

    def split_words(self, texts: Strings) -> TokenSpans:
        return split_by_classes(texts, self.classes)

    def encode_words(self, words: Strings) -> Ragged:
        return self._segment(self.normalizer.apply(words)).ids

    def align(self, texts: Strings) -> AlignedPieces:
        normalized = self.normalizer.apply_aligned(texts)
        ids, starts, ends = self._segment(normalized.texts)
        return AlignedPieces(ids, *normalized.get_source_spans(starts, ends))

    def _segment(self, normalized: Strings) -> AlignedPieces:
        """Splits `normalized` texts into words and segments those. Returns one row of pieces for each text."""
        # Split again, since normalization can produce punctuation: ≠ becomes =.
        words, row_splits = split_by_classes(normalized, self.classes)
        ids, starts, ends = self.segment_words(words)
        return AlignedPieces(ids.merge_rows(row_splits), starts, ends)

    def segment_words(self, words: Strings) -> AlignedPieces:
        """Returns one row of pieces for each of `words`, which are neither normalized nor split."""
        out = PieceBuffers.allocate(words.nbytes, len(words))
        return out.to_pieces(_segment_words(TextArrays.from_strings(words), self._model, out))

    def to_config(self) -> dict[str, Any]:
        return {
            "lower_case": self.lower_case,
            "split_cjk": self.split_cjk,
            "max_word_chars": self.max_word_chars,
            "pieces": list(self.vocab),
        }


def _is_cased(pieces: Strings) -> bool:
    """Returns whether any piece has an uppercase ASCII letter, ignoring bracketed ones such as [UNK] and <S>."""
    pieces = pieces.compact()
    uppercase_offsets = np.flatnonzero((pieces.data >= ord("A")) & (pieces.data <= ord("Z")))
    cased_pieces = pieces[np.searchsorted(pieces.ends, uppercase_offsets, side="right")]
    return any(piece[0] + piece[-1] not in ("[]", "<>") for piece in cased_pieces)


class _WordPieceModel(NamedTuple):
    trie: Array
    continuation_node: int  # The trie node of the prefix "##".
    unk_id: int
    max_word_chars: int


@kernel
def _segment_words(words: TextArrays, model: _WordPieceModel, out: PieceBuffers) -> int:
    """Writes the greedy longest-match pieces of each word to `out`, or one UNK if it has none. Returns their number."""
    count = out.word_splits[0] = 0
    for word in range(len(words.starts)):
        start, stop = words.starts[word], words.ends[word]
        char_count = 0
        if stop - start > model.max_word_chars:
            for offset in range(start, stop):
                char_count += words.data[offset] & 0xC0 != 0x80
        while start < stop:
            node = ROOT if start == words.starts[word] else model.continuation_node
            piece, end = find_longest_piece(model.trie, words.data, start, stop, node)
            if piece < 0 or char_count > model.max_word_chars:
                count, start, end, piece = out.word_splits[word], words.starts[word], stop, model.unk_id
            out.ids[count], out.starts[count], out.ends[count] = piece, start, end
            count, start = count + 1, end
        out.word_splits[word + 1] = count
    return count


@kernel
def _encode_single(text: TextArrays, split_arguments: Any, model: _WordPieceModel, out: PieceBuffers) -> int:
    return _segment_words(split_into_buffers(text, *split_arguments), model, out)
