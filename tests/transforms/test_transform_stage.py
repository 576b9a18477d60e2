"""Runs each type of transform through a build, with transforms that only these tests define."""

import numpy as np
import pytest

from tests.support import read_examples, read_examples_by_row
from tfpipe.builder.options import BuildOptions
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.storage.schema import TOKENS
from tfpipe.transforms.base import CorpusFilter, Filter, FilterResult, FlatMap, KeyedValues, Step
from tfpipe.transforms.dedupe import assign_ids

LINES = [f"{'abcdefg'[i * i % 7]} w{i} x y z"[: 4 + i % 9].strip() for i in range(200)]


class DigitFilter(Filter):
    reason = "digit"

    def __init__(self, step):
        self.step = step

    def apply(self, documents):
        return FilterResult(np.array(["7" not in text for text in documents.primary_texts], np.bool_))


class FrequentInitialFilter(CorpusFilter):
    """Drops the documents whose first letter starts more than 40 documents."""

    reason = "frequent"
    value_count = 1

    def emit_keys(self, documents):
        keys = Strings.from_texts(text[0] for text in documents.primary_texts)
        return KeyedValues(keys, np.arange(len(keys)), (documents.rows,)), []

    def select_drops(self, keys, values):
        ids = assign_ids(keys)
        drop_mask = np.bincount(ids)[ids] > 40
        return drop_mask, [values[0][drop_mask]]

    def apply(self, documents, state, indices, values):
        assert documents.rows[indices].tolist() == values[0].tolist()
        return FilterResult(~np.isin(np.arange(len(documents)), indices))


class OneRecordPerToken(FlatMap):
    def apply(self, documents):
        tokens = documents.columns[TOKENS]
        indices = np.repeat(np.arange(len(documents)), tokens.lengths)
        return indices, {TOKENS: Ragged(tokens.values, np.arange(len(indices) + 1))}, {}


@pytest.fixture
def add_transform(monkeypatch, tiny_tasks):
    def add(transform):
        create = BuildOptions.create_transforms
        monkeypatch.setattr(BuildOptions, "create_transforms", lambda *arguments: [*create(*arguments), transform])

    return add


@pytest.mark.parametrize("step", [Step.READ, Step.NORMALIZE, Step.TOKENIZE])
def test_filter_drops_and_lists_rows(build, add_transform, step):
    add_transform(DigitFilter(step))
    data = build(LINES)
    expected = [row for row, line in enumerate(LINES) if "7" in line]
    assert data.dropped_rows()["row"].to_pylist() == expected
    assert set(data.dropped_rows()["reason"].to_pylist()) == {"digit"}
    assert read_examples_by_row(data).keys() == set(range(len(LINES))) - set(expected)


def test_corpus_filter_after_dedupe_sees_only_kept_documents(build, add_transform):
    add_transform(FrequentInitialFilter())
    data = build(LINES, dedupe=True)
    distinct = list(dict.fromkeys(LINES))
    initials = [line[0] for line in distinct]
    expected = {LINES.index(line) for line in distinct if initials.count(line[0]) <= 40}
    assert 0 < len(expected) < len(distinct) < len(LINES)
    assert read_examples_by_row(data).keys() == expected


def test_flat_map_stores_several_records_for_one_row(build, add_transform):
    add_transform(OneRecordPerToken())
    data = build(LINES, shuffle=False)
    expected = [([row], word) for row, line in enumerate(LINES) for word in line.split()]
    assert [(example["row"], data.decode(example["tokens"])) for example in read_examples(data)] == expected
    assert data.num_documents() == len(expected)
