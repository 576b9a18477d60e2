import json
from itertools import groupby

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from tests.support import WHITE_SPACE, split_words, texts
from tfpipe import Error, text
from tfpipe.text.splitting.char_classes import CONTINUATION_BYTE, SEPARATOR, get_all_characters, list_script_names


def split_by_script(value, keep_whitespace):
    import tensorflow as tf

    scripts = tf.strings.unicode_script(tf.constant([ord(char) for char in value], tf.int32)).numpy()
    runs = groupby(zip(value, scripts, strict=True), lambda pair: -1 if pair[0] in WHITE_SPACE else pair[1])
    return ["".join(char for char, _ in run) for script, run in runs if script >= 0 or keep_whitespace]


def split_by_pattern(value, delimiter, keep):
    parts = regex.split(f"({delimiter})", value)
    return [part for i, part in enumerate(parts) if part and (i % 2 == 0 or regex.fullmatch(keep, part))]


PATTERNS = [
    (r"\s+", ""),
    (r"\s+", r"\s+"),
    (r"\p{Han}", r"\p{Han}"),
    (r"[,\s]+", ","),
    (r"ab|\.", "ab"),
    (r"(?=A)", ""),
]
ORACLES = [
    (text.WhitespaceTokenizer(), split_words),
    (text.UnicodeCharTokenizer(), list),
    (text.UnicodeScriptTokenizer(), lambda value: split_by_script(value, False)),
    (text.UnicodeScriptTokenizer(keep_whitespace=True), lambda value: split_by_script(value, True)),
    *((text.RegexTokenizer(*pair), lambda value, pair=pair: split_by_pattern(value, *pair)) for pair in PATTERNS),
]


@pytest.mark.parametrize(("tokenizer", "oracle"), ORACLES)
@given(values=st.lists(texts, max_size=5))
def test_tokens_and_offsets_equal_oracle(tokenizer, oracle, values):
    tokens, starts, ends, row_splits = tokenizer.tokenize_batch(values)
    assert len(row_splits) == len(values) + 1
    for i, value in enumerate(values):
        row = slice(row_splits[i], row_splits[i + 1])
        assert tokenizer.tokenize(value) == oracle(value)
        assert tokenizer.tokenize_with_offsets(value) == (tokens[row].tolist(), list(starts[row]), list(ends[row]))
        assert [value.encode()[a:b].decode() for a, b in zip(starts[row], ends[row], strict=True)] == oracle(value)


def test_tokenize_batch_keeps_order_across_blocks():
    values = [f"{i} " + "word " * (i % 40) for i in range(30_000)] + ["x " * 900_000]
    assert text.WhitespaceTokenizer().tokenize_batch(values).to_list() == [value.split() for value in values]


def test_tokenize_keep_empty():
    tokenizer = text.WhitespaceTokenizer()
    assert tokenizer.tokenize(" ") == []
    assert tokenizer.tokenize(" ", keep_empty=True) == [""]
    assert tokenizer.tokenize_with_offsets(" ", keep_empty=True) == ([""], [0], [0])


def test_list_script_names_assigns_each_code_point_once():
    """Detects a change in the private table of the `regex` package that `list_script_names` reads."""
    names = list_script_names()
    assert 170 <= len(names) < CONTINUATION_BYTE - SEPARATOR
    runs = (run for name in names for run in regex.findall(rf"\p{{Script={name}}}+", get_all_characters()))
    assert sum(map(len, runs)) == len(get_all_characters())


def test_jieba_tokens_and_offsets():
    expected = (["我", "喜欢", "English", "北京"], [0, 3, 10, 20], [3, 9, 17, 26])
    assert text.JiebaTokenizer().tokenize_with_offsets("我喜欢 English\u3000北京") == expected


def test_ops_pass_mindspore_cases(real_data):
    cases = [json.loads(line) for line in (real_data.parent / "cases/text_ops.jsonl").read_bytes().splitlines()]
    assert len(cases) > 70
    for case in cases:
        op = getattr(text, case["op"])(**case["args"])
        if "result" in case:
            assert [op(case["text"])] == op.batch([case["text"]]).tolist() == [case["result"]]
        else:
            tokens, starts, ends = op.tokenize_with_offsets(case["text"], keep_empty=True)
            assert tokens == case["tokens"]
            assert starts == case["starts"]
            assert ends == case["ends"]


def test_invalid_pattern_or_lone_surrogate_raises():
    with pytest.raises(Error, match="not a regular expression"):
        text.RegexTokenizer("(")
    with pytest.raises(Error, match="lone surrogate"):
        text.WhitespaceTokenizer().tokenize("\udc80")


@pytest.mark.parametrize(("tokenizer", "oracle"), ORACLES)
def test_tokenize_multibyte_characters_at_simd_boundaries(tokenizer, oracle):
    values = [
        "a" * size + tail for size in range(56, 70) for tail in ("", " ", "é я", "中\u3000。a", "😀𠀀 ,", " ," * 70)
    ]
    assert tokenizer.tokenize_batch(values).to_list() == list(map(oracle, values))
