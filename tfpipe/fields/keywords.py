"""Keywords from aligned files or from a field."""

import re
from collections.abc import Iterator

import numpy as np

from tfpipe.config.corpus import HELD_OUT_SPLITS
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, IdArray, IntArray, UInt64Array, kernel
from tfpipe.core.options import (
    PathsOption,
    StringsOption,
    option,
    options_class,
)
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields import multi_hot
from tfpipe.fields.base import (
    CountedVocabulary,
    DocumentCounters,
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RowFinder,
    TokenizeContext,
    view_as_strings,
)
from tfpipe.fields.classes import ClassOptions, check_distinct_names
from tfpipe.fields.counts import CorpusCounts, VocabularyLimits
from tfpipe.fields.list_cells import find_malformed_lists, split_cells
from tfpipe.fields.named_classes import NamedClassBuilder
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS
from tfpipe.text.keywords import KeywordSplitter
from tfpipe.text.splitting.whitespace import hash_without_whitespace
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.table import deduplicate_words
from tfpipe.text.words.vocabulary import Vocabulary

_MAX_KEYWORDS_EXAMINED = 1000
_MAX_SEPARATOR_FRACTION = 0.25  # Of the keywords. Above it, a note suggests --keyword_separator.
_SEPARATOR = re.compile(r"[,;|，、；]")


@options_class
class KeywordOptions(ClassOptions):
    """The options that all sources of keywords share."""

    help_group = "Keywords and several labels"

    keywords: PathsOption = option((), "Files aligned with those of --text, line by line.", path=True)
    keywords_field: str | None = option(None, "The field with the keywords: a string or a list.")
    keyword_columns: StringsOption = option((), "Columns of 0/1 or true/false, each a keyword: a,b.", commas=True)
    keyword_separator: str | None = option(None, "Between keywords; by default, whitespace.")
    keyword_min_count: int = option(1, "Keywords that occur less often in train are left out.", minimum=1)
    validation_keywords: PathsOption = option((), "Aligned with --validation_text.", path=True)
    test_keywords: PathsOption = option((), "Aligned with --test_text.", path=True)

    def validate(self) -> None:
        super().validate()
        flags = self.get_non_default("keywords", "keywords_field", "keyword_columns")
        if len(flags) > 1:
            raise Error(f"--{flags[0]} and --{flags[1]} cannot both give the keywords.")
        if self.keyword_separator == "":
            raise Error("--keyword_separator must not be empty.")
        check_distinct_names("keyword_columns", self.keyword_columns)
        for split in HELD_OUT_SPLITS:
            if self.keywords and self.get_patterns(split, "text") and not self.get_patterns(split, "keywords"):
                raise Error(f"With --keywords, --{split}_text needs --{split}_keywords.")

    def validate_with_format(self) -> None:
        super().validate_with_format()
        has_keywords, reason = (
            self.keywords or self.keywords_field or self.reuse,
            "needs --keywords or --keywords_field",
        )
        self.reject_unless(has_keywords, reason, "keyword_separator")
        self.reject_unless(has_keywords or self.format == "fasttext", reason, "keyword_min_count")


@options_class
class KeywordsField(KeywordOptions, FieldDefinition):
    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if not (self.keywords or self.keywords_field):
            return []
        builder = KeywordsBuilder(self, ColumnSpec("keywords_field", self.keywords_field, allows_lists=True))
        builder.input_type = "keywords" if self.keywords else "text"
        return [builder]

    @staticmethod
    def describe_split(dataset: StoredDataset, split: str) -> dict[str, str]:
        counters = dataset.get_split(split).counters
        if "keywords" not in counters:
            return {}
        return {
            "unknown keywords": f"{counters['unknown_keywords']:,} of {counters['keywords']:,}",
            "documents that lost all": f"{counters['lost_all_keywords']:,}",
        }

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        if KEYWORDS in dataset.schema and dataset.manifest.options.keyword_separator is None:
            keywords = dataset.get_vocabulary("keywords")[:_MAX_KEYWORDS_EXAMINED]
            matches = [match for match in map(_SEPARATOR.search, keywords) if match]
            if len(matches) > _MAX_SEPARATOR_FRACTION * len(keywords):
                keyword, separator = quote_text(matches[0].string), matches[0][0]
                yield f"Keywords like {keyword} hold a separator. Try --keyword_separator='{separator}'."


class KeywordsBuilder(NamedClassBuilder):
    options: KeywordOptions
    field = KEYWORDS

    def __init__(self, options: KeywordOptions, *columns: ColumnSpec) -> None:
        super().__init__(options, *columns)
        self._splitter = KeywordSplitter(options.keyword_separator, options.normalize)

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: self._splitter(split_cells(cells[self.flag], self._splitter.splitter.tokenize_block))}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        lists = self.get_keyword_lists(cells)
        return FieldStatistics(int(np.count_nonzero(np.diff(lists.row_splits))), multi_hot.count_binary_lists(lists))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Returns a `MultiHotKeywordsBuilder` if the lists of --text are multi-hot vectors, and otherwise `self`."""
        length = multi_hot.detect_multi_hot_length(train_statistics)
        if length is None or self.class_names:
            return self
        builder = MultiHotKeywordsBuilder(self.options, self.columns[0], self.input_type, length)
        reused = self.load_reused_vocabulary("keywords")
        if reused and list(reused) != builder.names.tolist():
            if not train_statistics.counts["binary_with_repeats"]:  # These few lists are [0, 1] by chance.
                return self
            raise Error(
                f"{self.option_text} has multi-hot lists of length {length:,}, but the keywords of the dataset in "
                f"--reuse are not their indices 0 to {length - 1:,}."
            )
        if self.options.get_non_default("keyword_min_count"):
            raise Error("--keyword_min_count does not apply to multi-hot lists, whose indices are the ids.")
        return builder

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        return find_malformed_lists(self.get_keyword_lists(cells), self.option_text)

    def get_keyword_lists(self, cells: DocumentColumns) -> TokenSpans:
        lists = cells[self.flag]
        assert isinstance(lists, TokenSpans)
        return lists

    def hash_keyword_sets(self, cells: DocumentColumns) -> UInt64Array:
        """Sums the hashes of each document's distinct keywords. This chooses splits, so it must not change."""
        keywords, row_splits = self.get_keyword_lists(cells)
        distinct_keywords, indices = deduplicate_words(keywords)
        ids = deduplicate_ids(Ragged(indices, row_splits))
        sums = compute_offsets(hash_without_whitespace(distinct_keywords).view(np.int64)[ids.values])
        return np.diff(sums[ids.row_splits]).view(np.uint64)

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [view_as_strings(self.hash_keyword_sets(cells))]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        keywords, row_splits = self.get_keyword_lists(cells)
        return {self.field: deduplicate_ids(Ragged(context.get_word_table(self.field).add(keywords), row_splits))}

    @property
    def vocabulary_limits(self) -> VocabularyLimits | None:
        return VocabularyLimits(self.options.keyword_min_count, None)

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        if reused:
            return reused.vocab
        min_count = self.options.keyword_min_count
        ranked = rank_words(counts.words, counts.train_counts, min_count)
        if min_count == 1:  # Otherwise keywords are removed, so declared ids cannot be kept.
            if names := self.match_model_labels(counts.words):
                return Vocabulary(names)
            if self.class_names:
                return Vocabulary(list(dict.fromkeys([*self.class_names, *counts.words[ranked]])))
        if not len(ranked):
            raise Error(
                f"No keyword occurs {min_count:,} times or more (--keyword_min_count) in the documents counted."
            )
        return Vocabulary(counts.words[ranked].compact())

    def finalize_ids(self, ids: Ragged, vocab: Vocabulary) -> tuple[Ragged, DocumentCounters]:
        """Removes the keywords that are not in `vocab`, whose id is -1, and counts them."""
        known_ids = ids.filter_values(ids.values >= 0)
        return known_ids, {
            "keywords": ids.lengths,
            "unknown_keywords": ids.lengths - known_ids.lengths,
            "lost_all_keywords": (ids.lengths > 0) & (known_ids.lengths == 0),
        }


class MultiHotKeywordsBuilder(KeywordsBuilder):
    """Lists of 0 and 1 of one length. The keywords are the indices of the ones: [1, 0, 0, 1] has "0" and "3"."""

    is_optional_in_held_out = True

    def __init__(self, options: KeywordOptions, column: ColumnSpec, input_type: str, length: int) -> None:
        super().__init__(options, column)
        self.input_type, self.names = input_type, Strings.from_texts(map(str, range(length)))

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        vectors, length = super().get_keyword_lists(cells), len(self.names)
        indices = np.flatnonzero(~multi_hot.find_binary_lists(vectors) | (np.diff(vectors.row_splits) != length))
        problem = f"is not {length:,} values of 0 or 1, as the others are ({self.option_text})."
        texts = join_list_cells(vectors.take(indices))
        return {i: f"the list {quote_text(text)} {problem}" for i, text in zip(indices.tolist(), texts, strict=True)}

    def get_keyword_lists(self, cells: DocumentColumns) -> TokenSpans:
        bits = multi_hot.parse_bits(super().get_keyword_lists(cells).tokens).reshape(-1, len(self.names))
        return TokenSpans(self.names[np.nonzero(bits)[1]], compute_offsets(bits.sum(axis=1)))

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        return Vocabulary(self.names)

    def finalize_ids(self, ids: Ragged, vocab: Vocabulary) -> tuple[Ragged, DocumentCounters]:
        known_ids, counters = super().finalize_ids(ids, vocab)
        return known_ids, counters | {"multi_hot_documents": np.ones(len(ids), np.int64)}


def deduplicate_ids(ids: Ragged) -> Ragged:
    """Keeps the first occurrence of each id in a row: [[7, 8, 7], [7]] gives [[7, 8], [7]]."""
    is_first = np.empty(len(ids.values), np.bool_)
    _mark_first_occurrences(ids.values, ids.row_splits, np.full(ids.values.max(initial=0) + 1, -1), is_first)
    return ids.filter_values(is_first)


@kernel
def _mark_first_occurrences(ids: IdArray, row_splits: IntArray, last_rows: IntArray, is_first: BoolArray) -> None:
    """Fills `is_first`. `last_rows` is scratch space with -1 for each id."""
    for row in range(len(row_splits) - 1):
        for i in range(row_splits[row], row_splits[row + 1]):
            is_first[i] = last_rows[ids[i]] != row
            last_rows[ids[i]] = row
