"""`target="masked"`: masked language modeling."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.core.errors import Error, check_choice
from tfpipe.core.kernels import BoolArray
from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import TEXT_VOCABULARY
from tfpipe.targets import sampling
from tfpipe.targets.base import RANDOM_KEY, WEIGHT_SCALE, DocumentChunk, RowLayout, Target
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.padding import pad_rows
from tfpipe.targets.rows import MaskSpec

_SELECTION_STREAM, _ACTION_STREAM, _REPLACEMENT_STREAM = range(3)  # Independent streams of random numbers.


@dataclass(frozen=True)
class Masked(Target):
    """The target for masked language modeling (`"masked"`).

    If 7 is selected, the text [7, 8] gives the input [START, MASK, 8, END], the target [START, 7, 8, END] and the
    weights [0, 1, 0, 0]. Special tokens are never selected. The dataset's vocabulary must have a MASK token.

    Args:
        rate: The fraction of each row's tokens to select for prediction. The count is rounded, and is at least 1.
        mask_share: The fraction of the selected tokens that are replaced with MASK.
        random_share: The fraction of the selected tokens that are replaced with a random token. The remainder are
            unchanged.
        whole_words: If True, the subwords of a word are selected together.
        weights: The relative sampling weight of each vocabulary id, such as the result of `domain_weights`. None
            samples uniformly.

    Raises:
        Error: `rate` is not in (0, 1], `mask_share` or `random_share` is not in [0, 1], their sum exceeds 1, or
            `whole_words` is not a bool. `input_fn` also raises it if there is no MASK token, or if `weights` is not one
            finite positive number for each id.
    """

    rate: float = 0.15
    mask_share: float = 0.8
    random_share: float = 0.1
    whole_words: bool = False
    weights: ArrayLike | None = None

    name = "masked"
    extra_features = ("mask_positions",)
    output_vocabulary = TEXT_VOCABULARY
    pair_modes = ("joined",)
    packing = "continued"

    def __post_init__(self) -> None:
        check_choice("whole_words", self.whole_words, (True, False))
        for name in ("rate", "mask_share", "random_share"):
            value = getattr(self, name)
            if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
                raise Error(f"{name} must be a number from 0 to 1; got {value!r}.")
        if not self.rate:
            raise Error("rate must be above 0.")
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise Error(f"mask_share={self.mask_share} and random_share={self.random_share} add up to more than 1.")

    def resolve_options(self, datasets: Sequence[StoredDataset]) -> Self:
        dataset = datasets[0]
        if dataset.vocab.mask_id is None:
            raise Error(f'target="masked" needs a MASK token, and {dataset.name} has none. Build it with --mask_token.')
        if self.weights is None:
            return self
        weights, vocab_size = np.asarray(self.weights), dataset.manifest.vocabularies[TEXT_VOCABULARY].size
        if weights.dtype.kind not in "iuf" or weights.shape != (vocab_size,):
            raise Error(
                f"weights must be {vocab_size:,} numbers, one for each id of {dataset.name}; got {weights.dtype} of "
                f"shape {list(weights.shape)}."
            )
        is_invalid = ~(np.isfinite(weights) & (weights > 0))
        if is_invalid.any():
            token_id = is_invalid.argmax()
            raise Error(f"weights must be finite and above 0; that of id {token_id} is {weights[token_id]}.")
        return self._replace_options(weights=np.maximum(weights / weights.max(), 1e-30).astype(np.float32))

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        return {RANDOM_KEY: chunk.random_keys, "weights": MaskSpec(tf.float32)}

    def transform_batch(
        self, tensors: Mapping[str, Any], requested_features: Collection[str], dataset: StoredDataset
    ) -> Mapping[str, Any]:
        ids, keys, is_regular = tensors["input_data"], tensors[RANDOM_KEY], _get_regular_token_mask(dataset)
        is_selected = self._select_tokens(ids, keys, tf.gather(is_regular, ids) & (tensors["weights"] > 0), dataset)
        indexes = tf.cast(tf.where(is_selected), tf.int32)
        rows, columns = tf.unstack(indexes, 2, axis=1)
        original_ids, keys = tf.gather_nd(ids, indexes), tf.gather(keys, rows)

        mask_action = sampling.sample_uniform(keys, columns, _ACTION_STREAM)
        regular_ids = np.flatnonzero(is_regular).astype(np.int32)
        random_bits = tf.cast(sampling.generate_random_bits(keys, columns, _REPLACEMENT_STREAM), tf.int64)
        random_ids = tf.gather(regular_ids, random_bits % max(1, len(regular_ids)))
        new_ids = tf.where(mask_action < self.mask_share + self.random_share, random_ids, original_ids)
        new_ids = tf.where(mask_action < self.mask_share, dataset.vocab.mask_id, new_ids)
        masked_ids = tf.ensure_shape(tf.tensor_scatter_nd_update(ids, indexes, new_ids), ids.shape)
        batch = {**tensors, "input_data": masked_ids}
        if "mask_positions" not in requested_features:
            return batch | {"target": ids, "weights": tf.ensure_shape(tf.cast(is_selected, tf.float32), ids.shape)}

        row_splits = tf.searchsorted(rows, tf.range(tf.shape(ids)[0] + 1))
        max_selections = self._compute_max_selections(ids.shape[1] or tf.shape(ids)[1])
        shape = tf.stack([tf.shape(ids)[0], max_selections])
        selected = {"mask_positions": columns, "target": original_ids}
        selected["weights"] = tf.ones_like(original_ids, tf.float32)
        if WEIGHT_SCALE in tensors and tensors[WEIGHT_SCALE].shape.rank == 2:  # Packed rows have one for each token.
            selected[WEIGHT_SCALE] = tf.gather_nd(tensors[WEIGHT_SCALE], indexes)
        for name, values in selected.items():
            batch[name] = pad_rows(values, row_splits, shape, tf.zeros([], values.dtype))
            batch[name].set_shape([ids.shape[0], max_selections if ids.shape[1] else None])
        return batch

    def _select_tokens(self, ids: Tensor, keys: Tensor, is_token: Tensor, dataset: StoredDataset) -> Tensor:
        """Returns a boolean matrix that is True at the tokens to predict, all of which are among `is_token`."""
        token_counts = tf.reduce_sum(tf.cast(is_token, tf.int32), 1)
        counts = tf.minimum(self._compute_selection_counts(token_counts), token_counts)
        noise = sampling.sample_uniform(keys[:, None], tf.range(tf.shape(ids)[1]), _SELECTION_STREAM)
        weights = None if self.weights is None else tf.gather(self.weights, ids)
        tokenizer = dataset.encoder.subword_tokenizer
        if self.whole_words and tokenizer is not None:
            starts_word = tf.gather(tokenizer.get_word_start_mask(), ids)
            return sampling.sample_words(noise, weights, is_token, starts_word, counts)
        return sampling.sample_tokens(noise, weights, is_token, counts)

    def _compute_selection_counts(self, token_counts: Tensor) -> Tensor:
        return tf.maximum(tf.cast(tf.round(tf.cast(token_counts, tf.float64) * float(self.rate)), tf.int32), 1)

    def _compute_max_selections(self, sequence_length: Any) -> Any:
        """Returns the maximum number of selected tokens in a row. `sequence_length` is an int or a tensor."""
        margin = sampling.MAX_WORD_PIECES - 1 if self.whole_words else 0
        if isinstance(sequence_length, int):
            return min(sequence_length, max(1, round(float(self.rate) * sequence_length)) + margin)
        return tf.minimum(sequence_length, self._compute_selection_counts(sequence_length) + margin)


def _get_regular_token_mask(dataset: StoredDataset) -> BoolArray:
    """Returns a mask over the vocabulary that is False at the special tokens."""
    is_regular = np.ones(len(dataset.vocab), bool)
    is_regular[[token_id for token_id in dataset.vocab.special_token_ids.values() if token_id is not None]] = False
    if (tokenizer := dataset.encoder.subword_tokenizer) is not None:
        is_regular[tokenizer.special_ids] = False
    return is_regular
