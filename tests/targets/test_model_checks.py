import keras
import numpy as np
import pytest

from tests.pipeline.support import build_table, input_fn, read_batches
from tests.pretrained.support import write_model
from tfpipe import Error


def make_model(row_count, output_size=2, style="functional"):
    embedding, head = keras.layers.Embedding(row_count, 4), keras.layers.Dense(output_size)
    pooling = keras.layers.GlobalAveragePooling1D()
    ids = keras.Input([None], dtype="int32", name="token_ids")
    if style == "sequential":
        return keras.Sequential([ids, embedding, pooling, head])
    if style == "functional":
        return keras.Model(ids, head(pooling(embedding(keras.ops.cast(ids, "int64")))))
    types = keras.Input([None], dtype="int32", name="segment_ids")
    inputs = {"token_ids": ids, "segment_ids": types}
    backbone = keras.Model(inputs, embedding(ids) + keras.layers.Embedding(2, 4)(types))
    outer = {name: keras.Input([None], dtype="int32", name=name) for name in inputs}
    return keras.Model(outer, head(pooling(backbone(outer))))


@pytest.mark.parametrize("style", ["sequential", "functional", "nested"])
def test_input_fn_embedding_with_too_few_rows_raises(get_dataset, style):
    data, _ = get_dataset("single")
    size = len(data.vocab)
    assert len(input_fn(data, batch_size=50, target="label", features=make_model(size, style=style))) == 1
    with pytest.raises(Error, match=f"table of {size - 1:,} rows, but .* has {size:,} ids"):
        input_fn(data, batch_size=50, target="label", features=make_model(size - 1, style=style))


def test_input_fn_embedding_may_lack_unused_special_tokens(tmp_path):
    model = write_model(tmp_path / "model", bos_token="<|go|>", eos_token="<|go|>")
    options = {"text_field": "text", "pretrained": model, "allow_special": "all"}
    plain, marked = (build_table(tmp_path / name, [{"text": name}], **options) for name in ("hi", "<eos>"))
    features = make_model(plain.vocab.end_id + 1)
    assert len(input_fn(plain, batch_size=1, target=None, features=features)) == 1
    with pytest.raises(Error, match="table of"):
        input_fn(marked, batch_size=1, target=None, features=features)


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy()])
def test_input_fn_output_with_too_few_classes_raises(get_dataset, loss):
    data, _ = get_dataset("single")
    model = make_model(len(data.vocab), output_size=1)
    model.compile(loss="binary_crossentropy")
    assert len(input_fn(data, batch_size=50, target="label", features=model)) == 1
    model.compile(loss=loss)
    with pytest.raises(Error, match=r"has 1 outputs, but .* needs 2"):
        input_fn(data, batch_size=50, target="label", features=model)


@pytest.mark.beside
def test_gemma4_gets_position_ids_and_is_checked(get_dataset):
    import keras_hub

    def make_backbone(vocabulary_size):
        sizes = {"num_layers": 1, "num_query_heads": 2, "num_key_value_heads": 1, "hidden_dim": 8, "head_dim": 4}
        return keras_hub.models.Gemma4Backbone(vocabulary_size, image_size=None, intermediate_dim=8, **sizes)

    data, _ = get_dataset("targets")
    backbone = make_backbone(len(data.vocab))
    dataset = input_fn(data, batch_size=2, target="completion", features=backbone)
    features = read_batches(dataset.take(1))[0][0]
    assert features["position_ids"] == [list(range(len(features["token_ids"][0])))] * 2
    assert np.isfinite(backbone.predict_on_batch(next(iter(dataset))[0])).all()
    with pytest.raises(Error, match="table of 10 rows"):
        input_fn(data, batch_size=2, target="completion", features=make_backbone(10))
