"""The `Target` base class, its inputs, and the encoder row that most targets share."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import PAIR, TOKENS, SchemaField
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import (
    INPUT_GROUP,
    PAIR_GROUP,
    MaskSpec,
    SequenceGroup,
    TokenSequence,
    UnpaddedRows,
    compute_max_tokens,
    join_texts,
    truncate_longest_first,
)
from tfpipe.targets.special_tokens import SpecialTokenTemplate

# Names of intermediate tensors, which are passed along with the rows but never reach the model.
RANDOM_KEY = "key"  # `DocumentChunk.random_keys`, for a target that samples in `transform_batch`.
WEIGHT_SCALE = "weight_scale"  # The stored factor of the weights: one for each row, or for each token of a packed row.

# The ids directly before and after each text in a row.
EnclosingIds = dict[SchemaField, tuple[int | None, int | None]]


@dataclass(frozen=True)
class DocumentChunk:
    """Parsed documents. Each field is a vector, or a RaggedTensor with int32 row splits.

    At inference, all attributes but `fields` and `is_real` are None.
    """

    fields: Mapping[str, Any]
    is_real: Tensor  # False for a padding row, which is an empty document.
    records: Tensor = None  # The serialized Examples.
    epoch_seed: Tensor = None  # Derived from the seed and the epoch: one int64, or one for each document.
    dataset_index: Tensor = None  # Each document's dataset in the mixture. None with packing.
    epoch: Tensor = None  # Each document's epoch, if `Target.uses_epoch`. Always 0 without shuffling.

    def __getitem__(self, field: SchemaField) -> Any:
        return self.fields[field.name]

    @property
    def weights(self) -> Tensor:
        """The default sample weights: 1 for a document and 0 for a padding row."""
        return tf.cast(self.is_real, tf.float32)

    @property
    def random_keys(self) -> Tensor:
        """A random int32 for each document and epoch. A record holds its row, so equal texts get different keys."""
        return tf.cast((tf.strings.to_hash_bucket_fast(self.records, 2**30) + self.epoch_seed) % 2**30, tf.int32)


@dataclass(frozen=True)
class RowLayout:
    """The properties of a row that the dataset and the caller's options determine, for any target."""

    template: SpecialTokenTemplate
    has_pair: bool  # Whether documents have a second input text.
    separate_pair: bool  # Whether the second text is a sequence group of its own.
    length_limits: Mapping[str, int] = field(hash=False)  # The truncation length of each group. Empty for no limit.
    max_length: int | None = None  # The pretrained model's maximum sequence length.
    is_chat: bool = False
    has_chat_structure: bool = False  # Whether chats have EXCHANGE_STARTS and CONTENT_SPANS, which format 2 lacks.
    truncates_chats: bool = False
    is_joined: bool = False  # Whether prompts and targets were tokenized as one text.
    joins_whitespace: bool = False  # Whether the end of most prompts then became part of the target's first token.
    allowed_ids: tuple[int, ...] = ()  # The special tokens of `template` that a text may contain.
    whitespace_ids: tuple[int, ...] = ()  # Set only with `allowed_ids`.
    # These two affect only labels, so they are not saved.
    has_char_offsets: bool = False  # Whether annotations refer to characters instead of words.
    has_windows: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "framing": self.template.to_json(),
            "paired": self.has_pair,
            "apart": self.separate_pair,
            "widths": self.length_limits,
            "max_length": self.max_length,
            "is_chat": self.is_chat,
            "has_chat_structure": self.has_chat_structure,
            "truncates_chats": self.truncates_chats,
            "is_joined": self.is_joined,
            "joins_whitespace": self.joins_whitespace,
            "allowed_ids": self.allowed_ids,
            "whitespace_ids": self.whitespace_ids,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            template=SpecialTokenTemplate.from_json(values["framing"]),
            has_pair=values["paired"],
            separate_pair=values["apart"],
            length_limits=values["widths"],
            max_length=values["max_length"],
            is_chat=values.get("is_chat", False),
            has_chat_structure=values.get("has_chat_structure", False),
            truncates_chats=values.get("truncates_chats", False),
            is_joined=values.get("is_joined", False),
            joins_whitespace=values.get("joins_whitespace", False),
            allowed_ids=tuple(values.get("allowed_ids", ())),
            whitespace_ids=tuple(values.get("whitespace_ids", ())),
        )


@dataclass(frozen=True)
class Target:
    """The base class of all targets, which define how a document becomes features, labels and weights.

    An instance of this class itself gives an encoder's input and no labels, as `target=None` does. The text [7, 8]
    gives [START, 7, 8, END]. A subclass overrides only the methods whose behavior differs.

    A target has any number of named sequence groups, each padded to its own length. The group "input" is required, and
    has the features `input_data` and `padding_mask`. Any other group `x` has `x_input` and `x_padding_mask`. Only
    `measure_texts`, `make_rows`, `make_labels` and `transform_batch` may use TensorFlow.
    """

    name: ClassVar[str | None] = None
    label_fields: ClassVar[tuple[SchemaField, ...]] = ()  # The stored fields that training requires.
    label_flags: ClassVar[str] = ""  # The build flags that store `label_fields`, for error messages.
    extra_length_fields: ClassVar[tuple[SchemaField, ...]] = ()  # What `measure_texts` reads besides the texts.
    extra_features: ClassVar[tuple[str, ...]] = ()  # The features that `transform_batch` can add.
    feature_options: ClassVar[tuple[str, ...]] = ()  # The options that affect features, which a saved layer keeps.
    output_vocabulary: ClassVar[str | None] = None  # The vocabulary whose ids are the labels.
    # How a second input text may be arranged: in the input row, or as the group "pair". Empty if it is rejected.
    pair_modes: ClassVar[tuple[Literal["joined", "separate"], ...]] = ("joined", "separate")
    is_causal: ClassVar[bool] = False  # Whether the input is that of a causal language model.
    serves_prompts: ClassVar[bool] = False  # Whether inference texts are prompts that the model continues.
    # Whether a packed document may continue in the next row. None if the target cannot be packed.
    packing: ClassVar[Literal["continued", "whole"] | None] = None
    uses_epoch: ClassVar[bool] = False  # Whether the target reads `DocumentChunk.epoch`. Not with packing.
    labels_documents: ClassVar[bool] = False  # Whether a document's windows share its label, and so its weight.
    compares_rows: ClassVar[bool] = False  # Whether `transform_batch` needs exactly one replica's batch.

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        """Returns whether `dataset` was built for this target, so that inference must not default to "next"."""
        return False

    def resolve_options(self, datasets: Sequence[StoredDataset]) -> Self:
        """Validates the options against `datasets`, which share their vocabularies, and returns the resolved target."""
        return self

    def get_inference_target(self) -> Target:
        """Returns the target that lays out new texts, which come without labels."""
        return self

    def check_split(self, dataset: StoredDataset, split: str, layout: RowLayout) -> None:
        """Raises if `split` has documents that `layout` cannot represent. `input_fn` calls it for each dataset."""

    def get_options(self) -> dict[str, Any]:
        """Returns the options that determine the batches, by name."""
        return dict(vars(self))

    def get_label_fields(self, layout: RowLayout) -> tuple[SchemaField, ...]:
        """Returns the stored fields that training requires besides the input texts."""
        return self.label_fields

    def get_extra_length_fields(self) -> tuple[SchemaField, ...]:
        """Returns `extra_length_fields`. A target overrides it if they depend on its options."""
        return self.extra_length_fields

    def get_text_fields(self, layout: RowLayout) -> list[SchemaField]:
        """Returns the text fields that the rows consist of."""
        input_fields = [TOKENS, PAIR] if layout.has_pair else [TOKENS]
        return input_fields + [f for f in self.get_label_fields(layout) if f.is_text and f not in input_fields]

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        """Returns the ids that `make_rows` puts around each text. A text that already has one does not get it twice."""
        template = layout.template
        enclosing_ids = get_inner_ids(template.prefix, template.suffix)
        if not layout.has_pair:
            return {TOKENS: enclosing_ids}
        if layout.separate_pair:
            return {TOKENS: enclosing_ids, PAIR: enclosing_ids}
        return {
            TOKENS: get_inner_ids(template.prefix, template.separator),
            PAIR: get_inner_ids(template.separator, template.suffix),
        }

    def get_outputs(self) -> Mapping[str, str]:
        """Returns the name of each label tensor, mapped to the name of its weights.

        With several entries, a batch's labels and weights are dicts with these keys, as Keras expects for a model with
        several outputs.
        """
        return {} if type(self) is Target else {"target": "weights"}

    def get_rows_per_document(self, group: str) -> int:
        """Returns the number of consecutive rows that one document has in `group`."""
        return 1

    def count_special_tokens(self, layout: RowLayout) -> dict[str, int]:
        """Returns the length of each group when all texts are empty."""
        return self.compute_lengths({text.name: 0 for text in self.get_text_fields(layout)}, layout)

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        """Returns the length before truncation of each document's longest row, by group. This declares the groups.

        `text_lengths` maps the name of each text field to an int, an array or a tensor.
        """
        template = layout.template
        input_length = len(template.prefix) + text_lengths[TOKENS.name] + len(template.suffix)
        if not layout.has_pair:
            return {INPUT_GROUP: input_length}
        if layout.separate_pair:
            pair_length = len(template.prefix) + text_lengths[PAIR.name] + len(template.suffix)
            return {INPUT_GROUP: input_length, PAIR_GROUP: pair_length}
        return {INPUT_GROUP: input_length + len(template.separator) + text_lengths[PAIR.name]}

    def measure_texts(self, fields: Mapping[str, Any], layout: RowLayout) -> dict[str, Tensor]:
        """Returns the `text_lengths` of parsed documents. An override requires `extra_length_fields`."""
        return {text.name: fields[text.name].row_lengths() for text in self.get_text_fields(layout)}

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        """Returns all that depends only on the texts. At inference, target texts are empty and labels are absent."""
        if layout.has_pair and not layout.separate_pair:
            return UnpaddedRows({INPUT_GROUP: _make_pair_group(chunk[TOKENS], chunk[PAIR], layout)})
        sequence = make_encoder_sequence(chunk[TOKENS], layout)
        groups = {INPUT_GROUP: SequenceGroup(sequence.lengths, {"input_data": sequence})}
        if layout.has_pair:
            pair = make_encoder_sequence(chunk[PAIR], layout, PAIR_GROUP)
            groups[PAIR_GROUP] = SequenceGroup(pair.lengths, {"pair_input": pair})
        return UnpaddedRows(groups)

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        """Returns the outputs that `make_rows` does not give, and any other values that `transform_batch` needs.

        Each is a column of the input group, or a tensor with one entry for each row of that group.
        """
        return {}

    def transform_batch(
        self, tensors: Mapping[str, Any], requested_features: Collection[str], dataset: StoredDataset
    ) -> Mapping[str, Any]:
        """Transforms the padded or packed rows of one or more batches. It is not called at inference."""
        return tensors

    def _replace_options(self, **options: Any) -> Self:
        """Returns a copy with these options, without calling the constructor, which a subclass may have changed."""
        target = copy.copy(self)
        vars(target).update(options)
        return target


def get_inner_ids(prefix: Sequence[int], suffix: Sequence[int]) -> tuple[int | None, int | None]:
    """Returns the last id of `prefix` and the first of `suffix`; None for an empty sequence."""
    return prefix[-1] if prefix else None, suffix[0] if suffix else None


def make_encoder_sequence(tokens: Any, layout: RowLayout, group: str = INPUT_GROUP) -> TokenSequence:
    """Returns `tokens` between an encoder's special tokens, truncated to the length limit of `group`."""
    template = layout.template
    max_tokens = compute_max_tokens(layout.length_limits.get(group), len(template.prefix) + len(template.suffix))
    return TokenSequence(tokens, template.prefix, template.suffix, template.pad_id, max_tokens)


def locate_pair(first_lengths: Any, second_lengths: Any, layout: RowLayout) -> tuple[Any, Any]:
    """Returns the position of the second text in each row that holds both, and its length after truncation."""
    first_lengths, second_lengths = _truncate_pair(first_lengths, second_lengths, layout)
    return len(layout.template.prefix) + first_lengths + len(layout.template.separator), second_lengths


def _truncate_pair(first_lengths: Any, second_lengths: Any, layout: RowLayout) -> tuple[Any, Any]:
    template = layout.template
    special_token_count = len(template.prefix) + len(template.separator) + len(template.suffix)
    max_tokens = compute_max_tokens(layout.length_limits.get(INPUT_GROUP), special_token_count)
    return truncate_longest_first(first_lengths, second_lengths, max_tokens)


def _make_pair_group(first: Any, second: Any, layout: RowLayout) -> SequenceGroup:
    """Returns the ids and type ids of rows that contain both texts."""
    template, kept_lengths = layout.template, _truncate_pair(first.row_lengths(), second.row_lengths(), layout)
    tokens = join_texts(first, template.separator, second, kept_lengths, keep_first_tail=False)
    sequence = make_encoder_sequence(tokens, layout)
    if template.pair_type_id:
        type_starts = kept_lengths[0] + len(template.prefix) + len(template.separator)
    else:
        type_starts = sequence.lengths
    return SequenceGroup(sequence.lengths, {"input_data": sequence, "type_ids": MaskSpec(tf.int32, type_starts)})


def make_prediction_group(
    labels: TokenSequence, lengths: Tensor, chunk: DocumentChunk, **columns: Any
) -> SequenceGroup:
    """Returns a group with `labels` as its "target". Each token has weight 1, unless `columns` has "weights"."""
    columns = {"target": labels, "weights": MaskSpec(tf.float32), **columns}
    return SequenceGroup(tf.where(chunk.is_real, lengths, 0), columns)
