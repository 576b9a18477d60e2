"""Word hashes, against a regular expression."""

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from tfpipe.core.strings import Strings
from tfpipe.text import CaseFold
from tfpipe.transforms.shingles import compute_word_hashes

_CJK = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}]&&[\p{L}\p{N}]]"
_WORD = regex.compile(rf"{_CJK}|[[\p{{L}}\p{{N}}\p{{Mn}}\p{{Mc}}]--{_CJK}]+", regex.V1)


def hash_text(text):
    return compute_word_hashes(Strings.from_texts([text])).to_list()[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't STOP_now!", "don t stop now"),
        ("INTERNATIONALIZATION 2nd", "internationalization 2nd"),
        ("Straße ΟΔΟΣ МОСКВА", "strasse οδος москва"),
        ("CAFE\u0301 \uff21\uff22 hy\u00adphen", "café ab hyphen"),
        ("东京tower、コーヒー。한국", "东 京 tower コ ー ヒ ー 한 국"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("❤️ ... 😀", ""),
    ],
)
def test_hashes_ignore_case_and_punctuation(text, words):
    assert [[value] for value in hash_text(text)] == list(map(hash_text, words.split()))


@given(st.lists(st.text(st.sampled_from("aAbB1 .ÉéİßЖж\u0301\u00ad东ー，") | st.characters(codec="utf-8"))))
def test_hashes_are_equal_exactly_for_equal_words(texts):
    expected = [_WORD.findall(CaseFold()(text)) for text in texts]
    hashes = compute_word_hashes(Strings.from_texts(texts))
    assert hashes.lengths.tolist() == list(map(len, expected))
    pairs = set(zip((word for words in expected for word in words), hashes.values.tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs})
    assert len(pairs) == len({value for _, value in pairs})


def test_hashes_of_many_blocks_keep_their_rows():
    hashes = compute_word_hashes(Strings.from_texts(f"Row {i} " * 50 for i in range(2000)))
    assert hashes.values.dtype == np.uint64
    assert hashes[1999].tolist() == hash_text("row 1999") * 50
