import bz2
import gzip
import json
import struct
import zipfile
from decimal import Decimal

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import datapath
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tfpipe import Error, read_vectors

ROWS = [[1, 2], [3, 4]]
BINARY = b"2 2\na " + struct.pack("<2f", 1, 2) + b"\nb " + struct.pack("<2f", 3, 4) + b"\n"


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="vectors", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        vocab, matrix = read_vectors(tmp_path / name, **options)
        assert vocab[:4] == ["PAD", "START", "END", "UNK"]
        assert matrix.dtype == np.float32
        assert not matrix[:4].any()
        return vocab[4:], matrix[4:]

    return write_and_read


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("2 2\na 1 2\nb 3 4\n", "ab"),
        ("\ufeff\r\n2 2 \r\na 1  2 \r\n\r\nb\t3\t4", "ab"),
        ("  a 1 2\n  7 3 4\n", "a7"),
        ("a 1 2\rb 3 4\r", "ab"),
        (BINARY, "ab"),
        (BINARY.replace(b"@\n", b"@"), "ab"),
        ("\xa0 1 2\n\x85 3 4\n", "\xa0\x85"),
        (". . . 1 2\nat a@b.c 3 4\n", [". . .", "at a@b.c"]),
        ("route 66\t1\t2\nthe 1st 3 4\n", ["route 66", "the 1st"]),
        ("a 1 2\n  3 4\n", "a "),
        ("END 1 2\nnan 3 4\n", ["END", "nan"]),
        ("a 1 2\na 9 9\nb 3 4\n", "ab"),
        (b"2 2\n\xe4\xb8 1 2\n\xe4\xb9 3 4\n", [r"\xe4\xb8", r"\xe4\xb9"]),
    ],
)
def test_read_vectors_format_variants(read_content, content, words):
    actual_words, matrix = read_content(content)
    assert actual_words == list(words)
    assert matrix.tolist() == ROWS


def test_read_vectors_one_dimension(read_content):
    assert read_content("2 1\na 5\nb 6\n")[0] == ["a", "b"]
    assert read_content("2 5\nb 6\n")[0] == ["2", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("37 2\na 1 2\nb 3 4\n", "says 37.*holds 2.*--ignore_vector_count"),
        ("999999999999999999 2\na 1 2\n", "holds 1"),
        ("2 60000\na 1 2\n", "line 2.*2 values.*60,000"),
        ("a 1 2\nb 3 4\nharbour 5", "(?s)line 3.*'harbour' has 1 value,.*incomplete"),
        ("a 1 2\nb 3 4 5\nc 1 2\n", "line 2.*3 values"),
        ("a 1 2\nb 3,5 4\n", "line 2.*'3,5'"),
        ("a 1 2\nb 1_0 4\n", "line 2.*'1_0'"),
        ("a 1 2\nharbour -nan 4\n", "line 2.*harbour"),
        ("a 1 2\nb 1e39 4\n", "line 2.*1e39"),
        (BINARY[:-3], "row 2.*'b'"),
        (BINARY.replace(struct.pack("<f", 3), struct.pack("<f", np.nan)), "row 2.*NaN"),
        ("<!DOCTYPE html>\n", "html"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x80\x04K\x01.", "pickle"),
        ("just some prose\n", "line 1"),
        ("\n", "empty"),
        ("a 1 2\n".encode("utf-16"), "--vectors_encoding=utf-16"),
    ],
)
def test_read_vectors_invalid_file_raises(read_content, content, message):
    with pytest.raises(Error, match=message):
        read_content(content)


def test_read_vectors_shared_cases(read_content, real_data):
    cases = [json.loads(line) for line in (real_data.parent / "cases/vector_files.jsonl").read_bytes().splitlines()]
    assert len(cases) > 20
    for case in cases:
        content = bytes.fromhex(case["hex"]) if "hex" in case else case["text"]
        if "rows" in case:
            words, matrix = read_content(content)
            assert matrix.tobytes() == np.array(case["rows"], np.float32).tobytes()
            assert words == case.get("words", words)
        else:
            with pytest.raises(Error) as caught:
                read_content(content)
            assert all(part in str(caught.value) for part in case["error_mentions"])


def test_read_vectors_options(read_content, caplog):
    assert read_content("3 2\na 1 2\nb 3 4\n", ignore_vector_count=True)[1].tolist() == ROWS
    assert read_content("é 1 2\n".encode("latin-1"), encoding="latin-1")[0] == ["é"]
    assert read_content("2 2\né 1 2\n猫 3 4\n".encode("utf-16"), encoding="utf-16")[0] == ["é", "猫"]
    words, matrix = read_content("The 9 9\nCAT 1 2\nCat 8 8\nthe 3 4\nthe 7 7\n", normalize="casefold")
    assert words == ["cat", "the"]
    assert matrix.tolist() == ROWS
    assert "is a duplicate: 1" in caplog.text
    assert "another row's: 2" in caplog.text


@st.composite
def draw_near_rounding_boundary(draw):
    low = np.float32(draw(st.floats(2.0**-140, 2.0**120, width=32)))
    middle = (Decimal(float(low)) + Decimal(float(np.nextafter(low, np.float32(np.inf))))) / 2
    return f"{middle:.{draw(st.integers(6, 30))}e}"


number_texts = st.one_of(
    draw_near_rounding_boundary(),
    st.from_regex(
        r"[-+]?([0-9]{1,22}(\.[0-9]{0,40})?|0?\.0{0,30}[0-9]{1,30})([eE](-[0-9]{1,3}|\+?0?[0-9]))?", fullmatch=True
    ),
    st.builds(format, st.floats(-1e30, 1e30), st.sampled_from(["", ".5f", ".17g", ".18e", ".25f"])),
)


@settings(max_examples=300)
@given(st.lists(number_texts, min_size=1, max_size=20))
def test_read_vectors_values_are_exact(read_content, numbers):
    matrix = read_content("".join(f"w{i} {number}\n" for i, number in enumerate(numbers)))[1]
    assert matrix.tobytes() == np.array([np.float32(float(number)) for number in numbers]).tobytes()


def test_read_vectors_multiple_blocks_are_exact(read_content):
    values = np.random.default_rng(0).normal(size=(4000, 50)) * 10.0 ** np.arange(-25, 25)
    rows = [
        [format(value, ["", ".9g", ".18e", ".30f"][i % 4]) for value in row] for i, row in enumerate(values.tolist())
    ]
    matrix = read_content("".join(f"w{i} {' '.join(row)}\n" for i, row in enumerate(rows)))[1]
    assert matrix.tobytes() == np.array([list(map(float, row)) for row in rows]).astype(np.float32).tobytes()


def test_read_vectors_compressed_and_zip(read_content, tmp_path):
    assert read_content(gzip.compress(BINARY), "v.bin.GZ")[1].tolist() == ROWS
    assert read_content(bz2.compress(b"a 1 2\nb 3 4"), "v.bz2")[1].tolist() == ROWS
    with pytest.raises(Error, match="truncated"):
        read_content(gzip.compress(BINARY)[:-9], "partial.gz")
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("one.txt", "a 1 2\n")
    assert len(read_vectors(tmp_path / "v.zip")[0]) == 5
    with zipfile.ZipFile(tmp_path / "v.zip", "a") as archive:
        archive.writestr("two.bin", BINARY)
    with pytest.raises(Error, match="'one.txt', 'two.bin'.*v.zip/one.txt"):
        read_vectors(tmp_path / "v.zip")
    assert read_vectors(tmp_path / "v.zip/two.bin")[1][4:].tolist() == ROWS


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("test_glove.txt", lambda path: KeyedVectors.load_word2vec_format(path, no_header=True)),
        ("word2vec_pre_kv_c", KeyedVectors.load_word2vec_format),
        ("lee_fasttext.vec", KeyedVectors.load_word2vec_format),
        ("euclidean_vectors.bin", lambda path: KeyedVectors.load_word2vec_format(path, binary=True)),
        ("lee_fasttext.bin", load_facebook_vectors),
        ("toy-model.bin", load_facebook_vectors),
    ],
)
def test_read_vectors_real_files_match_gensim(name, oracle):
    expected = oracle(datapath(name))
    for source in (datapath(name), expected):
        vocab, matrix = read_vectors(source)
        assert vocab[4:] == expected.index_to_key
        assert matrix[4:].tobytes() == expected.vectors.tobytes()


def test_read_vectors_real_malformed_files(caplog):
    with pytest.raises(Error, match="header says"):
        read_vectors(datapath("pretrained.vec"))
    read_vectors(datapath("w2v_keyedvectors_load_test.modeldata"))
    assert "undecodable" in caplog.text


@settings(max_examples=400)
@example(b"a 1 2\n", b"")
@example(BINARY, b"\n")
@given(
    st.sampled_from([b"", b"2 2\n", b"a 1 2\n", BINARY]),
    st.binary(max_size=60) | st.text("a 12.e-\t\n\r\0", max_size=60).map(str.encode),
)
def test_read_vectors_arbitrary_bytes_return_matrix_or_raise(read_content, start, rest):
    try:
        words, matrix = read_content(start + rest)
    except Error:
        assert start not in (b"a 1 2\n", BINARY) or rest.strip(b"\n"), "A valid file was rejected."
        return
    assert len(words) == len(set(words)) == len(matrix)
    assert np.isfinite(matrix).all()


def encode_binary(rows, end=b"\n"):
    header = b"%d %d\n" % (len(rows), len(rows[0]) // 4)
    return header + b"".join(b"w%d %b%b" % (i, row, end) for i, row in enumerate(rows))


@pytest.mark.parametrize(
    "rows",
    [
        [b"\n \n "],
        [b"    \n\n\n\n"] * 3,
        [b"\n \n?", b" \n\n@"],
        [b"1\n\x80?"],
        [b"abc?"],
        [b"7 7\n" + bytes(8)],
        [b"\n \n " * 20_000] * 2,
        [np.float32(0.1).tobytes() * 300] * 100,
    ],
    ids=lambda rows: repr(rows[0][:8]),
)
@pytest.mark.parametrize("end", [b"\n", b""])
def test_read_vectors_binary_resembling_text(read_content, rows, end):
    assert read_content(encode_binary(rows, end))[1].tobytes() == b"".join(rows)


def test_read_vectors_tiny_binary_files(read_content):
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (2, 1), (3, 1), (1, 2), (50, 1)] * 60:
        matrix = rng.normal(0, 0.3, shape).astype("<f4")
        assert read_content(encode_binary([row.tobytes() for row in matrix]))[1].tobytes() == matrix.tobytes()


def test_read_vectors_text_with_binary_row_size(read_content):
    assert read_content("2 1\na 0.25\nb -1.5\n")[1].tolist() == [[0.25], [-1.5]]
    assert read_content("3 2\na 1.0 2.0\n\x01 3.0 4.0\nслово 5.0 6.0\n")[1].tolist() == [*ROWS, [5, 6]]
    for invalid_content in ["2 2\na 1.0 2.0\nb x.0 y.0\n", "2 2\nя 1,0 2,0\nю 3,0 4,0\n", "1 2\na foo bar\n"]:
        with pytest.raises(Error, match="line .*not a number"):
            read_content(invalid_content)
