"""The types of transform, and the block of documents that they work on."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tfpipe.config.corpus import CorpusOptions
from tfpipe.core.kernels import Array, BoolArray, IntArray
from tfpipe.core.options import options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import DocumentCounters, EncodedColumns, FieldBuilder
from tfpipe.readers.documents import DocumentColumns, take_cells
from tfpipe.storage.schema import SchemaField
from tfpipe.targets.special_tokens import SpecialTokenTemplate
from tfpipe.text.op import Tokenizer


class Step(enum.Enum):
    """The step of a build after which a transform runs."""

    READ = enum.auto()
    NORMALIZE = enum.auto()
    TOKENIZE = enum.auto()
    COUNT = enum.auto()  # Of the words, and of the documents that train shares with other splits.


@dataclasses.dataclass(frozen=True)
class Documents:
    """The remaining documents of one block."""

    source: str  # "text", or the name of a held-out split.
    fields: Sequence[FieldBuilder]  # Those that the source has.
    rows: IntArray  # Each document's row in the source.
    cells: DocumentColumns

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def primary_texts(self) -> Strings:
        """The first text of each document."""
        return self.fields[0].get_texts(self.cells)

    def take(self, indices: IntArray) -> Self:
        """Returns the documents at `indices`."""
        cells = {flag: take_cells(column, indices) for flag, column in self.cells.items()}
        return dataclasses.replace(self, rows=self.rows[indices], cells=cells)


@dataclasses.dataclass(frozen=True)
class TokenizedDocuments(Documents):
    """What a transform gets after `Step.TOKENIZE`."""

    splits: IntArray  # Indices into `split_names` of the options.
    is_train: BoolArray  # True for all documents of a build without a train split.
    columns: EncodedColumns
    counters: DocumentCounters
    measurements: dict[str, Array]

    @property
    def token_counts(self) -> IntArray:
        """The number of tokens in all texts of each document."""
        return np.sum([column.lengths for field, column in self.columns.items() if field.is_text], axis=0)

    def take(self, indices: IntArray) -> Self:
        return dataclasses.replace(
            super().take(indices),
            splits=self.splits[indices],
            is_train=self.is_train[indices],
            columns={field: column.take(indices) for field, column in self.columns.items()},
            counters={name: values[indices] for name, values in self.counters.items()},
            measurements={name: values[indices] for name, values in self.measurements.items()},
        )


class FilterResult(NamedTuple):
    """The documents to keep. The other attributes are about the dropped ones, in order."""

    keep_mask: BoolArray
    details: Strings | None = None
    kept_rows: IntArray | None = None  # The row that each one duplicates.
    conflict_count: int = 0  # How many have other labels than that row.


class Filter[Block: Documents]:
    """Drops documents by looking at one block. It may run several times on a block, and must give the same result."""

    step: Step
    reason: str  # For `dropped_rows()`: the option's name, "blank" or "invalid".

    def apply(self, documents: Block) -> FilterResult:
        """Returns the documents to keep, and details on the dropped ones. May raise `InvalidValueError`."""
        raise NotImplementedError


class KeyedValues(NamedTuple):
    """Items of a `CorpusFilter`: each has a key, belongs to a document of its block, and carries some integers."""

    keys: Strings
    document_indices: IntArray
    values: tuple[IntArray, ...]  # Columns of non-negative integers.


class CorpusFilter:
    """Drops normalized documents by comparing them across blocks, without holding the corpus in memory.

    The build shuffles what `emit_keys` returns, so that equal keys meet in one call of `select_drops`, and sends the
    results back to the blocks.
    """

    step = Step.NORMALIZE
    reason: str
    value_count: ClassVar[int]  # The number of columns in the values of `emit_keys` and of `select_drops`.

    def emit_keys(self, documents: Documents) -> tuple[KeyedValues, list[Array]]:
        """Returns the block's items to shuffle, and the `state` that `apply` will get for that block."""
        raise NotImplementedError

    def select_drops(self, keys: Strings, values: Sequence[IntArray]) -> tuple[BoolArray, Sequence[IntArray]]:
        """Selects the items to drop from one hash partition, whose items are in source order.

        Returns:
            A drop mask over `keys`, and `value_count` columns with a value for each dropped item, which `apply` gets.
        """
        raise NotImplementedError

    def apply(
        self, documents: Documents, state: list[Array], indices: IntArray, values: Sequence[IntArray]
    ) -> FilterResult:
        """Returns the documents of one block to keep.

        Args:
            documents: The block, as `emit_keys` got it.
            state: The arrays that `emit_keys` returned for it.
            indices: The document index of each item that `select_drops` selected.
            values: The columns that `select_drops` returned for those items.
        """
        raise NotImplementedError


class StagedFilter:
    """Drops normalized documents that stages of its own select, because one shuffle of keys is not enough."""

    step = Step.NORMALIZE
    reason: str
    value_count: ClassVar[int]  # The number of columns that those stages send to each block.

    def apply(self, documents: Documents, values: Sequence[IntArray]) -> FilterResult:
        """Returns the documents of one block to keep."""
        raise NotImplementedError


class FlatMap:
    """Replaces each tokenized document with one or more records, which share its row and its split."""

    step = Step.COUNT
    added_fields: tuple[SchemaField, ...] = ()

    def apply(self, documents: TokenizedDocuments) -> tuple[IntArray, EncodedColumns, DocumentCounters]:
        """Returns each record's document index, the columns that records do not inherit, and counters by document."""
        raise NotImplementedError


type Transform = Filter[Documents] | Filter[TokenizedDocuments] | CorpusFilter | StagedFilter | FlatMap


class TransformContext(NamedTuple):
    """What a build knows once it has read its files."""

    fields: Mapping[str, Sequence[FieldBuilder]]  # By source.
    tokenizer: Tokenizer  # If the build trains a model, its trainer, which gives the words.
    template: SpecialTokenTemplate  # The special tokens around the texts of a row.
    max_length: int | None  # Of the pretrained model.
    on_invalid: str


@options_class
class TransformOptions(CorpusOptions):
    """Declares the options of a transform, and creates it."""

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        """Returns the transforms that the options request."""
        raise NotImplementedError
