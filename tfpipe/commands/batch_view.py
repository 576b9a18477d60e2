"""Formats a batch as a model receives it, with each row's tokens, targets and weights in aligned columns.

input_data  START  the  cat  PAD
target      the    cat  END  PAD
weights     1      1    1    0
"""

import unicodedata
from itertools import pairwise
from typing import Any

import numpy as np

from tfpipe.core.errors import escape_unprintable
from tfpipe.core.formatting import format_count, format_percentage
from tfpipe.core.kernels import Array
from tfpipe.data import DataFolder
from tfpipe.storage.schema import SOURCE_TEXT
from tfpipe.targets.entities import TagScheme
from tfpipe.targets.features import get_ids_feature, list_group_features
from tfpipe.targets.rows import NEGATIVE_GROUP, PAIR_GROUP
from tfpipe.text.words.vocabulary import Vocabulary

_PAGE_WIDTH = 100
_MAX_PADDING_COLUMNS = 2
_MAX_COLUMNS = 2000
CellRows = dict[str, list[str]]  # One cell for each token position, by row name.


def format_batch(
    dataset: DataFolder, split: str, batch_size: int, target: str | None, **input_options: Any
) -> list[str]:
    """Returns the lines that show the first batch of `input_fn`, to which `input_options` are passed."""
    from tfpipe.pipeline.batches import input_fn  # It imports TensorFlow.

    batches = input_fn(dataset, split, batch_size=batch_size, target=target, padding_mask=True, **input_options)
    batch = next(batches.as_numpy_iterator())
    features, labels, weights = (batch, None, None) if target is None else batch
    arguments = f"{dataset.name!r}, {split!r}, batch_size={batch_size}, target={target!r}"
    arguments += "".join(f", {name}={value!r}" for name, value in input_options.items() if value)
    lines = [f"The first batch of input_fn({arguments})"]
    if weights is not None and np.ndim(weights) == 2 and target != "span":
        trained_count = int(np.count_nonzero(weights))
        token_count = int(features.get("decoder_padding_mask", features["padding_mask"]).sum())
        percentage = format_percentage(trained_count, token_count)
        lines.append(f"It trains on {trained_count:,} of its {format_count(token_count, 'token')} ({percentage}).")
    row_count = len(features["input_data"])
    other_groups = {
        group: [np.split(features.pop(name), row_count) for name in list_group_features([group])]
        for group in (PAIR_GROUP, NEGATIVE_GROUP)
        if get_ids_feature(group) in features
    }
    for i in range(row_count):
        row = {name: values[i] for name, values in features.items()}
        label, weight = (None, None) if labels is None or weights is None else (labels[i], weights[i])
        role = (" (chosen)", " (rejected)")[i % 2] if target == "preference" else ""
        lines += ["", f"row {i + 1} of the batch{role}", *_format_row(dataset, row, target, label, weight)]
        for group, (ids, masks) in other_groups.items():
            for row_ids, mask in zip(ids[i], masks[i], strict=True):
                lines += _wrap_cell_rows({get_ids_feature(group): _format_tokens(dataset.vocab, row_ids)}, mask.sum())
    return lines


def _format_row(dataset: DataFolder, row: dict[str, Array], target: str | None, label: Any, weight: Any) -> list[str]:
    """Formats one row: a table for the input, one for any decoder input, and then the values of the whole document."""
    ids = row.pop("input_data")
    tables: list[CellRows] = [{"input_data": _format_tokens(dataset.vocab, ids)}]
    masks = [row.pop("padding_mask")]
    if "decoder_input" in row:
        tables.append({"decoder_input": _format_tokens(dataset.vocab, row.pop("decoder_input"))})
        masks.append(row.pop("decoder_padding_mask"))
    document_values = {}
    if "key_words" in row:
        document_values["key_words"] = _format_multi_hot(dataset.get_vocabulary("keywords"), row.pop("key_words"))
    for field in dataset.input_fields:
        value = row.pop(field.name).item()
        category = f" ({dataset.categories[field.name][value]!r})" if field.vocabulary_name else ""
        document_values[field.name] = f"{value:g}{category}"
    tables[0] |= {name: list(map(str, values)) for name, values in row.items()}
    if target == "span":
        first, last = label.tolist()
        document_values |= {"target": f"{first}, {last}" + ("" if last else " (no answer)"), "weight": f"{weight[0]:g}"}
    elif target is not None and np.ndim(weight):
        label_vocab = dataset.get_vocabulary("tags") if target == "tags" else dataset.vocab
        tables[-1]["target"] = _format_tokens(label_vocab, label)
        tables[-1]["weights"] = [f"{token_weight:g}" for token_weight in weight]
    elif target is not None:
        document_values |= {"target": _format_document_label(dataset, target, label), "weight": f"{weight:g}"}
    if target in ("span", "tags") and SOURCE_TEXT in dataset.schema:
        document_values["text"] = _mark_spans(dataset, ids[: masks[0].sum()], _find_spans(dataset, target, label))
    lines = []
    for table, mask in zip(tables, masks, strict=True):
        lines += _wrap_cell_rows(table, int(mask.sum()))
    return [*lines, *(f"  {name}: {value}" for name, value in document_values.items())]


def _find_spans(dataset: DataFolder, target: str, label: Array) -> list[tuple[int, int, str]]:
    """Returns the start, the stop and the name of each answer or entity in a row's target."""
    if target == "span":
        return [(label[0], label[1] + 1, "answer")] if label[1] else []
    scheme = TagScheme(dataset.get_vocabulary("tags"))
    return [(start, stop, scheme.labels[i]) for start, stop, i in zip(*scheme.find_entities(label), strict=True)]


def _mark_spans(dataset: DataFolder, ids: Array, spans: list[tuple[int, int, str]]) -> str:
    """Returns the decoded row with each span in brackets: "in [New York](LOC) today"."""
    bounds = [0, *(bound for span in spans for bound in span[:2]), len(ids)]
    parts = [dataset.encoder.decode(ids[a:b].tolist(), dataset.vocab).strip() for a, b in pairwise(bounds)]
    parts[1::2] = [f"[{text}]({span[2]})" for text, span in zip(parts[1::2], spans, strict=True)]
    return escape_unprintable(" ".join(filter(None, parts)))


def _format_document_label(dataset: DataFolder, target: str, label: Any) -> str:
    if target == "contrastive":
        return " ".join(f"{value:.2g}" for value in label)
    if target == "keywords":
        return _format_multi_hot(dataset.get_vocabulary("keywords"), label)
    return f"{label} ({dataset.get_vocabulary('labels')[label]})" if target == "label" else f"{label:g}"


def _format_multi_hot(vocab: Vocabulary, multi_hot: Array) -> str:
    return ", ".join(vocab.decode(np.flatnonzero(multi_hot))) or "none"


def _format_tokens(vocab: Vocabulary, ids: Array) -> list[str]:
    """Returns each token's text, quoted if it is empty, has whitespace or could be mistaken for a special token."""
    special_tokens = {i: vocab[i] for i in vocab.special_token_ids.values() if i is not None}
    cells = []
    for token_id, token in zip(ids.tolist(), vocab.decode(ids), strict=True):
        is_ambiguous = token.split() != [token] or token in special_tokens.values()
        cells.append(repr(token) if is_ambiguous and token_id not in special_tokens else escape_unprintable(token))
    return cells


def _wrap_cell_rows(table: CellRows, token_count: int) -> list[str]:
    """Aligns the cells in columns and wraps them at the page width. Positions from `token_count` on are padding."""
    position_count = len(next(iter(table.values())))
    visible_count = min(position_count, token_count + _MAX_PADDING_COLUMNS, _MAX_COLUMNS)
    name_width = max(map(len, table))
    pages: list[dict[int, int]] = [{}]  # The width of each column, by position.
    for position in range(visible_count):
        width = max(_compute_display_width(cells[position]) for cells in table.values())
        line_width = name_width + sum(column_width + 2 for column_width in pages[-1].values())
        if pages[-1] and line_width + width > _PAGE_WIDTH:
            pages.append({})
        pages[-1][position] = width
    lines: list[str] = []
    for page in pages:
        if lines:
            lines.append("")
        for name, cells in table.items():
            padded_cells = [_pad_cell(cells[position], width) for position, width in page.items()]
            lines.append("  ".join(["", name.ljust(name_width), *padded_cells]).rstrip())
    if visible_count < position_count:
        noun = "of padding" if visible_count >= token_count else "positions"
        lines.append(f"  ... and {position_count - visible_count:,} more {noun}")
    return lines


def _pad_cell(cell: str, width: int) -> str:
    return cell + " " * (width - _compute_display_width(cell))


def _compute_display_width(text: str) -> int:
    """Returns the number of terminal columns that `text` occupies."""
    base_chars = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in base_chars)
