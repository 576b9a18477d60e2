"""--group_field, --stratify and --split_field."""

import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import read_files, write_lines
from tfpipe import Error

LABELED = {"text_field": "t", "label_field": "y"}
THIRDS = {"train": 0.6, "validation": 0.25, "test": 0.15}


def get_splits_by_row(data):
    return {row: split for split in data.splits for row in data.column("row", split).tolist()}


def make_table(row_count, class_count=5, group_count=40, seed=0):
    rng = random.Random(seed)
    weights = [1 / (rank + 1) for rank in range(class_count)]
    return {
        "t": [f"text {i}" for i in range(row_count)],
        "y": [f"c{c}" for c in rng.choices(range(class_count), weights, k=row_count)],
        "g": [f"u{rng.randrange(group_count)}" for _ in range(row_count)],
    }


def write_csv(path, table):
    return write_lines(path, [",".join(table), *map(",".join, zip(*table.values(), strict=True))])


def collect_splits(keys, splits_by_row):
    splits = defaultdict(set)
    for row, split in splits_by_row.items():
        splits[keys[row]].add(split)
    return splits


def compute_max_deviation(labels, splits_by_row, fractions):
    counts, totals = Counter((labels[row], split) for row, split in splits_by_row.items()), Counter(labels)
    return max(abs(counts[y, split] - totals[y] * x) for y in totals for split, x in fractions.items())


def test_group_field_keeps_each_group_in_one_split_and_is_not_stored(build):
    table = make_table(400)
    data = build(table, **LABELED, group_field="g", splits=THIRDS)
    splits = collect_splits(table["g"], get_splits_by_row(data))
    assert {len(names) for names in splits.values()} == {1}
    assert set().union(*splits.values()) == THIRDS.keys()
    assert [field.name for field in data.schema] == ["row", "tokens", "label"]
    assert data.manifest.format_version == 1


def test_group_split_depends_only_on_value(build):
    numbers = {"t": [f"a {i}" for i in range(60)], "g": list(range(60))}
    floats = {"t": [f"b {i}" for i in range(60)], "g": [f" {i}.0" for i in range(60)]}
    options = {"text_field": "t", "group_field": "g", "splits": THIRDS}
    assert get_splits_by_row(build(numbers, **options)) == get_splits_by_row(build(floats, **options))


def test_rows_without_group_are_split_by_text(build):
    table = {"t": [f"a {i}" for i in range(60)], "g": [None] * 59 + ["u"]}
    grouped = get_splits_by_row(build(table, text_field="t", group_field="g", splits=THIRDS))
    ungrouped = get_splits_by_row(build(table, text_field="t", splits=THIRDS))
    assert [grouped[row] for row in range(59)] == [ungrouped[row] for row in range(59)]


def test_group_field_counts_texts_that_splits_share(build):
    table = {"t": ["same"] * 50, "g": list(range(50))}
    data = build(table, text_field="t", group_field="g", splits=THIRDS)
    assert data.get_split("test").counters["in_train"] == data.num_documents("test") > 0


@pytest.mark.parametrize("on_invalid", ["error", "skip"])
def test_group_in_held_out_file_raises_with_row(build, tmp_path, tiny_tasks, on_invalid):
    table = make_table(300, group_count=10**6)
    path, options = write_csv(tmp_path / "a.csv", table), LABELED | {"group_field": "g", "on_invalid": on_invalid}
    held_out = {"t": ["x", "y"], "y": ["c0", "c0"], "g": ["new", table["g"][211]]}
    with pytest.raises(Error, match=f"a.csv, row 212: the group '{table['g'][211]}'.*also in test_text="):
        build(path, test_text=held_out, **options)
    assert build(path, test_text=held_out | {"g": ["new", ""]}, **options).num_documents() == 300


@pytest.mark.parametrize(
    ("held_out", "message"), [({"t": ["x"]}, "has no field 'g'"), ({"t": ["x"], "g": [""]}, "has no value for group")]
)
def test_held_out_file_without_groups_raises_unless_field_is_optional(build, held_out, message):
    table, options = {"t": ["a", "b"], "g": ["u", "v"]}, {"text_field": "t", "test_text": held_out}
    with pytest.raises(Error, match=f"{message}.*question mark"):
        build(table, group_field="g", **options)
    data = build(table, group_field="g?", **options)
    assert data.num_documents("test") == 1
    assert "rows with equal 'g' share a split" in data.summary()


@pytest.mark.parametrize(
    ("group", "held_out_group", "message"),
    [
        (12345678901.0, 12345678901, "'12345678901'.*also in test_text="),
        (True, "True", "'true'.*also in test_text="),
        (float(2**60 + 1), 2**60 + 1, "may have lost digits"),
    ],
)
def test_group_of_another_type_in_held_out_file_raises(build, group, held_out_group, message):
    held_out = {"t": ["x"], "g": [held_out_group]}
    with pytest.raises(Error, match=f"row 2: the group .*{message}"):
        build({"t": ["a", "b"], "g": [None, group]}, text_field="t", group_field="g", test_text=held_out)


def test_split_field_with_two_validation_names_raises_unless_listed(build):
    table, options = {"t": list("abc"), "s": ["train", "val", "Validation"]}, {"text_field": "t", "split_field": "s"}
    with pytest.raises(Error, match="both 'validation' and 'val'"):
        build(table, **options)
    assert set(build(table, **options, splits="train,validation,val").splits) == {"train", "validation", "val"}


@settings(max_examples=15)
@given(st.integers(0, 100), st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 3))
def test_stratify_divides_each_class_to_within_one_set_of_equal_texts(build, seed, weights, max_copies):
    weights, rng, distinct = [sum(weights) + 1, *weights], random.Random(seed), make_table(120, 12, seed=seed)
    fractions = {name: x / sum(weights) for name, x in zip(["train", *"abcde"], weights, strict=False)}
    rows = [row for row in range(120) for _ in range(rng.randint(1, max_copies))]
    table = {name: [column[row] for row in rows] for name, column in distinct.items()}
    splits_by_row = get_splits_by_row(build(table, **LABELED, splits=fractions, stratify=True))
    assert len(splits_by_row) == len(rows)
    assert {len(names) for names in collect_splits(table["t"], splits_by_row).values()} == {1}
    assert compute_max_deviation(table["y"], splits_by_row, fractions) < max_copies


@pytest.mark.parametrize("seed", range(4))
def test_stratify_divides_groups_of_several_classes_to_within_one_group(build, seed):
    table = make_table(3000, class_count=20, group_count=400, seed=seed)
    splits_by_row = get_splits_by_row(build(table, **LABELED, splits=THIRDS, stratify=True, group_field="g"))
    assert {len(names) for names in collect_splits(table["g"], splits_by_row).values()} == {1}
    assert compute_max_deviation(table["y"], splits_by_row, THIRDS) <= max(Counter(table["g"]).values())


def test_stratify_spreads_rare_classes_over_folds(build):
    table = {"t": [f"text {i}" for i in range(40)], "y": [f"c{i}" for i in range(40)]}
    data = build(table, **LABELED, splits={f"fold{i}": 0.25 for i in range(4)}, stratify=True)
    assert [data.num_documents(split) for split in data.splits] == [10] * 4


def test_stratify_gives_same_bytes_for_any_blocks_and_workers(build, tmp_path, request):
    path = write_csv(tmp_path / "a.csv", make_table(900, group_count=600))
    options = LABELED | {"splits": THIRDS, "stratify": True, "group_field": "g", "dedupe": True, "sample": 0.9}
    expected = read_files(build(path, **options, workers=1))
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(path, **options, workers=3)) == expected


def test_summary_names_labels_that_split_lacks(build):
    table = make_table(60, class_count=6)
    data = build(table, **LABELED, splits={"train": 0.9, "validation": 0.1}, classes=sorted(set(table["y"])))
    absent = sorted(set(table["y"]) - {table["y"][row] for row in data.column("row", "validation")})
    assert f"validation lacks  1 label: {', '.join(map(repr, absent))}; see --stratify" in data.summary()
    assert "lacks" not in build(make_table(400), **LABELED, splits=THIRDS, stratify=True).summary()


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["test", " Train", "dev", "TRAIN"], {}, {"train": [1, 3], "dev": [2], "test": [0]}),
        ([10, 2, 2, 0], {}, {"fold0": [3], "fold2": [1, 2], "fold10": [0]}),
        (["b", "train", "b", "b"], {"splits": "b,train"}, {"b": [0, 2, 3], "train": [1]}),
        (["train", "train", "trian", "test"], {"on_invalid": "skip"}, {"train": [0, 1], "test": [3]}),
    ],
)
def test_split_field_names_each_split(build, values, options, expected):
    data = build({"t": list("abcd"), "s": values}, text_field="t", split_field="s", shuffle=False, **options)
    assert data.splits == list(expected)
    assert {split: data.column("row", split).tolist() for split in data.splits} == expected


def test_split_field_counts_vocabulary_on_train_and_is_up_to_date(build, tmp_path):
    table = {"t": ["a", "b", "a c"], "s": ["train", "validation", "validation"]}
    options = {"text_field": "t", "split_field": "s", "test_text": {"t": ["d"]}, "output_dir": tmp_path / "out"}
    data = build(table, **options, min_tokens=1)
    assert data.vocab[4:] == ["a"]
    assert data.splits == ["train", "validation", "test"]
    assert build(table, **options, min_tokens=1).manifest == data.manifest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_field": "s"}, r"row 2: the split 'trian' \(split_field=\"s\"\) is none of train.*Did you mean train"),
        ({"split_field": "e"}, "row 2: the split is missing"),
        ({"split_field": "s", "splits": "train=1"}, "takes names alone"),
        ({"split_field": "s", "splits": "train,trian", "stratify": True}, "does not go with split_field="),
        ({"split_field": "h", "test_text": {"t": ["x"]}}, "would give the split test"),
        ({"split_field": "s", "group_field": "s"}, "does not go with split_field="),
        ({"group_field": "s"}, "needs splits= or a held-out file"),
        ({"group_field": "s", "splits": THIRDS, "split_by": "position"}, "does not go with group_field="),
        ({"stratify": True, "label_field": "s"}, "needs splits="),
        ({"stratify": True, "splits": THIRDS}, "needs label_field="),
    ],
)
def test_invalid_split_options_raise(build, options, message):
    table = {"t": ["a", "b"], "s": ["train", "trian"], "e": ["train", None], "h": ["train", "test"]}
    with pytest.raises(Error, match=message):
        build(table, text_field="t", **options)
