import pytest

import tfpipe
from tests.support import write_lines
from tfpipe import Error


def test_domain_weights_from_tables(tmp_path):
    vocab = write_lines(tmp_path / "vocab.txt", ["[UNK]", "[CLS]", "[SEP]", "a", "b"])
    for name, line in (("source", "a a a a a b"), ("target", "a a b b b b")):
        text = write_lines(tmp_path / f"{name}.txt", [line])
        tfpipe.piece_probs(corpus=text, vocab_file=vocab, output_file=tmp_path / name)
    expected = pytest.approx([1e-5, 1e-5, 1e-5, 1e-5, 3])
    assert tfpipe.domain_weights(tmp_path / "source", tmp_path / "target") == expected
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + (tmp_path / "target").read_bytes().replace(b"\n", b"\r\n"))
    assert tfpipe.domain_weights(tmp_path / "source", tmp_path / "saved") == expected


def test_domain_weights_with_reuse_counts_local_documents(build):
    source = build(["a a a b"])
    target = build(["a b b b"], reuse=source.path)
    assert tfpipe.domain_weights(source, target.path)[4:] == pytest.approx([1e-5, 2])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([""], "is empty"),
        (["a\t0.5"], "different vocabularies: they have 2 and 1"),
        (["a\t0.5", "c\t0.5"], "id 1 is 'b' in one and 'c' in the other"),
        (["a\t0.5", "b"], "line 2: expected a piece"),
        (["a\t7", "b\t1"], "line 1: expected a piece"),
    ],
)
def test_domain_weights_invalid_table_raises(tmp_path, lines, message):
    with pytest.raises(Error, match=message):
        tfpipe.domain_weights(write_lines(tmp_path / "a", ["a\t0.5", "b\t0.5"]), write_lines(tmp_path / "b", lines))
