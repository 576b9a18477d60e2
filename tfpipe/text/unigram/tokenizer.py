"""The Unigram tokenizer."""

import dataclasses
import json
import reprlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Never, Self

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, check_choice, quote_text
from tfpipe.core.kernels import BoolArray, ByteArray, IdArray, IntArray, kernel
from tfpipe.core.ragged import Ragged, as_read_only
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.normalizing.charmap import MARKER, CharMap, CharMapTables, normalize_into
from tfpipe.text.spans import TextArrays
from tfpipe.text.splitting.char_classes import (
    LETTER,
    CharClasses,
    allocate_split_buffers,
    build_class_table,
    get_whitespace_classes,
    get_word_start_classes,
    split_by_classes,
    split_into_buffers,
)
from tfpipe.text.subwords.single_text import MAX_BYTES, SingleTextEncoder
from tfpipe.text.subwords.tokenizer import (
    PieceBuffers,
    SubwordTokenizer,
    build_subword_vocabulary,
    infer_special_ids,
)
from tfpipe.text.unigram import model as unigram_model
from tfpipe.text.unigram.model import BYTE_PIECES, UnigramModel
from tfpipe.text.unigram.segmenter import UNKNOWN_PENALTY, Segmenter, SegmenterBuffers, segment_into
from tfpipe.text.unigram.trainer import TrainOptions, count_words, train_model
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS

MODES = ("viterbi", "greedy")
_UNKNOWN_TOKENS = ("<unk>", "[UNK]", "UNK", "<UNK>")


class UnigramTokenizer(SubwordTokenizer):
    """A subword tokenizer with a Unigram language model, as in SentencePiece.

    If any piece starts with "▁", that character represents a space. Otherwise whitespace separates words. The attribute
    `vocab` is the `Vocabulary`, and `special_ids` lists the ids of all special tokens.

    Args:
        pieces: The `(piece, probability)` pairs in id order, or another tokenizer's `model`. If any value is negative,
            all are read as log probabilities. The unknown token is `<unk>`, `[UNK]`, `UNK` or `<UNK>`; if there is
            none, `UNK` is appended.
        mode: "viterbi" selects the most probable segmentation, and "greedy" always selects the longest piece.
        byte_fallback: If True, the 256 byte pieces are appended, and unknown characters are encoded as bytes. It is
            ignored if `pieces` is a model.

    Raises:
        Error: `mode` is invalid, `pieces` is empty, or an item is not a pair of a non-empty str and a finite number.
    """

    def __init__(
        self, pieces: Iterable[tuple[str, float]] | UnigramModel, mode: str = "viterbi", byte_fallback: bool = False
    ) -> None:
        check_choice("mode", mode, MODES)
        self.mode = mode
        self.model = model = pieces if isinstance(pieces, UnigramModel) else _build_model(pieces, byte_fallback)
        tokens = Strings.from_texts(model.pieces)
        special_ids = [*model.special_ids, *(i for i in model.special_token_ids.values() if i is not None)]
        if model.charmap is None and not model.special_ids:  # Such a file does not declare its special tokens.
            inferred_vocab = build_subword_vocabulary(tokens, infer_special_ids(tokens), **model.special_token_ids)
            special_ids += [i for i in inferred_vocab.special_token_ids.values() if i is not None]
        self.special_ids = sorted(set(special_ids))
        self.vocab = build_subword_vocabulary(tokens, self.special_ids, **model.special_token_ids)
        self.text_ids = text_ids = np.setdiff1d(np.arange(len(tokens)), [*self.special_ids, *model.byte_ids])
        match_texts = list(model.pieces)
        for i in [*self.special_ids, *model.byte_ids]:
            match_texts[i] = ""
        if model.charmap is not None:
            # Spaces in the text become markers, so a piece with a literal space never matches.
            match_texts = ["" if " " in piece else piece.replace(MARKER, " ") for piece in match_texts]
        self.scores = np.array(model.scores, np.float32)
        for i in model.symbol_ids:  # SentencePiece's rule: such a piece outscores every other segmentation of it.
            self.scores[i] = 0.1 * (len(model.pieces[i].encode()) - 1)
        unk_id = model.special_token_ids["unk_id"]
        self.scores[unk_id] = self.scores[text_ids].min(initial=0) - UNKNOWN_PENALTY
        self._segmenter = Segmenter.from_pieces(match_texts, self.scores, unk_id, model.byte_ids, mode == "greedy")
        self._bytes_by_id = {piece_id: bytes([byte]) for byte, piece_id in enumerate(model.byte_ids)}
        # Words can be segmented independently unless a piece, or a run of unknown text, can span a space.
        can_span_space = " " not in match_texts or any(" " in piece[1:] for piece in match_texts)
        self.splits_into_words = model.charmap is None or not can_span_space

    @classmethod
    def from_file(cls, path: io.PathLike, mode: str = "viterbi") -> Self:
        """Loads a Unigram model from a file.

        Args:
            path: The local path or URL of a `unigram.json`, of a directory that contains one, or of a SentencePiece
                Unigram `.model`. The model's normalizer is loaded too.
            mode: "viterbi" selects the most probable segmentation, and "greedy" always selects the longest piece.

        Returns:
            A tokenizer with the file's ids.

        Raises:
            Error: The file is missing or invalid; it uses a SentencePiece option that is not supported, such as BPE; or
                `mode` is invalid.
            StorageError: The filesystem fails while reading the file.
        """
        return cls(unigram_model.read_model(path), mode)

    @classmethod
    def train(
        cls,
        texts: Iterable[str],
        vocab_size: int = 8000,
        *,
        method: str = "unigram",
        special_tokens: str | Iterable[str] = SPECIAL_TOKENS,
        unk_token: str | None = None,
        byte_fallback: bool = False,
        character_coverage: float = 1.0,
        max_piece_length: int = 16,
        shrinking_factor: float = 0.75,
        n_sub_iterations: int = 2,
        normalization: str = "nmt_nfkc",
        initial_model: io.PathLike | UnigramTokenizer | None = None,
        show_progress: bool = True,
        **unknown_options: Never,
    ) -> Self:
        """Trains a Unigram model.

        Args:
            texts: The training texts. They are iterated once, so a generator works.
            vocab_size: The exact number of pieces, including special tokens and byte pieces.
            method: "unigram" fits subword pieces by EM, and "words" keeps the most frequent whole words.
            special_tokens: The first pieces. They never match text.
            unk_token: The special token for unknown text, which is appended if absent. None means the item of
                `special_tokens` that is `UNK` or a variant such as `<unk>`, or else `UNK`.
            byte_fallback: If True, 256 byte pieces are added, so that no text is unknown.
            character_coverage: The fraction of the text whose characters all become pieces. Below 1, the rarest
                characters get no piece.
            max_piece_length: The maximum piece length in characters, including the word-boundary marker; at most 64.
            shrinking_factor: The fraction of pieces kept in each pruning round.
            n_sub_iterations: The number of EM steps in each pruning round.
            normalization: The name of SentencePiece's normalization rule.
            initial_model: A tokenizer to start from, or its file. Its normalizer is kept, and its pieces are pruned
                last.
            show_progress: If True, a progress bar is shown when training is slow.
            **unknown_options: Any other keyword raises an error that suggests the nearest option.

        Returns:
            A tokenizer in "viterbi" mode, whose first ids are the special tokens.

        Raises:
            Error: An option is unknown or invalid; `texts` is a single str, has an item that is not a valid str or has
                no words; or the corpus cannot yield `vocab_size` pieces.
        """
        options = TrainOptions.from_keywords(
            vocab_size=vocab_size,
            method=method,
            special_tokens=special_tokens,
            unk_token=unk_token,
            byte_fallback=byte_fallback,
            character_coverage=character_coverage,
            max_piece_length=max_piece_length,
            shrinking_factor=shrinking_factor,
            n_sub_iterations=n_sub_iterations,
            normalization=normalization,
            initial_model=initial_model,
            show_progress=show_progress,
            **unknown_options,
        )
        return cls(train_model(count_words(texts, options.get_charmap()), options))

    def with_mask(self, token: str = "MASK") -> Self:
        """Returns a copy of this tokenizer with `token` appended as the MASK special token."""
        model, mask_id = self.model, len(self.model.pieces)
        if token in model.pieces:
            raise Error(f"{quote_text(token)} is already a piece of this model, so it cannot be the MASK token.")
        extended_model = dataclasses.replace(
            model,
            pieces=[*model.pieces, token],
            scores=[*model.scores, 0.0],
            special_token_ids=model.special_token_ids | {"mask_id": mask_id},
            special_ids=[*self.special_ids, mask_id],
        )
        return type(self)(extended_model, self.mode)

    def save(self, folder: io.PathLike) -> str:
        """Writes the model as `unigram.json`, which `from_file` reads.

        `mode` is not part of the model and is not saved. To restore a greedy tokenizer, pass `mode="greedy"` to
        `from_file`.

        Args:
            folder: The local path or URL of the output directory. It is created if necessary.

        Returns:
            The path of the file.

        Raises:
            StorageError: The file cannot be written.
        """
        path = io.join_path(folder, unigram_model.MODEL_FILE)
        text = json.dumps(unigram_model.to_json(self.model), ensure_ascii=False).replace('{"id": ', '\n{"id": ')
        io.write_bytes(path, text.encode() + b"\n")
        return path

    def export(self, path: io.PathLike) -> None:
        """Writes the model in the SentencePiece format, for sentencepiece and TensorFlow Text.

        Args:
            path: The local path or URL of the `.model` file. An existing file is replaced.

        Raises:
            Error: The pieces have no "▁" word-boundary marker, which SentencePiece requires.
            StorageError: The file cannot be written.
        """
        io.write_bytes(path, unigram_model.to_sentencepiece(self.model))

    def decode(self, ids: Iterable[int]) -> str:
        if not self._bytes_by_id:
            return super().decode(ids)
        pieces = self.model.pieces
        data = b"".join([self._bytes_by_id.get(i) or pieces[i].encode() for i in self.vocab.validate_ids(ids)])
        return self.detokenize([data.decode("utf-8", "replace")])

    def detokenize(self, tokens: Sequence[str]) -> str:
        text, charmap = "".join(tokens), self.model.charmap
        if charmap is None:
            return text
        text = text.replace(MARKER, " ")
        return text.removeprefix(" ") if charmap.add_dummy_prefix else text

    def get_word_start_mask(self) -> BoolArray:
        """Returns whether each id starts a word. If the model has no word-boundary marker, all do."""
        starts = np.array([self.model.charmap is None or piece.startswith(MARKER) for piece in self.model.pieces])
        starts[self.special_ids] = True
        return starts

    def split_words(self, texts: Strings) -> TokenSpans:
        return self._split_normalized(self.model.charmap.apply(texts) if self.model.charmap else texts)

    def _split_normalized(self, normalized: Strings) -> TokenSpans:
        return split_by_classes(normalized, self._char_classes)

    @cached_property
    def _char_classes(self) -> CharClasses:
        if not self.splits_into_words:
            return CharClasses.from_table(build_class_table(LETTER, {}))
        return get_word_start_classes() if self.model.charmap else get_whitespace_classes()

    def create_single_encoder(self) -> SingleTextEncoder | None:
        charmap, capacity = self.model.charmap, 2 * MAX_BYTES
        if charmap is None:
            return None

        def allocate_arguments() -> tuple[tuple[Any, ...], IdArray]:
            normalized = TextArrays(np.zeros(capacity, np.uint8), np.zeros(1, np.int64), np.zeros(1, np.int64))
            buffers, out = self._segmenter.allocate_buffers(capacity, capacity)
            no_origins = np.empty(0, np.int64)
            normalizer = _NormalizerState(charmap.tables, normalized, as_read_only(normalized.data), no_origins)
            split_arguments = (self._char_classes, *allocate_split_buffers(capacity, 1))
            return (normalizer, split_arguments, self._segmenter, buffers, out), out.ids

        return SingleTextEncoder(_encode_single, allocate_arguments)

    def encode_words(self, words: Strings) -> Ragged:
        return self._segmenter.segment(words).ids

    def align(self, texts: Strings) -> AlignedPieces:
        normalized, origins = self.model.charmap.apply_aligned(texts) if self.model.charmap else (texts, None)
        words, row_splits = self._split_normalized(normalized)
        ids, starts, ends = self._segmenter.segment(words)
        if origins is not None:
            starts, ends = origins[starts], origins[ends]
        return AlignedPieces(ids.merge_rows(row_splits), starts, ends)

    def to_config(self) -> dict[str, Any]:
        config = unigram_model.to_json(self.model)
        return config if self.mode == "viterbi" else config | {"mode": self.mode}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(unigram_model.from_json(config), config.get("mode", "viterbi"))


def _unzip_pairs(pairs: Any) -> tuple[list[str], list[float]]:
    """Returns the pieces and the probabilities of `pairs`. Raises Error unless it has one or more pairs."""
    if isinstance(pairs, str) or not np.iterable(pairs):
        raise Error(f"expected a list of (piece, probability) pairs, got {type(pairs).__name__}.")
    pieces, probabilities = [], []
    for index, pair in enumerate(pairs):
        values = list(pair) if np.iterable(pair) and not isinstance(pair, str) else []
        if len(values) != 2:
            raise Error(f"expected (piece, probability) pairs, but item {index} is {reprlib.repr(pair)}.")
        pieces.append(values[0])
        probabilities.append(values[1])
    if not pieces:
        raise Error("expected one or more (piece, probability) pairs.")
    return pieces, probabilities


def _build_model(pairs: Iterable[tuple[str, float]], byte_fallback: bool) -> UnigramModel:
    """Builds a model from (piece, probability) pairs, and appends the unknown token and byte pieces if missing."""
    try:
        pieces, probabilities = _unzip_pairs(pairs)
        scores = unigram_model.to_log_probabilities(probabilities)
        unk_token = next((token for token in _UNKNOWN_TOKENS if token in pieces), "UNK")
        byte_pieces = BYTE_PIECES if byte_fallback else []
        added_pieces = [piece for piece in [unk_token, *byte_pieces] if piece not in pieces]
        pieces, scores = pieces + added_pieces, scores + [0.0] * len(added_pieces)
        tokens = Strings.from_texts(pieces)
        vocab = build_subword_vocabulary(tokens, infer_special_ids(tokens), unk_id=pieces.index(unk_token))
        special_token_ids = vocab.special_token_ids
        return UnigramModel(
            pieces,
            scores,
            special_token_ids,
            special_ids=sorted({i for i in special_token_ids.values() if i is not None}),
            byte_ids=[pieces.index(piece) for piece in byte_pieces],
            charmap=CharMap() if any(piece.startswith(MARKER) for piece in pieces) else None,
        )
    except Error as error:
        raise Error(f"Invalid Unigram pieces: {error}") from None


class _NormalizerState(NamedTuple):
    tables: CharMapTables
    result: TextArrays
    data: ByteArray  # A read-only view of `result.data`, since kernels take text as read-only.
    no_origins: IntArray  # Empty, so that the normalizer records no source offsets.


@kernel
def _encode_single(
    text: TextArrays,
    normalizer: _NormalizerState,
    split_arguments: Any,
    model: Segmenter,
    buffers: SegmenterBuffers,
    out: PieceBuffers,
) -> int:
    """Normalizes, splits and segments one text. Returns the number of ids, or -1 if the normalized text overflows."""
    tables, result, data, no_origins = normalizer
    if normalize_into(text, tables, result, no_origins) < 0:
        return -1
    words = split_into_buffers(TextArrays(data, result.starts, result.ends), *split_arguments)
    return segment_into(words, model, buffers, out)
