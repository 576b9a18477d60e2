"""Behavior that all formats share."""

import gc
import json

import fsspec
import numpy as np
import pytest

from tests.readers.support import (
    COMPRESSORS,
    create_pipe,
    create_request,
    encode_csv,
    encode_json_lines,
    encode_parquet,
    encode_tar,
    encode_zip,
    read_documents,
    to_bytes,
)
from tfpipe import Error
from tfpipe.core.strings import Strings
from tfpipe.readers import detect_format, find_changed_input, find_inputs
from tfpipe.readers.documents import ColumnSpec, get_texts
from tfpipe.readers.reader import create_input_splits, read_input_split, read_texts

TEXTS = [f'café {i} "says" 猫, [then] {{stops}}\\' + " again" * (i % 7) for i in range(120)]
RECORDS = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]
TABLE = [["id", "text"], *enumerate(TEXTS)]


def format_sentences(format_line):
    return "".join("".join(format_line(*word) for word in enumerate(text.split(), 1)) + "\n" for text in TEXTS)


# For each format: a file's name, its content, and the columns to request.
FILES = {
    "lines": ("a.txt", "".join(f"{text}\n" for text in TEXTS), [None]),
    "csv": ("a.csv", encode_csv(TABLE), ["text"]),
    "tsv": ("a.tsv", encode_csv(TABLE, delimiter="\t"), ["text"]),
    "jsonl": ("a.json", encode_json_lines(RECORDS), ["text"]),
    "json": ("a.json", json.dumps(RECORDS, indent=1, ensure_ascii=False), ["text"]),
    "parquet": ("a.parquet", encode_parquet(RECORDS), ["text"]),
    "fasttext": ("a.txt", "".join(f"__label__x {text}\n" for text in TEXTS), [None, "labels"]),
    "conll": ("a.txt", format_sentences(lambda _, word: f"{word} NN B-X\n"), [None, "tags"]),
    "conllu": ("a.txt", format_sentences(lambda i, word: f"{i}\t{word}\t_\tX" + "\t_" * 6 + "\n"), [None, "upos"]),
}
TEXT_FORMATS = [format for format in FILES if format != "parquet"]


def read_text_column(source, format, /, **settings):
    columns = FILES[format][2]
    return [row[0] if len(columns) > 1 else row for row in read_documents(source, *columns, **settings)]


@pytest.mark.parametrize("small_splits", [False, True])
@pytest.mark.parametrize("container", ["plain", *COMPRESSORS, "zip", "tar", "tgz", "pipe", "url"])
@pytest.mark.parametrize("format", FILES)
def test_read_format_in_container(write_file, tmp_path, request, format, container, small_splits):
    if small_splits:
        request.getfixturevalue("small_input_splits")
    name, content, _ = FILES[format]
    members = {"README": "about", f"data/{name}": content}
    if container == "plain":
        path = write_file(name, content)
    elif container == "zip":
        path = write_file("a.zip", encode_zip(members)) / "data" / name
    elif container in ("tar", "tgz"):
        path = write_file(f"a.{container}", encode_tar(members, "gz" if container == "tgz" else "")) / "data" / name
    elif container == "pipe":
        path = create_pipe(tmp_path / name, content)
    elif container == "url":
        path = f"memory://{tmp_path.name}/{name}"
        fsspec.filesystem("memory").pipe(path, to_bytes(content))
    else:
        path = write_file(name + container, COMPRESSORS[container](to_bytes(content)))
    assert read_text_column(path, format) == TEXTS


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16"), ("\n", "gb18030")]
)
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_read_line_endings_and_encodings(write_file, small_input_splits, format, ending, encoding):
    name, content, _ = FILES[format]
    path = write_file(name, content.replace("\r\n", "\n").replace("\n", ending).encode(encoding))
    assert read_text_column(path, format, encoding=encoding.removesuffix("-sig")) == TEXTS


@pytest.mark.parametrize("format", FILES)
def test_format_is_detected_or_explicit(write_file, small_input_splits, format):
    name, content, columns = FILES[format]
    request = create_request(*columns)
    assert detect_format(find_inputs([write_file(name, content)], request)[0], request) == format
    assert read_text_column(write_file("other.dat", content), format, format=format) == TEXTS
    blocks = read_texts([write_file(name, content)], create_request(columns[0]))
    assert [text for block in blocks for text in block] == TEXTS


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_read_invalid_utf8_names_location(write_file, small_input_splits, format):
    name, content, _ = FILES[format]
    before, _, after = content.encode().partition(b"100")
    line = before.count(b"\n") + 1
    location = "row 101" if format == "json" else f"line {line}"
    with pytest.raises(Error, match=f"{name}, {location}:.*0xE9.*--encoding"):
        read_text_column(write_file(name, before + b"\xe9" + after), format)


@pytest.mark.parametrize("format", FILES)
def test_read_truncated_gzip_raises(write_file, format):
    name, content, _ = FILES[format]
    with pytest.raises(Error, match=f"{name}.gz.*truncated"):
        read_text_column(write_file(f"{name}.gz", COMPRESSORS[".gz"](to_bytes(content))[:-20]), format)


@pytest.mark.parametrize("format", FILES)
def test_read_filename_fields(write_file, format):
    name, content, columns = FILES[format]
    path = write_file(f"pos/{name}.gz", COMPRESSORS[".gz"](to_bytes(content)))
    assert {row[-2:] for row in read_documents(path, *columns, "@folder", "@file")} == {("pos", "a")}


@pytest.mark.parametrize("format", FILES)
def test_read_absent_field_raises_unless_optional(write_file, format):
    name, content, columns = FILES[format]
    path = write_file(name, content)
    rows = read_documents(path, *columns, ColumnSpec("label_field", "y", optional=True))
    assert [row[-1] for row in rows] == [""] * len(TEXTS)
    with pytest.raises(Error, match=rf"{name}.* no field 'y' \(--keyword_columns\)"):
        read_documents(path, *columns, ColumnSpec("keyword_columns[2]", "y"))


@pytest.mark.parametrize("format", ["fasttext", "conll", "conllu"])
@pytest.mark.parametrize("copies", [1, 3])
def test_read_annotated_file_as_lines_needs_format(write_file, tmp_path, format, copies):
    content = FILES[format][1]
    for i in range(copies):
        write_file(f"{i}.txt", content)
    with pytest.raises(Error, match=f"0.txt .*--format={format}.*--format=lines"):
        read_documents(tmp_path / "*.txt")
    assert read_documents(tmp_path / "*.txt", format="lines") == content.splitlines() * copies


@pytest.mark.parametrize(
    "content",
    [
        "fastText wants __label__x before a line\nand nothing more\n",
        "__label__x is how its lines start\nas the manual says\nin its first section\n",
        "Plan B\nVitamin B\nElizabeth I\n",
        "blood type O\nand then it was a longer line\n",
        "one\ntwo\n\nthree\n",
    ],
)
def test_detect_prose_as_lines(write_file, content):
    assert read_documents(write_file("a.txt", content)) == content.splitlines()


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_byte_offset_locates_lines(write_file, small_input_splits, format, start):
    name, content, columns = FILES[format]
    path, request = write_file(name, start + content), create_request(*columns)
    for input_split in create_input_splits(find_inputs([path], request), request):
        for batch in read_input_split(input_split, request):
            assert (batch.byte_offset is not None) == (format == "lines")
            if batch.byte_offset is not None:
                block = get_texts(batch.documents)
                stored = np.frombuffer(path.read_bytes(), np.uint8)[batch.byte_offset :][: len(block.data)]
                assert Strings.from_lines(stored).tolist() == block.tolist()


@pytest.mark.parametrize("extra_file_count", [0, 2])
def test_read_lone_cr_in_lf_file_is_text(write_file, tmp_path, extra_file_count):
    for i in range(extra_file_count + 1):
        write_file(f"{i}.txt", "a\rb\nc\nd\n")
    assert read_documents(tmp_path / "*.txt") == ["a\rb", "c", "d"] * (extra_file_count + 1)


def test_find_changed_input_after_write(write_file):
    for path, inner in ((write_file("a.txt", "a"), ""), (write_file("a.tar", encode_tar({"a.txt": "a"})), "/a.txt")):
        (file,) = find_inputs([f"{path}{inner}"], create_request())
        assert find_changed_input([file]) is None
        path.write_text("longer")
        assert find_changed_input([file]) is file


@pytest.mark.parametrize("format", FILES)
def test_read_creates_no_reference_cycles(write_file, small_input_splits, format):
    """The garbage collector runs so rarely that blocks in cycles would accumulate to hundreds of megabytes."""
    name, content, columns = FILES[format]
    path = write_file(name, content)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        read_documents(path, *columns)
        gc.collect()
        assert not [value for value in gc.garbage if isinstance(value, Strings)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
