"""Converts parsed documents to features, for both training and inference."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.manifest import compute_fingerprint
from tfpipe.storage.schema import BOUNDARY_EDIT, ITEM_LENGTHS, KEYWORDS, PAIR, ROW, TARGET, TOKENS, WINDOW, SchemaField
from tfpipe.targets import TARGET_CLASSES, is_custom_target
from tfpipe.targets.base import WEIGHT_SCALE, DocumentChunk, EnclosingIds, RowLayout, Target
from tfpipe.targets.edits import edit_text_lists, restore_separate_texts, strip_special_tokens
from tfpipe.targets.features import SelectedFeatures, get_mask_feature, list_group_features
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import INPUT_GROUP, PAIR_GROUP, ColumnSpec, MaskSpec, SequenceGroup, UnpaddedRows, to_multi_hot


@dataclass(frozen=True, kw_only=True)
class FeatureConverter:
    """Converts parsed chunks to unpadded rows, and padded or packed tensors to a `tf.data` element."""

    target: Target
    layout: RowLayout
    selection: SelectedFeatures
    has_default_selection: bool  # Whether `features=` was omitted.
    truncate: bool = False
    pads_to_limits: bool = True  # If False, `layout.length_limits` only truncates, to the model's maximum length.
    keyword_format: str | None = None
    keyword_count: int = 0
    dataset: StoredDataset | None = None  # For the labels. None at inference.
    weight_fields: tuple[SchemaField, ...] = ()  # The stored fields whose product multiplies the sample weights.
    input_fields: tuple[SchemaField, ...] = ()  # The selected numeric and categorical features.

    def to_json(self) -> dict[str, Any]:
        """Returns the state that inference needs, which excludes the options that affect only the labels."""
        values: dict[str, Any] = {
            "target": None if is_custom_target(self.target) else self.target.name,  # The layer saves a subclass itself.
            "form": self.layout.to_json(),
            "selection": self.selection.to_json(),
            "is_default": self.has_default_selection,
            "truncate": self.truncate,
            "pads_to_widths": self.pads_to_limits,
            "keyword_format": self.keyword_format,
            "keyword_count": self.keyword_count,
        }
        if self.target.feature_options and not is_custom_target(self.target):
            values["target_options"] = self._get_feature_options()
        if self.input_fields:
            values["input_fields"] = [field.to_json() for field in self.input_fields]
        return values

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            target=TARGET_CLASSES[values["target"]](**values.get("target_options", {})),
            layout=RowLayout.from_json(values["form"]),
            selection=SelectedFeatures.from_json(values["selection"]),
            has_default_selection=values["is_default"],
            truncate=values["truncate"],
            pads_to_limits=values["pads_to_widths"],
            keyword_format=values["keyword_format"],
            keyword_count=values["keyword_count"],
            input_fields=tuple(map(SchemaField.from_json, values.get("input_fields", ()))),
        )

    @property
    def config(self) -> dict[str, Any]:
        """The resolved options as JSON values, by which a checkpoint identifies its run."""
        options = {name: _summarize_option(value) for name, value in self.target.get_options().items()}
        return {
            "target": {"name": self.target.name, **options},
            "num_steps": list(self.fixed_lengths.values()),
            "truncate": bool(self.truncate),
            "features": {binding.name: binding.feature for binding in self.selection.bindings},
        }

    def for_inputs(self, *, has_keywords: bool, has_pairs: bool) -> Self:
        """Validates the inputs of an inference call, and omits the default features whose inputs it lacks."""
        features, layout = self.selection.features, self.layout
        omitted: set[str] = set()
        selects_pairs = not (layout.separate_pair and features.isdisjoint(list_group_features([PAIR_GROUP])))
        if has_pairs and not layout.has_pair:
            raise Error("pairs= needs a dataset built with --pair_field.")
        if has_pairs and not selects_pairs:
            raise Error("pairs= has no effect, since features= does not ask for pair_input.")
        if layout.has_pair and selects_pairs and not has_pairs:
            if not (layout.separate_pair and self.has_default_selection):
                raise Error("This dataset's documents have two input texts. Pass the second ones as pairs=.")
            omitted.update(list_group_features(self.special_token_counts.keys() - {INPUT_GROUP}))
        if has_keywords and not self.has_default_selection and "key_words" not in features:
            raise Error("keywords= has no effect, since features= does not ask for key_words.")
        if "key_words" in features and not has_keywords:
            if not self.has_default_selection:
                raise Error("features= asks for key_words. Pass each text's keywords as keywords=.")
            omitted.add("key_words")
        if not omitted:
            return self
        bindings = tuple(binding for binding in self.selection.bindings if binding.feature not in omitted)
        return dataclasses.replace(self, selection=SelectedFeatures(bindings))

    def with_length_limits(self, length_limits: Mapping[str, int]) -> Self:
        return dataclasses.replace(self, layout=dataclasses.replace(self.layout, length_limits=length_limits))

    def without_label_options(self) -> Self:
        """Returns a hashable converter that gives the same features. The target must be a built-in one."""
        return dataclasses.replace(self, target=type(self.target)(**self._get_feature_options()))

    def _get_feature_options(self) -> dict[str, Any]:
        return {name: getattr(self.target, name) for name in self.target.feature_options}

    @property
    def fixed_lengths(self) -> Mapping[str, int]:
        """The sequence length of each group. Empty if it varies between batches."""
        return self.layout.length_limits if self.pads_to_limits else {}

    @property
    def special_token_counts(self) -> dict[str, int]:
        """The length of each group when all texts are empty."""
        return self.target.count_special_tokens(self.layout)

    @property
    def rows_per_document(self) -> dict[str, int]:
        """The number of rows that one document has in each group."""
        return {group: self.target.get_rows_per_document(group) for group in self.special_token_counts}

    @property
    def text_fields(self) -> list[SchemaField]:
        """The text fields that the rows consist of."""
        return self.target.get_text_fields(self.layout)

    @property
    def measured_fields(self) -> list[SchemaField]:
        """The fields that `Target.measure_texts` reads."""
        return [*self.text_fields, *self.target.get_extra_length_fields()]

    @property
    def length_fields(self) -> list[SchemaField]:
        """The stored fields that determine the length of a row."""
        edit_fields = [TARGET, BOUNDARY_EDIT] if self._restores_texts else []
        return list(dict.fromkeys([*self.measured_fields, *edit_fields]))

    @property
    def fields(self) -> list[SchemaField]:
        """All fields that must be parsed."""
        row_fields = [field for field in (ROW, WINDOW) if field.name in self.selection.features]
        label_fields = self.target.get_label_fields(self.layout)
        return list(dict.fromkeys([*self.inference_fields, *label_fields, *row_fields, *self.weight_fields]))

    @property
    def inference_fields(self) -> list[SchemaField]:
        """The fields that the features of inference are made from."""
        keyword_fields = [KEYWORDS] if "key_words" in self.selection.features else []
        return [*self.length_fields, *keyword_fields, *self.input_fields]

    @property
    def uses_stored_lengths(self) -> bool:
        """Whether `measure_texts` always returns the lengths of the texts as they are stored."""
        return not (self._restores_texts or self._duplicate_ids or self.target.get_extra_length_fields())

    @property
    def has_one_length_per_document(self) -> bool:
        """Whether each group has one row for a document, whose length is that of `compute_lengths` up to the limit.

        A truncated chat can be shorter than the limit, and a list's text of one epoch shorter than its longest.
        """
        selects_texts = self.target.uses_epoch and bool(self.target.get_extra_length_fields())
        return max(self.rows_per_document.values()) == 1 and not (self.layout.truncates_chats or selects_texts)

    @property
    def continues_prompts(self) -> bool:
        """Whether an inference text is a prompt whose final whitespace belongs to the token that follows it."""
        return self.layout.joins_whitespace and self.target.is_causal

    @property
    def _restores_texts(self) -> bool:
        """Whether prompts and targets were tokenized as one text, but the target needs their separate ids."""
        return self.layout.is_joined and not self.target.is_causal

    @property
    def _duplicate_ids(self) -> EnclosingIds:
        """The special tokens around each text that the text may also begin or end with."""
        allowed_ids = self.layout.allowed_ids
        return {
            field: (first_id if first_id in allowed_ids else None, last_id if last_id in allowed_ids else None)
            for field, (first_id, last_id) in self.target.get_enclosing_ids(self.layout).items()
            if first_id in allowed_ids or last_id in allowed_ids
        }

    def _edit_texts(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the parsed fields with each text as the target needs it."""
        fields = dict(fields)
        if self._restores_texts and BOUNDARY_EDIT.name in fields:  # Inference texts are tokenized separately.
            fields[TOKENS.name], fields[TARGET.name] = restore_separate_texts(
                fields[TOKENS.name], fields[TARGET.name], fields[BOUNDARY_EDIT.name]
            )
        for field, (first_id, last_id) in self._duplicate_ids.items():
            strip = partial(
                strip_special_tokens, first_id=first_id, last_id=last_id, whitespace_ids=self.layout.whitespace_ids
            )
            if field in ITEM_LENGTHS and (name := ITEM_LENGTHS[field].name) in fields:
                fields[field.name], fields[name] = edit_text_lists(fields[field.name], fields[name], strip)
            else:
                fields[field.name] = strip(fields[field.name])
        return fields

    def get_vocabulary_size(self, name: str) -> int:
        return 0 if self.dataset is None else self.dataset.manifest.vocabularies[name].size

    def measure_texts(self, fields: Mapping[str, Any]) -> dict[str, Tensor]:
        """Returns the length of each text as the target uses it, by field name, from the parsed `length_fields`."""
        return self.target.measure_texts(self._edit_texts(fields), self.layout)

    def compute_lengths(self, text_lengths: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the length before truncation of each document's longest row, by group."""
        return self.target.compute_lengths(text_lengths, self.layout)

    def check_lengths(self, text_lengths: Mapping[str, IntArray], counts: IntArray, subject: str) -> None:
        """Raises if a document is too long and `truncate` is False. `counts[i]` documents have the ith lengths."""
        limits, max_length = self.layout.length_limits, self.layout.max_length
        if self.truncate or not (limits or max_length):
            return
        lengths = self.compute_lengths(text_lengths)
        is_too_long = np.any([lengths[group] > limits.get(group, max_length) for group in lengths], axis=0)
        if not is_too_long.any():
            return
        longest = [int(lengths[group].max()) for group in lengths]
        documents = f"{counts[is_too_long].sum():,} of the {counts.sum():,} {subject}"
        can_window = not self.layout.is_chat and set(self.text_fields) <= {TOKENS, PAIR} and not self.layout.has_windows
        window_hint = " To keep all of a long text, build with --window." if can_window else ""
        if not limits:
            raise Error(
                f"{documents} exceed the model's maximum length of {max_length:,} tokens; the longest needs "
                f"{max(longest):,}. Pass truncate=True to truncate them.{window_hint}"
            )
        hint = f"num_steps={_format_lengths(longest)} to fit all, num_steps=None to pad each batch to its longest, or "
        if max_length and max(longest) > max_length:
            hint = ""
        raise Error(
            f"{documents} do not fit num_steps={_format_lengths(limits.values())}. "
            f"Pass {hint}truncate=True to truncate them.{window_hint}"
        )

    def check_truncation(self, minimum_length: int, subject: str) -> None:
        """Raises if the role headers of a chat, which need `minimum_length` tokens, exceed the length limit."""
        limit = self.layout.length_limits.get(INPUT_GROUP)
        if self.layout.truncates_chats and self.target.is_causal and limit is not None and minimum_length > limit:
            raise Error(
                f"{subject} cannot be truncated to {limit:,} tokens: the role headers of its system message and last "
                f"exchange need {minimum_length:,}. Pass at least that num_steps, or build with --max_tokens."
            )

    def make_rows(self, chunk: DocumentChunk) -> UnpaddedRows:
        """Returns the selected features of `chunk` and, except at inference, its labels and weights."""
        chunk = dataclasses.replace(chunk, fields=self._edit_texts(chunk.fields))
        rows = self.target.make_rows(chunk, self.layout)
        required_names = self.selection.features | {"input_data"}
        input_group = rows.groups[INPUT_GROUP]
        input_group.columns.setdefault("type_ids", MaskSpec(tf.int32, input_group.lengths))
        if self.dataset is not None:
            labels, outputs = self.target.make_labels(chunk, self.layout, self.dataset), self.target.get_outputs()
            required_names |= {*labels, *outputs, *outputs.values()}
            for name, value in labels.items():
                (input_group.columns if isinstance(value, ColumnSpec) else rows.per_row)[name] = value
        groups = {}
        for name, group in rows.groups.items():
            columns = group.columns | {get_mask_feature(name): MaskSpec(tf.bool)}
            columns = {key: column for key, column in columns.items() if key in required_names}
            groups[name] = SequenceGroup(group.lengths, columns)
        per_row = {name: tensor for name, tensor in rows.per_row.items() if name in required_names}
        return UnpaddedRows(groups, per_row | self._make_document_tensors(chunk))

    def _make_document_tensors(self, chunk: DocumentChunk) -> dict[str, Any]:
        """Returns the tensors that do not depend on the target, with an entry for each row of the input group."""
        features, tensors = self.selection.features, {field.name: chunk[field] for field in self.input_fields}
        if "key_words" in features:
            tensors["key_words"] = self._format_keywords(chunk[KEYWORDS])
        if "row" in features:
            tensors["row"] = tf.where(chunk.is_real, chunk[ROW], tf.constant(-1, tf.int64))
        if "window" in features:
            tensors["window"] = tf.cast(chunk[WINDOW], tf.int32)
        if "source" in features and chunk.dataset_index is not None:  # The packer adds it to packed rows.
            tensors["source"] = chunk.dataset_index
        if self.weight_fields:
            tensors[WEIGHT_SCALE] = tf.reduce_prod([chunk[field] for field in self.weight_fields], 0)
        repeat_count = self.target.get_rows_per_document(INPUT_GROUP)
        if repeat_count == 1:
            return tensors
        document_indexes = tf.range(tf.size(chunk.is_real) * repeat_count) // repeat_count
        return {name: tf.gather(tensor, document_indexes) for name, tensor in tensors.items()}

    def make_element(self, tensors: Mapping[str, Any]) -> Any:
        """Returns `(features, labels, weights)`, or the features alone, from padded or packed tensors."""
        if self.dataset is not None:
            tensors = self.target.transform_batch(tensors, self.selection.features, self.dataset)
        features = self.select_features(tensors)
        outputs = {name: weights_name for name, weights_name in self.target.get_outputs().items() if name in tensors}
        if not outputs:
            return (features,) if isinstance(features, tuple) else features  # Keras reads a bare tuple as (x, y).
        labels = {name: tensors[name] for name in outputs}
        weights = {name: _scale_weights(tensors[key], tensors.get(WEIGHT_SCALE)) for name, key in outputs.items()}
        if len(outputs) == 1:
            return features, *labels.values(), *weights.values()
        return features, labels, weights

    def select_features(self, tensors: Mapping[str, Any]) -> Any:
        """Returns the selected features, in the structure that the model takes."""
        if "positions" in self.selection.features and "positions" not in tensors:  # Packed rows have their own.
            ids = tensors["input_data"]
            # Positions continue through the padding, which generation fills with tokens.
            tensors = {**tensors, "positions": tf.zeros_like(ids) + tf.range(ids.shape[1] or tf.shape(ids)[1])}
        return self.selection.select(tensors)

    def _format_keywords(self, ids: Any) -> Any:
        if self.keyword_format == "ragged":
            return ids.with_row_splits_dtype(tf.int64)
        return to_multi_hot(ids, self.keyword_count)


def _scale_weights(weights: Tensor, scale: Tensor | None) -> Tensor:
    """Multiplies `weights` by `scale`, which has a value for each row or for each weight."""
    if scale is None:
        return weights
    if scale.shape.rank < weights.shape.rank:
        scale = scale[:, None]
    return tf.ensure_shape(weights * scale, weights.shape)


def _summarize_option(option: Any) -> Any:
    """Returns `option` as a JSON scalar: a fingerprint, if it is a mapping or an array."""
    if isinstance(option, Mapping | np.ndarray):
        return compute_fingerprint(list(option.values()) if isinstance(option, Mapping) else option.tolist())
    return option.item() if isinstance(option, np.generic) else option


def _format_lengths(lengths: Iterable[int]) -> str:
    """Formats sequence lengths as a value of `num_steps`: "8" or "(8, 5)"."""
    lengths = tuple(lengths)
    return str(lengths if len(lengths) > 1 else lengths[0])
