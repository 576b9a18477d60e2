import functools
import gzip
import http.server
import json
import shlex
import shutil
import threading
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import ROOT, write_lines
from tfpipe.cli.main import main
from tfpipe.commands.build_suggestion import CHAT_MODEL

DATA = ROOT / "examples/data"
EXAMPLE_FILES = sorted(
    str(path.relative_to(DATA))
    for path in DATA.rglob("*.*")
    if path.name not in ("README.md", "chats.jsonl") and "aclImdb" not in path.parts and path.is_file()
)
SPLITS = "--splits=train=0.9,validation=0.1"
REVIEWS = [f"the soup number {index} was fine,{'good' if index % 2 else 'bad'}" for index in range(40)]


@pytest.fixture
def run_cli(capfd, monkeypatch, tmp_path):
    """Returns a function that runs a command in a copy of examples/data, and returns its output or error message."""
    monkeypatch.chdir(shutil.copytree(DATA, tmp_path / "work"))

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return exit_info.value.code or capfd.readouterr().out

    return run_command


@pytest.fixture
def inspect_and_build(run_cli):
    """Returns a function that inspects a source, runs the suggested command, and returns the description."""

    def run_commands(*arguments):
        description = json.loads(run_cli("inspect", *arguments, "--json"))
        flags = shlex.split(description["command"])[2:]
        output = run_cli("build", *flags)
        assert Path(flags[-1].removeprefix("--output_dir="), "manifest.json").exists(), output
        return description

    return run_commands


def get_flags(description):
    """Returns the suggested flags between the first --text and --output_dir."""
    return " ".join(shlex.split(description["command"])[3:-1])


def write_records(path, records):
    return str(write_lines(Path(path), map(json.dumps, records)))


@pytest.mark.parametrize("path", [*EXAMPLE_FILES, "aclImdb", "aclImdb/train", "opus/en-fr/*.parquet"])
def test_example_command_builds(inspect_and_build, path):
    assert inspect_and_build(path)["samples"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("reviews.csv", f"--text_field=text --label_field=label {SPLITS} --stratify"),
        ("docs.txt", SPLITS),
        ("sums.jsonl", f"--text_field=question --target_field=answer {SPLITS}"),
        ("tasks/pairs.csv", "--text_field=first --pair_field=second --value_field=score"),
        ("tasks/chats.jsonl", f"--messages_field=messages --pretrained={CHAT_MODEL}"),
        ("glue/MRPC/train.tsv", "--text_field=#1 String --pair_field=#2 String --label_field=Quality"),
        ("glue/CoLA/train.tsv", "--columns=column1,column2,column3,column4 --text_field=column4 --label_field=column2"),
        ("snli/snli_1.0_train.jsonl", "--pair_field=sentence2 --label_field=gold_label --skip_labels=-"),
        ("jigsaw/train.csv", "--text_field=comment_text --id_field=id --keyword_columns=toxic,severe_toxic,"),
        ("opus/en-fr/train-00000-of-00001.parquet", "--text_field=translation.en --target_field=translation.fr"),
        ("aclImdb", "--text=aclImdb/train/pos --test_text=aclImdb/test/neg --test_text=aclImdb/test/pos --label_field"),
    ],
)
def test_example_flags(run_cli, path, expected):
    assert expected in get_flags(json.loads(run_cli("inspect", path, "--json")))


def test_chat_command_builds(inspect_and_build, hub):
    hub(CHAT_MODEL, "tokenizer.json")
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello", "reasoning": "Greet."}]
    description = inspect_and_build(write_records("reasoning.jsonl", [{"messages": messages}]))
    assert "--allow_dropped=reasoning" in description["command"]
    assert "does not write reasoning" in description["notes"][0]
    assert not inspect_and_build("tasks/chats.jsonl")["notes"]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"tokens": ["Mara", "ran"], "pos": ["N", "V"], "ner_tags": ["B-PER", "O"]}], "--tags_field=ner_tags"),
        ([{"text": "warm bread", "topics": ["food"]}, {"text": "no topic"}], "--keywords_field=topics"),
        ([{"text": "吾輩は猫である"}], "--text_field=text --tokenizer=char"),
        ([{"text": "warm bread", "label": label} for label in ("a", "b", None)], "--on_invalid=skip"),
        ([{"text": "warm bread", "score": score} for score in (*range(20), "n/a")], "score --on_invalid=skip"),
        (
            [
                {"instruction": "Say hi.", "output": "Hi there."},
                {"instruction": "Add one.", "input": "1", "output": "Two it is."},
            ],
            r"--text_field={instruction}\n{input?} --target_field=output",
        ),
    ],
)
def test_json_flags(inspect_and_build, records, expected):
    assert expected in get_flags(inspect_and_build(write_records("rows.jsonl", records)))


def test_json_array_of_strings(inspect_and_build):
    Path("texts.json").write_text('["warm bread", "cold soup"]')
    assert inspect_and_build("texts.json")["samples"] == [{"text": "warm bread"}, {"text": "cold soup"}]


def test_json_array_of_lists(inspect_and_build):
    Path("rows.json").write_text('[["warm bread", "a"], ["cold soup", "b"]]')
    assert get_flags(inspect_and_build("rows.json")) == "--text_field=0"


def test_corrupt_tfrecord_without_extension_is_not_a_source(run_cli):
    Path("shard").write_bytes((5).to_bytes(8, "little") + b"not the CRC")
    assert "its first bytes are corrupt" in run_cli("inspect", "shard")


def test_conllu_lists_unused_annotations(inspect_and_build):
    write_lines(Path("a.conllu"), ["1\tMara\tMara\tPROPN\tNNP\t_\t0\troot\t_\t_", ""])
    assert inspect_and_build("a.conllu")["unused_columns"]["xpos"] == "--tags_field"


def test_table_statistics_and_unused_columns(run_cli):
    rows = [
        f"r{i},{REVIEWS[i]},{i % 7 or ''},u{i // 2},{'web' if i % 3 else 'app'},1.5,{'train' if i % 5 else 'dev'}"
        for i in range(40)
    ]
    write_lines(Path("rows.csv"), ["id,text,label,amount,user_id,channel,sample_weight,split", *rows])
    description = json.loads(run_cli("inspect", "rows.csv", "--json", "--samples=2"))
    assert len(description["samples"]) == 2
    assert description["columns"][3] == {
        "name": "amount",
        "type": "integer",
        "empty": 6,
        "distinct": 6,
        "values": ["1", "2", "3", "4", "5"],
    }
    assert get_flags(description) == (
        "--text_field=text --split_field=split --id_field=id --weight_field=sample_weight --label_field=label"
    )
    assert description["unused_columns"] == {
        "amount": "--numeric_fields=amount=0",
        "user_id": "--group_field",
        "channel": "--categorical_fields or --label_field",
    }


@pytest.mark.parametrize("split_column", ["split", "subset"])
def test_ticket_export_suggests_split_id_and_group(inspect_and_build, split_column):
    rows = [f"{1000 + i},{REVIEWS[i]},u{i // 2},{('Train', 'TRAIN', 'Dev', 'test')[i % 4]}" for i in range(40)]
    write_lines(Path("rows.csv"), [f"ticket,text,label,user,{split_column}", *rows])
    description = inspect_and_build("rows.csv")
    assert get_flags(description) == f"--text_field=text --split_field={split_column} --label_field=label"
    assert description["unused_columns"] == {"ticket": "--id_field or --numeric_fields", "user": "--group_field"}


def test_spreadsheet_export_with_title_and_encoding(run_cli, inspect_and_build):
    Path("my export.csv").write_text("Report;\n\nText;Score\ncafé au lait;1,5\nthé vert;2,5\n", encoding="cp1252")
    assert "--encoding=cp1252" in run_cli("inspect", "my export.csv")
    description = inspect_and_build("my export.csv", "--encoding=cp1252")
    assert get_flags(description) == "--encoding=cp1252 --text_field=Text --value_field=Score"


@pytest.mark.parametrize(("name", "separator"), [("large.csv.gz", ","), ("large.tsv.gz", "\t")])
def test_large_file_reads_only_start(run_cli, name, separator):
    content = "\n".join(["text,label", *REVIEWS * 20_000]).replace(",", separator)
    Path(name).write_bytes(gzip.compress(content.encode(), 1)[:-100])  # Reading to the end would raise.
    assert "Examined the first 1,000 rows" in run_cli("inspect", name)


def test_invalid_row_is_reported_and_skipped(inspect_and_build):
    write_lines(Path("rows.csv"), ["text,label", *REVIEWS, "one,too,many"])
    description = inspect_and_build("rows.csv")
    assert "1 invalid row" in description["notes"][0]
    assert "--on_invalid=skip" in description["command"]


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_of_class_directories(inspect_and_build, archive_format):
    Path("aclImdb/README").write_text("Not a review.")
    description = inspect_and_build(shutil.make_archive("imdb", archive_format, ".", "aclImdb"))
    assert "--label_field=@folder" in description["command"]
    assert description["examined"] == 5


def test_archive_of_tables(run_cli, inspect_and_build):
    with zipfile.ZipFile("tables.zip", "w") as archive:
        archive.write("reviews.csv")
        archive.write("sums.jsonl")
    assert "such as tables.zip/reviews.csv" in run_cli("inspect", "tables.zip")
    assert inspect_and_build("tables.zip/reviews.csv")["examined"] == 200


@pytest.mark.parametrize("name", ["reviews.csv", "sums.jsonl", "names.conll", "opus/en-fr/test-00000-of-00001.parquet"])
def test_url_without_range_requests(inspect_and_build, name):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=DATA)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            description = inspect_and_build(f"http://127.0.0.1:{server.server_port}/{name}?token=secret")
        finally:
            server.shutdown()
    assert description["format"] == name.rpartition(".")[2]
    assert "secret" not in json.dumps(description)


def test_parquet_binary_column_is_omitted(inspect_and_build):
    pyarrow.parquet.write_table(pa.table({"image": [b"\xff\xd8"], "text": ["a red boat"]}), "images.parquet")
    assert inspect_and_build("images.parquet")["notes"] == ["image has no text form, and is not shown."]


def test_control_characters_are_escaped_and_names_quoted(run_cli, inspect_and_build):
    path = write_records("rows.jsonl", [{"it's $text": "red \x1b[31m text", "a\x1b": "\u202e"}])
    assert run_cli("inspect", path).replace("\n", "").isprintable()
    assert get_flags(inspect_and_build(path)) == "--text_field=it's $text"


def test_table_without_text_has_no_command(run_cli):
    write_lines(Path("numbers.csv"), ["a,b", "1,2", "3,4"])
    assert "No column looks like text" in run_cli("inspect", "numbers.csv")


def test_source_flags_on_dataset_raise(run_cli):
    run_cli("build", "--text=docs.txt", "--output_dir=out")
    assert "are for source files" in run_cli("inspect", "out", "--encoding=cp1252")


def test_character_spans_are_recognized(inspect_and_build):
    assert "--spans_field=spans" in inspect_and_build("tasks/spans.jsonl")["command"]
