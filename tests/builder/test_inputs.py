"""Each input file is assigned to one split, and no command overwrites its input."""

import shutil

import pytest

import tfpipe
from tests.support import make_corpus, write_lines
from tfpipe import Error


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "d").mkdir()
    (tmp_path / "link").symlink_to("d")
    monkeypatch.chdir(tmp_path)
    for name, count in (("a.txt", 1), ("b.txt", 2), ("dev.txt", 4)):
        write_lines(tmp_path / "d" / name, [f"{name} {i}" for i in range(count)])
    return tmp_path


@pytest.mark.parametrize(
    ("text", "validation", "counts"),
    [
        ("d/*", "d/dev.txt", [3, 4]),
        ("d/*", "link/../link/dev.txt", [3, 4]),
        ("d/*", "d/dev*", [3, 4]),
        ("d/a.txt", "d/*", [1, 6]),
    ],
)
def test_overlapping_patterns_assign_file_to_one_split(working_directory, text, validation, counts):
    data = tfpipe.build(text=text, validation_text=validation, output_dir="out")
    assert list(map(data.num_documents, data.splits)) == counts


@pytest.mark.parametrize(
    ("text", "test", "message"),
    [("d/a.txt", "link/a.txt", "in both text= and test_text="), ("d/*", "d/*.txt", "belongs to another flag")],
)
def test_unresolvable_overlap_raises(working_directory, text, test, message):
    with pytest.raises(Error, match=message):
        tfpipe.build(text=text, test_text=test, output_dir="out")


def test_build_overwriting_input_raises(working_directory):
    tfpipe.build(text="d/a.txt", output_dir="out")
    original_bytes = (working_directory / "out/vocab.json").read_bytes()
    with pytest.raises(Error, match="would write over .*vocab.json"):
        tfpipe.build(text="out/../out/vocab.j*", format="lines", output_dir="out", overwrite=True)
    assert (working_directory / "out/vocab.json").read_bytes() == original_bytes


@pytest.mark.parametrize("output", ["d/a.txt", "link/a.txt", "./vocab.txt"])
def test_piece_probs_overwriting_input_raises(working_directory, output):
    write_lines(working_directory / "vocab.txt", ["[PAD]", "[CLS]", "[SEP]", "[UNK]"])
    original_bytes = (working_directory / output).read_bytes()
    with pytest.raises(Error, match="would write over"):
        tfpipe.piece_probs(corpus="d/*", vocab_file="vocab.txt", output_file=output)
    assert (working_directory / output).read_bytes() == original_bytes


def test_train_unigram_overwriting_input_raises(working_directory):
    options = {
        "text": write_lines(working_directory / "t", make_corpus(300)),
        "vocab_size": 90,
        "output_dir": "d",
        "overwrite": True,
    }
    tfpipe.train_unigram(**options)
    for inputs in (
        {"initial_model": "link"},
        {"initial_model": working_directory / "d/unigram.json"},
        {"text": "d/*.json"},
    ):
        with pytest.raises(Error, match="would write over"):
            tfpipe.train_unigram(**options | inputs)


def test_overlapping_held_out_patterns_raise(working_directory):
    with pytest.raises(Error, match="dev.txt is in both validation_text= and test_text="):
        tfpipe.build(text="d/a.txt", validation_text="d/*", test_text="d/dev*", output_dir="out")


@pytest.mark.parametrize(("archive_format", "archive"), [("zip", "all.zip"), ("gztar", "all.tar.gz")])
def test_archive_overlapping_its_member_raises(working_directory, archive_format, archive):
    shutil.make_archive("all", archive_format, base_dir="d")
    options = {"format": "files", "test_text": f"./{archive}/d/dev.txt", "output_dir": "out"}
    for outer_path in (archive, f"{archive}/d"):
        with pytest.raises(Error, match="in both text= and test_text="):
            tfpipe.build(text=outer_path, **options)
    assert tfpipe.build(text=f"{archive}/d/a.txt", **options).num_documents() == 1


def test_reuse_other_vocab_file_with_same_name_raises(working_directory):
    for path, word in ((working_directory / "vocab.txt", "a"), (working_directory / "d/vocab.txt", "b")):
        write_lines(path, ["[PAD]", "[CLS]", "[SEP]", "[UNK]", word])
    options = {"text": "d/a.txt", "tokenizer": "wordpiece"}
    tfpipe.build(**options, vocab_file="vocab.txt", output_dir="first")
    tfpipe.build(**options, vocab_file="./vocab.txt", reuse="first", output_dir="same")
    with pytest.raises(Error, match="vocab_file= cannot change"):
        tfpipe.build(**options, vocab_file="d/vocab.txt", reuse="first", output_dir="other")
