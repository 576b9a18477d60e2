"""Describes a dataset, TFRecord files from any source, or a source file that is not built yet."""

import json
import os
import shlex
from typing import Any

from tfpipe import io
from tfpipe.commands.batch_view import format_batch
from tfpipe.commands.build_suggestion import CHAT_MODEL, list_unsupported_chat_parts, suggest_flags
from tfpipe.commands.samples import format_sample_fields, sample_documents
from tfpipe.commands.source_preview import MAX_ROWS, format_cell, preview_source
from tfpipe.commands.tfrecord_scan import find_record_files, has_record_files, is_dataset_directory
from tfpipe.commands.tfrecord_schema import describe_records
from tfpipe.core.errors import Error, escape_unprintable
from tfpipe.core.formatting import format_count
from tfpipe.data import DataFolder, load
from tfpipe.io.archives import split_archive_path
from tfpipe.readers.documents import ReadRequest
from tfpipe.readers.formats import FORMATS
from tfpipe.summary.text import format_summary_lines, format_table, infer_target

_SOURCE_EXTENSIONS = {".txt", *(extension for file_format in FORMATS.values() for extension in file_format.extensions)}


def inspect_path(
    path: io.PathLike, sample_count: int = 3, as_json: bool = False, request: ReadRequest | None = None
) -> str:
    """Returns a description of the dataset, TFRecord files or source at `path`, with `sample_count` records.

    `request` has the format, encoding and column names of a source, if the user passed any.
    """
    is_dataset = is_dataset_directory(path)
    if is_dataset and request:
        raise Error(f"--format, --columns and --encoding are for source files; {io.redact_path(path)} is a dataset.")
    if is_dataset:
        dataset = load(path)
        samples = [sample for split in dataset.splits for sample in sample_documents(dataset, split, sample_count)]
        description = dataset.manifest.to_json() | {"samples": samples}
        lines = _format_dataset(dataset, samples)
    elif request or split_archive_path(os.fspath(path)) or not has_record_files(path, _SOURCE_EXTENSIONS):
        description = _describe_source(os.fspath(path), request or ReadRequest(), sample_count)
        lines = _format_source(description)
    else:
        description = describe_records(find_record_files(path), sample_count)
        is_mixed = len(set(description["file_kinds"]) - {None}) > 1
        lines = _format_mixed_files(description) if is_mixed else _format_records(description)
    return _format_json(description) if as_json else "\n".join(map(escape_unprintable, lines))


def inspect_batch(
    path: io.PathLike, split: str | None, batch_size: int, target: str | None, **input_options: Any
) -> str:
    """Formats the first batch of `split`. `target` is a target name, "none", or None to infer it from the fields."""
    dataset = load(path)
    split = split or next(iter(dataset.splits), "train")
    if target is None:
        target = infer_target(dataset, split)
    elif target.lower() == "none":
        target = None
    lines = format_batch(dataset, split, batch_size, target, **input_options)
    return "\n".join(map(escape_unprintable, lines))


def inspect_neighbors(path: io.PathLike, word: str, count: int, as_json: bool = False) -> str:
    """Formats the `count` nearest neighbors of `word` in the embedding matrix of the dataset at `path`."""
    neighbors = load(path).find_neighbors(word, count)
    if as_json:
        return _format_json([{"word": token, "cosine": cosine} for token, cosine in neighbors])
    # The quotes make the whitespace of a token visible.
    labels = [token if token.split() == [token] else repr(token) for token, _ in neighbors]
    rows = [[escape_unprintable(label), f"{cosine:.3f}"] for label, (_, cosine) in zip(labels, neighbors, strict=True)]
    return "\n".join(format_table([["word", "cosine"], *rows]))


def _format_json(value: Any) -> str:
    # ASCII JSON escapes every control character but DEL.
    return json.dumps(value, indent=2).replace("\x7f", "\\u007f")


def get_active_settings(data: DataFolder) -> dict[str, str]:
    """Returns the build settings as text, without those that are unset or belong to a stage that did not run."""
    settings = dict(data.manifest.settings)
    if not settings["train_vectors"]:
        settings |= dict.fromkeys(("dim", "train_epochs", "train_threads"))
    if settings["vectors"] is None:
        settings["vectors_encoding"] = None
    if settings.get("pretrained"):
        settings |= dict.fromkeys(("tokenizer", "normalize"))
    for name, inactive_value in (("quotes", "auto"), ("sample", 1), ("on_invalid", "error")):
        if settings.get(name) == inactive_value:
            del settings[name]
    settings["splits"] = [f"{name}={fraction:g}" if fraction else name for name, fraction in settings["splits"].items()]
    return {
        name: ", ".join(value) if isinstance(value, list) else str(value)
        for name, value in settings.items()
        if (value not in (None, "", []) and value is not False) or name == "shuffle"
    }


def _format_dataset(dataset: DataFolder, samples: list[dict[str, Any]]) -> list[str]:
    settings_table = [[f"--{name}", value] for name, value in get_active_settings(dataset).items()]
    lines = [*format_summary_lines(dataset), "", *format_table(settings_table, align_right=False)]
    for sample in samples:
        lines += ["", f"{sample['split']}, row {sample['row']:,}: {sample['text']}"]
        lines += [f"  {title}: {value}" for title, value in format_sample_fields(dataset, sample).items()]
    return lines


def _describe_source(path: str, request: ReadRequest, sample_count: int) -> dict[str, Any]:
    preview = preview_source(path, request)
    flags, unused_columns = suggest_flags(preview)
    arguments = [f"--{name}" if value is None else f"--{name}={shlex.quote(value)}" for name, value in flags]
    row_count = len(preview.columns[0].cells)
    notes = [f"{name} has no text form, and is not shown." for name in preview.unreadable_fields]
    if preview.problems:
        notes.append(f"{format_count(len(preview.problems), 'invalid row')}. The first: {preview.problems[0]}")
    if preview.request.column_names and not request.column_names:
        notes.append("The file seems to have no header. --columns names its columns.")
    if parts := list_unsupported_chat_parts(preview):
        notes.append(
            f"The chat template of {CHAT_MODEL} does not write {', '.join(parts)}. Pass a --pretrained model whose "
            "template does; otherwise the build drops those parts or rows, and stops if that is most rows."
        )
    if io.redact_path(path) != path:
        notes.append("The command omits the URL's credentials and query. Add them to --text.")
    return {
        "path": io.redact_path(path),
        "format": preview.request.format,
        "file_count": len(preview.file_paths),
        "examined": row_count,
        "columns": [
            {
                "name": column.name,
                "type": column.type,
                "empty": column.empty_count,
                "distinct": len(column.counts),
                "values": [_truncate_text(text, 40) for text, _ in column.counts.most_common(5)],
            }
            for column in preview.columns
        ],
        "samples": [
            {column.name: column.cells[index] for column in preview.columns}
            for index in range(min(sample_count, row_count))
        ],
        "notes": notes,
        "command": " ".join(["tfpipe build", *arguments]) if flags else None,
        "unused_columns": unused_columns,
    }


def _format_source(description: dict[str, Any]) -> list[str]:
    rows, files = format_count(description["examined"], "row"), format_count(description["file_count"], "file")
    is_partial = description["examined"] == MAX_ROWS and description["format"] != "files"
    lines = [f"{description['path']}: {description['format']}, {files}. Examined {'the first ' * is_partial}{rows}."]
    table = [["column", "type", "empty", "distinct", "most frequent values"]]
    for column in description["columns"]:
        values = _truncate_text(escape_unprintable(" | ".join(column["values"])), 60)
        counts = [f"{column['empty']:,}", f"{column['distinct']:,}"]
        table.append([escape_unprintable(column["name"]), column["type"], *counts, values])
    lines += ["", *format_table(table, align_right=False), *(f"note: {note}" for note in description["notes"])]
    for row_number, sample in enumerate(description["samples"], 1):
        lines += ["", f"row {row_number}"]
        texts = {name: "" if cell is None else format_cell(cell) for name, cell in sample.items()}
        lines += [f"  {name}: {_truncate_text(text, 200)}" for name, text in texts.items()]
    if not description["command"]:
        return [*lines, "", "No column looks like text. To name one, see --text_field in tfpipe build --help."]
    lines += ["", "This command is a guess from those rows. Check its fields:", "", f"  {description['command']}"]
    if unused := [[f"  {escape_unprintable(name)}", flag] for name, flag in description["unused_columns"].items()]:
        lines += ["", "Columns that it does not use, and the flag that would take each:"]
        lines += format_table(unused, align_right=False)
    return lines


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def _format_mixed_files(description: dict[str, Any]) -> list[str]:
    table = [
        [escape_unprintable(path), file_format or "not examined"]
        for path, file_format in zip(description["files"], description["file_kinds"], strict=True)
    ]
    heading = f"{description['records']:,} records in {len(table):,} files of different formats."
    return [f"{heading} Inspect one format at a time.", *format_table(table, align_right=False)]


def _format_records(description: dict[str, Any]) -> list[str]:
    """Formats the result of `describe_records` for files that all have the same record type and compression."""
    record_type = description["kind"]
    noun = "records of raw bytes" if record_type == "bytes" else f"tf.train.{record_type} records"
    files = format_count(len(description["files"]), "file")
    lines = [f"{description['records']:,} {noun} in {files}, {description['compression'] or 'uncompressed'}"]
    if record_type != "bytes" and description["not_examples"]:
        lines.append(f"{description['not_examples']:,} of the records examined are not Examples.")
    table = [["feature", "type", "length", f"present, of {description['examined']:,} examined"]]
    for group in ("features", "feature_lists"):
        for name, feature in description[group].items():
            lengths = " to ".join(map(str, sorted({feature["min_length"], feature["max_length"]})))
            if group == "feature_lists":
                lengths += " per step"
            table.append([escape_unprintable(name), feature["dtype"] or "none", lengths, f"{feature['records']:,}"])
    if len(table) > 1:
        lines += ["", *format_table(table, align_right=False)]
    for record_number, sample in enumerate(description["samples"], 1):
        lines += ["", f"record {record_number}"]
        if isinstance(sample, dict):
            lines += [f"  {name}: {values}" for name, values in sample.items()]
        else:
            lines.append(f"  {sample}")
    return [*lines, "", *_generate_reader_code(description)]


def _generate_reader_code(description: dict[str, Any]) -> list[str]:
    """Returns the lines of a TensorFlow program that reads and parses the described files."""
    paths = description["files"] if len(description["files"]) <= 8 else None
    compression = f", compression_type={description['compression']!r}" if description["compression"] else ""
    code = [f"dataset = tf.data.TFRecordDataset({paths or 'paths'}{compression})"]
    if description["kind"] == "bytes":
        return code
    groups = ["features", "feature_lists"] if description["kind"] == "SequenceExample" else ["features"]
    for group in groups:
        specs = [
            f"    {name!r}: {feature['spec']}," if feature["spec"] else f"    # {name!r} has no single dtype"
            for name, feature in description[group].items()
        ]
        code += [f"{group} = {{", *specs, "}"]
    parser_name = "parse_single_sequence_example" if len(groups) > 1 else "parse_single_example"
    return [*code, f"dataset = dataset.map(lambda record: tf.io.{parser_name}(record, {', '.join(groups)}))"]
