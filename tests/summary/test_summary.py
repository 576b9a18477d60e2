"""The summary and its notes in Python. The sample data is model-written."""

import warnings
from html.parser import HTMLParser

import pytest

import tfpipe
from tests.support import write_lines
from tfpipe.cli.main import main

UNSEGMENTED = ["今天的天气非常好我们出去玩", "这家餐厅的菜都很好吃"]


def test_build_warns_at_calling_line(tmp_path):
    with pytest.warns(tfpipe.DataWarning, match='tokenizer="jieba"') as caught:
        data = tfpipe.build(text=write_lines(tmp_path / "t.txt", UNSEGMENTED), output_dir=tmp_path / "out")
    assert [warning.filename for warning in caught] == [__file__]
    assert "--tokenizer=jieba" in data.summary()


def test_note_on_unsegmented_text_survives_length_filter(build):
    with pytest.warns(tfpipe.DataWarning, match="no spaces between words"):
        build([*UNSEGMENTED, "two words"], min_tokens=2)


def test_build_embeddings_warns_at_calling_line(tmp_path):
    vectors = write_lines(tmp_path / "v.txt", ["a 1 2", "a 3 4"])
    with pytest.warns(tfpipe.DataWarning, match="Vector rows dropped") as caught:
        tfpipe.build_embeddings(vectors=vectors, output_dir=tmp_path / "out")
    assert caught[0].filename == __file__


def test_build_without_notes_does_not_warn(build):
    with warnings.catch_warnings(action="error", category=tfpipe.DataWarning):
        assert "note:" not in build(["a b", "c"]).summary()


def test_command_prints_summary_without_warning(tmp_path, capsys, recwarn):
    with pytest.raises(SystemExit):
        main(["build", f"--text={write_lines(tmp_path / 't.txt', UNSEGMENTED)}", f"--output_dir={tmp_path}/out"])
    assert capsys.readouterr().out == tfpipe.load(tmp_path / "out").summary() + "\n"
    assert tfpipe.DataWarning not in [warning.category for warning in recwarn]


def test_repr_html_escapes_labels(build):
    data = build({"t": ["a", "b"], "y": ["<script>x</script>", "b\u202e"]}, text_field="t", label_field="y")
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(data._repr_html_())
    assert tags == {"div", "strong", "table", "tr", "th", "td", "pre"}
    assert "2: 0=<script>x</script> (1), 1=b\\u202e (1)" in texts


def test_storage_error_is_exported():
    assert "StorageError" in tfpipe.__all__
    assert issubclass(tfpipe.StorageError, tfpipe.Error)
