import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import texts
from tfpipe import Error
from tfpipe.text import CaseFold, NormalizeUTF8, RegexReplace
from tfpipe.text.normalizing.normalizers import FORMS

ASSIGNED = [chr(code) for code in range(0x110000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]


def fold_with_icu(values):
    import tensorflow_text

    return [value.decode() for value in tensorflow_text.case_fold_utf8(values).numpy()]


@pytest.mark.parametrize("form", FORMS)
@given(values=st.lists(texts, max_size=5))
def test_normalize_equals_unicodedata(form, values):
    assert NormalizeUTF8(form).batch(values).tolist() == [unicodedata.normalize(form, value) for value in values]


@pytest.mark.parametrize("form", FORMS)
def test_normalize_every_character_in_combining_contexts(form):
    values = [f"{before}{char}\u0323" for char in ASSIGNED for before in ("a\u0301", "\u1100", "か")]
    assert NormalizeUTF8(form).batch(values).tolist() == [unicodedata.normalize(form, value) for value in values]


def test_normalize_passes_unicode_conformance_file(real_data):
    lines = (real_data / "unicode/NormalizationTest.txt").read_text("utf-8").split("\n")
    rows = [
        ["".join(chr(int(c, 16)) for c in cell.split()) for cell in line.split(";")[:5]]
        for line in lines
        if line[:1].isalnum()
    ]
    rows = [row for row in rows if all(unicodedata.category(char) != "Cn" for char in "".join(row))]
    assert len(rows) > 18_000
    expected = {"NFC": [1, 1, 1, 3, 3], "NFD": [2, 2, 2, 4, 4], "NFKC": [3] * 5, "NFKD": [4] * 5}
    for form, columns in expected.items():
        actual = NormalizeUTF8(form).batch([cell for row in rows for cell in row]).tolist()
        assert actual == [row[column] for row in rows for column in columns]


def test_casefold_equals_icu_on_every_character():
    values = [f"{before}{char}\u0301" for char in ASSIGNED for before in ("", "A")]
    assert CaseFold().batch(values).tolist() == fold_with_icu(values)


@given(st.lists(texts, min_size=1, max_size=5))
def test_casefold_equals_icu_on_random_texts(values):
    assert CaseFold().batch(values).tolist() == list(map(CaseFold(), values)) == fold_with_icu(values)


def test_normalize_reorders_million_marks():
    [normalized] = NormalizeUTF8("NFC").batch(["q" + "\u0301\u0323" * 500_000])
    assert normalized == "q" + "\u0323" * 500_000 + "\u0301" * 500_000


def test_regex_replace():
    assert RegexReplace(r"(\p{Han})(\d)", r"\2\1")("中1文2") == "1中2文"
    assert RegexReplace(r"\d", "#", replace_all=False).batch(["a1b2"]).tolist() == ["a#b2"]
    with pytest.raises(Error, match="replacement"):
        RegexReplace("(a)", r"\2")
