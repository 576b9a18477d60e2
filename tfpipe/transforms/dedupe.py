"""Exact deduplication: keeps the first of equal documents, and none that a held-out file has."""

import enum
from collections.abc import Sequence

import numpy as np

from tfpipe.core.kernels import Array, BoolArray, IdArray, IntArray, u64
from tfpipe.core.options import option, options_class
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.text import normalize_strings
from tfpipe.readers.documents import Cells
from tfpipe.storage.dropped_rows import SOURCE_NAMES
from tfpipe.text.normalizing.normalizers import NormalizeUTF8
from tfpipe.text.words.table import WordTable, hash_words
from tfpipe.transforms.base import (
    CorpusFilter,
    Documents,
    FilterResult,
    KeyedValues,
    Transform,
    TransformContext,
    TransformOptions,
)
from tfpipe.transforms.digests import compute_document_digests
from tfpipe.transforms.equivalence import get_equivalence

_NO_LABELS = 0  # The label hash of a document that has none to compare.


@options_class
class DedupeOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    dedupe: bool = option(False, "Keep the first of equal documents, and none that a held-out file has.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [DuplicateFilter(context)] if self.dedupe else []


class DigestType(enum.IntEnum):
    ALL_TEXTS = 0  # Of a document of --text.
    INPUT_TEXTS = 1  # Of the same without its target, for comparison with a held-out file that lacks targets.
    HELD_OUT = 2  # Of all texts of a held-out document.


class TextDigester:
    """Computes digests that are equal for texts between which the tokenizer sees no difference."""

    def __init__(self, context: TransformContext) -> None:
        self._equivalence = get_equivalence(context.tokenizer)
        self._input_count = count_input_fields(context)

    def compute_digests(self, documents: Documents, *, for_overlap: bool = False) -> dict[DigestType, Strings]:
        """Returns each document's digests by type. The first entry covers all texts.

        With `for_overlap`, it hashes `get_overlap_cells` instead of `get_comparison_cells`.
        """
        texts = [
            (builder.get_overlap_cells if for_overlap else builder.get_comparison_cells)(documents.cells)
            for builder in documents.fields
            if builder.field.is_text
        ]
        if self._equivalence.ignores_composition:
            texts = [list(map(_normalize_to_nfc, columns)) for columns in texts]
        text_counts = {DigestType.ALL_TEXTS if documents.source == "text" else DigestType.HELD_OUT: len(texts)}
        if documents.source == "text" and self._input_count < len(texts):
            text_counts[DigestType.INPUT_TEXTS] = self._input_count
        return {
            digest_type: compute_document_digests(
                [cells for columns in texts[:count] for cells in columns], self._equivalence.separators
            )
            for digest_type, count in text_counts.items()
        }


class LabelHasher:
    def __init__(self, context: TransformContext) -> None:
        self._label_count = sum(builder.is_label for builder in context.fields["text"])

    def compute_hashes(self, documents: Documents) -> IntArray:
        """Returns a positive hash of each document's labels, values, tags and keywords; _NO_LABELS if it lacks any."""
        builders = [builder for builder in documents.fields if builder.is_label]
        if not builders or len(builders) < self._label_count:
            return np.full(len(documents), _NO_LABELS)
        columns = [cells for builder in builders for cells in builder.get_comparison_cells(documents.cells)]
        return shorten_digests(compute_document_digests(columns))


class DuplicateFilter(CorpusFilter):
    """An item's values are its `DigestType`, its source's index, its row and its label hash."""

    reason = "dedupe"
    value_count = 4

    def __init__(self, context: TransformContext) -> None:
        self._digester, self._label_hasher = TextDigester(context), LabelHasher(context)

    def emit_keys(self, documents: Documents) -> tuple[KeyedValues, list[Array]]:
        """Emits only the block's first copy of each text, so that a frequent text does not overload one partition.

        The state holds, for each document, the index of its first copy in the block and its label hash.
        """
        digests, label_hashes = self._digester.compute_digests(documents), self._label_hasher.compute_hashes(documents)
        ids = assign_ids(next(iter(digests.values())))
        first_indices = np.flatnonzero(find_first_occurrences(ids))
        keys = Strings.concatenate([strings[first_indices] for strings in digests.values()])
        indices = np.tile(first_indices, len(digests))
        digest_types = np.repeat(list(digests), len(first_indices))
        sources = np.full(len(keys), SOURCE_NAMES.index(documents.source))
        items = KeyedValues(keys, indices, (digest_types, sources, documents.rows[indices], label_hashes[indices]))
        return items, [first_indices[ids], label_hashes]

    def select_drops(self, keys: Strings, values: Sequence[IntArray]) -> tuple[BoolArray, Sequence[IntArray]]:
        """Gives each duplicate the values of the copy that is kept: the first held-out one, or else the first."""
        ids, digest_types = assign_ids(keys), values[0]
        is_first, is_held_out = find_first_occurrences(ids), digest_types == DigestType.HELD_OUT
        kept_by_id = np.flatnonzero(is_first)
        held_out_ids, first_indices = np.unique(ids[is_held_out], return_index=True)
        kept_by_id[held_out_ids] = np.flatnonzero(is_held_out)[first_indices]
        kept = kept_by_id[ids]
        drop_mask = (is_held_out[kept] & ~is_held_out) | (~is_first & (digest_types == DigestType.ALL_TEXTS))
        return drop_mask, [column[kept[drop_mask]] for column in values]

    def apply(
        self, documents: Documents, state: list[Array], indices: IntArray, values: Sequence[IntArray]
    ) -> FilterResult:
        """Drops each document of --text whose kept copy is another row. Held-out documents are all kept."""
        if documents.source != "text":
            return FilterResult(np.ones(len(documents), np.bool_))
        first_indices, label_hashes = state
        received = np.stack(values[1:])
        kept = np.stack([np.zeros_like(documents.rows), documents.rows, label_hashes])  # By default, the row itself.
        for source in range(len(SOURCE_NAMES)):  # A held-out copy takes precedence over an earlier one in --text.
            is_from_source = received[0] == source
            kept[:, indices[is_from_source]] = received[:, is_from_source]
        kept = kept[:, first_indices]
        drop_mask = (kept[0] != 0) | (kept[1] != documents.rows)
        kept_sources, kept_rows, kept_hashes = kept[:, drop_mask]
        details, conflict_count = describe_duplicates(label_hashes[drop_mask], kept_sources, kept_hashes)
        return FilterResult(~drop_mask, details, kept_rows, conflict_count)


def count_input_fields(context: TransformContext) -> int:
    """Returns the number of text fields that every source has. A held-out file may lack the last one, the target."""
    return min(sum(builder.field.is_text for builder in fields) for fields in context.fields.values())


def shorten_digests(digests: Strings) -> IntArray:
    """Returns a positive int64 hash of each digest."""
    return (hash_words(digests) >> u64(2)).view(np.int64) + 1


def describe_duplicates(
    label_hashes: IntArray, kept_sources: IntArray, kept_label_hashes: IntArray
) -> tuple[Strings, int]:
    """Returns each duplicate's detail, which may be empty, and how many have other labels than their kept rows."""
    has_conflict = (kept_label_hashes != label_hashes) & (kept_label_hashes != _NO_LABELS)
    details = Strings.from_texts(
        _describe_duplicate(source, conflict) for source in SOURCE_NAMES for conflict in (False, True)
    )
    return details[2 * kept_sources + has_conflict], int(has_conflict.sum())


def assign_ids(digests: Strings) -> IdArray:
    """Numbers the distinct digests in order of first occurrence."""
    return WordTable(len(digests)).add(digests)


def find_first_occurrences(ids: IdArray) -> BoolArray:
    """Returns a mask of the first occurrence of each id in a result of `assign_ids`."""
    return np.diff(np.maximum.accumulate(ids), prepend=-1) > 0


def _normalize_to_nfc(cells: Cells) -> Cells:
    if isinstance(cells, Strings):
        return normalize_strings(cells, [NormalizeUTF8("NFC")])
    return TokenSpans(normalize_strings(cells.tokens, [NormalizeUTF8("NFC")]), cells.row_splits)


def _describe_duplicate(kept_source: str, has_conflict: bool) -> str:
    """Returns the detail that `dropped_rows()` shows for a duplicate, which may be empty."""
    location = "" if kept_source == "text" else f"kept_row is in {kept_source}"
    return "; ".join(filter(None, [location, "labels differ" if has_conflict else ""]))
