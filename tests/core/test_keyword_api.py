import inspect
import subprocess
import sys

import pytest

import tfpipe
from tests.support import ROOT
from tfpipe.builder.options import BuildOptions
from tfpipe.cli.commands import COMMANDS
from tfpipe.cli.main import main
from tfpipe.core.keyword_api import replace_flags


@pytest.mark.parametrize(
    ("function", "command"),
    [
        ("build", "build"),
        ("build_embeddings", "embeddings"),
        ("piece_probs", "piece_probs"),
        ("train_unigram", "train_unigram"),
    ],
)
def test_signature_and_docstring_list_every_flag(function, command):
    function, flags = getattr(tfpipe, function), COMMANDS[command].options.get_defaults()
    parameters = inspect.signature(function).parameters
    assert parameters.keys() == flags.keys()
    for name, parameter in parameters.items():
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert "Any" not in str(parameter.annotation)
        assert f"\n    {name}: " in function.__doc__
    assert function.__doc__.index("Args:") < function.__doc__.index("Returns:") < function.__doc__.index("Raises:")


def test_signature_has_defaults_except_for_required_options():
    parameters = inspect.signature(tfpipe.build).parameters
    assert [name for name, x in parameters.items() if x.default is x.empty] == ["text", "output_dir"]
    assert parameters["min_count"].default == 1
    assert parameters["min_count"].annotation is int


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --text_field.", "Pass text_field=."),
        ("Pass --overwrite, or --noshuffle.", "Pass overwrite=True, or shuffle=False."),
        ("Pass --on_invalid=skip; or --min_count=2.", 'Pass on_invalid="skip"; or min_count=2.'),
        ("(--columns=id,word,tag)", '(columns="id,word,tag")'),
        ("Pass --chat_template=FILE or --tools_field= here", 'Pass chat_template=FILE or tools_field="" here'),
        ("Try --text_field='{a} {b}'.", "Try text_field='{a} {b}'."),
        ("it has --classes=['a', 'b'] and --vectors=None", "it has classes=['a', 'b'] and vectors=None"),
        ("The model's --mask_token and the users' --seed", "The model's mask_token= and the users' seed="),
    ],
)
def test_replace_flags_writes_keywords(message, expected):
    assert replace_flags(message, BuildOptions) == expected


@pytest.mark.parametrize(
    "message",
    [
        "The label 'use --text here' is unknown.",
        'The label "it\'s --text" is unknown.',
        "models--text/a --text.csv --text/b x/--text",
        "Make one with: tfpipe build --text=FILE --output_dir=out",
        "pip install --upgrade",
    ],
)
def test_replace_flags_keeps_user_text_paths_and_commands(message):
    assert replace_flags(message, BuildOptions) == message


def test_error_names_keyword_in_python_and_flag_in_command():
    with pytest.raises(tfpipe.Error, match="^decimal_mark= needs value_field="):
        tfpipe.build(text="a.csv", output_dir="out", decimal_mark="comma")
    with pytest.raises(SystemExit, match="--decimal_mark needs --value_field"):
        main(["build", "--text=a.csv", "--output_dir=out", "--decimal_mark=comma"])


@pytest.mark.process
def test_mypy_checks_keywords(tmp_path):
    program = """\
import pathlib, tfpipe
data = tfpipe.build(text=[pathlib.Path("a"), "b"], output_dir=pathlib.Path("out"), splits={"train": 1}, skip_labels=-1)
tfpipe.build(text={"text": ["a"]}, output_dir="out", columns=["a"])
tfpipe.build(txt="a")
tfpipe.build(text="a", output_dir=3)
data.features(["a"], num_steps=1.5)
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["4", "5", "6"]
