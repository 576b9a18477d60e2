"""The two classes that make a field: its `FieldDefinition`, and a `FieldBuilder` that processes blocks of it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from tfpipe.config.corpus import CorpusOptions
from tfpipe.core.kernels import Array, BoolArray, IdArray, IntArray
from tfpipe.core.options import options_class
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.counts import CorpusCounts, VocabularyLimits
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import SchemaField
from tfpipe.text.char_offsets import TokenOffsets
from tfpipe.text.encoder import Encoder
from tfpipe.text.normalizing.normalizers import Normalizer
from tfpipe.text.words.table import WordTable
from tfpipe.text.words.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tfpipe.pretrained.chat.encoder import ChatEncoder

DocumentCounters = dict[str, IntArray]  # A number for each document, by name. The manifest keeps their sums by split.
EncodedColumns = dict[SchemaField, Ragged]  # A row for each document, by field.
RecordChecks = Iterator[tuple[str, BoolArray]]  # Descriptions of corruption, each with a mask of the affected records.
TextType = Literal["text", "words", "chat", "preference"]
RowFinder = Callable[[Collection[str]], tuple[str, str]]  # Returns the first of some words, and its file and row.


class FieldContext(NamedTuple):
    """What a field needs to know of the rest of a build."""

    text_type: TextType  # Of the first text.
    joins_target: bool  # Whether a prompt and its target are tokenized as one text.
    is_sampled: bool
    has_chat_template: bool = False
    aligned_flag: str | None = None  # Of the text that character offsets refer to.


@options_class
class FieldDefinition(CorpusOptions):
    """Declares a field's options, creates its builders, and presents it in a finished dataset.

    The static methods are called for every dataset. They add to what the schema alone gives: a field's vocabulary or
    range in the summary, its values in `inspect`, its chart in `report`, and the range of its ids in `verify`.
    """

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        """Returns a builder for each stored field that the options request."""
        raise NotImplementedError

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        """Returns lines of the summary, by title."""
        return {}

    @staticmethod
    def describe_split(dataset: StoredDataset, split: str) -> dict[str, str]:
        """Returns cells of the split's row in the summary, by column title."""
        return {}

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        """Yields a note for each likely configuration or input error."""
        return iter(())

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        """Yields a description and a mask of the corrupt records for each check that `verify` runs."""
        return iter(())


@dataclasses.dataclass
class FieldStatistics:
    """What a field counts while files are read, before any row is dropped."""

    present_count: int = 0  # Of the cells that hold a value.
    counts: Counter[str] = dataclasses.field(default_factory=Counter)  # Field-specific counts, by name.
    class_names: set[str] = dataclasses.field(default_factory=set)

    def update(self, other: FieldStatistics) -> None:
        self.present_count += other.present_count
        self.counts.update(other.counts)
        self.class_names |= other.class_names

    def to_json(self) -> dict[str, Any]:
        return {"present_count": self.present_count, "counts": self.counts, "class_names": sorted(self.class_names)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(values["present_count"], Counter(values["counts"]), set(values["class_names"]))


class InvalidValueError(Exception):
    """An error in one document that ends the build. The stage that catches it adds the file and row."""

    def __init__(self, document_index: int, problem: str) -> None:
        super().__init__(problem)
        self.document_index, self.problem = int(document_index), problem


class CountedVocabulary(NamedTuple):
    vocab: Vocabulary
    counts: IntArray  # By id.


class TokenizeContext:
    """What the fields of one block share. Until the vocabularies exist, an id is an index into `tables`."""

    def __init__(self, encoder: Encoder, get_chat_encoder: Callable[[], ChatEncoder], byte_count: int) -> None:
        self.encoder, self.get_chat_encoder, self._byte_count = encoder, get_chat_encoder, byte_count
        self.tables: dict[str, WordTable] = {}  # By vocabulary name.
        self.columns: EncodedColumns = {}  # Of the fields that have been tokenized.
        self.offsets: TokenOffsets | None = None  # Of the text that character offsets refer to.
        self.counters: DocumentCounters = {}
        self.measurements: dict[str, Array] = {}  # Like counters, but the manifest keeps their range.
        self.invalid_rows: dict[int, str] = {}  # As from `find_invalid_rows`. Each still needs a row in `columns`.

    def get_word_table(self, field: SchemaField) -> WordTable:
        """Returns the block's table for the vocabulary of `field`, and creates it on first use."""
        assert field.vocabulary_name is not None
        if field.vocabulary_name not in self.tables:
            capacity = min(self._byte_count >> 5, 200_000) if field.is_text else 100
            self.tables[field.vocabulary_name] = WordTable(capacity)
        return self.tables[field.vocabulary_name]


class FieldBuilder:
    """Converts source columns to a stored field. The stages call its methods in the order of their definitions.

    `cells` holds all columns of a block, by flag.
    """

    field: SchemaField
    auxiliary_fields: tuple[SchemaField, ...] = ()  # Stored with `field`.
    input_type = "text"  # The files that it is read from: those of --text, or aligned ones such as "keywords".
    is_optional_in_held_out = False  # Whether a held-out split may lack it altogether.
    is_stored = True  # False for a field that only steers the build. It needs no `tokenize`.
    is_label = False  # Whether duplicates that differ in this field count as having conflicting labels.
    is_implied = False  # By the format instead of a flag. Then all files may lack it.
    drops_empty = False  # Whether a document without it is dropped as blank, instead of being invalid.
    can_be_invalid = True  # Whether --on_invalid=skip can have an effect through it.

    def __init__(self, options: CorpusOptions, *columns: ColumnSpec) -> None:
        self.options, self.columns = options, columns

    @property
    def flag(self) -> str:
        """The key of the field's first column in `cells`, such as "label_field"."""
        return self.columns[0].flag

    @property
    def option_text(self) -> str:
        """The flag that requests this field, for messages: "--label_field=stars", or "--keywords" for aligned files."""
        column = self.columns[0]
        return f"{column.option}={column.field}" if self.input_type == "text" else f"--{self.input_type}"

    @property
    def vocabulary_name(self) -> str | None:
        return self.field.vocabulary_name

    def load_reused_vocabulary(self, name: str) -> Vocabulary | None:
        """Returns that vocabulary of the dataset in --reuse, or None if there is none."""
        dataset = StoredDataset(self.options.reuse) if self.options.reuse else None
        return dataset.get_vocabulary(name) if dataset and name in dataset.manifest.vocabularies else None

    # Reading.

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        """Returns the field's columns in one representation, whatever the file's format."""
        return {column.flag: cells[column.flag] for column in self.columns}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        """Counts what `resolve` and `is_missing` need."""
        return FieldStatistics()

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Returns the builder to continue with, given the statistics of all sources and of --text alone."""
        return self

    def is_missing(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> bool:
        """Returns whether the source with `statistics` lacks this field."""
        return self.is_optional_in_held_out and not statistics.present_count

    # Transforming.

    def find_blank_rows(self, cells: DocumentColumns) -> BoolArray | None:
        """Returns a mask of the documents that this field makes blank, or None if it never does."""
        return None

    def find_skipped_rows(self, cells: DocumentColumns) -> BoolArray | None:
        """Returns a mask of the documents that --skip_labels drops, or None if it does not apply."""
        return None

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        """Returns a message for each document that is invalid by itself, by index. Later methods never get those."""
        return {}

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        """Returns the columns that the text normalizers change."""
        return {}

    def get_texts(self, cells: DocumentColumns) -> Strings:
        """Returns the strings that --sample and --splits hash. Only text fields have them."""
        raise NotImplementedError

    def list_texts(self, cells: DocumentColumns) -> list[Strings]:
        """Returns the strings of each text field that this builder stores, to train a tokenizer on."""
        return [self.get_texts(cells)]

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        """Returns columns that are equal for two documents only if this field is, for deduplication."""
        return [cells[column.flag] for column in self.columns]

    def list_similarity_texts(self, cells: DocumentColumns) -> list[Strings]:
        """Returns the texts that must each be similar for two documents to be near-duplicates."""
        return self.list_texts(cells)

    def get_overlap_cells(self, cells: DocumentColumns) -> list[Cells]:
        """Returns the columns by which a held-out document counts as being in train too."""
        return self.get_comparison_cells(cells)

    # Tokenizing.

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        """Returns the values of `field` and of each auxiliary field."""
        raise NotImplementedError

    # Building its vocabulary. All texts share one, which the stage builds itself.

    @property
    def vocabulary_limits(self) -> VocabularyLimits | None:
        """The limits that every word of the vocabulary passes, by which counts can be pruned early."""
        return None

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        """Returns the vocabulary of a field that is not a text.

        Args:
            counts: The field's words and their counts.
            reused: The vocabulary of the dataset in --reuse, if any.
            find_row: Locates a word in the input files, for an error message.
        """
        raise NotImplementedError

    # Encoding.

    def lookup_ids(self, vocab: Vocabulary, words: Strings) -> IdArray:
        """Returns the id of each word, or -1."""
        return vocab.find(words)

    def finalize_ids(self, ids: Ragged, vocab: Vocabulary) -> tuple[Ragged, DocumentCounters]:
        """Returns the rows to store and any counters, given rows of the vocabulary's ids."""
        return ids, {}


def view_as_strings(numbers: Array) -> Strings:
    """Returns the bytes of each number."""
    return Strings.from_offsets(numbers.view(np.uint8), np.arange(len(numbers) + 1) * numbers.itemsize)


def find_first_items(row_splits: IntArray, item_mask: BoolArray) -> dict[int, int]:
    """Maps each document that has an item in `item_mask` to the index of its first such item."""
    items = np.flatnonzero(item_mask)
    documents, first_indices = np.unique(row_splits.searchsorted(items, "right") - 1, return_index=True)
    return dict(zip(documents.tolist(), items[first_indices].tolist(), strict=True))
