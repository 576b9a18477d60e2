"""A stored field with `scales_weights` multiplies the sample weights of every target."""

import dataclasses
import shutil

import numpy as np
import pytest

import tfpipe
from tests.pipeline.support import build_table, input_fn, read_batches, read_global_batches, stream_fn, unbatch_rows
from tfpipe import Error
from tfpipe.storage.manifest import write_manifest

SCALES = [0.0, 0.5, 2.0, 3.0]
# Each document repeats one word, so a token id identifies its document.
ROWS = [{"text": f"w{i} " * (2 + i % 5), "response": f"w{i} w{i}", "label": "ab"[i % 2]} for i in range(23)]


def build_datasets(directory, **options):
    """Returns a dataset whose field "value" scales the weights, and a copy in which it does not."""
    rows = [row | {"value": SCALES[i % 4]} for i, row in enumerate(ROWS)]
    plain = build_table(directory, rows, text_field="text", value_field="value", mask_token="<mask>", **options)
    path = str(shutil.copytree(plain.path, directory / "weighted"))
    schema = tuple(dataclasses.replace(field, scales_weights=field.name == "value") for field in plain.schema)
    write_manifest(path, dataclasses.replace(plain.manifest, schema=schema))
    return tfpipe.load(path), plain


@pytest.fixture(scope="module")
def labeled(tmp_path_factory):
    return build_datasets(tmp_path_factory.mktemp("labeled"), label_field="label")


@pytest.fixture(scope="module")
def with_targets(tmp_path_factory):
    return build_datasets(tmp_path_factory.mktemp("with_targets"), target_field="response")


def get_token_scales(dataset, ids):
    """Returns the scale of the document that each id is from. A special token belongs to the preceding id's."""
    scales = {dataset.vocab.token_to_id(f"w{i}"): SCALES[i % 4] for i in range(len(ROWS))}
    result = [np.nan]
    for token_id in ids:
        result.append(scales.get(token_id, result[-1]))
    return result[1:]


@pytest.mark.parametrize("options", [{}, {"num_steps": 12}, {"bucket": True}])
@pytest.mark.parametrize(
    ("fixture", "target"), [("labeled", "label"), ("labeled", "next"), ("labeled", "masked"), ("with_targets", "text")]
)
def test_weight_field_scales_padded_rows(request, fixture, target, options):
    options = options | {"batch_size": 4, "target": target, "features": ["input_data", "row"]}
    actual, unscaled = (unbatch_rows(read_batches(input_fn(x, **options))) for x in request.getfixturevalue(fixture))
    assert actual == [
        row | {"weights": np.multiply(row["weights"], SCALES[row["row"] % 4]).tolist()} for row in unscaled
    ]


@pytest.mark.parametrize(
    ("fixture", "target", "features"),
    [
        ("labeled", "next", None),
        ("labeled", "masked", None),
        ("labeled", "masked", ["input_data", "mask_positions"]),
        ("with_targets", "completion", None),
    ],
)
def test_weight_field_scales_packed_tokens(request, fixture, target, features):
    datasets = request.getfixturevalue(fixture)
    options = {"batch_size": 4, "target": target, "features": features, "pack": True, "num_steps": 16}
    actual, unscaled = (
        [row for step in read_global_batches(dataset, 2, **options) for row in step] for dataset in datasets
    )
    assert [row | {"weights": None} for row in actual] == [row | {"weights": None} for row in unscaled]
    scales = get_token_scales(datasets[0], np.ravel([row["target"] for row in actual]))
    weights = np.ravel([row["weights"] for row in unscaled])
    assert np.array_equal(np.ravel([row["weights"] for row in actual]), np.where(weights > 0, weights * scales, 0))


@pytest.mark.parametrize("options", [{}, {"pack": True, "num_steps": 16}])
def test_mixture_without_weight_field_counts_as_one(labeled, tmp_path, options):
    weighted = labeled[0]
    other = build_table(tmp_path, ROWS, text_field="text", reuse=weighted.path, splits="train=1")
    rows = unbatch_rows(read_batches(input_fn([other, weighted], batch_size=4, features=["source"], **options)))
    assert {weight for row in rows if row["source"] == 0 for weight in row["weights"]} - {0} == {1}
    assert {weight for row in rows if row["source"] == 1 for weight in row["weights"]} == set(SCALES)


def test_mixture_with_conflicting_field_raises(labeled):
    with pytest.raises(Error, match=r"both have a field 'value', but only that of .*weighted holds sample weights"):
        input_fn(list(labeled), batch_size=4)


def test_prediction_ignores_weight_field(labeled):
    actual, expected = (read_batches(input_fn(dataset, batch_size=4, target=None)) for dataset in labeled)
    assert actual == expected


def test_stream_fn_with_weight_field_raises(labeled):
    with pytest.raises(Error, match="sample weight for each document, which stream_fn cannot apply"):
        stream_fn(labeled[0], batch_size=2, num_steps=4)
