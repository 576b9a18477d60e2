from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import texts
from tfpipe import Error
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.io import lines

documents = st.text("ab\r\n\x85\u2028\v\fé", max_size=200)


def split_reference_lines(text):
    parts = text.split("\n" if "\n" in text else "\r")
    return [part.rstrip("\r") for part in (parts[:-1] if parts[-1] == "" else parts)]


@given(st.lists(texts))
def test_strings_round_trip(items):
    strings = Strings.from_texts(items)
    assert strings.tolist() == items
    assert strings[::-1].compact().tolist() == items[::-1]
    assert [text for block in strings.split_into_blocks(7) for text in block] == items


@given(documents)
def test_from_lines_splits_at_lone_cr_only_without_lf(text):
    assert Strings.from_lines(
        np.frombuffer(text.encode(), np.uint8), "\n" not in text
    ).tolist() == split_reference_lines(text)


@given(documents, st.integers(1, 9), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]))
def test_read_lines_is_independent_of_chunk_size(monkeypatch, text, size, encoding):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", size)
    blocks = lines.read_lines(BytesIO(text.encode(encoding)), "f", encoding)
    numbered = [pair for block in blocks for pair in enumerate(block.lines, block.first_line)]
    assert numbered == list(enumerate(split_reference_lines(text), 1))


def test_read_lines_overlong_line_raises_early(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2 << 20)
    stream = BytesIO(b"first\n" + b"x" * (30 << 20))
    with pytest.raises(Error, match="line 2: this line is longer than 2 MB"):
        list(lines.read_lines(stream, "f"))
    assert stream.tell() < 4 << 20


@given(st.lists(st.lists(st.integers(0, 99), max_size=9), min_size=1), st.data())
def test_ragged_take_selects_rows(rows, data):
    indices = data.draw(st.lists(st.integers(0, len(rows) - 1)))
    assert Ragged.from_lists(rows).take(np.array(indices, int)).to_list() == [rows[i] for i in indices]


@pytest.mark.parametrize(
    ("invalid_texts", "message"), [(["ok", "a\ud800"], "U.D800 at index 1"), ([b"x"], "bytes"), ("ab", "in a list")]
)
def test_from_texts_invalid_input_raises(invalid_texts, message):
    with pytest.raises(Error, match=message):
        Strings.from_texts(invalid_texts)


@given(st.lists(st.text("abé", max_size=4)), st.text("abé", min_size=1, max_size=3))
def test_find_prefix_matches_startswith(items, prefix):
    expected = [i for i, item in enumerate(items) if item.startswith(prefix)]
    assert Strings.from_texts(items).find_prefix(prefix.encode()).tolist() == expected
