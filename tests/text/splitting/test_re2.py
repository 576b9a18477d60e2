"""Large blocks run in RE2 if the pattern translates. The `regex` package, which defines the results, is the oracle."""

import pytest
import regex
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tfpipe import Error
from tfpipe.text import RegexReplace, RegexTokenizer
from tfpipe.text.splitting import re2

atoms = st.sampled_from(["a", "b", "k", "K", "[Kk]", "中", " ", ".", r"\w", r"\s", "[^a]", r"\0", "^", r"\Z", r"\b"])
patterns = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, inner, st.sampled_from(["+", "*", "?", "+?", "{1,2}"])),
    ),
    max_leaves=5,
)
batches = st.lists(st.text("abkK\u212a中 \n\0é", max_size=12), min_size=1, max_size=6)


@pytest.fixture(autouse=True)
def _use_re2_for_all_blocks(monkeypatch):
    monkeypatch.setattr(re2, "MIN_BLOCK_BYTES", 0)


@settings(max_examples=150)
@given(patterns, batches)
@example("(?P<n>a)|(?P<n>b)", ["ab"])
@example("[Ss]|x|(?:K|k)|a|[Aa]", ["ſ\u212aAsk"])
@example("a{٣}", ["aaa a{٣}"])
def test_replace_equals_regex_package(pattern, values):
    replacement = r"<\g<0>\\" + r"\1" * bool(regex.compile(pattern).groups)
    expected = [regex.sub(pattern, replacement, value) for value in values]
    assert RegexReplace(pattern, replacement).batch(values).tolist() == expected


@settings(max_examples=150)
@given(patterns, st.sampled_from(["", "a+| ", ".*"]), batches)
def test_tokenize_batch_equals_tokenize(pattern, keep, values):
    tokenizer = RegexTokenizer(pattern, keep)
    assume(tokenizer.classes is None)
    assert tokenizer.tokenize_batch(values).to_list() == list(map(tokenizer.tokenize, values))


def test_batch_uses_re2(monkeypatch):
    monkeypatch.setattr(RegexReplace, "rewrite", None)
    monkeypatch.setattr(RegexTokenizer, "find_char_spans", None)
    assert RegexReplace(r"(\d)\d*", r"\1").batch(["a 12", ""]).tolist() == ["a 1", ""]
    assert RegexTokenizer(", | +", ", ").tokenize_batch(["", "é, b  c"]).to_list() == [[], ["é", ", ", "b", "c"]]


def test_translate_pattern_duplicate_group_name_raises():
    with pytest.raises(Error, match="same name"):
        re2.translate_pattern("(?P<n>a)|(?P<n>b)")


def test_replacement_with_surrogate_raises():
    with pytest.raises(Error, match="surrogate"):
        RegexReplace("a", r"\ud800")
