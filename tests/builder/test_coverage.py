import pytest

from tests.support import UNK, write_lines
from tfpipe import Error

HINTS = ['normalize="casefold"', 'tokenizer="script"', 'tokenizer="jieba"', "vectors_encoding=", "another language"]


@pytest.fixture
def vectors(tmp_path):
    words = ["the", "cat", "sleeps", "我们", "喜欢", "学习", "中文"]
    return write_lines(tmp_path / "vectors.txt", [f"{word} 1 {index}" for index, word in enumerate(words)])


@pytest.mark.parametrize("limits", [{}, {"prune_vectors": True}, {"min_count": 2}, {"max_vocab_size": 50}])
@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("THE CAT SLEEPS", 'normalize="casefold"'),
        ("the, cat; (sleeps)", 'tokenizer="script"'),
        ("我们喜欢学习中文。 他们也喜欢学习中文。", 'tokenizer="jieba"'),
        ("le chat dort", "another language"),
        ("猫 が 寝る", "another language"),
    ],
)
def test_build_low_coverage_names_cause(build, vectors, text, hint, limits):
    with pytest.raises(Error, match="vectors= covers only 2 of the .* pass add_missing_words=True") as raised:
        build([text] * 10 + ["the the"], vectors=vectors, **limits)
    assert [candidate for candidate in HINTS if candidate in str(raised.value)] == [hint]


def test_build_low_coverage_names_vectors_encoding(build, tmp_path):
    (tmp_path / "vectors.txt").write_bytes("кот 1 2\nспит 3 4\n".encode("cp1251"))
    with pytest.raises(Error, match="2 words of the vector file cannot be decoded: pass vectors_encoding="):
        build(["кот спит"], vectors=tmp_path / "vectors.txt")


def test_build_coverage_threshold_is_one_fifth(build, vectors):
    assert build(["cat a b c d"], vectors=vectors).counts()[UNK] == 4
    with pytest.raises(Error, match=r"1 of the 6 training tokens \(16.7%.* are 'a', 'b', 'c'\."):
        build(["cat a b c d e"], vectors=vectors)


def test_build_low_coverage_with_add_missing_words(build, vectors):
    assert build(["le chat dort"], vectors=vectors, add_missing_words=True).counts()[UNK] == 0


@pytest.mark.parametrize("limits", [{"min_count": 2}, {"max_vocab_size": 5}])
def test_build_coverage_ignores_words_outside_limits(build, tmp_path, limits):
    words = [f"word{index}" for index in range(30)]
    path = write_lines(tmp_path / "vectors.txt", [f"{word} 1 2" for word in words])
    assert build([" ".join([*words, "word0"])], vectors=path, **limits).vocab[4:] == ["word0"]


def test_build_coverage_ignores_unk_token(build, vectors):
    assert build(["cat" + " <unk>" * 9], vectors=vectors, unk_token="<unk>").counts()[UNK] == 9


def test_build_coverage_ignores_held_out_splits(build, vectors):
    assert build(["the cat"], test_text=["le chat dort"] * 9, vectors=vectors).num_documents("test") == 9
