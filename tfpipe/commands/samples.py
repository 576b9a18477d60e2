"""Decodes stored documents for display."""

from typing import Any

from tfpipe import io
from tfpipe.commands.tfrecord_scan import read_records
from tfpipe.core.kernels import Array
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.decoding import decode_field
from tfpipe.storage.schema import ITEM_LENGTHS, ROW, TOKENS, SchemaField

_MAX_VALUES_SHOWN = 200
_MAX_CHARS_SHOWN = 1000
_MAX_TEXTS_SHOWN = 5  # Of a list.


def sample_documents(dataset: StoredDataset, split: str, sample_count: int) -> list[dict[str, Any]]:
    """Returns the first documents of `split`, each with its "split", "row", "length" and fields by title."""
    samples: list[dict[str, Any]] = []
    for shard_name in dataset.get_shard_names(split):
        if len(samples) == sample_count:
            break
        dataset.check_files([shard_name], full_check=False)
        for records, _ in read_records(io.join_path(dataset.path, shard_name), 1 << 16):
            records = records[: sample_count - len(samples)]
            columns = {field: decode_field(records, field)[0] for field in dataset.get_fields(split)}
            for i, tokens in enumerate(columns[TOKENS]):
                sample = {"split": split, "row": int(columns[ROW][i][0]), "length": len(tokens)}
                for field, column in columns.items():
                    if field in ITEM_LENGTHS and (lengths := columns.get(ITEM_LENGTHS[field])):
                        texts = Ragged(column[i], compute_offsets(lengths[i][:_MAX_TEXTS_SHOWN]))
                        sample[field.title] = [_decode_values(dataset, field, text) for text in texts]
                    elif field != ROW:
                        sample[field.title] = _decode_values(dataset, field, column[i])
                samples.append(sample)
            if len(samples) == sample_count:
                break
    return samples


def format_sample_fields(dataset: StoredDataset, sample: dict[str, Any]) -> dict[str, str]:
    """Returns the fields of `sample` as text, by title, except its first text and its row number."""
    formatted_fields = {}
    for field in dataset.get_fields(sample["split"]):
        if field not in (ROW, TOKENS):
            value, separator = sample[field.title], " | " if field.is_text else ", "
            formatted_fields[field.title] = separator.join(map(str, value)) if isinstance(value, list) else str(value)
    return formatted_fields


def _decode_values(dataset: StoredDataset, field: SchemaField, values: Array) -> Any:
    """Decodes at most `_MAX_VALUES_SHOWN` of one document's `values` to a text, a scalar or a list."""
    if field.dtype == "string":
        text = values.tobytes().decode()
        return f"{text[:_MAX_CHARS_SHOWN]} ..." if len(text) > _MAX_CHARS_SHOWN else text
    head = values[:_MAX_VALUES_SHOWN]
    if field.is_text:
        text = dataset.encoder.decode(head.tolist(), dataset.vocab)
        return f"{text} ..." if len(values) > len(head) else text
    if field.vocabulary_name:
        items: list[Any] = dataset.get_vocabulary(field.vocabulary_name).decode(head)
    else:
        items = [float(str(value)) for value in head] if field.dtype == "float32" else head.tolist()
    return items[0] if field.is_scalar else items
