import random
from collections import Counter
from itertools import groupby

import numpy as np
import pytest

import tfpipe
from tests.pipeline.support import assert_workers_resume_identically, input_fn, read_batches, unbatch_rows
from tests.support import END, PAD, START, UNK, write_lines
from tests.targets.reference import make_encoder_row, pad_like
from tfpipe import Error
from tfpipe.targets import Masked

PIECES = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *"abcdefgh", "##x"]
MASK, REGULAR_IDS = 4, range(5, len(PIECES))


@pytest.fixture
def build_wordpiece(build, tmp_path):
    options = {"tokenizer": "wordpiece", "vocab_file": write_lines(tmp_path / "vocab.txt", PIECES)}
    return lambda lines: build(lines, mask_token="[MASK]", **options)


def read_whole_split(data, target, **options):
    [(features, target, weights)] = tfpipe.input_fn(data, batch_size=data.num_documents(), target=target, **options)
    return features["input_data"].numpy(), target.numpy(), weights.numpy() > 0


def assert_valid_masking(row, rate=0.15):
    tokens = [token > UNK for token in row["target"]]
    assert sum(row["weights"]) == (max(1, round(rate * sum(tokens))) if any(tokens) else 0)
    for input_id, label, weight, is_token in zip(row["input_data"], row["target"], row["weights"], tokens, strict=True):
        assert (is_token and input_id > UNK) if weight else input_id == label


@pytest.mark.parametrize(
    ("dataset_name", "options"),
    [("single", {"num_steps": 7, "truncate": True}), ("pairs", {}), ("pairs", {"bucket": True})],
)
def test_masked_rows_have_expected_selection_count(get_dataset, dataset_name, options):
    data, documents = get_dataset(dataset_name)
    options = options | {"target": Masked(rate=0.3), "batch_size": 6, "epochs": 2}
    options["features"] = ["input_data", "row", "source"]
    batches = read_batches(input_fn(data, **options))
    for row in unbatch_rows(batches):
        ids = make_encoder_row(documents[row["row"]], options.get("num_steps"))["input_data"]
        assert row["target"] == pad_like({"target": ids}, row)["target"]
        assert_valid_masking(row, 0.3)
    assert_workers_resume_identically(data, batches, 2, 9, **options)


@pytest.mark.parametrize("dataset_name", ["pairs", "targets"])
def test_masked_pack_keeps_every_token(get_dataset, dataset_name):
    data, documents = get_dataset(dataset_name)
    options = {"target": "masked", "batch_size": 4, "num_steps": 16, "pack": True, "shuffle": dataset_name == "pairs"}
    options["features"] = ["input_data", "segment_ids", "document_ids", "source"]
    dataset = input_fn(data, **options)
    batches = read_batches(dataset)
    tokens = [token for row in unbatch_rows(batches) for token in zip(row["target"], row["segment_ids"], strict=True)]
    expected = [make_encoder_row(document, None) for document in documents]
    expected = [zip(row["input_data"], row.get("type_ids", [0] * 99), strict=False) for row in expected]
    assert Counter(token for token in tokens if token[0] != PAD) == Counter(token for row in expected for token in row)
    assert len(dataset) == len(batches)
    for row in unbatch_rows(batches):
        assert_valid_masking(row)
    assert_workers_resume_identically(data, batches, 2, 2, **options)


def test_masks_depend_on_seed_epoch_and_document(get_dataset):
    def read_masks(**options):
        options = {"batch_size": 8, "target": "masked", "features": ["input_data", "row"], "epochs": 2} | options
        rows = unbatch_rows(read_batches(input_fn(get_dataset("pairs")[0], **options)))
        actual = [
            (row["row"], np.trim_zeros(row["input_data"]), np.flatnonzero(row["weights"]).tolist()) for row in rows
        ]
        return sorted(actual[:41]), sorted(actual[41:])

    first, second = read_masks()
    assert first != second
    assert read_masks(batch_size=5, num_steps=40) == (first, second)
    assert read_masks(seed=1)[0] != first
    assert read_masks(shuffle=False) == (first, first)


def test_masked_action_fractions_and_row_independence(build_wordpiece):
    inputs, target, is_selected = read_whole_split(build_wordpiece(["a " * 20] * 8000), Masked(0.25, 0.6, 0.3))
    assert is_selected[:, 1:-1].mean(axis=0) == pytest.approx(0.25, abs=0.02)
    fractions = np.bincount(inputs[is_selected], minlength=len(PIECES)) / is_selected.sum()
    expected = [0, 0, 0, 0, 0.6, 0.1 + 0.3 / 9, *[0.3 / 9] * 8]
    assert fractions == pytest.approx(expected, abs=0.008)
    assert not fractions[:MASK].any()
    assert (is_selected[1:] & is_selected[:-1]).sum(axis=1).mean() == pytest.approx(5 * 0.25, abs=0.04)
    joint_frequencies = is_selected[:, 1:-1].T.astype(float) @ is_selected[:, 1:-1] / len(target)
    assert joint_frequencies[~np.eye(20, dtype=bool)] == pytest.approx(5 / 20 * 4 / 19, abs=0.011)


def test_masked_rows_of_one_document_differ(build_wordpiece):
    dataset = tfpipe.input_fn(build_wordpiece(["a " * 4000]), batch_size=100, target="masked", num_steps=40, pack=True)
    assert len(np.unique(next(iter(dataset))[2], axis=0)) == 100


@pytest.mark.parametrize("whole_words", [False, True])
def test_masked_weights_sample_without_replacement(build_wordpiece, whole_words):
    weights = np.ones(len(PIECES))
    weights[[5, 6, 7]] = 6, 3, 1
    _, _, is_selected = read_whole_split(
        build_wordpiece(["a b c"] * 8000), Masked(0.6, weights=weights, whole_words=whole_words)
    )
    # A token is unselected if the other two are sampled, in either order.
    unselected_rates = [0.3 * 1 / 7 + 0.1 * 3 / 9, 0.6 * 1 / 4 + 0.1 * 6 / 9, 0.6 * 3 / 4 + 0.3 * 6 / 7]
    assert 1 - is_selected[:, 1:4].mean(axis=0) == pytest.approx(unselected_rates, abs=0.015)


def test_whole_words_approximate_rate(build_wordpiece):
    rng = random.Random(0)
    lines = [
        " ".join(rng.choice(["a", "bx", "cxx", "dxxxx", "?"]) for _ in range(rng.randint(1, 12))) for _ in range(500)
    ]
    _, target, is_selected = read_whole_split(build_wordpiece(lines), Masked(0.3, whole_words=True))
    for ids, flags in zip(target, is_selected, strict=True):
        is_token = np.isin(ids, REGULAR_IDS)
        word_indexes = np.cumsum(ids != PIECES.index("##x"))
        words = [
            [f for _, f in word]
            for _, word in groupby(zip(word_indexes[is_token], flags[is_token], strict=True), lambda x: x[0])
        ]
        assert not flags[~is_token].any()
        assert all(len(set(word)) == 1 for word in words)
        assert flags.any() == bool(words)
        missing = max(1, round(0.3 * is_token.sum())) - flags.sum()
        assert all(abs(missing - len(word)) >= abs(missing) for word in words if not word[0])
        assert missing > -5


@pytest.mark.parametrize("options", [{}, {"num_steps": 40}, {"num_steps": 20, "pack": True}])
def test_mask_positions_match_weights(build_wordpiece, options):
    data = build_wordpiece(["?", "axxxxxx", *("a bx " * n for n in range(1, 12))])
    options = options | {"target": Masked(whole_words="pack" not in options), "batch_size": 4}
    dataset = tfpipe.input_fn(data, features=["input_data", "mask_positions"], **options)
    dense = unbatch_rows(read_batches(tfpipe.input_fn(data, features=["input_data"], **options)))
    for row, full in zip(unbatch_rows(read_batches(dataset)), dense, strict=True):
        positions = np.flatnonzero(full["weights"]).tolist()
        expected = {
            "mask_positions": positions,
            "target": [full["target"][i] for i in positions],
            "weights": [1] * len(positions),
        }
        assert row == pad_like(expected, row) | {"input_data": full["input_data"]}
    assert (dataset.element_spec[1].shape[1] is None) == ("num_steps" not in options)


def test_whole_words_with_trained_unigram(build):
    data = build(
        ["unbelievably believable beliefs"] * 9 + ["able"], tokenizer="unigram", max_vocab_size=20, mask_token="<mask>"
    )
    inputs, target, is_selected = read_whole_split(data, Masked(mask_share=1, random_share=0, whole_words=True))
    assert (inputs[is_selected] == data.vocab.mask_id).all()
    assert (target[:, 0] == START).all()
    assert END in target
    masked_words = {data.decode(ids[flags]) for ids, flags in zip(target, is_selected, strict=True)}
    assert masked_words <= {"unbelievably", "believable", "beliefs", "able"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "must be 14 numbers"),
        ({"weights": [1] * 13 + [0]}, "id 13 is 0"),
        ({"weights": [np.nan] * 14}, "id 0 is nan"),
        ({"rate": 0}, "above 0"),
        ({"rate": 15}, "from 0 to 1"),
        ({"mask_share": 1}, "more than 1"),
    ],
)
def test_masked_invalid_options_raise(build_wordpiece, options, message):
    with pytest.raises(Error, match=message):
        input_fn(build_wordpiece(["a"]), batch_size=1, target=Masked(**options))


def test_masked_without_mask_token_raises(build):
    with pytest.raises(Error, match="--mask_token"):
        input_fn(build(["a"]), batch_size=1, target="masked")
