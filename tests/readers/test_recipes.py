"""The datasets that the commands of docs/recipes.md build."""

import re
import shlex

import pytest

import tfpipe
from tests.support import ROOT, read_examples_by_row
from tfpipe.cli.main import main

COMMANDS = re.findall(r"^tfpipe (build .*)", (ROOT / "docs/recipes.md").read_text().replace("\\\n", ""), re.MULTILINE)
# For each dataset, sample documents by split and row.
EXPECTED = {
    "imdb": {
        ("train", 0): {"tokens": "A warm film about a lighthouse keeper. I would see it again.", "label": "pos"},
        ("test", 1): {"label": "neg"},
    },
    "ag_news": {("train", 1): {"tokens": 'Islands sign a treaty Both called it "a start".', "label": "1"}},
    "mrpc": {
        ("train", 0): {"tokens": '" The bridge is safe , " she said .', "label": "1"},
        ("train", 1): {"pair_tokens": "The mill hired ten people .", "label": "0"},
        ("test", 0): {"label": None},
    },
    "cola": {("train", 1): {"label": "0"}, ("test", 0): {"label": None}, ("test", 1): None},
    "snli": {("train", 1): None, ("train", 2): {"pair_tokens": "A girl is asleep.", "label": "contradiction"}},
    "jigsaw": {
        ("train", 0): {"tokens": "Thanks for the source. I have added it.", "keywords": ""},
        ("train", 1): {"keywords": "toxic insult"},
        ("test", 0): {"keywords": None},
    },
    "cooking": {("train", 0): {"tokens": "How long does rye bread keep?", "keywords": "bread storage"}},
    "people": {("train", 0): {"tokens": "Mara Lind left Oslo", "tags": "B-PER I-PER O B-LOC"}},
    "opus": {("train", 0): {"tokens": "The bread is warm.", "target_tokens": "Le pain est chaud."}},
}
CLASSES = {"ag_news": ["1", "2", "3", "4"], "snli": ["entailment", "neutral", "contradiction"], "imdb": ["neg", "pos"]}


@pytest.mark.parametrize("name", EXPECTED)
def test_recipe_stores_expected_documents(name, tmp_path, monkeypatch):
    (command,) = (command for command in COMMANDS if f"--output_dir=out/{name}" in command)
    monkeypatch.chdir(ROOT / "examples/data")
    with pytest.raises(SystemExit) as raised:
        main(shlex.split(command.replace("=out/", f"={tmp_path}/")))
    assert raised.value.code == 0
    data = tfpipe.load(tmp_path / name)
    vocabularies = {"label": data.labels, "keywords": data.keywords, "tags": data.tags}

    def decode_feature(example, key):
        return " ".join(vocabularies.get(key, data.vocab).decode(example[key])) if key in example else None

    for (split, row), fields in EXPECTED[name].items():
        example = read_examples_by_row(data, split).get(row)
        assert (example and {key: decode_feature(example, key) for key in fields}) == fields
    assert name not in CLASSES or list(data.labels) == CLASSES[name]


def test_all_recipes_have_expected_documents():
    assert len(COMMANDS) == len(EXPECTED)
