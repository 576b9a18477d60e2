"""Writes a self-contained HTML report on a dataset."""

import re
from importlib import resources
from itertools import pairwise
from typing import Any, NamedTuple

import jinja2
import numpy as np

from tfpipe import io
from tfpipe.commands.inspect import get_active_settings
from tfpipe.commands.report_drops import make_drop_context
from tfpipe.commands.samples import format_sample_fields, sample_documents
from tfpipe.core.errors import Error, escape_unprintable
from tfpipe.core.formatting import format_percentage
from tfpipe.core.kernels import IntArray
from tfpipe.data import DataFolder, load
from tfpipe.storage import file_names
from tfpipe.storage.schema import ITEM_LENGTHS, SchemaField
from tfpipe.summary import text as summary
from tfpipe.summary.notes import collect_notes
from tfpipe.targets.lengths import get_length_histogram
from tfpipe.targets.planning import FeatureOptions, compute_row_lengths, make_converter

_MAX_BINS = 48
_MAX_BARS = 20


class ChartBar(NamedTuple):
    label: str
    value: str
    percent: float  # The bar's length, relative to the full scale.


def write_report(data_dir: io.PathLike | DataFolder, output_file: io.PathLike) -> None:
    dataset = load(data_dir)
    for name in filter(file_names.is_dataset_file, io.list_directory(dataset.path)):
        if io.is_same_file(io.join_path(dataset.path, name), output_file):
            raise Error(f"--output_file is {io.redact_path(output_file)}, which is part of the dataset.")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = escape_unprintable
    environment.filters["lines"] = lambda text: "\n".join(map(escape_unprintable, re.split(r"\r?\n", text)))
    template = environment.from_string(resources.files("tfpipe.commands").joinpath("report.html").read_text("utf-8"))
    io.write_bytes(output_file, template.render(**_make_template_context(dataset)).encode())


def _make_template_context(dataset: DataFolder) -> dict[str, Any]:
    nonempty_splits = [split for split in dataset.splits if dataset.num_documents(split)]
    main_split = "train" if "train" in nonempty_splits else next(iter(nonempty_splits), None)
    samples = []
    for split in nonempty_splits:
        samples += sample_documents(dataset, split, 5 if split == main_split else 2)
    histograms = []
    if main_split:
        histograms = [
            _make_length_histogram(dataset, main_split, field)
            for field in dataset.get_fields(main_split)
            if field.is_text
        ]
    return {
        "name": io.get_basename(dataset.path),
        "splits": summary.make_split_table(dataset) if dataset.splits else None,
        "properties": summary.describe_dataset(dataset),
        "notes": collect_notes(dataset),
        "main_split": main_split,
        "histograms": histograms,
        "target": main_split and summary.infer_target(dataset, main_split),
        "length_costs": compute_sequence_length_costs(dataset, main_split) if main_split else {},
        "coverage": _make_coverage_bars(dataset),
        "distributions": _make_distribution_charts(dataset, main_split),
        "shards": {split: _make_shard_chart(dataset, split) for split in nonempty_splits},
        "samples": [(sample, format_sample_fields(dataset, sample)) for sample in samples],
        "settings": get_active_settings(dataset),
        **make_drop_context(dataset),
    }


def _make_bars(counts: list[tuple[str, int]]) -> list[ChartBar]:
    max_count = max((count for _, count in counts), default=0) or 1
    return [ChartBar(label, f"{count:,}", round(100 * count / max_count, 1)) for label, count in counts]


def _make_frequency_bars(dataset: DataFolder, vocabulary_name: str) -> list[ChartBar]:
    vocab, counts = dataset.get_vocabulary(vocabulary_name), dataset.counts(vocabulary_name)
    return _make_bars([(vocab[i], int(counts[i])) for i in np.argsort(-counts, kind="stable")[:_MAX_BARS]])


def _make_distribution_charts(dataset: DataFolder, split: str | None) -> list[tuple[str, str, list[ChartBar]]]:
    """Returns a (title, caption, bars) chart for the unknown words, each class vocabulary and each float field."""
    unknown_bars = _make_bars(dataset.unknown_words()[:_MAX_BARS])
    charts = [("Frequent unknown words", "They become UNK. Counted over all splits.", unknown_bars)]
    for field in dataset.schema:
        if field.vocabulary_name and not field.is_text:
            caption = f"The frequency of each in the counted documents, for at most the {_MAX_BARS} most frequent."
            bars = _make_frequency_bars(dataset, field.vocabulary_name)
            charts.append((field.title if field.is_input else field.vocabulary_name.capitalize(), caption, bars))
        elif field.dtype == "float32" and split and field in dataset.get_fields(split):
            values = dataset.column(field.name, split).astype(np.float64)
            counts, edges = np.histogram(values, np.linspace(values.min(), values.max(), 11 if np.ptp(values) else 2))
            bin_labels = [f"{low:.3g} to {high:.3g}" for low, high in pairwise(edges)]
            bars = _make_bars(list(zip(bin_labels, counts.tolist(), strict=True)))
            charts.append(
                (
                    field.title if field.is_input else f"{field.title.capitalize()}s",
                    f"Documents of {split} in each range.",
                    bars,
                )
            )
    return [chart for chart in charts if chart[-1]]


def _make_length_histogram(dataset: DataFolder, split: str, field: SchemaField) -> dict[str, Any]:
    """Returns a histogram of the lengths of `field`: equal bins up to the 99th percentile, and one for the tail."""
    lengths, counts = summary.read_length_histogram(dataset, split, field)
    [p99_length] = summary.compute_percentiles(lengths, counts, [99])
    bin_width = p99_length // _MAX_BINS + 1
    bin_count = p99_length // bin_width + 1
    bin_totals = np.bincount(np.minimum(lengths // bin_width, bin_count), counts).astype(np.int64).tolist()
    labels = [f"{i}" if bin_width == 1 else f"{i * bin_width}–{(i + 1) * bin_width - 1}" for i in range(bin_count)]
    labels.append(f"{bin_count * bin_width} or more")
    return {
        "title": field.title.capitalize(),
        "bars": _make_bars(list(zip(labels, bin_totals, strict=False))),
        "ticks": {i: str(i * bin_width) for i in range(0, bin_count, max(1, -(-bin_count // 6)))},
        "has_tail": len(bin_totals) > bin_count,
        "max_count": f"{max(bin_totals):,}",
    }


def compute_sequence_length_costs(dataset: DataFolder, split: str) -> dict[str, list[dict[str, Any]]]:
    """Returns, for each input of the inferred target, the truncation and padding at several `num_steps` values."""
    target = summary.infer_target(dataset, split)
    if set(ITEM_LENGTHS.values()).isdisjoint(dataset.schema):
        text_lengths, counts = dataset.read_joint_lengths(split)
    else:  # The stored length of a list is the sum of its texts.
        converter = make_converter(FeatureOptions(target=target), [dataset], split)
        text_lengths, counts = get_length_histogram([dataset], split, converter)
    row_lengths = compute_row_lengths(dataset, target, text_lengths)
    return {name: _make_cost_table(lengths, counts) for name, lengths in row_lengths.items()}


def _make_cost_table(lengths: IntArray, counts: IntArray) -> list[dict[str, Any]]:
    """Returns a table row for several sequence lengths, given that counts[i] documents need lengths[i] positions."""
    order = np.argsort(lengths)
    median, max_length = summary.compute_percentiles(lengths[order], counts[order], [50, 100])
    powers_of_two = [2**power for power in range(2, 31) if median // 2 <= 2**power < max_length]
    document_count, token_count = int(counts.sum()), int((lengths * counts).sum())
    rows = []
    for sequence_length in [*powers_of_two[:7], max_length]:
        kept_count = int((np.minimum(lengths, sequence_length) * counts).sum())
        capacity = sequence_length * document_count
        rows.append({
            "num_steps": f"{sequence_length:,}",
            "documents_truncated": format_percentage(int(counts[lengths > sequence_length].sum()), document_count),
            "tokens_dropped": format_percentage(token_count - kept_count, token_count),
            "padding": format_percentage(capacity - kept_count, capacity),
            "padding_percent": round(100 * (capacity - kept_count) / capacity, 1),
        })  # fmt: skip
    return rows


def _make_coverage_bars(dataset: DataFolder) -> list[ChartBar]:
    """Returns, for several vocabulary sizes, the fraction of tokens that the most frequent words cover."""
    counts = dataset.counts()
    token_count = int(counts.sum())
    if dataset.vocab.unk_id is not None:
        counts[dataset.vocab.unk_id] = 0
    word_count = int(np.count_nonzero(counts))
    if not word_count:
        return []
    cumulative_counts = np.cumsum(np.sort(counts)[::-1])
    vocab_sizes = {min(size, word_count) for power in range(1, 10) for size in (10**power, 3 * 10**power)}
    bars = []
    for vocab_size in sorted(vocab_sizes)[-10:]:
        covered_count = int(cumulative_counts[vocab_size - 1])
        percent = round(100 * covered_count / token_count, 1)
        bars.append(ChartBar(f"{vocab_size:,}", format_percentage(covered_count, token_count), percent))
    return bars


def _make_shard_chart(dataset: DataFolder, split: str) -> dict[str, Any]:
    sizes = [dataset.manifest.files[name]["size"] for name in dataset.get_shard_names(split)]
    document_counts = dataset.get_split(split).shard_document_counts
    stride = len(sizes) // 128 + 1
    return {
        "bars": _make_bars(list(zip(dataset.get_shard_names(split), sizes, strict=True))[::stride]),
        "count": len(sizes),
        "documents": _format_range(document_counts),
        "bytes": _format_range(sizes),
    }


def _format_range(values: list[int]) -> str:
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))
