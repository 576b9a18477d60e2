import io
import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, make_corpus, run_python, write_lines
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.main import main


@pytest.fixture
def run_cli(capfd, monkeypatch, tmp_path):
    """Returns a function that runs a command and returns its standard output or, on failure, its error message."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "vocab.txt", ["[UNK]", "[CLS]", "[SEP]", "a", "##b", "é"])
    write_lines(tmp_path / "docs.txt", make_corpus(30))

    def run_command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return exit_info.value.code or capfd.readouterr().out

    return run_command


def test_build_with_flagfile_prints_summary(run_cli, tmp_path):
    write_lines(tmp_path / "f.flags", ["# a comment", "--text=docs.txt", "--noshuffle", "--output_dir", "out"])
    output = run_cli("build", "--flagfile=f.flags")
    assert output.split("\n")[1].split()[:2] == ["train", "30"]
    assert output.endswith("tfpipe.input_fn('out', batch_size=64)\n")
    assert json.loads(run_cli("inspect", "out", "--json", "--samples=1"))["samples"][0]["row"] == 0
    assert run_cli("tokenize", "--data_dir=out", "--output=ids", stdin="END unseen\n") == "4 3\n"


def test_flagfile_accepts_shell_syntax_and_rejects_quotes(run_cli, tmp_path):
    (tmp_path / "f.flags").write_bytes("# for Windows\r\n--replace \\d+\r\n--replace_with=a b\r\n".encode("utf-8-sig"))
    assert run_cli("tokenize", "--flagfile=f.flags", stdin="in 1999") == "in a b\n"
    write_lines(tmp_path / "f.flags", [r"--replace='\d+'", "--replace_with=0"])
    assert "quotes would be part of the value" in run_cli("tokenize", "--flagfile=f.flags")


@pytest.mark.process
def test_main_full_stdout_prints_error_without_traceback():
    with open("/dev/full", "w") as full:
        streams = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        result = run_python("-m", "tfpipe", "tokenize", input="a", check=False, **streams)
    assert result.returncode == 1
    assert "No space left" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "AB x\n\né\n"),
        (["--tokenizer=char", "--normalize=casefold", "--output=json"], '["a", "b", " ", " ", "x"]\n[]\n["é"]\n'),
        (["--output=offsets"], '[["AB", 0, 2], ["x", 4, 5]]\n[]\n[["e\u0301", 0, 3]]\n'),
        (["--tokenizer=wordpiece", "--vocab_file=vocab.txt"], "a ##b [UNK]\n\n[UNK]\n"),
        (["--tokenizer=wordpiece", "--vocab_file=vocab.txt", "--output=ids"], "3 4 0\n\n0\n"),
    ],
)
def test_tokenize_prints_one_line_per_input_line(run_cli, flags, expected):
    assert run_cli("tokenize", *flags, stdin="AB  x\r\n\ne\u0301") == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["biuld"], "Did you mean build?"),
        (["build", "--txet=a"], "Did you mean --text?"),
        (["build", "--text=docs.txt"], "--output_dir is required"),
        (["build", "--text", "a", "b", "--output_dir=o"], "Repeat a flag"),
        (["build", "--min_count=many"], "min_count=many: it must be an integer"),
        (["build", "--flagfile=none"], "none"),
        (["build", "--text=docs.txt", "--output_dir", "--overwrite"], "--output_dir has no value"),
        (["build", "--text=docs.txt", "--keywords=", "--output_dir=o"], "empty value"),
        (["build", "--shuffle", "false"], "--noNAME"),
        (["piece_probs", "--text=docs.txt"], "Did you mean --corpus?"),
        (["inspect"], "takes one PATH"),
        (["verify", "docs.txt"], "not a TFRecord file"),
        (["tokenize", "--output=ids"], "needs a vocabulary"),
        (["export", ".", "--format=npy", "--output_dir=o"], "one of word2vec"),
    ],
)
def test_main_usage_error_prints_one_line(run_cli, arguments, message):
    output = run_cli(*arguments)
    assert output.startswith("tfpipe: ")
    assert message in output
    assert "\n" not in output


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_example_and_omits_absl_flags(run_cli, name):
    output = run_cli(name, "--help")
    assert f"example: tfpipe {name} " in output
    assert "logtostderr" not in output
    assert name in run_cli("--help")


@pytest.mark.process
@pytest.mark.parametrize("name", COMMANDS)
def test_script_prints_usage(name):
    assert run_python(ROOT / "scripts" / f"{name}.py", "--help").stdout.startswith(f"usage: tfpipe {name}")


@pytest.mark.process
def test_commands_define_no_global_flags_and_skip_tensorflow_import(run_cli, tmp_path):
    write_lines(tmp_path / "v.txt", ["w0 1 2"])
    program = """
import sys, tfpipe
from absl import flags
assert not list(flags.FLAGS)
from tfpipe.cli.main import _run_command
_run_command("build --text=docs.txt --output_dir=a".split())
_run_command("embeddings --vectors=v.txt --output_dir=b".split())
_run_command("tokenize --text=docs.txt".split())
_run_command("piece_probs --corpus=docs.txt --vocab_file=vocab.txt --output_file=p".split())
_run_command("train_unigram --text=docs.txt --vocab_size=50 --output_dir=c".split())
_run_command("inspect a".split())
assert "tensorflow" not in sys.modules
"""
    run_python("-c", program)
    assert sorted(path.name for path in (tmp_path / "c").iterdir()) == ["unigram.json", "unigram.model"]


@pytest.mark.process
def test_tokenize_streams_lines_and_exits_on_broken_pipe():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "tfpipe", "tokenize"], bufsize=0, **pipes) as process:
        process.stdin.write(b"a  b\n")
        assert process.stdout.readline() == b"a b\n"
        process.stdout.close()
        process.stdin.write(b"c\n")
        process.stdin.close()
        assert b"Traceback" not in process.stderr.read()
        assert process.wait() == 141


@pytest.mark.process
def test_main_logs_compilation_only_on_first_run(tmp_path):
    options = {"input": "a", "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    assert "compiling" in run_python("-m", "tfpipe", "tokenize", **options).stderr
    assert "compiling" not in run_python("-m", "tfpipe", "tokenize", **options).stderr
