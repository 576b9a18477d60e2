import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.support import make_corpus, run_python, write_lines

TEXTS = [*make_corpus(12), "Cafe\u0301 <unk> <unk>\u3000END, 12 34", "<unk>"]
KEYWORDS = [f"k{i % 3}, two words ,rare{i},k{i % 3}" for i in range(len(TEXTS))]
ENCODER_OPTIONS = {
    "default": {"min_count": 2},
    "script": {
        "tokenizer": "script",
        "normalize": "casefold",
        "replace": r"\d",
        "replace_with": "0",
        "unk_token": "<unk>",
    },
    "unigram": {"tokenizer": "unigram", "max_vocab_size": 60, "unk_token": "<unk>"},
    "wordpiece": {"tokenizer": "wordpiece"},
}


@pytest.fixture(params=ENCODER_OPTIONS)
def data(request, build, tmp_path):
    options = dict(ENCODER_OPTIONS[request.param])
    if request.param == "wordpiece":
        options["vocab_file"] = write_lines(
            tmp_path / "v", ["w", "##1", "[UNK]", "[CLS]", "[PAD]", "[SEP]", "cafe", "end"]
        )
    return build(TEXTS, keywords=KEYWORDS, keyword_separator=",", keyword_min_count=2, shuffle=False, **options)


def to_lists(features):
    return {
        name: value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy().tolist()
        for name, value in features.items()
    }


def read_stored_features(data, **feature_options):
    return next(iter(tfpipe.input_fn(data, batch_size=len(TEXTS), shuffle=False, **feature_options)))[0]


@pytest.mark.parametrize(
    "feature_options",
    [{}, {"num_steps": 6, "truncate": True, "padding_mask": True, "keyword_format": "ragged"}, {"target": "keywords"}],
)
def test_features_match_input_fn(data, feature_options):
    expected = to_lists(read_stored_features(data, **feature_options))
    tensors = (tf.constant(TEXTS), tf.constant(KEYWORDS))
    lists = [line.split(",") for line in KEYWORDS]

    def compute_features(texts, keywords):
        return data.features(texts, keywords, **feature_options)

    assert to_lists(tf.data.Dataset.from_tensors(tensors).map(compute_features).get_single_element()) == expected
    assert to_lists(tf.function(compute_features)(tensors[0], tf.ragged.constant(lists))) == expected
    assert to_lists(compute_features(TEXTS, lists)) == expected
    assert to_lists(compute_features(TEXTS, KEYWORDS)) == expected
    assert to_lists(data.encoder_layer(**feature_options)(*tensors)) == expected


def test_features_overlong_text_raises(build):
    data = build(["a"])
    with pytest.raises(tfpipe.Error, match="1 of the 2 texts"):
        data.features(["a", "a a a"], num_steps=3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit"):
        tf.function(data.encoder_layer(num_steps=3))(tf.constant(["a a a"]))


SERVE_SCRIPT = """
import json, sys
sys.modules["tfpipe"] = None
import tensorflow as tf, tensorflow_text
model = tf.saved_model.load(sys.argv[1])
print(json.dumps(model.serve([tf.constant(x) for x in json.load(sys.stdin)]).numpy().tolist()))
"""


@pytest.mark.process
def test_saved_model_predictions_match_input_fn(data, tmp_path):
    ids, multi_hot = keras.Input([None], dtype="int32"), keras.Input([len(data.keywords)])
    pooled = keras.layers.GlobalAveragePooling1D()(data.embedding_layer(dim=4)(ids))
    model = keras.Model(
        {"input_data": ids, "key_words": multi_hot},
        keras.layers.Dense(2)(keras.layers.Concatenate()([pooled, multi_hot])),
    )
    expected = pytest.approx(model(read_stored_features(data)).numpy(), abs=1e-6)
    texts, keywords = (keras.Input([], dtype="string") for _ in range(2))
    serving = keras.Model([texts, keywords], model(data.encoder_layer()(texts, keywords)))
    serving.save(tmp_path / "m.keras")
    serving.export(str(tmp_path / "saved"), verbose=False)
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert loaded.predict([tf.constant(TEXTS), tf.constant(KEYWORDS)], verbose=0) == expected
    output = run_python("-c", SERVE_SCRIPT, tmp_path / "saved", input=json.dumps([TEXTS, KEYWORDS])).stdout
    assert np.array(json.loads(output)) == expected
