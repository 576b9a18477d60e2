import bz2
import csv
import gzip
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import compress_zstd, encode_csv, encode_json_lines, encode_parquet
from tests.support import make_corpus, make_keyword_lines, read_examples_by_row, read_files, write_lines
from tfpipe import Error
from tfpipe.readers.options import ReadOptions
from tfpipe.readers.reader import read_texts

TEXTS = [*make_corpus(150), "NA", "null", "007", "", '"quoted", he said; twice\tover', "2020-01-01"]
KEYWORDS = make_keyword_lines(len(TEXTS))
FIELDS = {"text_field": "text", "keywords_field": "tags"}
RECORDS = [{"id": i, "text": text, "tags": tags} for i, (text, tags) in enumerate(zip(TEXTS, KEYWORDS, strict=True))]
PLAIN_TEXT = "".join(f"{text}\n" for text in TEXTS)


TABLE = [["id", "text", "tags"], *(list(record.values()) for record in RECORDS)]
LIST_RECORDS = [record | {"tags": record["tags"].split()} for record in RECORDS]
FILES = {
    "windows.txt": (PLAIN_TEXT.replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "mac [old] 文.TXT": (PLAIN_TEXT.replace("\n", "\r").rstrip("\r"), {}),
    "utf16.txt": (PLAIN_TEXT.encode("utf-16"), {"encoding": "utf-16"}),
    "a.txt.GZ": (gzip.compress(PLAIN_TEXT[:99].encode()) + gzip.compress(PLAIN_TEXT[99:].encode()), {}),
    "a.bz2": (bz2.compress(PLAIN_TEXT.encode()), {}),
    "a.xz": (lzma.compress(PLAIN_TEXT.encode()), {}),
    "a.zst": (compress_zstd(PLAIN_TEXT[:99].encode()) + compress_zstd(PLAIN_TEXT[99:].encode()), {}),
    "a.csv": (encode_csv(TABLE), FIELDS),
    "excel.CSV": (
        encode_csv(
            [["Export", "", ""], [], ["ID", " Text", "TAGS"], *TABLE[1:], [], ["", "", ""]], delimiter=";"
        ).encode("utf-8-sig"),
        FIELDS,
    ),
    "preamble.csv": (encode_csv([["by", "on", "for"], [], ["A title"], *TABLE]), FIELDS),
    "breaks.tsv": (encode_csv(([a, b.replace(" ", "\n"), c] for a, b, c in TABLE), delimiter="\t"), FIELDS),
    "quoted.tsv": (encode_csv(TABLE, delimiter="\t"), FIELDS),
    "raw.tsv": ("".join(f"{a}\t{b.replace(chr(9), ' ')}\t{c}\n" for a, b, c in TABLE), FIELDS),
    "breaks.csv.gz": (gzip.compress(encode_csv([a, b.replace(" ", "\r\n"), c] for a, b, c in TABLE).encode()), FIELDS),
    "a.jsonl": (encode_json_lines(RECORDS) + "\n \n", FIELDS),
    "lists.jsonl": (encode_json_lines(LIST_RECORDS), FIELDS),
    "mixed.ndjson": (
        encode_json_lines(
            [RECORDS, LIST_RECORDS][i % 7 == 0][i] | {"text": TEXTS[i] or None} for i in range(len(TEXTS))
        ),
        FIELDS,
    ),
    "a.parquet": (encode_parquet(RECORDS), FIELDS),
    "lists.parquet": (encode_parquet([record | {"tags": record["tags"] or None} for record in LIST_RECORDS]), FIELDS),
}


@pytest.mark.parametrize("small_tasks", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_build_shards_are_equal_across_formats(build, write_file, request, name, small_tasks):
    output_options = {"splits": "train=0.8,test=0.2", "num_shards": 2}
    expected = read_files(build(TEXTS, keywords=KEYWORDS, **output_options))
    if small_tasks:
        request.getfixturevalue("tiny_tasks")
    content, options = FILES[name]
    if "text_field" not in options:
        options = options | {
            "keywords": write_file("keywords", "\n".join([*KEYWORDS, ""]).encode(options.get("encoding", "utf-8")))
        }
    actual = read_files(build(write_file(name, content), **options, **output_options))
    ignored = {"dropped_rows.bin": None}  # A spreadsheet may end in blank rows.
    assert actual | ignored == expected | ignored


@pytest.mark.parametrize("small_tasks", [False, True])
def test_build_aligns_text_and_keyword_files(build, tmp_path, request, small_tasks):
    expected = read_files(build(TEXTS, keywords=KEYWORDS))
    if small_tasks:
        request.getfixturevalue("tiny_tasks")
    for i in reversed(range(0, len(TEXTS), 7)):
        (tmp_path / f"part{i:03}.txt").write_bytes("\r".join([*TEXTS[i : i + 7], ""]).encode("utf-8-sig"))
        write_lines(tmp_path / f"part{i:03}.kw", KEYWORDS[i : i + 7] + [""] * (i % 3))
    assert read_files(build(tmp_path / "part*.txt", keywords=tmp_path / "part*.kw")) == expected


@given(st.lists(st.text('a",;\t\r\n ', max_size=9), min_size=1, max_size=30), st.sampled_from(",;\t"))
def test_read_csv_matches_python_csv(write_file, tiny_tasks, monkeypatch, cells, separator):
    monkeypatch.setattr("tfpipe.io.lines._BLOCK_BYTES", 16)
    path = write_file("a.csv", encode_csv([["n", "text"], *enumerate(cells)], delimiter=separator))
    assert [text for block in read_texts([path], ReadOptions(text_field="text").request) for text in block] == cells


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", b"", {}, "a.txt.*empty"),
        ("a.txt", " \n\n", {}, "all blank"),
        ("a.txt", PLAIN_TEXT.encode() + b"caf\xe9\n", {}, "a.txt, line 157.*0xE9.*encoding="),
        ("a.txt", PLAIN_TEXT.encode("gb18030") + b"\xff\n", {"encoding": "gb18030"}, "line 157.*gb18030"),
        ("a.txt", "plain ascii text\n".encode("utf-16-le"), {}, "UTF-16"),
        ("a.txt", "a\n", {"encoding": "klingon"}, "klingon"),
        ("a.txt", gzip.compress(b"a\n"), {}, "gzip"),
        ("a.txt", "a\n", {"text_field": "text"}, ".jsonl"),
        *(
            (name, FILES[name][0][:-9], {}, f"{name}, line .*truncated")
            for name in ("a.txt.GZ", "a.bz2", "a.xz", "a.zst")
        ),
        *(
            (name, FILES[name][0], {}, "'id', 'text', 'tags'.*text_field=")
            for name in ("a.csv", "a.jsonl", "a.parquet")
        ),
        *(
            (name, FILES[name][0], {"text_field": "body"}, "no field 'body'.*'text'")
            for name in ("a.csv", "a.jsonl", "a.parquet")
        ),
        ("a.parquet", FILES["a.parquet"][0][:-9], FIELDS, "a.parquet, row 1.*truncated"),
        ("a.csv", encode_csv(TABLE) + "1,too,many,cells\n", FIELDS, "a.csv, row 157.*4 cell"),
        ("a.csv", encode_csv(TABLE) + '1,"never closed,x\n2,b,c\n', FIELDS, "line 158.*never closed"),
        ("a.csv", 'text\n"Hello" she said\n', {"text_field": "text"}, "line 2.*closing quote"),
        ("a.csv", "Text,TEXT\na,b\n", {"text_field": "text"}, "2 fields named"),
        ("a.csv", "message,type\nhello,text\nbye,image\n", {"text_field": "text"}, "'message', 'type'.*line 2"),
        ("a.csv", "message,type\nhello,\nsee,text\n", {"text_field": "text"}, "'message', 'type'.*line 3"),
        ("a.csv", "word\na\nb\ntext\nc\n", {"text_field": "text"}, "'word'.*line 4"),
        ("a.txt", "a\n".encode("utf-8-sig"), {"encoding": "cp1252"}, "line 1.*not cp1252"),
        ("a.jsonl", encode_json_lines(RECORDS) + '{"text": "a"}\n', FIELDS, "line 157.*no field 'tags'"),
        ("a.jsonl", encode_json_lines(RECORDS) + '{"text": "a', FIELDS, "line 157"),
        ("a.jsonl", '{"text": "a"}\n{"text": {"b": 1}}\n', {"text_field": "text"}, "line 2.*not text"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud800"}\n', {"text_field": "text"}, "line 2.*surrogate"),
        ("a.json", json.dumps(RECORDS), FIELDS | {"format": "jsonl"}, "one whole object on each line"),
        (
            "a.csv",
            "t,y\n" + "a,1\n" * 900 + "b, \n",
            {"text_field": "t", "label_field": "y"},
            "a.csv, row 901: the label is missing",
        ),
        (
            "a.jsonl",
            '{"t":"a","y":1}\n' * 900 + '{"t":"a","y":null}\n',
            {"text_field": "t", "label_field": "y"},
            "row 901: the label is missing",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_build_invalid_input_raises_and_writes_nothing(
    build, write_file, tmp_path, tiny_tasks, name, content, options, message
):
    with pytest.raises(Error, match=message):
        build(write_file(name, content), output_dir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("labels", "names", "ids"),
    [
        ([3, 1, 1], ["0", "1", "2", "3"], [3, 1, 1]),
        (["b", "very a", "NA"], ["NA", "b", "very a"], [1, 2, 0]),
        ([1, -1, 10], ["-1", "1", "10"], [1, 0, 2]),
        ([True, False, True], ["false", "true"], [1, 0, 1]),
        (["07", "7", "10"], ["7", "10"], [0, 0, 1]),
    ],
)
def test_build_label_ids(build, write_file, labels, names, ids):
    records = [{"text": "a", "y": label} for label in labels]
    for path in (write_file("a.jsonl", encode_json_lines(records)), write_file("a.parquet", encode_parquet(records))):
        data = build(path, text_field="text", label_field="y")
        assert list(data.labels) == names
        assert [read_examples_by_row(data)[row]["label"][0] for row in range(3)] == ids


def test_read_tsv_paired_stray_quotes_are_text(write_file):
    cells = ['"starts with a quote', "plain", 'he is 6 foot 2"', "last"]
    path = write_file("a.tsv", "text\tlabel\n" + "".join(f"{cell}\tx\n" for cell in cells))
    assert [text for block in read_texts([path], ReadOptions(text_field="text").request) for text in block] == cells


def test_build_label_absent_from_train_raises(build, write_file):
    train, test = write_file("train.csv", "t,y\na,0\nb,2\n"), write_file("test.csv", "t,y\na,0\nb,1\n")
    fields = {"text_field": "t", "label_field": "y"}
    for options in ({"text": train, "test_text": test}, {"text": test, "reuse": build(train, **fields).path}):
        with pytest.raises(Error, match="test.csv, row 2: train never has the label '1'"):
            build(**options, **fields)


def test_build_e2e_corpus(build, real_data):
    path = real_data / "e2e/devset.csv"
    data = build(path, text_field="ref", keywords_field="mr", keyword_separator=",")
    with path.open(newline="", encoding="utf-8") as stream:
        expected = [
            (row["ref"].split(), [part.strip() for part in row["mr"].split(",")]) for row in csv.DictReader(stream)
        ]
    assert [
        (data.vocab.decode(example["tokens"]), data.keywords.decode(example["keywords"]))
        for _, example in sorted(read_examples_by_row(data).items())
    ] == expected
