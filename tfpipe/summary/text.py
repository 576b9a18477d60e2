"""The summary of a dataset as text."""

from typing import Any

import numpy as np

from tfpipe.core.errors import escape_unprintable, quote_text
from tfpipe.core.formatting import format_percentage
from tfpipe.core.kernels import IntArray
from tfpipe.fields.registry import FIELD_DEFINITIONS
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.manifest import Manifest
from tfpipe.storage.schema import (
    ANSWER_SPAN,
    FORMAT_2_FIELDS,
    ITEM_LENGTHS,
    KEYWORDS,
    LABEL,
    PAIR,
    REJECTED,
    RESPONSE_SPANS,
    TAGS,
    TARGET,
    TEXT_VOCABULARY,
    TOKENS,
    VALUE,
    WINDOW,
    SchemaField,
)
from tfpipe.summary.drops import describe_dropped_rows
from tfpipe.summary.notes import collect_notes
from tfpipe.summary.vocabulary import describe_vocabulary
from tfpipe.targets.special_tokens import find_missing_tokens

PERCENTILES = (50, 90, 99, 100)
_MAX_ENTRIES_LISTED = 6
_TARGETS_BY_FIELD = {
    LABEL: "label",
    VALUE: "value",
    TAGS: "tags",
    TARGET: "text",
    RESPONSE_SPANS: "completion",
    ANSWER_SPAN: "span",
    PAIR: None,
}


def read_length_histogram(dataset: StoredDataset, split: str, field: SchemaField) -> tuple[IntArray, IntArray]:
    """Returns a text field's lengths in ascending order, possibly repeated, and the number of documents for each."""
    lengths, counts = dataset.read_joint_lengths(split)
    order = np.argsort(lengths[field.name], kind="stable")
    return lengths[field.name][order], counts[order]


def compute_percentiles(lengths: IntArray, counts: IntArray, percents: Any = PERCENTILES) -> list[int]:
    """Returns percentiles of a histogram with ascending `lengths`, or zeros if it is empty."""
    if not len(lengths):
        return [0] * len(percents)
    return lengths[np.searchsorted(100 * np.cumsum(counts), np.array(percents) * counts.sum())].tolist()


def make_split_table(dataset: StoredDataset) -> list[list[str]]:
    """Returns a header and a row for each split."""
    rows = [_make_split_cells(dataset, name) for name in dataset.splits]
    titles = list(dict.fromkeys(title for row in rows for title in row))
    return [titles, *([row.get(title, "-") for title in titles] for row in rows)]


def _make_split_cells(dataset: StoredDataset, name: str) -> dict[str, str]:
    split = dataset.get_split(name)
    cells = {"split": name, "documents": f"{split.source_document_count:,}"}
    if WINDOW in dataset.schema:
        cells["windows"] = f"{split.document_count:,}"
    cells["tokens"] = f"{split.token_count:,}"
    cells["UNK"] = format_percentage(split.counters["unknown_tokens"], split.token_count)
    for field in filter(lambda field: field.is_text, dataset.get_fields(name)):
        title = "length p50/p90/p99/max" if field == TOKENS else f"{field.title} length"
        cells[title] = "/".join(map(str, compute_percentiles(*read_length_histogram(dataset, name, field))))
    cells["shards"] = f"{len(split.shard_document_counts):,}"
    for definition in FIELD_DEFINITIONS:
        cells |= definition.describe_split(dataset, name)
    if "in_train" in split.counters:
        cells["also in train"] = f"{split.counters['in_train']:,}"
    if split.missing_fields:
        cells["stored without"] = ", ".join(
            field.title for field in dataset.schema if field.name in split.missing_fields
        )
    return cells


def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
    """Returns the lines below the table of splits, by title."""
    lines = _describe_schema(dataset) | describe_vocabulary(dataset) | _describe_embeddings(dataset.manifest)
    if unknown_words := dataset.unknown_words()[:8]:
        lines["top unknown"] = ", ".join(f"{word[:30]} ({count:,})" for word, count in unknown_words)
    for definition in FIELD_DEFINITIONS:
        lines |= definition.describe_dataset(dataset)
    return lines | describe_dropped_rows(dataset)


def _describe_schema(dataset: StoredDataset) -> dict[str, str]:
    """Returns a line for each vocabulary, and for the range of each field of numbers."""
    manifest = dataset.manifest
    origin = f"{manifest.options.tokenizer} tokenizer"
    if model := manifest.model:
        origin = f"of {model.name} at {model.revision[:8]}" if model.revision else f"of {model.name}"
    lines = {"vocabulary": f"{manifest.vocabularies[TEXT_VOCABULARY].size:,} ids, {origin}"}
    for field in (field for field in dataset.schema if not field.is_input):
        if field.vocabulary_name and not field.is_text:
            lines[field.vocabulary_name] = _format_first_entries(dataset, field)
        if bounds := [x for split in manifest.splits.values() for x in split.value_ranges.get(field.name, [])]:
            lines[f"{field.title}s"] = f"{min(bounds):g} to {max(bounds):g}"
    if window := manifest.options.window:
        lines["windows"] = (
            f"at most {window:,} ids, overlapping by {manifest.options.overlap:,}; lengths and tokens are of windows"
        )
    return lines


def _describe_embeddings(manifest: Manifest) -> dict[str, str]:
    if not (vectors := manifest.embeddings):
        return {}
    lines = {"matrix": f"{manifest.vocabularies[TEXT_VOCABULARY].size:,} x {vectors.dim}"}
    if vectors.word_count:
        by_word = format_percentage(vectors.words_covered, vectors.word_count)
        by_token = format_percentage(vectors.tokens_covered, vectors.token_count)
        added = f"; {vectors.words_added:,} missing words got a row" if vectors.words_added else ""
        lines["coverage"] = f"vectors for {by_word} of {vectors.word_count:,} words, {by_token} of tokens{added}"
    return lines


def _format_first_entries(dataset: StoredDataset, field: SchemaField) -> str:
    """Returns the size of the vocabulary of `field` and its first entries."""
    vocab, counts = dataset.get_vocabulary(str(field.vocabulary_name)), dataset.counts(str(field.vocabulary_name))
    if field == KEYWORDS:
        entries = [quote_text(keyword, 30) for keyword in vocab[:_MAX_ENTRIES_LISTED]]
    else:
        entries = [f"{i}={name[:30]} ({counts[i]:,})" for i, name in enumerate(vocab[:_MAX_ENTRIES_LISTED])]
    return f"{len(vocab):,}: {', '.join([*entries, '...'] if len(vocab) > _MAX_ENTRIES_LISTED else entries)}"


def format_table(rows: list[list[str]], *, align_right: bool = True) -> list[str]:
    """Returns aligned lines. The first column is always aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if align_right and i else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def format_summary_lines(dataset: StoredDataset) -> list[str]:
    lines = [*format_table(make_split_table(dataset)), ""] if dataset.splits else []
    lines += format_table([list(line) for line in describe_dataset(dataset).items()], align_right=False)
    return lines + [f"note: {note}" for note in collect_notes(dataset)]


def format_summary(dataset: StoredDataset) -> str:
    return "\n".join(map(escape_unprintable, [*format_summary_lines(dataset), "", *format_usage(dataset)]))


def format_usage(dataset: StoredDataset) -> list[str]:
    """Returns the lines of an example call that reads `dataset`."""
    return f"Read it with: {_format_example_call(dataset)}".split("\n")


def _format_example_call(dataset: StoredDataset) -> str:
    if not dataset.splits:
        return f"tfpipe.load({dataset.name!r}).embedding_layer()"
    split = "train" if "train" in dataset.splits else dataset.splits[0]
    target = infer_target(dataset, split)
    split_argument = "" if split == "train" else f", {split!r}"
    target_argument = "" if target == "next" else f", target={target!r}"
    call = f"tfpipe.input_fn({dataset.name!r}{split_argument}, batch_size=64{target_argument})"
    if target == "next" and KEYWORDS in dataset.schema:
        return f'{call}\nTo predict the keywords instead, add target="keywords".'
    return call


def infer_target(dataset: StoredDataset, split: str = "train") -> str | None:
    """Returns the usual `target` of `input_fn` for `split`; None if it has no labels to train on."""
    manifest, fields = dataset.manifest, dataset.get_fields(split)
    lacks_labels = any(field not in fields for field in dataset.schema if field in (*FORMAT_2_FIELDS, ANSWER_SPAN))
    reuses_classes = any(x.vocabulary_name in manifest.vocabularies and x not in dataset.schema for x in (LABEL, TAGS))
    if lacks_labels or reuses_classes:
        return None
    if REJECTED in dataset.schema:
        return "preference"
    if not set(ITEM_LENGTHS.values()).isdisjoint(dataset.schema):
        return "contrastive"
    if TARGET in dataset.schema and manifest.model and manifest.model.is_decoder_only:
        return "completion"
    if KEYWORDS in dataset.schema and manifest.is_multi_label:
        return "keywords"
    default = None if find_missing_tokens(dataset) else "next"
    return next((target for field, target in _TARGETS_BY_FIELD.items() if field in dataset.schema), default)
