import pytest

import tfpipe
from tests.support import write_lines

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "##a", ",", "中", "##文", "文", "A"]


@pytest.fixture
def run_piece_probs(tmp_path):
    def run(lines, pieces=PIECES, **options):
        paths = {"corpus": write_lines(tmp_path / "c", lines), "vocab_file": write_lines(tmp_path / "v", pieces)}
        tfpipe.piece_probs(**paths, output_file=tmp_path / "out", **options)
        return [line.split("\t") for line in (tmp_path / "out").read_text().splitlines()]

    return run


def make_expected_rows(counts, pieces=PIECES):
    return [[piece, f"{max(counts.get(piece, 0) / sum(counts.values()), 1e-10):.10f}"] for piece in pieces]


def test_piece_probs_counts_pieces(run_piece_probs):
    counts = {"[CLS]": 2, "[SEP]": 3, "a": 2, "##a": 200, ",": 1, "中": 1, "##文": 1, "A": 1, "[UNK]": 1}
    assert run_piece_probs(["a\x07a, 中文 [SEP] A", " ", "a" * 200 + " " + "a" * 201]) == make_expected_rows(counts)


def test_piece_probs_lower_case_and_split_cjk(run_piece_probs):
    counts = {"[CLS]": 1, "[SEP]": 1, "a": 1, "中": 1, "文": 1}
    assert run_piece_probs(["A 中文"], lower_case=True, split_cjk=True) == make_expected_rows(counts)
    assert run_piece_probs(["A 中 文"], PIECES[:-1]) == make_expected_rows(counts, PIECES[:-1])
