"""The same documents give the same dataset in every format and with every runner."""

import gzip
import json

import fsspec
import pyarrow as pa
import pytest

import tfpipe
from tests.readers.support import encode_csv, encode_json_lines, encode_parquet, encode_tar, encode_zip, to_bytes
from tests.support import make_corpus, read_examples_by_row, read_files
from tfpipe import io
from tfpipe.core.errors import StorageError

TEXTS = make_corpus(90)
TEXTS[70] = TEXTS[3]
LABELS = ["neg"] * 40 + ["pos"] * 50
ROWS = list(zip(LABELS, TEXTS, strict=True))
RECORDS = [{"label": label, "text": text} for label, text in ROWS]
NESTED = [{"meta": {"labels": [label]}, "parts": text.partition(" ")[::2]} for label, text in ROWS]
MEMBERS = {f"{label}/{i:02}.txt": text for i, (label, text) in enumerate(ROWS)}
FIELD_OPTIONS = {"text_field": "text", "label_field": "label"}
PATH_OPTIONS = {"text_field": "{parts.0} {parts.1}", "label_field": "meta.labels.0"}
DIRECTORY_OPTIONS = {"format": "files", "label_field": "@folder"}
OUTPUT_OPTIONS = {"splits": "train=0.8,test=0.2", "num_shards": 2, "dedupe": True}

# For each layout: its files, the value of --text, and the other options.
LABELLED = {
    "csv": ({"a.csv": encode_csv([["label", "text"], *ROWS])}, "a.csv", FIELD_OPTIONS),
    "headerless": ({"a.tsv": encode_csv(ROWS, delimiter="\t")}, "a.tsv", FIELD_OPTIONS | {"columns": "label,text"}),
    "jsonl": ({"a.jsonl": encode_json_lines(RECORDS)}, "a.jsonl", FIELD_OPTIONS),
    "json": ({"a.json.gz": gzip.compress(json.dumps(NESTED).encode())}, "a.json.gz", PATH_OPTIONS),
    "parquet": ({"a.parquet": encode_parquet(NESTED)}, "a.parquet", PATH_OPTIONS),
    "mixed": (
        {"d/a.csv": encode_csv([["label", "text"], *ROWS[:9]]), "d/b.json": json.dumps(RECORDS[9:])},
        "d/*",
        FIELD_OPTIONS,
    ),
    "fasttext": ({"a.txt": "".join(f"__label__{label} {text}\n" for label, text in ROWS)}, "a.txt", {}),
    "lines": (
        {"d/neg.txt": "\n".join(TEXTS[:40]), "d/pos.txt": "\n".join(TEXTS[40:])},
        "d/*",
        {"label_field": "@file"},
    ),
    "directory": ({f"d/{name}": text for name, text in MEMBERS.items()}, "d", DIRECTORY_OPTIONS),
    "zip": ({"a.zip": encode_zip(MEMBERS)}, "a.zip", DIRECTORY_OPTIONS),
    "tar": ({"a.tar.gz": encode_tar(dict(reversed(MEMBERS.items())), "gz")}, "a.tar.gz", DIRECTORY_OPTIONS),
    "dicts": ({}, RECORDS, FIELD_OPTIONS),
    "arrow": ({}, pa.Table.from_pylist(NESTED), PATH_OPTIONS),
}

TAGS = [["O", "B-X", "I-X"][: len(text.split())] + ["O"] * (len(text.split()) - 3) for text in TEXTS]
SENTENCES = [{"words": text.split(), "tags": tags} for text, tags in zip(TEXTS, TAGS, strict=True)]
LIST_OPTIONS = {"text_field": "words", "tags_field": "tags"}


def format_conll(template):
    words = (enumerate(zip(*sentence.values(), strict=True), 1) for sentence in SENTENCES)
    return "\n".join("".join(template.format(i, *word) for i, word in sentence) for sentence in words)


TAGGED = {
    "conll": ({"a.txt": format_conll("{1} {2}\n")}, "a.txt", {}),
    "conllu": ({"a.txt": format_conll("{0}\t{1}\t_\t{2}" + "\t_" * 6 + "\n")}, "a.txt", {}),
    "tagged json": ({"a.json": json.dumps(SENTENCES)}, "a.json", LIST_OPTIONS),
    "tagged parquet": ({"a.parquet": encode_parquet(SENTENCES)}, "a.parquet", LIST_OPTIONS),
    "tagged dicts": ({}, SENTENCES, LIST_OPTIONS),
}
LAYOUTS = LABELLED | TAGGED


def write_inputs(layout, directory):
    """Writes the files of `layout` to `directory`, and returns the build options that read them."""
    contents, text, flags = LAYOUTS[layout]
    for name, content in contents.items():
        with fsspec.open(f"{directory}/{name}", "wb") as stream:
            stream.write(to_bytes(content))
    return {"text": f"{directory}/{text}" if contents else text} | flags | OUTPUT_OPTIONS


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    labelled, tagged = (
        tfpipe.build(**write_inputs(name, directory), output_dir=directory / name) for name in ("csv", "conll")
    )
    for data, key, vocab, expected_names in [
        (labelled, "label", labelled.labels, [[label] for label in LABELS]),
        (tagged, "tags", tagged.tags, TAGS),
    ]:
        examples = read_examples_by_row(data) | read_examples_by_row(data, "test")
        assert {row: vocab.decode(examples[row][key]) for row in examples} == {
            row: names for row, names in enumerate(expected_names) if row != 70
        }
    return dict.fromkeys(LABELLED, read_files(labelled)) | dict.fromkeys(TAGGED, read_files(tagged))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_build_from_disk_and_url(layout, expected, tmp_path):
    for name, directory in {"disk": tmp_path, "url": f"memory://{tmp_path.name}"}.items():
        assert (
            read_files(tfpipe.build(**write_inputs(layout, directory), output_dir=tmp_path / name)) == expected[layout]
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_build_resumes_after_failure(layout, expected, tmp_path, tiny_tasks, monkeypatch):
    options = write_inputs(layout, tmp_path) | {"output_dir": tmp_path / "out", "workers": 1}
    write_bytes, markers, failure_points = io.write_bytes, [], {1, 3, 9}

    def write_or_fail(path, data, **options):
        if "/done/" in path:  # A task's marker.
            if len(markers) in failure_points:
                failure_points.remove(len(markers))
                raise StorageError("The disk is unavailable.")
            markers.append(path)
        write_bytes(path, data, **options)

    monkeypatch.setattr(io, "write_bytes", write_or_fail)
    while failure_points:
        with pytest.raises(StorageError):
            tfpipe.build(**options)
    assert read_files(tfpipe.build(**options)) == expected[layout]
    assert len(markers) == len(set(markers))


@pytest.mark.parametrize("layout", ["json", "fasttext", "tar", "dicts", "conll"])
def test_build_on_beam(layout, expected, tmp_path):
    """Beam serializes the task arguments even within one process."""
    data = tfpipe.build(**write_inputs(layout, tmp_path), output_dir=tmp_path / "out", runner="beam")
    assert read_files(data) == expected[layout]


def test_build_nlu_plus_plus(real_data, tmp_path):
    path = real_data / "banking/nlupp_fold0.json"
    data = tfpipe.build(text=path, text_field="text", keywords_field="intents", output_dir=tmp_path)
    keywords = [data.keywords.decode(example["keywords"]) for _, example in sorted(read_examples_by_row(data).items())]
    assert keywords == [record.get("intents", []) for record in json.loads(path.read_text("utf-8"))]
