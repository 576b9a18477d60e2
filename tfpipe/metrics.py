"""Keras metrics that ignore padding, and the scores of a table of predictions."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from tfpipe.core.errors import Error, check_choice
from tfpipe.core.tensors import Tensor
from tfpipe.targets.entities import OUTSIDE, TagScheme
from tfpipe.training.scores import score_predictions

__all__ = ["EntityF1", "Perplexity", "TokenAccuracy", "score_predictions"]

_LOGITS, _UNDETECTED, _PROBABILITIES = -1, 0, 1


class _TokenMean(keras.metrics.Metric):
    """The weighted mean of a per-token value.

    It sums over the whole split, because a mean of batch means would overweight the tokens of small batches.
    """

    def __init__(self, name: str, padded: bool, dtype: str | keras.DTypePolicy | None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.padded = padded
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if sample_weight is None and self.padded:
            metric_name = type(self).__name__
            raise Error(
                f"{metric_name} received no sample weights, so it would count padding. Pass it to compile as "
                "weighted_metrics=, not as metrics=. For batches without padding, such as stream_fn's, "
                f"use {metric_name}(padded=False)."
            )
        scores, ids = ops.cast(y_pred, self.dtype), ops.convert_to_tensor(y_true)
        if scores.shape[-1] == 1:
            raise Error(f"{type(self).__name__} needs a score for each class. For one output, use BinaryAccuracy.")
        if len(ids.shape) == len(scores.shape):  # One-hot labels, or ids with a trailing axis of size 1.
            ids = ids[..., 0] if ids.shape[-1] == 1 else ops.argmax(ids, -1)
        ones = ops.ones_like(ids, self.dtype)
        weights = ones if sample_weight is None else ops.cast(sample_weight, self.dtype)
        if len(weights.shape) < len(ones.shape):  # One weight per row.
            weights = ones * weights[..., None]
        values = self._compute_token_values(ops.cast(ids, "int32"), scores, weights != 0)
        self.total.assign_add(ops.sum(ops.where(weights != 0, values * weights, 0)))  # Padding may be NaN.
        self.count.assign_add(ops.sum(weights))

    def _compute_token_values(self, ids: Tensor, scores: Tensor, token_mask: Tensor) -> Tensor:
        """Returns the value to average for each token. `token_mask` is False where the weight is 0."""
        raise NotImplementedError

    def reset_state(self) -> None:
        """Resets only `total` and `count`. Keras's implementation would also zero a subclass's variables."""
        for variable in (self.total, self.count):
            variable.assign(ops.zeros((), self.dtype))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"padded": self.padded}


@keras.saving.register_keras_serializable("tfpipe")
class Perplexity(_TokenMean):
    """A Keras metric that computes the exponential of the weighted mean cross-entropy per token.

    Pass it to `compile` in `weighted_metrics`. It accumulates over all batches and ignores tokens of weight 0, so the
    result does not depend on the batch size or the padding.

    Args:
        name: The name of the metric in logs.
        from_logits: Pass True if the model outputs logits, and False if it outputs probabilities. With None, this is
            detected from the first batch that has a nonzero weight, and kept for all later epochs and evaluations.
        padded: If True, sample weights are required, so that padding is never counted. Pass False for batches without
            weights, such as those of `stream_fn`.
        dtype: The dtype of the computation. None uses the Keras default.

    Raises:
        Error: `from_logits` is not None, True or False. An update also raises it if `padded` is True and there are no
            sample weights, or if the model has only one output unit.
    """

    def __init__(
        self,
        name: str = "perplexity",
        *,
        from_logits: bool | None = None,
        padded: bool = True,
        dtype: str | keras.DTypePolicy | None = None,
    ) -> None:
        super().__init__(name, padded, dtype)
        check_choice("from_logits", from_logits, (None, True, False))
        self.from_logits = from_logits
        if from_logits is None:
            self._score_type = self.add_variable((), "zeros", name="detected_score_type")
        self._direction = "down"  # For EarlyStopping and ModelCheckpoint.

    def _compute_token_values(self, ids: Tensor, scores: Tensor, token_mask: Tensor) -> Tensor:
        label_scores = ops.take_along_axis(scores, ids[..., None], -1)[..., 0]
        if self.from_logits is None:
            are_probabilities = self._detect_score_type(scores, token_mask) > _UNDETECTED
            return ops.where(are_probabilities, -ops.log(label_scores), ops.logsumexp(scores, -1) - label_scores)
        return ops.logsumexp(scores, -1) - label_scores if self.from_logits else -ops.log(label_scores)

    def _detect_score_type(self, scores: Tensor, token_mask: Tensor) -> Tensor:
        """Returns `_LOGITS` or `_PROBABILITIES`, as detected from the first batch that has a nonzero weight.

        Only the sign is meaningful, because a distribution strategy divides a restored value among the replicas.
        """
        # One token's logits may be positive with a sum of 1, but not a batch's. The margin is for half precision.
        is_distribution = ops.logical_and(ops.min(scores, -1) >= 0, ops.abs(ops.sum(scores, -1) - 1) < 0.01)
        are_probabilities = ops.all(ops.where(token_mask, is_distribution, True))
        batch_type = ops.cast(ops.where(are_probabilities, _PROBABILITIES, _LOGITS), self.dtype)
        is_first_batch = ops.logical_and(ops.equal(self._score_type.value, _UNDETECTED), ops.any(token_mask))
        score_type = ops.where(is_first_batch, batch_type, self._score_type.value)
        self._score_type.assign(score_type)
        return score_type

    def result(self) -> Tensor:
        return ops.exp(super().result())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"from_logits": self.from_logits}


@keras.saving.register_keras_serializable("tfpipe")
class TokenAccuracy(_TokenMean):
    """A Keras metric that computes the weighted fraction of tokens, tags or labels whose top prediction is correct.

    Pass it to `compile` in `weighted_metrics`. It accumulates over all batches and ignores tokens of weight 0, so the
    result does not depend on the batch size or the padding.

    Args:
        name: The name of the metric in logs.
        padded: If True, sample weights are required, so that padding is never counted. Pass False for batches without
            weights, such as those of `stream_fn`.
        dtype: The dtype of the computation. None uses the Keras default.

    Raises:
        Error: An update raises it if `padded` is True and there are no sample weights, or if the model has only one
            output unit.
    """

    def __init__(
        self, name: str = "token_accuracy", *, padded: bool = True, dtype: str | keras.DTypePolicy | None = None
    ) -> None:
        super().__init__(name, padded, dtype)
        self._direction = "up"

    def _compute_token_values(self, ids: Tensor, scores: Tensor, token_mask: Tensor) -> Tensor:
        return ops.cast(ops.equal(ops.cast(ops.argmax(scores, -1), "int32"), ids), self.dtype)


@keras.saving.register_keras_serializable("tfpipe")
class EntityF1(keras.metrics.Metric):
    """A Keras metric that computes the F1 score of entities for `target="tags"`, as seqeval does.

    An entity is correct if its first word, last word and type are. Unlike `TokenAccuracy`, it is 0 for a model that
    predicts O everywhere, so it suits early stopping. Pass it to `compile` in `weighted_metrics`. Tokens of weight 0
    are skipped, and the others count once.

    Args:
        tags: The names of the tags by id, which is `data.tags`.
        name: The name of the metric in logs.
        dtype: The dtype of the counts. None uses the Keras default.

    Raises:
        Error: `tags` is None. An update also raises it if there are no sample weights, or if the model does not have a
            score for each tag.
    """

    def __init__(
        self, tags: Iterable[str] | None, name: str = "entity_f1", *, dtype: str | keras.DTypePolicy | None = None
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        if tags is None:
            raise Error("EntityF1 needs the names of the tags. data.tags is None for a dataset without tags.")
        self.tags = list(tags)
        self._scheme, self._direction = TagScheme(self.tags), "up"
        self.correct_count = self.add_variable((), "zeros", name="correct_count")
        self.entity_count = self.add_variable((), "zeros", name="entity_count")  # Predicted and expected ones.

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if sample_weight is None:
            raise Error(
                "EntityF1 received no sample weights. Pass it to compile as weighted_metrics=, not as metrics=."
            )
        if len(y_pred.shape) != 3 or y_pred.shape[-1] != len(self.tags):
            raise Error(
                f"EntityF1 expects scores of shape [batch, tokens, {len(self.tags)}]; got {list(y_pred.shape)}."
            )
        # Moves the tagged tokens to the front of their rows, so that a word's neighbors are adjacent.
        is_tagged = ops.not_equal(ops.convert_to_tensor(sample_weight), 0)
        positions = ops.cumsum(ops.ones_like(is_tagged, "int32"), 1, dtype="int32")
        order = ops.argsort(ops.where(is_tagged, positions, positions + positions[:, -1:]), 1)
        is_tagged = ops.take_along_axis(is_tagged, order, 1)
        (types, starts, ends), (predicted_types, predicted_starts, predicted_ends) = (
            self._find_boundaries(ops.take_along_axis(ops.cast(tag_ids, "int32"), order, 1), is_tagged)
            for tag_ids in (y_true, ops.argmax(y_pred, -1))
        )
        differs = (types != predicted_types) | (starts != predicted_starts) | (ends != predicted_ends)
        # The tokens after the nth start share the segment n. Only the tokens of entities can make it wrong.
        segments = ops.cumsum(ops.cast(ops.reshape(starts, [-1]), "int32"), dtype="int32")
        errors = ops.cast(ops.reshape(differs & (types != OUTSIDE), [-1]), "int32")
        wrong_count = self._count(ops.segment_sum(errors, segments, ops.shape(segments)[0] + 1) > 0)
        self.correct_count.assign_add(self._count(starts) - wrong_count)
        self.entity_count.assign_add(self._count(starts) + self._count(predicted_starts))

    def _find_boundaries(self, tag_ids: Tensor, is_tagged: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each token's entity type, and whether an entity starts and ends there. See `TagScheme`."""
        scheme = self._scheme
        types, is_open, is_continuation = (
            ops.take(table.astype("int32"), tag_ids) for table in (scheme.types, scheme.is_open, scheme.is_continuation)
        )
        types = ops.where(is_tagged, types, OUTSIDE)
        is_joined = is_open[:, :-1] * is_continuation[:, 1:] * ops.cast(types[:, :-1] == types[:, 1:], "int32")
        starts, ends = ((types != OUTSIDE) & (ops.pad(is_joined, [(0, 0), x]) == 0) for x in ((1, 0), (0, 1)))
        return types, starts, ends

    def _count(self, mask: Tensor) -> Tensor:
        return ops.sum(ops.cast(mask, self.dtype))

    def result(self) -> Tensor:
        return ops.divide_no_nan(2 * self.correct_count, self.entity_count)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"tags": self.tags}
