"""Datasets from before a fix. The sample data is model-written."""

import dataclasses
import json

import pyarrow as pa
import pytest

import tfpipe
from tfpipe import Error
from tfpipe.storage import file_names
from tfpipe.storage.manifest import write_manifest

METADATA = {"huggingface": json.dumps({"info": {"features": {"y": {"names": ["b", "a"], "_type": "ClassLabel"}}}})}


@pytest.fixture
def build_as_released(tmp_path, monkeypatch):
    """Builds with the fixes disabled, and returns the options."""

    def run_build(values, texts=("a", "b"), metadata=None, **options):
        options |= {"text": pa.table({"t": texts, "y": values}, metadata=metadata), "text_field": "t"}
        with monkeypatch.context() as patch:
            for module in ("plan", "stages.driver"):
                patch.setattr(f"tfpipe.builder.{module}.BUILD_REVISION", 0)
            patch.setattr("tfpipe.builder.plan.resolve_class_names", lambda *_: {})
            patch.setattr("tfpipe.fields.multi_hot.detect_multi_hot_length", lambda _: None)
            patch.setattr("tfpipe.fields.list_cells.parse_list", lambda _: None)
            patch.setattr("tfpipe.fields.keywords.find_malformed_lists", lambda *_: {})
            manifest = tfpipe.build(**options, output_dir=tmp_path).manifest
        for name in file_names.OPTIONAL_FILES:
            (tmp_path / name).unlink(missing_ok=True)
        files = {name: entry for name, entry in manifest.files.items() if name not in file_names.OPTIONAL_FILES}
        write_manifest(str(tmp_path), dataclasses.replace(manifest, files=files))
        return options | {"output_dir": tmp_path}

    return run_build


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        ([0, 1], {"texts": ["a", "a"], "dedupe": True}, "dedupe=True"),
        ([[1, 0, 0], [0, 1, 1]], {"keywords_field": "y"}, "multi-hot"),
        (["['x', 'y']", "['x']"], {"keywords_field": "y"}, "split lists"),
        ([0, 1], {"label_field": "y", "metadata": METADATA}, "class names"),
        (["1e+10", "2.5e+10"], {"keywords_field": "y"}, "with an exponent"),
    ],
)
def test_affected_dataset_is_not_up_to_date(build_as_released, values, options, reason):
    options = build_as_released(values, **options)
    with pytest.raises(Error, match=f"earlier version of tfpipe.*{reason}.*overwrite=True"):
        tfpipe.build(**options)
    rebuilt = tfpipe.build(**options, overwrite=True)
    assert tfpipe.build(**options).manifest == rebuilt.manifest


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([0, 1], {"dedupe": True}),
        ([[0], [1]], {"keywords_field": "y"}),
        (["[deleted] x", "y"], {"keywords_field": "y"}),
        ([0, 1], {"label_field": "y", "metadata": METADATA, "classes": "1,0"}),
    ],
)
def test_unaffected_dataset_stays_up_to_date(build_as_released, values, options):
    assert tfpipe.build(**build_as_released(values, **options)).manifest.build_revision == 0


def test_dropped_rows_of_released_dataset_raises(build_as_released):
    data = tfpipe.build(**build_as_released([0, 1], texts=["a", " "]))
    with pytest.raises(Error, match=r"counted the dropped rows \(1\) but did not list them.*--overwrite"):
        data.dropped_rows()
