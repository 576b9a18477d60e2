"""Validates a call's options against its datasets, and resolves them into a `FeatureConverter`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tfpipe.core.errors import Error, check_choice, check_integer
from tfpipe.core.kernels import IntArray
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import (
    BOUNDARY_EDIT,
    CONTENT_SPANS,
    EXTENSIBLE_VOCABULARIES,
    KEYWORDS,
    PAIR,
    PAIR_LENGTHS,
    RESPONSE_SPANS,
    SOURCE_TEXT,
    TAGS,
    TARGET,
    WINDOW,
    WINDOW_WEIGHT,
    SchemaField,
)
from tfpipe.targets import TARGET_CLASSES, make_target, resolve_target
from tfpipe.targets.base import RowLayout, Target
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.features import (
    FeatureBinding,
    SelectedFeatures,
    get_ids_feature,
    get_mask_feature,
    list_group_features,
)
from tfpipe.targets.lengths import get_length_histogram
from tfpipe.targets.model_checks import check_compared_inputs, check_model
from tfpipe.targets.rows import PAIR_GROUP
from tfpipe.targets.special_tokens import (
    SpecialTokenTemplate,
    check_special_tokens,
    find_missing_tokens,
    get_max_length,
)


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """The options of `input_fn` that determine how a document is converted to features."""

    num_steps: Any = None
    truncate: bool = False
    target: Target | str | None = "next"
    keyword_format: str | None = "multi_hot"
    padding_mask: bool = False
    features: Any = None

    def __post_init__(self) -> None:
        make_target(self.target)
        check_choice("keyword_format", self.keyword_format, ("multi_hot", "ragged", None))
        if self.padding_mask and self.features is not None:
            raise Error('features= lists all features, so padding_mask=True does not apply. Add "padding_mask" to it.')

    @property
    def pads_to_longest(self) -> bool:
        return isinstance(self.num_steps, str) and self.num_steps == "longest"


def get_default_target(dataset: StoredDataset) -> str | None:
    """Returns the inference target when the caller passes none. Raises if the dataset was built for another."""
    if find_missing_tokens(dataset):  # Only encoder rows are possible, and all their targets give the same ids.
        return None
    for name, target_class in TARGET_CLASSES.items():
        if target_class.is_required_by(dataset):
            raise Error(
                f"{dataset.name} has labels, so its features depend on target=. Pass the target that the model was "
                f'trained with, such as target="{name}". The default, "next", would omit the END token.'
            )
    return "next"


def compute_row_lengths(
    dataset: StoredDataset, target: Target | str | None, text_lengths: Mapping[str, IntArray]
) -> dict[str, IntArray]:
    """Returns the length before truncation of each token id feature of `target`, without importing TensorFlow.

    Args:
        dataset: The dataset that the texts are from.
        target: The `target=` argument.
        text_lengths: The stored lengths of the texts, by field name.
    """
    resolved = resolve_target(target, dataset).resolve_options([dataset])
    layout = dataclasses.replace(
        make_layout([dataset], truncate=False), separate_pair=_requires_separate_pair(resolved)
    )
    return {get_ids_feature(group): x for group, x in resolved.compute_lengths(text_lengths, layout).items()}


def make_converter(
    options: FeatureOptions, datasets: Sequence[StoredDataset], split: str | None, *, pack: bool = False
) -> FeatureConverter:
    """Validates `options` against `datasets`, and returns the converter for `split`, or for inference if it is None."""
    datasets = sort_largest_first(datasets)
    dataset = datasets[0]
    options = options if pack else _apply_sequence_length(options, dataset)
    target = resolve_target(options.target, dataset).resolve_options(datasets)
    if split is None:
        target = target.get_inference_target()
    layout = make_layout(datasets, truncate=options.truncate)
    layout = dataclasses.replace(layout, separate_pair=_requires_separate_pair(target))
    _check_target(target, layout, options, datasets, split)
    has_keywords = bool(options.keyword_format) and KEYWORDS not in target.label_fields
    has_keywords &= any(KEYWORDS in other.schema for other in datasets)
    input_fields = {field.name: field for other in datasets for field in other.input_fields}
    if options.features is None:
        selection = make_default_selection(target, layout, options, has_keywords, pack=pack)
        selection = SelectedFeatures((*selection.bindings, *(FeatureBinding(name, name) for name in input_fields)))
    else:
        selection = _parse_features(options, target, layout, input_fields, pack=pack)
        if not selection.features.isdisjoint(list_group_features([PAIR_GROUP])):
            if "separate" not in target.pair_modes:
                raise Error(f'target="{target.name}" has no pair_input: it takes one row of ids.')
            layout = dataclasses.replace(layout, separate_pair=True)
        if not isinstance(options.features, Mapping | list | tuple):
            check_model(options.features, selection, target, layout, datasets)
            if split is not None:
                check_compared_inputs(selection, target, layout)
    available = _list_available_features(target, layout, has_keywords, is_stored=split is not None, pack=pack)
    selection.check_available([*available, *input_fields])
    if "type_ids" in selection.features and layout.template.pair_type_id is None:
        raise Error("This model's type ids are not 0 for the text and 1 for the pair. Omit type_ids from features=.")
    converter = FeatureConverter(
        target=target,
        layout=layout,
        selection=selection,
        has_default_selection=options.features is None,
        truncate=options.truncate,
        keyword_format=options.keyword_format,
        keyword_count=dataset.manifest.vocabularies["keywords"].size if KEYWORDS in dataset.schema else 0,
        dataset=None if split is None else dataset,
        weight_fields=_find_weight_fields(datasets, split, target)
        if split is not None and target.get_outputs()
        else (),
        input_fields=tuple(field for name, field in input_fields.items() if name in selection.features),
    )
    _check_mixture_fields(datasets, converter)
    return _resolve_length_limits(converter, options, datasets, split or _get_default_split(dataset))


def sort_largest_first(datasets: Sequence[StoredDataset]) -> list[StoredDataset]:
    """Returns `datasets`, starting with one whose vocabularies contain the others' after --extend_vocab."""

    def get_sizes(dataset: StoredDataset) -> list[int]:
        vocabularies = dataset.manifest.vocabularies
        return [vocabularies[name].size for name in EXTENSIBLE_VOCABULARIES if name in vocabularies]

    return sorted(datasets, key=get_sizes, reverse=True)


def _apply_sequence_length(options: FeatureOptions, dataset: StoredDataset) -> FeatureOptions:
    """Pads and truncates to the output_sequence_length of a TextVectorization, unless `num_steps` is another length."""
    stored = dataset.manifest.options
    lengths = options.num_steps if isinstance(options.num_steps, tuple | list) else [options.num_steps]
    if not stored.sequence_length or stored.window or any(x not in (None, stored.sequence_length) for x in lengths):
        return options
    return dataclasses.replace(options, num_steps=options.num_steps or stored.sequence_length, truncate=True)


def make_layout(datasets: Sequence[StoredDataset], *, truncate: bool) -> RowLayout:
    """Returns the layout that the datasets determine, before features and length limits are resolved."""
    dataset = datasets[0]
    manifest, template = dataset.manifest, SpecialTokenTemplate.from_dataset(dataset)
    is_chat = RESPONSE_SPANS in dataset.schema
    has_char_offsets = any(SOURCE_TEXT in other.schema for other in datasets)
    allowed_ids: tuple[int, ...] = ()
    whitespace_ids: tuple[int, ...] = ()
    # The tokenizer is loaded only if --allow_special may have put special tokens in the texts.
    may_have_special_tokens = manifest.allows_special_tokens and not (is_chat or dataset.has_words or has_char_offsets)
    if may_have_special_tokens and (tokenizer := dataset.encoder.subword_tokenizer) is not None:
        allowed_ids = tuple(sorted(tokenizer.resolve_special_tokens(dataset.encoder.allow_special) & template.ids))
        whitespace_ids = tokenizer.whitespace_ids if allowed_ids else ()
    return RowLayout(
        template,
        has_pair=PAIR in dataset.schema,
        separate_pair=False,
        length_limits={},
        max_length=get_max_length(dataset),
        is_chat=is_chat,
        has_chat_structure=all(CONTENT_SPANS in other.schema for other in datasets),
        truncates_chats=is_chat and bool(truncate),
        is_joined=any(BOUNDARY_EDIT in other.schema for other in datasets),
        joins_whitespace=2 * manifest.sum_counter("joined_prompts") > manifest.sum_counter("prompts"),
        allowed_ids=allowed_ids,
        whitespace_ids=whitespace_ids,
        has_char_offsets=has_char_offsets,
        has_windows=all(WINDOW in other.schema for other in datasets),
    )


def _requires_separate_pair(target: Target) -> bool:
    return target.pair_modes == ("separate",)


def _parse_features(
    options: FeatureOptions, target: Target, layout: RowLayout, input_names: Iterable[str], *, pack: bool
) -> SelectedFeatures:
    target_features = [*list_group_features(target.count_special_tokens(layout)), *target.extra_features, *input_names]
    selection = SelectedFeatures.from_argument(
        options.features, target_features, segments_are_documents=pack and target.is_causal
    )
    if options.keyword_format == "ragged" and "key_words" not in selection.features:
        raise Error('keyword_format="ragged" has no effect, since features= does not ask for key_words.')
    return selection


def _find_weight_fields(datasets: Sequence[StoredDataset], split: str, target: Target) -> tuple[SchemaField, ...]:
    """Returns the fields that scale the sample weights in any of `datasets`. A record that lacks one counts as 1."""
    owners = {field: dataset for dataset in datasets for field in dataset.get_fields(split) if field.scales_weights}
    for (field, owner), dataset in product(owners.items(), datasets):
        if any(other.name == field.name and other != field for other in dataset.get_fields(split)):
            raise Error(
                f"{dataset.name} cannot be mixed with {owner.name}: both have a field {field.name!r}, but only that "
                f"of {owner.name} holds sample weights."
            )
    return tuple(field for field in owners if field != WINDOW_WEIGHT or target.labels_documents)


def _get_default_split(dataset: StoredDataset) -> str:
    """Returns the split that `num_steps="longest"` refers to at inference."""
    return dataset.splits[0] if dataset.splits and "train" not in dataset.splits else "train"


def _resolve_length_limits(
    converter: FeatureConverter, options: FeatureOptions, datasets: Sequence[StoredDataset], split: str
) -> FeatureConverter:
    """Returns `converter` with the length limits that `num_steps`, `truncate` and the pretrained model determine."""
    minimum_lengths, max_length = converter.special_token_counts, converter.layout.max_length
    if options.truncate and max_length is None and (options.num_steps is None or options.pads_to_longest):
        raise Error("truncate=True needs num_steps, the sequence length to truncate to.")
    if options.truncate and options.num_steps is None:
        limits = parse_num_steps(max_length, minimum_lengths)
        return dataclasses.replace(converter.with_length_limits(limits), pads_to_limits=False)
    if not options.pads_to_longest:
        return converter.with_length_limits(parse_num_steps(options.num_steps, minimum_lengths, max_length))
    text_lengths, counts = get_length_histogram(datasets, split, converter)
    converter.check_lengths(text_lengths, counts, f"documents of {split}")
    num_steps = []
    for group, lengths in converter.compute_lengths(text_lengths).items():
        longest = int(lengths.max(initial=max(1, minimum_lengths[group])))
        num_steps.append(min(longest, max_length or longest))
    return converter.with_length_limits(parse_num_steps(num_steps, minimum_lengths))


def make_default_selection(
    target: Target, layout: RowLayout, options: FeatureOptions, has_keywords: bool, *, pack: bool
) -> SelectedFeatures:
    """Returns the features that a call without `features=` gives."""
    groups = target.count_special_tokens(layout)
    names = [get_ids_feature(group) for group in groups]
    if layout.has_pair and not layout.separate_pair:
        names.append("type_ids")
    if has_keywords:
        names.append("key_words")
    if options.padding_mask:
        names += [get_mask_feature(group) for group in groups]
    bindings = [FeatureBinding(name, name) for name in names]
    if pack:
        bindings.append(FeatureBinding("segment_ids" if target.is_causal else "document_ids", "document_ids"))
        bindings.append(FeatureBinding("positions", "positions"))
    return SelectedFeatures(tuple(bindings))


def parse_num_steps(
    num_steps: Any, minimum_lengths: Mapping[str, int], max_length: int | None = None
) -> dict[str, int]:
    """Returns the sequence length of each group in `minimum_lengths`, or an empty dict if `num_steps` is None."""
    if num_steps is None:
        return {}
    if isinstance(num_steps, str):
        raise Error(f'num_steps must be an integer, None or "longest"; got {num_steps!r}.')
    lengths = list(num_steps) if isinstance(num_steps, tuple | list) else [num_steps] * len(minimum_lengths)
    if len(lengths) != len(minimum_lengths):
        groups = ", ".join(minimum_lengths)
        raise Error(f"num_steps={num_steps} has {len(lengths)} lengths; expected one for each of: {groups}.")
    for length, minimum in zip(lengths, minimum_lengths.values(), strict=True):
        check_integer("num_steps", length, max(1, minimum))
        if max_length is not None and length > max_length:
            raise Error(f"num_steps={length} exceeds the model's maximum length of {max_length:,} tokens.")
    return dict(zip(minimum_lengths, map(int, lengths), strict=True))


def _list_available_features(
    target: Target, layout: RowLayout, has_keywords: bool, *, is_stored: bool, pack: bool
) -> list[str]:
    names = [*list_group_features(target.count_special_tokens(layout)), "type_ids", "positions"]
    if is_stored:
        names += [*target.extra_features, "source", "document_ids" if pack else "row"]
        names += ["window"] if layout.has_windows and not pack else []
    return [*names, "key_words"] if has_keywords else names


def _check_target(
    target: Target, layout: RowLayout, options: FeatureOptions, datasets: Sequence[StoredDataset], split: str | None
) -> None:
    """Raises if a dataset has pairs that `target` rejects, or if `split` lacks a field that it requires."""
    argument = f'target="{make_target(options.target).name}"'
    if target.is_causal or TARGET in target.label_fields:
        check_special_tokens(datasets[0], argument)
    if split is not None and KEYWORDS in target.label_fields and options.keyword_format != "multi_hot":
        raise Error(f"{argument} is always multi-hot, and has no key_words feature. Omit keyword_format.")
    for dataset in datasets:
        if PAIR in dataset.schema and not target.pair_modes:
            raise Error(
                f"{argument} takes one input text, and {dataset.name} has pairs. Choose another target, such as "
                '"label", "value" or None, or build one text of both with a template in --text_field.'
            )
        if PAIR in target.get_label_fields(layout) and PAIR not in dataset.schema:
            raise Error(f"{argument} needs a dataset built with --pair_field, and {dataset.name} was not.")
        if split is None:  # Inference needs no labels.
            continue
        if PAIR_LENGTHS in dataset.schema and PAIR_LENGTHS not in target.get_extra_length_fields():
            raise Error(
                f"{argument} takes one second text, and {dataset.name} has lists of them. Pass "
                'target="contrastive", or build with a path to one item, such as --pair_field=positives.0.'
            )
        for field in target.get_label_fields(layout):
            if field not in dataset.schema:
                raise Error(f"{argument} needs a dataset built with {target.label_flags}, and {dataset.name} was not.")
            if field not in dataset.get_fields(split):
                raise Error(
                    f"{argument} needs {field.name}, which {split} of {dataset.name} lacks. "
                    "To predict, pass target=None."
                )


def _check_mixture_fields(datasets: Sequence[StoredDataset], converter: FeatureConverter) -> None:
    """Raises unless each field that affects the row layout is in all of `datasets` or in none."""
    descriptions = {PAIR: "pairs"}
    if converter.target.is_causal:
        descriptions |= {TARGET: "target texts", RESPONSE_SPANS: "chats"}
    if TAGS in converter.target.label_fields:
        descriptions |= {WINDOW: "windows", SOURCE_TEXT: "character spans"}
    if "key_words" in converter.selection.features:
        descriptions[KEYWORDS] = "keywords, which keyword_format=None would leave out"
    for field, dataset in product(converter.input_fields, datasets):
        if (field.name, field.dtype) not in [(other.name, other.dtype) for other in dataset.input_fields]:
            feature_type = "categorical" if field.vocabulary_name else "numeric"
            raise Error(
                f"{dataset.name} has no {feature_type} feature {field.name}, which another dataset of the mixture has. "
                "Build it with that field, or leave the feature out with features=."
            )
    for field, description in descriptions.items():
        names = {field in dataset.schema: dataset.name for dataset in datasets}
        if len(names) > 1:
            raise Error(f"{names[False]} cannot be mixed with {names[True]}, which has {description}.")
