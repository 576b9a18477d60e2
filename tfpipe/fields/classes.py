"""What labels and tags share: which strings are one class, and which id each class gets."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfpipe.config.corpus import CorpusOptions
from tfpipe.core.decimals import parse_decimal, parse_decimals
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, IdArray
from tfpipe.core.options import (
    LabelsOption,
    option,
    options_class,
)
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import (
    CountedVocabulary,
    FieldBuilder,
    FieldContext,
    FieldStatistics,
    RowFinder,
    find_first_items,
    view_as_strings,
)
from tfpipe.fields.counts import CorpusCounts
from tfpipe.fields.named_classes import NamedClassBuilder, fold_case_and_width
from tfpipe.fields.text import normalize_strings
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns
from tfpipe.storage.dataset import StoredDataset
from tfpipe.text.normalizing.normalizers import NormalizeUTF8
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.words.table import deduplicate_words
from tfpipe.text.words.vocabulary import Vocabulary

MAX_LABEL_ID = 1 << 20
TAGGED_FORMATS = {"conll": "tags", "conllu": "upos"}  # With the field that has the tags.
ANNOTATED_FORMATS = ("fasttext", *TAGGED_FORMATS)
_ZERO_PADDED = re.compile(r"0[0-9]")


@options_class
class ClassOptions(CorpusOptions):
    """The options of labels and tags. A file's format can imply either, and --classes can apply to either."""

    help_group = "Classifying and scoring"

    label_field: str | None = option(None, "The field with each document's class.")
    classes: LabelsOption = option((), "The labels or tags, in the order of their ids: neg,pos.", commas=True)
    skip_labels: LabelsOption = option((), "Leave out the documents with these labels: -1,-.", commas=True)

    def validate(self) -> None:
        super().validate()
        check_distinct_names("classes", self.classes)

    def validate_with_format(self) -> None:
        super().validate_with_format()
        has_labels = self.has_any("label_field", "keyword_columns") or self.format == "fasttext"
        self.reject_unless(has_labels, "needs --label_field", "skip_labels")
        self.reject_unless(self.label_field or self.format == "fasttext", "needs --label_field", "stratify")
        if conflicts := set(self.classes) & set(self.skip_labels):
            raise Error(f"The label {quote_text(min(conflicts))} is in both --classes and --skip_labels.")
        self.reject_unless(self.has_classes, "needs --label_field, --tags_field or --spans_field", "classes")

    @property
    def has_classes(self) -> bool:
        return self.has_any("label_field", "tags_field", "spans_field") or self.format in ANNOTATED_FORMATS


class _ClassList(NamedTuple):
    names: list[str]  # By id.
    allowed_mask: BoolArray  # False for an id that only fills a gap between integer labels.
    origin: str | None = None  # For messages: what listed the classes, if they were not found in train.


class ClassFieldBuilder(NamedClassBuilder):
    options: ClassOptions
    is_optional_in_held_out = True
    noun: str  # For messages.

    def __init__(self, options: ClassOptions, column: ColumnSpec, context: FieldContext) -> None:
        super().__init__(options, column)
        self._is_sampled = context.is_sampled
        self._names_before_sampling: list[str] = []  # A sample may miss a rare class; the others keep their ids.

    @property
    def listed_classes(self) -> list[str]:
        """The classes that --classes gives."""
        return list(self.options.classes)

    def get_explicit_classes(self) -> list[str]:
        return self.listed_classes or super().get_explicit_classes()

    def collect_class_names(self, names: Strings) -> set[str]:
        """Returns the distinct names for `FieldStatistics`, if --sample could hide any from the vocabulary."""
        return set(deduplicate_words(names)[0]) - {""} if self._is_sampled else set()

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Records the class names that --text has before --sample drops any rows."""
        self._names_before_sampling = sorted(train_statistics.class_names)
        return self

    def find_unknown_classes(self, lists: TokenSpans) -> dict[int, str]:
        """Returns a message for each document with a class that is not among those fixed before the build."""
        if not (fixed := self._fixed_classes):
            return {}
        names, indices = deduplicate_words(lists.tokens)
        is_unknown = ~np.append(fixed.allowed_mask, False)[self.lookup_ids(Vocabulary(fixed.names), names)]
        messages = {i: self._describe_unknown(names[i], fixed) for i in np.flatnonzero(is_unknown).tolist()}
        first_items = find_first_items(lists.row_splits, is_unknown[indices])
        return {document: messages[indices[item]] for document, item in first_items.items()}

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        """Returns a key for each class name, which is equal for names of one class, such as 1 and 1.0."""
        column = cells[self.flag]
        names, indices = deduplicate_words(column if isinstance(column, Strings) else column.tokens)
        if fixed := self._fixed_classes:
            keys = view_as_strings(self.lookup_ids(Vocabulary(fixed.names), names))
        else:
            keys = Strings.from_texts(
                name if (n := parse_decimal(name)) is None else str(n.as_integer_ratio()) for name in names
            )
        return [keys[indices] if isinstance(column, Strings) else TokenSpans(keys[indices], column.row_splits)]

    @cached_property
    def _fixed_classes(self) -> _ClassList | None:
        """The classes, if they do not depend on the rows."""
        if names := [normalize_nfc(name) for name in self.listed_classes]:
            return _ClassList(names, np.ones(len(names), np.bool_), "--classes")
        if self.options.reuse and (vocab := self.load_reused_vocabulary(str(self.vocabulary_name))):
            is_used = StoredDataset(self.options.reuse).counts(str(self.vocabulary_name)) > 0
            return _ClassList(list(vocab), is_used | (parse_decimals(list(vocab)) is None))
        if self.class_names:
            return _ClassList(list(self.class_names), np.ones(len(self.class_names), np.bool_), "the ClassLabel names")
        return None

    def _describe_unknown(self, name: str, classes: _ClassList) -> str:
        allowed = format_names([classes.names[i] for i in np.flatnonzero(classes.allowed_mask)[:11]])
        subject, hint = f"the {self.noun} {quote_text(name)}", self.get_unknown_class_hint(name)
        if classes.origin:
            return f"{subject} is none of {classes.origin}: {allowed}.{hint}"
        return f"train never has {subject}, only {allowed}.{hint}"

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        """Returns the classes. Raises if a document has one that is neither listed nor in train."""
        if self.model_labels and (names := self.match_model_labels({*counts.words, *self._names_before_sampling})):
            return Vocabulary(names)
        if fixed := self._fixed_classes:  # Then `find_invalid_rows` has checked every row.
            reused_names = list(reused.vocab) if reused else []
            if list(map(normalize_nfc, fixed.names[: len(reused_names)])) != list(map(normalize_nfc, reused_names)):
                raise Error(
                    f"Under --reuse, --classes must start with that dataset's, in order: {format_names(reused_names)}."
                )
            return Vocabulary([*reused_names, *fixed.names[len(reused_names) :]])
        train_names = Strings.from_texts(self._names_before_sampling or counts.words[counts.train_counts > 0])
        self.check_unambiguous(train_names.tolist(), counts.words.tolist(), find_row)
        vocab = Vocabulary(self.sort_class_names(train_names.tolist()))
        allowed_mask = np.bincount(self.lookup_ids(vocab, train_names), minlength=len(vocab)) > 0
        if (is_unknown := ~np.append(allowed_mask, False)[self.lookup_ids(vocab, counts.words)]).any():
            name, location = find_row(counts.words[is_unknown].tolist())
            raise Error(f"{location}: {self._describe_unknown(name, _ClassList(list(vocab), allowed_mask))}")
        return vocab

    def check_unambiguous(self, train_names: list[str], all_names: list[str], find_row: RowFinder) -> None:
        """Raises if the names do not determine the classes, as when two differ only in case."""

    def get_unknown_class_hint(self, name: str) -> str:
        """Returns a sentence on how to fix an unknown class, after a space."""
        return " --classes can list them all."

    def sort_class_names(self, names: Collection[str]) -> list[str]:
        """Returns one name for each class, by id. Small non-negative integers are their own ids."""
        numbers = parse_decimals(names)
        if numbers is None:
            return sorted(names)
        are_integers = all(number == number.to_integral_value() for number in numbers)
        if are_integers and not any(map(_ZERO_PADDED.match, names)):
            values = sorted(set(map(int, numbers)))
            # A negative or huge value cannot be an index into a model's outputs, so those are numbered in order.
            return list(map(str, range(values[-1] + 1) if values[0] >= 0 and values[-1] < MAX_LABEL_ID else values))
        longest_first = sorted(zip(numbers, names, strict=True), key=lambda pair: (-len(pair[1]), pair[1]))
        return [name for _, name in sorted(dict(longest_first).items())]

    def lookup_ids(self, vocab: Vocabulary, words: Strings) -> IdArray:
        """Returns the id of each word, or -1. A word without an exact match is passed to `_match_normalized`."""
        ids = vocab.find(words)
        if (missing := np.flatnonzero(ids < 0)).size:
            ids[missing] = self._match_normalized(list(vocab), words[missing].tolist())
        return ids

    def _match_normalized(self, classes: list[str], names: list[str]) -> list[int]:
        """Returns each name's id or -1. Numbers match by value, and under --classes case and width are ignored."""
        are_numbers = parse_decimals(classes) is not None

        def get_key(name: str) -> object:
            name = fold_case_and_width(name) if self.options.classes else normalize_nfc(name)
            return number if are_numbers and (number := parse_decimal(name)) is not None else name

        keys = list(map(get_key, classes))
        key_counts = Counter(keys)
        ids = {key: class_id for class_id, key in enumerate(keys) if key_counts[key] == 1}
        return [ids.get(get_key(name), -1) for name in names]


def check_distinct_names(flag: str, names: Sequence[str]) -> None:
    """Raises if one of `names`, the items of `flag`, is empty or equals another in NFC."""
    if "" in names or len(set(map(normalize_nfc, names))) < len(names):
        raise Error(f"--{flag} takes distinct names with commas between them; got {quote_text(','.join(names))}.")


def clean_names(names: Strings) -> Strings:
    """Returns the names in NFC, without surrounding whitespace."""
    return strip_whitespace(normalize_strings(names, [NormalizeUTF8("NFC")]))


def normalize_nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def match_names(cells: Strings, names: Sequence[str], normalize: Callable[[str], str] = normalize_nfc) -> BoolArray:
    """Returns whether each cell is one of `names`, or a number equal to one."""
    if not names:
        return np.zeros(len(cells), np.bool_)
    distinct_cells, indices = deduplicate_words(cells)
    texts, numbers = set(map(normalize, names)), set(map(parse_decimal, names)) - {None}
    return np.array([normalize(cell) in texts or parse_decimal(cell) in numbers for cell in distinct_cells], np.bool_)[
        indices
    ]


def format_names(names: Sequence[str]) -> str:
    """Returns the first ten names, quoted, for a message."""
    return ", ".join([*map(quote_text, names[:10]), "..."] if len(names) > 10 else map(quote_text, names))
