"""Trains a Unigram model (Kudo, 2018): starts from a large seed vocabulary, then alternates EM and pruning."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, FloatArray, IntArray
from tfpipe.core.options import Converted, Options, PathLike, StringsOption, option, options_class
from tfpipe.core.ragged import split_by_size
from tfpipe.core.strings import BLOCK_BYTES, Strings, TokenSpans, as_list
from tfpipe.core.threads import create_progress_bar, map_ordered
from tfpipe.text.normalizing.charmap import MARKER, RULE_NAMES, CharMap
from tfpipe.text.splitting.char_classes import get_word_start_classes, split_by_classes
from tfpipe.text.subwords.tokenizer import SubwordTokenizer, build_subword_vocabulary
from tfpipe.text.subwords.trie import build_trie
from tfpipe.text.unigram import model as unigram_model
from tfpipe.text.unigram.lattice import CHAR_SCALE, MAX_WORD_CHARS, MIN_PROBABILITY, Lattice
from tfpipe.text.unigram.model import BYTE_PIECES, UnigramModel
from tfpipe.text.unigram.script_runs import count_script_runs
from tfpipe.text.unigram.substrings import Substrings, find_substrings
from tfpipe.text.words.counts import WordCounts
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.table import WordTable, build_word_table
from tfpipe.text.words.vocabulary import SPECIAL_ID_NAMES, SPECIAL_TOKENS

_SEEDS_PER_PIECE = 25
_PARTITION_COUNT = 8  # Fixed, so that the summation order does not depend on the number of threads.
# Scores are multiples of this. Their float32 sums are then exact, so SentencePiece, which sums along a whole line,
# breaks ties as tfpipe does word by word.
SCORE_STEP = 2.0**-9


@options_class
class TrainOptions(Options):
    vocab_size: int = option(8000, "The exact number of pieces, including special tokens.", minimum=1)
    method: str = option("unigram", "'words' keeps the most frequent whole words.", choices=("unigram", "words"))
    special_tokens: StringsOption = option(SPECIAL_TOKENS, "The first pieces; they never match text. Repeatable.")
    unk_token: str | None = option(
        None,
        "The special token for unknown text; appended if absent. Default: UNK, or a variant such as <unk>.",
    )
    byte_fallback: bool = option(False, "Add 256 byte pieces, so that no text is unknown.")
    character_coverage: float = option(1.0, "The fraction of the text whose characters all become pieces.")
    max_piece_length: int = option(
        16, "The maximum piece length in characters, including the word-boundary marker.", minimum=1
    )
    shrinking_factor: float = option(0.75, "The fraction of pieces kept in each pruning round.")
    n_sub_iterations: int = option(2, "The number of EM steps in each pruning round.", minimum=1)
    normalization: str = option("nmt_nfkc", "The name of SentencePiece's normalization rule.", choices=RULE_NAMES)
    initial_model: Converted[PathLike | SubwordTokenizer | None, Any] = option(
        None, "A model to start from, or its file. Its normalizer is kept, and its pieces are pruned last."
    )
    show_progress: bool = option(True, "Show a progress bar if training is slow.")

    def validate(self) -> None:
        if not 0 < self.shrinking_factor < 1:
            raise Error(f"shrinking_factor must be above 0 and below 1; got {self.shrinking_factor}.")
        if not 0 < self.character_coverage <= 1:
            raise Error(f"character_coverage must be above 0 and at most 1; got {self.character_coverage}.")
        if self.max_piece_length > MAX_WORD_CHARS:
            raise Error(f"max_piece_length must be at most {MAX_WORD_CHARS}; got {self.max_piece_length}.")
        for token in self.resolved_special_tokens:
            if len(token) < 2 or self.resolved_special_tokens.count(token) > 1:
                raise Error(
                    f"Special tokens must be distinct and have at least two characters; got {quote_text(token)}."
                )

    @property
    def resolved_unk_token(self) -> str:
        candidates = (token for token in self.special_tokens if token.strip("<>[]").lower() == "unk")
        return self.unk_token or next(candidates, "UNK")

    @property
    def resolved_special_tokens(self) -> list[str]:
        if self.resolved_unk_token in self.special_tokens:
            return list(self.special_tokens)
        return [*self.special_tokens, self.resolved_unk_token]

    @cached_property
    def loaded_initial_model(self) -> UnigramModel | None:
        if self.initial_model is None:
            return None
        return getattr(self.initial_model, "model", None) or unigram_model.read_model(self.initial_model)

    def get_charmap(self) -> CharMap:
        """Returns the initial model's normalizer if it has one, and otherwise the one that `normalization` names."""
        model = self.loaded_initial_model
        return (model and model.charmap) or CharMap.from_rule_name(self.normalization)


def count_words(texts: Iterable[str] | Iterable[Strings], charmap: CharMap) -> WordCounts:
    """Counts the normalized words, each with its leading space. An item of `texts` is a str or a block of texts."""
    word_counts = WordCounts()
    for words, _ in map_ordered(lambda block: normalize_and_split(block, charmap), _iter_blocks(texts)):
        word_counts.add(words)
    return word_counts


def normalize_and_split(texts: Strings, charmap: CharMap) -> TokenSpans:
    """Normalizes `texts` with `charmap`, and splits them before each space."""
    return split_by_classes(charmap.apply(texts), get_word_start_classes())


def _iter_blocks(texts: Any) -> Iterator[Strings]:
    """Groups `texts` into blocks of about BLOCK_BYTES."""
    if not (isinstance(texts, Iterable) or hasattr(texts, "__getitem__")):
        raise Error(f"Expected an iterable of texts, got {type(texts).__name__}.")
    pending, size = [], 0
    for text in as_list(texts) if isinstance(texts, str | bytes) else texts:
        if isinstance(text, Strings):
            yield from text.split_into_blocks()
            continue
        if not isinstance(text, str):
            raise Error(f"Expected each training text as str, got {type(text).__name__}.")
        pending.append(text)
        size += len(text) + 1
        if size > BLOCK_BYTES:
            yield Strings.from_texts(pending)
            pending, size = [], 0
    yield Strings.from_texts(pending)


def train_model(word_counts: WordCounts, options: TrainOptions) -> UnigramModel:
    """Trains a model on the result of `count_words`. Special tokens get the first ids, then any byte pieces."""
    if not len(word_counts.words):
        raise Error("There is no text to train on.")
    reserved = options.resolved_special_tokens + BYTE_PIECES * options.byte_fallback
    train = _select_frequent_words if options.method == "words" else _fit_pieces
    pieces, scores = train(word_counts, reserved, options)
    special_tokens = options.resolved_special_tokens
    unk_id = special_tokens.index(options.resolved_unk_token)
    vocab = build_subword_vocabulary(Strings.from_texts(special_tokens), range(len(special_tokens)), unk_id=unk_id)
    special_token_ids = vocab.special_token_ids
    for id_name, token in zip(SPECIAL_ID_NAMES[:3], SPECIAL_TOKENS, strict=False):
        if token in special_tokens:
            special_token_ids[id_name] = special_tokens.index(token)
    return UnigramModel(
        pieces=reserved + [piece.replace(" ", MARKER) for piece in pieces],
        scores=[0.0] * len(reserved) + scores.tolist(),
        special_token_ids=special_token_ids,
        special_ids=list(range(len(special_tokens))),
        byte_ids=list(range(len(special_tokens), len(reserved))),
        charmap=options.get_charmap(),
    )


def _check_vocab_size(options: TrainOptions, reserved: list[str], min_pieces: int, max_pieces: int) -> None:
    """Raises unless `vocab_size`, minus the reserved pieces, is from `min_pieces` to `max_pieces`."""
    min_size, max_size = min_pieces + len(reserved), max_pieces + len(reserved)
    if not min_size <= options.vocab_size <= max_size:
        raise Error(
            f"This corpus cannot yield {options.vocab_size:,} pieces. "
            f"With these options, vocab_size can be from {min_size} to {max_size}."
        )


def _is_unreserved(pieces: Strings, reserved: list[str]) -> BoolArray:
    """Returns whether each of `pieces` is absent from `reserved`, the special tokens and byte pieces."""
    return build_word_table(piece.replace(MARKER, " ") for piece in reserved).find(pieces) < 0


def _select_frequent_words(
    word_counts: WordCounts, reserved: list[str], options: TrainOptions
) -> tuple[Strings, FloatArray]:
    """Returns the most frequent words as pieces, and the logarithms of their relative frequencies."""
    is_unreserved = _is_unreserved(word_counts.words, reserved)
    words, counts = word_counts.words[is_unreserved], word_counts.counts[is_unreserved]
    _check_vocab_size(options, reserved, 1, len(words))
    selected = rank_words(words, counts, limit=options.vocab_size - len(reserved))
    return words[selected], np.log(counts[selected] / word_counts.counts.sum())


def _select_seed_pieces(runs: Strings, counts: IntArray, reserved: list[str], options: TrainOptions) -> Substrings:
    """Returns the seed pieces, with their probabilities in the `counts` field."""
    target_size = options.vocab_size - len(reserved)
    for include_all in (False, True):  # A small corpus may have too few repeated substrings to fill the vocabulary.
        pieces, totals, lengths = find_substrings(runs, counts, options.max_piece_length, include_all=include_all)
        is_unreserved = _is_unreserved(pieces, reserved)
        alphabet = np.flatnonzero(lengths == 1)
        if len(alphabet) <= target_size <= is_unreserved.sum():
            break
    _check_vocab_size(options, reserved, len(alphabet), int(is_unreserved.sum()))
    multi_char = np.flatnonzero(is_unreserved & (lengths > 1))
    coverage = (totals * lengths).astype(np.int64)
    order = rank_words(pieces[multi_char], coverage[multi_char], limit=_SEEDS_PER_PIECE * target_size)
    selected = np.append(alphabet, multi_char[order])
    seeds = Substrings(pieces[selected].compact(), totals[selected] / totals[selected].sum(), lengths[selected])
    if options.loaded_initial_model is None:
        return seeds
    return _add_initial_pieces(seeds, options.loaded_initial_model, reserved, options)


def _get_piece_probabilities(model: UnigramModel | None) -> dict[str, float]:
    """Returns the probability of each piece that can match text, keyed with a space in place of ▁."""
    if model is None:
        return {}
    return {model.pieces[i].replace(MARKER, " "): math.exp(min(0, model.scores[i])) for i in model.text_ids}


def _add_initial_pieces(
    seeds: Substrings, model: UnigramModel, reserved: list[str], options: TrainOptions
) -> Substrings:
    """Adds the pieces of `model` whose characters all occur in `seeds`, and weights its probabilities by 0.99."""
    alphabet = set(seeds.pieces[seeds.lengths == 1])
    initial_probabilities = _get_piece_probabilities(model)
    short_pieces = (piece for piece in initial_probabilities if len(piece) <= options.max_piece_length)
    usable = Strings.from_texts(piece for piece in short_pieces if alphabet.issuperset(piece))
    usable = usable[_is_unreserved(usable, reserved)]
    table = WordTable()
    ids = table.add(Strings.concatenate([seeds.pieces, usable]))
    weights = np.append(0.01 * seeds.counts, [0.99 * initial_probabilities[piece] for piece in usable])
    probabilities = np.bincount(ids, weights)
    return Substrings(table.words, probabilities, np.array(list(map(len, table.words))))


def _fit_pieces(word_counts: WordCounts, reserved: list[str], options: TrainOptions) -> tuple[Strings, FloatArray]:
    """Alternates EM and pruning down to `vocab_size`. Returns the pieces and their scores, highest first."""
    runs, run_counts = count_script_runs(word_counts, options.character_coverage)
    pieces, probabilities, lengths = _select_seed_pieces(runs, run_counts, reserved, options)
    target_size = options.vocab_size - len(reserved)
    is_inherited = build_word_table(_get_piece_probabilities(options.loaded_initial_model)).find(pieces) >= 0
    # Single characters are never pruned, and the initial model's pieces are pruned last.
    priority = np.where(lengths == 1, 2, is_inherited)
    trie = build_trie(pieces, np.arange(len(pieces)))
    parts = split_by_size(runs.sizes, runs.nbytes // _PARTITION_COUNT + 1)
    lattices = list(map_ordered(lambda rows: Lattice.build(runs[rows], trie), parts))
    counts = [run_counts[rows].astype(np.float64) for rows in parts]
    alternatives = Lattice.build(pieces, trie, whole_words=False)  # Each piece's other segmentations.
    scales = CHAR_SCALE**lengths
    active = np.arange(len(pieces))  # A piece's id in the lattices is its index in this array.

    def compute_weights() -> FloatArray:
        return np.maximum(probabilities, MIN_PROBABILITY) * scales[active]

    def run_e_step(weights: FloatArray) -> FloatArray:
        results = map_ordered(lambda i: lattices[i].compute_expected_counts(weights, counts[i])[0], range(len(parts)))
        return reduce(np.add, results)

    with create_progress_bar("Pruning", len(pieces) - target_size, "pieces", show=options.show_progress) as bar:
        while True:
            for _ in range(options.n_sub_iterations):
                expected_counts = run_e_step(compute_weights())
                probabilities = expected_counts / expected_counts.sum()
            if len(active) == target_size:
                break
            # A piece's loss is the drop in log likelihood if its other segmentations replaced all its occurrences.
            weights = compute_weights()
            alternative_weights = alternatives.compute_expected_counts(weights, np.zeros(len(pieces)))[1][active]
            with np.errstate(divide="ignore", invalid="ignore"):
                loss = expected_counts * np.logaddexp(0, np.log(weights) - np.log(alternative_weights))
            used_count = int(((expected_counts >= 0.5) | (priority[active] > 0)).sum())
            keep_count = max(target_size, int(used_count * options.shrinking_factor))
            kept_indices = np.sort(np.lexsort((-loss, -priority[active]))[:keep_count])
            new_ids = np.full(len(active), -1, np.int32)
            new_ids[kept_indices] = np.arange(len(kept_indices))
            list(map_ordered(partial(Lattice.renumber_pieces, new_ids=new_ids), [*lattices, alternatives]))
            bar.update(len(active) - len(kept_indices))
            active, probabilities = active[kept_indices], probabilities[kept_indices]

    scores = np.round(np.log(np.maximum(expected_counts, 0.5) / expected_counts.sum()) / SCORE_STEP)
    order = rank_words(pieces[active], (scores - scores.min()).astype(np.int64), min_count=0)
    return pieces[active][order], scores[order] * SCORE_STEP
