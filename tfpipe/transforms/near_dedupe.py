"""Near-duplicate removal: drops each document of --text that is similar to a kept one."""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray, u64
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, split_by_size
from tfpipe.core.strings import BLOCK_BYTES, Strings
from tfpipe.storage.dropped_rows import SOURCE_NAMES
from tfpipe.transforms.base import Documents, FilterResult, StagedFilter, Transform, TransformContext
from tfpipe.transforms.dedupe import (
    DedupeOptions,
    LabelHasher,
    TextDigester,
    count_input_fields,
    describe_duplicates,
    shorten_digests,
)
from tfpipe.transforms.jaccard import HEADER_SIZE, create_records
from tfpipe.transforms.kept_index import Matches
from tfpipe.transforms.minhash import compute_band_keys, compute_shingles

KEY_BITS = 63


@options_class
class NearDedupeOptions(DedupeOptions):
    help_group = "Choosing and splitting documents"

    near_dedupe: float | None = option(
        None, "Leave out documents with at least this Jaccard similarity, such as 0.8, to a kept or held-out one."
    )

    def validate(self) -> None:
        super().validate()
        if self.near_dedupe is not None and (self.near_dedupe is True or not 0 < self.near_dedupe <= 1):
            raise Error(f"--near_dedupe is a similarity above 0 and up to 1, such as 0.8; got {self.near_dedupe!r}.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        if self.near_dedupe is None:
            return []
        return [NearDuplicateFilter(context, float(self.near_dedupe), skips_exact_copies=self.dedupe)]


class NearDuplicateFilter(StagedFilter):
    """Converts between documents and the arrays of `builder/stages/near_dedupe.py`.

    It runs before --dedupe, whose `kept_row` would otherwise be a row that this filter can drop. With
    `skips_exact_copies`, it leaves the exact copies of kept documents to that filter.
    """

    reason = "near_dedupe"
    value_count = 2 + HEADER_SIZE

    def __init__(self, context: TransformContext, threshold: float, *, skips_exact_copies: bool) -> None:
        self.threshold = threshold
        self._label_hasher, self._input_count = LabelHasher(context), count_input_fields(context)
        self._digester = TextDigester(context) if skips_exact_copies else None
        self._field_count = sum(builder.field.is_text for builder in context.fields["text"])

    def compute_keys(self, documents: Documents) -> Ragged:
        """Returns each document's LSH keys, of KEY_BITS bits.

        If a held-out file lacks targets, odd keys cover only the inputs. The documents of --text then have both types.
        """
        texts = _list_texts(documents)
        input_text_count = len(texts) - (sum(x.field.is_text for x in documents.fields) - self._input_count)
        text_counts = {1: input_text_count} if self._input_count < self._field_count else {}
        if documents.source == "text" or input_text_count < len(texts) or not text_counts:
            text_counts[0] = len(texts)

        def compute_batch(rows: slice) -> Ragged:
            shingles, columns = [compute_shingles(column[rows]) for column in texts], []
            for parity, count in text_counts.items():
                keys = compute_band_keys(shingles[:count], self.threshold)
                values = (keys.values >> u64(65 - KEY_BITS)).view(np.int64) << 1 | parity
                columns.append(Ragged(values, keys.row_splits))
            return Ragged.join_rows(columns) if len(columns) > 1 else columns[0]

        return Ragged.concatenate(map(compute_batch, _split_into_batches(texts)), len(documents))

    @staticmethod
    def find_writable_keys(source: str, keys: IntArray) -> BoolArray:
        """Returns False for the input keys of --text, whose documents are compared with each other by all texts."""
        return (keys & 1 == 0) | (source != "text")

    def create_records(self, documents: Documents) -> Ragged:
        """Returns a record of `jaccard.py` for each document."""
        texts, count = _list_texts(documents), len(documents)
        sources = np.full(count, SOURCE_NAMES.index(documents.source))
        digests = self._compute_digests(documents)[0] if self._digester else np.zeros(count, np.int64)
        headers = np.column_stack([sources, documents.rows, self._label_hasher.compute_hashes(documents), digests])

        def create_batch(rows: slice) -> Ragged:
            return create_records(headers[rows], [compute_shingles(column[rows]) for column in texts])

        return Ragged.concatenate(map(create_batch, _split_into_batches(texts)), count)

    @staticmethod
    def encode_matches(indices: IntArray, matches: Matches) -> tuple[IntArray, ...]:
        """Returns the values that `apply` gets. `indices` has the document index of each item of `matches`."""
        is_match = matches.similarities > 0
        percentages = (100 * matches.similarities[is_match] + 1e-9).astype(np.int64)  # Only equal sets get 100.
        return indices[is_match], percentages, *matches.headers[is_match].T

    def apply(self, documents: Documents, values: Sequence[IntArray]) -> FilterResult:
        if self._digester:
            indices, *_, kept_digests = values
            is_inexact = np.all(self._compute_digests(documents.take(indices)) != kept_digests, axis=0)
            values = [column[is_inexact] for column in values]
        indices, percentages, kept_sources, kept_rows, kept_label_hashes, _ = values
        label_hashes = self._label_hasher.compute_hashes(documents.take(indices))
        details, conflict_count = describe_duplicates(label_hashes, kept_sources, kept_label_hashes)
        prefixes = Strings.from_texts(f"similarity: {i / 100:.2f}{end}" for i in range(101) for end in ("", "; "))
        keep_mask = np.ones(len(documents), np.bool_)
        keep_mask[indices] = False
        details = Strings.join_rows([prefixes[2 * percentages + (details.sizes > 0)], details])
        return FilterResult(keep_mask, details, kept_rows, conflict_count)

    def _compute_digests(self, documents: Documents) -> IntArray:
        """Returns a row for each type of digest that --dedupe compares. The first covers all texts."""
        assert self._digester is not None
        return np.stack(list(map(shorten_digests, self._digester.compute_digests(documents).values())))


def _list_texts(documents: Documents) -> list[Strings]:
    builders = (builder for builder in documents.fields if builder.field.is_text)
    return [texts for builder in builders for texts in builder.list_similarity_texts(documents.cells)]


def _split_into_batches(texts: list[Strings]) -> list[slice]:
    """Returns ranges of documents whose words and keys fit in a per-core cache."""
    return split_by_size(np.sum([column.sizes + 32 for column in texts], axis=0), BLOCK_BYTES)
