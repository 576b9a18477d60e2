"""The `features=` argument: which features a model receives, under which names and in which dtypes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from tfpipe.core.errors import Error, suggest_name
from tfpipe.storage.schema import (
    ANNOTATIONS,
    ANSWER_SPAN,
    BOUNDARY_EDIT,
    CONTENT_SPANS,
    DISTINCT_LENGTH,
    EXCHANGE_STARTS,
    FORMAT_2_FIELDS,
    ID,
    ITEM_LENGTHS,
    NEGATIVES,
    PROMPT_LENGTH,
    REJECTED,
    REJECTED_SPANS,
    SOURCE_TEXT,
    WINDOW_FIELDS,
)
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import INPUT_GROUP


def get_ids_feature(group: str) -> str:
    """Returns the name of the feature that holds the token ids of `group`."""
    return "input_data" if group == INPUT_GROUP else f"{group}_input"


def get_mask_feature(group: str) -> str:
    """Returns the name of the feature that holds the padding mask of `group`."""
    return "padding_mask" if group == INPUT_GROUP else f"{group}_padding_mask"


def list_group_features(groups: Iterable[str]) -> list[str]:
    return [name for group in groups for name in (get_ids_feature(group), get_mask_feature(group))]


class FeatureSpec(NamedTuple):
    aliases: tuple[str, ...] = ()
    requirement: str = "input_fn"  # For the error when the feature is unavailable.


_PAIR_REQUIREMENT = "a dataset built with --pair_field"
_NEGATIVE_REQUIREMENT = 'target="contrastive" with negatives'
# A target's own features need an entry only to have aliases, or a specific error under other targets.
FEATURES = {
    "input_data": FeatureSpec(("token_ids", "input_ids", "input_word_ids", "encoder_token_ids")),
    "padding_mask": FeatureSpec(("attention_mask", "input_mask", "encoder_padding_mask")),
    "type_ids": FeatureSpec(("token_type_ids", "input_type_ids", "segment_ids")),
    "decoder_input": FeatureSpec(("decoder_token_ids", "decoder_input_ids"), 'target="text"'),
    "decoder_padding_mask": FeatureSpec(("decoder_attention_mask",), 'target="text"'),
    "pair_input": FeatureSpec(requirement=_PAIR_REQUIREMENT),
    "pair_padding_mask": FeatureSpec(requirement=_PAIR_REQUIREMENT),
    "negative_input": FeatureSpec(requirement=_NEGATIVE_REQUIREMENT),
    "negative_padding_mask": FeatureSpec(requirement=_NEGATIVE_REQUIREMENT),
    "document_ids": FeatureSpec(requirement="input_fn with pack=True"),
    "positions": FeatureSpec(("position_ids",)),
    "mask_positions": FeatureSpec(requirement='input_fn with target="masked"'),
    "key_words": FeatureSpec(requirement="keywords that are not the target, a keyword_format, and no packing"),
    "row": FeatureSpec(requirement="input_fn without pack=True"),
    "window": FeatureSpec(requirement="a dataset built with --window, and input_fn without pack=True"),
    "source": FeatureSpec(),
}
# The names that a numeric or categorical feature cannot have, since it shares a record and a dict with these.
RESERVED_NAMES = {
    *(name for feature, spec in FEATURES.items() for name in (feature, *spec.aliases)),
    *(field.name for field in (*FORMAT_2_FIELDS, ID, EXCHANGE_STARTS, CONTENT_SPANS, BOUNDARY_EDIT)),
    *(
        field.name
        for field in (REJECTED, REJECTED_SPANS, PROMPT_LENGTH, DISTINCT_LENGTH, NEGATIVES, *ITEM_LENGTHS.values())
    ),
    *(field.name for field in (SOURCE_TEXT, ANNOTATIONS, ANSWER_SPAN, *WINDOW_FIELDS)),
    *("weight", "target", "weights", "key", "weight_scale"),
}


class FeatureBinding(NamedTuple):
    """A model input, and the feature that feeds it."""

    name: str
    feature: str
    dtype: str | None = None


@dataclass(frozen=True)
class SelectedFeatures:
    """The resolved `features=` argument."""

    bindings: tuple[FeatureBinding, ...]
    structure: Literal["dict", "tuple", "tensor"] = "dict"  # The structure of the model's inputs.

    @classmethod
    def from_argument(cls, features: Any, target_features: Collection[str], *, segments_are_documents: bool) -> Self:
        """Parses a Keras model, a list of names, or a dict from a model's input names to features.

        Args:
            features: The `features=` argument.
            target_features: The features of the target and the dataset, which are valid in addition to `FEATURES`.
            segments_are_documents: If True, "segment_ids" means `document_ids` instead of `type_ids`.
        """

        def bind_input(name: Any, feature: Any, dtype: str | None = None) -> FeatureBinding:
            if segments_are_documents and feature == "segment_ids":
                return FeatureBinding(name, "document_ids", dtype)
            return FeatureBinding(name, _resolve_feature_name(feature, target_features), dtype)

        if isinstance(features, Mapping) and features:
            return cls(tuple(bind_input(name, feature) for name, feature in features.items()))
        if isinstance(features, list | tuple) and features:
            return cls(tuple(bind_input(name, name) for name in features))
        inputs = _get_model_inputs(features)
        items = inputs.items() if isinstance(inputs, Mapping) else [(x.name, x) for x in tf.nest.flatten(inputs)]
        bindings = tuple(bind_input(name, name if len(items) > 1 else "input_data", x.dtype) for name, x in items)
        if isinstance(inputs, Mapping):
            return cls(bindings)
        return cls(bindings, "tuple" if isinstance(inputs, list | tuple) else "tensor")

    def to_json(self) -> dict[str, Any]:
        return {"choices": [[x.name, x.feature, x.dtype] for x in self.bindings], "structure": self.structure}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(tuple(FeatureBinding(*binding) for binding in values["choices"]), values["structure"])

    @property
    def features(self) -> set[str]:
        return {binding.feature for binding in self.bindings}

    def check_available(self, available: Collection[str]) -> None:
        for name, feature, _ in self.bindings:
            if feature not in available:
                requirement = FEATURES.get(feature, FeatureSpec()).requirement
                raise Error(f"The feature {name} needs {requirement}. This call has {', '.join(available)}.")

    def select(self, tensors: Mapping[str, Any]) -> Any:
        """Returns the selected tensors with the model's names, dtypes and structure."""
        selected = {
            name: tensors[feature] if dtype is None else tf.cast(tensors[feature], dtype)
            for name, feature, dtype in self.bindings
        }
        if self.structure == "dict":
            return selected
        return tuple(selected.values()) if self.structure == "tuple" else selected[self.bindings[0].name]


def _resolve_feature_name(name: Any, target_features: Collection[str]) -> str:
    """Returns the canonical name for a feature's name or alias."""
    names = {feature: (feature, *spec.aliases) for feature, spec in FEATURES.items()}
    names |= {feature: (feature,) for feature in target_features if feature not in FEATURES}
    canonical_names = {alias: feature for feature, aliases in names.items() for alias in aliases}
    if isinstance(name, str) and name in canonical_names:
        return canonical_names[name]
    listing = "\n".join(f"  {', '.join(aliases)}" for aliases in names.values())
    raise Error(
        f"There is no feature {name!r}.{suggest_name(str(name), canonical_names)} To use another input name, pass a "
        f'dict such as features={{"words": "input_data"}}. The features and their aliases are:\n{listing}'
    )


def _get_model_inputs(model: Any) -> Any:
    """Returns the symbolic inputs of a Keras model, in their structure. Raises if `model` has none."""
    if not getattr(model, "inputs", None):
        raise Error(
            "features must be a list of names, a dict from the model's names to features, or a Keras model that was "
            f"made with keras.Input; got {model!r}."
        )
    if len(model.inputs) == 1 and not isinstance(getattr(model, "input", None), Mapping):
        return model.inputs[0]
    return model.input
