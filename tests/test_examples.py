import csv
import re

import pytest

import tfpipe
from tests.support import ROOT, run_python

pytestmark = pytest.mark.process
BUILD_FLAGS = {
    "generator": ["--text=examples/data/docs.txt", "--keywords=examples/data/keywords.txt", "--dim=16"],
    "char_rnn": ["--text=examples/data/docs.txt"],
    "classifier": ["--text=examples/data/tickets.csv"],
    "tagger": ["--text=examples/data/names.conll", "--splits=train=0.8,validation=0.2"],
    "translator": ["--text=examples/data/keywords.txt", "--target=examples/data/docs.txt"],
    "bert_classifier": ["--text=examples/data/reviews.csv", "--label_field=label", "--splits=train=0.8,test=0.2"],
    "gpt_answers": ["--text=examples/data/sums.jsonl", "--splits=train=0.8,validation=0.2"],
    "dpo": ["--text=examples/data/tasks/preferences.jsonl", "--messages_field=prompt"],
    "embedder": ["--text=examples/data/tasks/retrieval.jsonl", "--text_field=query", "--pair_field=pos"],
    "bert_adaptation": ["--text=examples/data/reviews.csv", "--splits=train=0.8,validation=0.2"],
}


@pytest.fixture
def train(tmp_path):
    """Returns a function that builds an example's dataset once, runs the example and returns its stdout."""

    def run_example(name, *flags, model="model"):
        if not (tmp_path / "data").exists():
            build_flags = [f"--flagfile=configs/build_{name}.flags", *BUILD_FLAGS[name]]
            run_python("-m", "tfpipe", "build", *build_flags, f"--output_dir={tmp_path}/data", cwd=ROOT)
        directory_flags = [f"--data_dir={tmp_path}/data", f"--model_dir={tmp_path}/{model}"]
        return run_python(
            f"examples/{name}.py", f"--flagfile=configs/{name}.flags", *directory_flags, *flags, cwd=ROOT
        ).stdout

    return run_example


def test_generator_keywords_lower_perplexity(train, tmp_path):
    flags = ["--units=48", "--batch_size=16", "--epochs=40", "--learning_rate=0.01", "--generate=baker sell apple"]
    stdout = train("generator", *flags)
    with_keywords, without_keywords = map(float, re.findall(r"perplexity ([\d.]+), keywords", stdout))
    assert with_keywords < 0.8 * without_keywords
    assert stdout.splitlines()[-1].startswith("baker sell apple: the baker sells some apples")
    assert train("generator", *flags, "--beams=0").splitlines()[-1].endswith(".")

    # The same checkpoint continues on texts with a new word and a new keyword.
    files = {name: tmp_path / f"{name}.txt" for name in ("docs", "keywords")}
    for name, path in files.items():
        path.write_text((ROOT / f"examples/data/{name}.txt").read_text().replace("apple", "mango"))
    options = {"reuse": tmp_path / "data", "splits": "train=0.95,validation=0.05", "split_by": "keywords"}
    tfpipe.build(
        text=files["docs"], keywords=files["keywords"], extend_vocab=True, output_dir=tmp_path / "new", **options
    )
    flags += [f"--data_dir={tmp_path}/new", f"--base_data_dir={tmp_path}/data", f"--base_model_dir={tmp_path}/model"]
    stdout = train("generator", *flags, "--epochs=8", "--evaluated=1", "--generate=baker sell mango", model="grown")
    assert float(re.search(r"base checkpoint: held-out perplexity ([\d.]+)", stdout)[1]) < 3 * with_keywords
    assert "baker sell apple: the baker sells some apples" in stdout
    assert "baker sell mango: the baker sells some mangos" in stdout


def test_char_rnn_resume_matches_uninterrupted_run(train):
    flags = [
        "--units=32",
        "--batch_size=8",
        "--num_steps=32",
        "--epochs=3",
        "--learning_rate=0.02",
        "--prompt=the ba",
        "--length=20",
    ]
    stdout = train("char_rnn", *flags)
    perplexities = list(map(float, re.findall(r"per character ([\d.]+)", stdout)))
    assert perplexities[-1] < min(2.5, perplexities[0])
    assert "\nthe ba" in stdout
    train("char_rnn", *flags, "--epochs=1", model="resumed")
    resumed = train("char_rnn", *flags, model="resumed")
    assert "Resuming from step" in resumed
    assert list(map(float, re.findall(r"per character ([\d.]+)", resumed))) == perplexities[1:]


def test_classifier_writes_predictions_with_ids(train, tmp_path):
    stdout = train("classifier", "--learning_rate=0.01", f"--output_file={tmp_path}/predictions.csv")
    with open(ROOT / "examples/data/tickets.csv") as tickets, open(tmp_path / "predictions.csv") as predictions:
        teams = {row["ticket"]: row["team"] for row in csv.DictReader(tickets)}
        is_correct = [row["prediction"] == teams[row["id"]] for row in csv.DictReader(predictions)]
    assert sum(is_correct) > 0.85 * len(is_correct) > 30
    assert f"Accuracy {sum(is_correct) / len(is_correct):.3f}" in stdout


def parse_numbers(pattern, stdout):
    """Returns the decimal numbers that match each # of `pattern`."""
    return list(map(float, re.search(pattern.replace("#", r"(\d+\.\d+)"), stdout).groups()))


def test_tagger_reaches_entity_f1(train):
    assert parse_numbers("Entity F1 #", train("tagger", "--batch_size=8", "--epochs=4"))[0] > 0.9


def test_translator_output_follows_source(train):
    flags = ["--units=48", "--batch_size=16", "--epochs=20", "--learning_rate=0.01", "--translate=baker sell apple"]
    assert train("translator", *flags).splitlines()[-1].startswith("baker sell apple: the baker sells some apples")


@pytest.mark.beside
def test_bert_classifier_reaches_accuracy(train):
    stdout = train("bert_classifier", "--epochs=1", "--batch_size=16", "--classify=The soup was lovely.")
    assert parse_numbers("Test accuracy #", stdout)[0] > 90
    assert stdout.endswith("The soup was lovely.: positive\n")


@pytest.mark.beside
def test_gpt_answers_learns_answer_format(train):
    flags = ["--epochs=1", "--length=32", "--ask=Ada has 2 coins and gets 3 more. How many now?"]
    stdout = train("gpt_answers", *flags)
    before, after = parse_numbers("# before, # after", stdout)
    assert after < before / 4
    assert re.fullmatch(r"\d \+ \d = \d+ \w+\.", stdout.splitlines()[-1])


@pytest.mark.beside
def test_question_answering_finds_answers(tmp_path):
    flags = ["--flagfile=configs/build_question_answering.flags", "--text=examples/data/tasks/squad.json"]
    run_python("-m", "tfpipe", "build", *flags, f"--output_dir={tmp_path}/data", cwd=ROOT)
    stdout = run_python("examples/question_answering.py", f"--data_dir={tmp_path}/data", cwd=ROOT).stdout
    assert parse_numbers("Exact match # and F1 #", stdout)[1] > 0.8


@pytest.mark.beside
def test_dpo_learns_preferences(train):
    before, after = parse_numbers("# before, # after", train("dpo", "--length=24", "--steps_per_epoch=2"))
    assert before == 0.5
    assert after > 0.9


@pytest.mark.beside
def test_embedder_raises_recall(train):
    flags = ["--query_length=10", "--passage_length=8", "--batch_size=8", "--epochs=3", "--learning_rate=0.0003"]
    before, after = parse_numbers("# before, # after", train("embedder", *flags))
    assert after > before


@pytest.mark.beside
def test_bert_adaptation_masks_domain_words(train, tmp_path):
    general = tmp_path / "general"
    tfpipe.build(
        text=ROOT / "examples/data/docs.txt", pretrained="distilbert/distilbert-base-uncased", output_dir=general
    )
    stdout = train("bert_adaptation", f"--general_dir={general}", "--batch_size=16")
    before, after = parse_numbers("weighted masks: # before, # after", stdout)
    assert after < before < 9  # A head that was not loaded starts above 10.
    assert " the (" not in stdout.splitlines()[-1]
