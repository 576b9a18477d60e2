"""Notes on likely configuration or input errors in a finished build."""

from collections.abc import Iterator

from tfpipe.fields.registry import FIELD_DEFINITIONS
from tfpipe.storage.dataset import StoredDataset
from tfpipe.summary.drops import collect_benchmark_notes
from tfpipe.summary.vocabulary import diagnose_word_list
from tfpipe.vectors.reader import format_count_warnings

_MIN_CAUSE_FRACTION = 0.25  # Of the tokens without a vector. A note names a cause only if it explains more.


def collect_notes(dataset: StoredDataset) -> list[str]:
    field_notes = [note for field in FIELD_DEFINITIONS for note in field.collect_notes(dataset)]
    vocabulary_notes = [*_diagnose_vectors(dataset), *diagnose_word_list(dataset)]
    return [*vocabulary_notes, *field_notes, *_diagnose_splits(dataset), *collect_benchmark_notes(dataset)]


def _diagnose_vectors(dataset: StoredDataset) -> Iterator[str]:
    if not (vectors := dataset.manifest.embeddings):
        return
    yield from format_count_warnings(vectors.to_json())
    missing_count = vectors.tokens_diagnosed
    if missing_count > 0.01 * vectors.token_count:
        if vectors.tokens_lost_to_case > _MIN_CAUSE_FRACTION * missing_count:
            yield "Many words have a vector only in lower case. Try --normalize=casefold."
        if vectors.tokens_lost_to_punctuation > _MIN_CAUSE_FRACTION * missing_count:
            yield "Many words lack a vector because punctuation is attached to them. Try --tokenizer=script."


def _diagnose_splits(dataset: StoredDataset) -> Iterator[str]:
    yield from (f"The split {name} got no documents." for name in dataset.splits if not dataset.num_documents(name))
    are_folds = all(name.startswith("fold") for name in dataset.splits if name not in ("validation", "test"))
    if "train" not in dataset.splits and not (are_folds or dataset.manifest.options.reuse):
        yield "No split is named train, so nothing is shuffled and the vocabulary is counted on all splits."
