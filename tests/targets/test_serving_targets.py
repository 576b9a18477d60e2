"""`data.features` and `data.encoder_layer` give the rows of the target that a model was trained with."""

import dataclasses

import keras
import pytest
import tensorflow as tf

from tests.pipeline.support import build_table, input_fn, read_batches, to_python
from tests.support import END, START
from tfpipe import Error
from tfpipe.targets import Completion, Label, Next

ROW = {"text": "a b", "label": "x", "value": 1, "tags": ["O", "O"], "yes": 1, "bits": [1, 0]}


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({"label_field": "label"}, "label"),
        ({"value_field": "value"}, "value"),
        ({"tags_field": "tags"}, "tags"),
        ({"keyword_columns": "yes"}, "keywords"),
        ({"keywords_field": "bits"}, "keywords"),
    ],
)
def test_features_on_supervised_dataset_needs_target(tmp_path, options, target):
    data = build_table(tmp_path, [ROW], text_field="text", **options)
    for call in (lambda: data.features(["a b"]), data.encoder_layer):
        with pytest.raises(Error, match=f'such as target="{target}"'):
            call()
    assert to_python(data.features(["a b"], target=target))["input_data"] == [[START, 4, 5, END]]


@pytest.mark.parametrize("options", [{}, {"num_steps": 20}, {"bucket": True}])
def test_positions_without_packing_count_through_padding(get_dataset, options):
    data, _ = get_dataset("single")
    names = ["token_ids", "position_ids"]
    for features, _, _ in read_batches(input_fn(data, batch_size=16, features=names, **options)):
        assert features["position_ids"] == [list(range(len(row))) for row in features["token_ids"]]
    assert to_python(data.features(["a b", "c"], target="next", features=names))["position_ids"] == [[0, 1, 2]] * 2


class PrefixedLabel(Label):
    def __init__(self, prefix):
        super().__init__(class_weight={"x": 2.0})
        self.prefix = prefix

    def make_rows(self, chunk, layout):
        template = dataclasses.replace(layout.template, prefix=(self.prefix,))
        return super().make_rows(chunk, dataclasses.replace(layout, template=template))


def test_target_subclass_serves_as_it_trains(tmp_path):
    data = build_table(tmp_path, [ROW], text_field="text", label_field="label")
    target, expected = PrefixedLabel(5), [[5, 4, 5, END]]
    assert read_batches(input_fn(data, batch_size=1, target=target))[0][0]["input_data"] == expected
    assert to_python(data.features(["a b"], target=target))["input_data"] == expected

    texts = keras.Input([], dtype="string")
    model = keras.Model(texts, data.encoder_layer(target=target)(texts))
    model.save(path := tmp_path / "model.keras")
    loaded = keras.saving.load_model(path, custom_objects={"PrefixedLabel": PrefixedLabel})
    assert to_python(model(tf.constant(["a b"])))["input_data"] == expected
    assert to_python(loaded(tf.constant(["a b"])))["input_data"] == expected
    with pytest.raises(Exception, match="custom_objects={'PrefixedLabel'"):
        keras.saving.load_model(path)


def test_next_subclass_on_target_texts_raises(get_dataset):
    class Custom(Next):
        pass

    with pytest.raises(Error, match="Subclass Completion instead"):
        input_fn(get_dataset("targets")[0], batch_size=1, target=Custom())


def test_truncated_completion_has_no_end(tmp_path):
    data = build_table(tmp_path, [{"q": "a", "a": "b c d e"}], text_field="q", target_field="a")
    [(features, target, weights)] = read_batches(
        input_fn(data, batch_size=1, target=Completion(), num_steps=4, truncate=True)
    )
    assert features["input_data"] == [[START, *data.encode("a b c")]]
    assert target == [data.encode("a b c d")]
    assert weights == [[0, 1, 1, 1]]
