from functools import cache

import pytest

from tests.pipeline.support import build_table
from tests.support import make_corpus

TAGS = ["O", "B-X", "I-X", "B-Y"]
ROWS = [
    {
        "text": text,
        "words": text.split(),
        "tags": [TAGS[(i + k) % 4] for k in range(len(text.split()))],
        "other": other,
        "label": "abb"[i % 3],
        "value": i / 4 - 3,
    }
    for i, (text, other) in enumerate(zip(make_corpus(41), make_corpus(41, seed=5, max_words=9), strict=True))
]
FIELDS = {
    "single": {"label_field": "label", "value_field": "value", "mask_token": "<mask>"},
    "pairs": {"pair_field": "other", "label_field": "label", "value_field": "value", "mask_token": "<mask>"},
    "targets": {"target_field": "other", "mask_token": "<mask>"},
    "pairs and targets": {"pair_field": "label", "target_field": "other"},
    "tags": {"text_field": "words", "tags_field": "tags"},
}


@pytest.fixture(scope="session")
def get_dataset(tmp_path_factory):
    """Returns a function from a key of FIELDS to that dataset and its documents, in source order.

    A document has the keys that `reference` reads, and its source row under "source".
    """

    @cache
    def build_dataset(dataset_name):
        fields = {"text_field": "text"} | FIELDS[dataset_name]
        data, documents = build_table(tmp_path_factory.mktemp("targets"), ROWS, **fields), []
        texts = {"text": "text", "pair": fields.get("pair_field"), "response": fields.get("target_field")}
        for row in ROWS:
            document = {name: data.encode(row[column]) for name, column in texts.items() if column}
            tags = data.tags and [data.tags.token_to_id(tag) for tag in row["tags"]]
            labels = {"label": "ab".index(row["label"]), "value": row["value"], "tags": tags, "source": row}
            documents.append(document | labels)
        return data, documents

    return build_dataset
