import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfpipe.vectors import float_parsing
from tfpipe.vectors.text_format import NUMBER

short_numbers = st.from_regex(r"-?[0-9]\.[0-9]{0,16}", fullmatch=True)
# Inserts a character that is adjacent to the digits in ASCII, or has the same low bits.
corrupted_numbers = st.builds(
    lambda text, index, char: text[:index] + char + text[index:],
    short_numbers,
    st.integers(0, 17),
    st.sampled_from("/:.-,\0°¹"),
)


def parse_texts(rows, dim):
    lines = [row.encode("latin-1") + b"\n" for row in rows]
    sizes = np.array([len(line) for line in lines])
    data = np.frombuffer(b"".join(lines) + bytes(float_parsing.PADDING - 1), np.uint8)
    values, failed = np.empty((len(rows), dim), np.float32), np.empty(len(rows), np.bool_)
    float_parsing.parse_rows(data, sizes.cumsum() - sizes, sizes.cumsum() - 1, values, failed)
    return values, failed


@settings(max_examples=200)
@given(
    st.lists(short_numbers | short_numbers | corrupted_numbers, min_size=1, max_size=3),
    st.integers(1, 20),
    st.sampled_from(["", " "]),
)
def test_parse_rows_is_exact_or_fails(texts, repeats, end):
    texts *= repeats
    values, failed = parse_texts([" " + " ".join(texts) + end], len(texts))
    if not failed[0]:
        assert all(NUMBER.fullmatch(text.encode("latin-1")) for text in texts)
        assert values.tobytes() == np.array(list(map(float, texts))).astype(np.float32).tobytes()


@pytest.mark.parametrize("number_format", [" %.1f", " %.4f", " %.8f", " %.9f", " %.13f"])
def test_parse_rows_common_notation_uses_fast_path(number_format, monkeypatch):
    monkeypatch.delattr(float_parsing, "_parse_rows_general")
    rows = [number_format * 100 % tuple(row) for row in np.random.default_rng(0).normal(size=(200, 100))]
    values, failed = parse_texts(rows, 100)
    assert not failed.any()
    assert values.tobytes() == np.array([list(map(float, row.split())) for row in rows]).astype(np.float32).tobytes()


def test_parse_rows_wrong_value_count_fails():
    _, failed = parse_texts([" 0.5" * count for count in range(300)], 40)
    assert np.flatnonzero(~failed).tolist() == [40]
