"""keras-hub presets, with keras-hub's tokenizers and preprocessors as the oracle."""

import numpy as np
import pytest

import tfpipe
from tests.pretrained import tiny_models
from tests.pretrained.tiny_models import SENTENCES, build_dataset, make_byte_pairs, read_tokens, write_files
from tests.pretrained.tiny_models import train_sentencepiece as train
from tfpipe import Error
from tfpipe.pretrained.model import PretrainedModel

TEXTS = tiny_models.generate_edge_case_texts()
CHARS = sorted({*"".join(SENTENCES), *"".join(SENTENCES).lower(), *"σsi=\u0301한"} - {" "})
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "dog", "the", *CHARS, *(f"##{char}" for char in CHARS)]


def make_preset(class_name="BertTokenizer", **options):
    layer = {"class_name": class_name, "config": options}
    return {"tokenizer.json": layer, "assets/tokenizer/vocabulary.txt": "\n".join(PIECES) + "\n"}


def test_load_reads_max_length_and_special_tokens(tmp_path):
    backbone = {"class_name": "BertBackbone", "config": {"max_sequence_length": 48}}
    model = PretrainedModel.load(write_files(tmp_path, make_preset() | {"config.json": backbone}))
    assert model.max_length == 48
    assert model.special_token_ids == {"pad_id": 0, "unk_id": 1, "start_id": 2, "end_id": 3, "mask_id": 4}


def test_wordpiece_offsets_refer_to_original_text(tmp_path):
    tokenizer = PretrainedModel.load(write_files(tmp_path, make_preset(lowercase=True, strip_accents=True))).tokenizer
    text = f"THÉ\u200bßa, {'a' * 101} dog"
    pieces, starts, ends = tokenizer.tokenize_with_offsets(text)
    assert pieces == ["the", "s", "##s", "##a", ",", "[UNK]", "dog"]
    spans = [text.encode()[start:end].decode() for start, end in zip(starts, ends, strict=True)]
    assert spans == ["THÉ", "ß", "ß", "a", ",", "a" * 101, "dog"]


@pytest.mark.slow
def test_wordpiece_graph_equals_python(tmp_path):
    tokenizer = PretrainedModel.load(write_files(tmp_path, make_preset(lowercase=True, strip_accents=True))).tokenizer
    assert tokenizer.as_tf().encode(TEXTS).to_list() == tokenizer.encode_batch(TEXTS).to_list()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (make_preset("Qwen3Tokenizer"), "'Qwen3Tokenizer' defines its ids.*Hugging Face name"),
        (make_preset("GemmaTokenizer"), "has no assets/tokenizer/vocabulary.spm"),
        (make_preset(split=False), "split=False"),
        (make_preset(oov_token="?!"), "oov_token is '\\?!'"),
        ({"config.json": {"class_name": "BertBackbone", "config": {}}}, "preset has no tokenizer"),
        (
            make_preset("BertTokenizer") | {"assets/tokenizer/vocabulary.txt": "[UNK]\n[SEP]\n"},
            r"cls_token is '\[CLS\]'",
        ),
    ],
)
def test_load_unsupported_preset_raises(tmp_path, files, message):
    with pytest.raises(Error, match=message):
        PretrainedModel.load(write_files(tmp_path, files))


def test_load_preprocessor_without_start_token_raises(tmp_path):
    files = {"assets/tokenizer/vocabulary.spm": train(), "preprocessor.json": {"config": {"add_start_token": False}}}
    with pytest.raises(Error, match="add_start_token=False"):
        PretrainedModel.load(write_files(tmp_path, make_preset("LlamaTokenizer") | files))


def create_tokenizer(name, **options):
    """Returns a keras-hub tokenizer with a tiny vocabulary. `name` is that of its class, without "Tokenizer"."""
    import keras_hub

    sentencepiece_options = {
        **dict.fromkeys(("Llama", "Mistral", "Mixtral", "SentencePiece"), tiny_models.LLAMA_OPTIONS),
        **dict.fromkeys(("Gemma", "Gemma3"), tiny_models.GEMMA_OPTIONS),
        **dict.fromkeys(("Albert", "FNet"), tiny_models.ALBERT_OPTIONS),
        "DebertaV3": tiny_models.DEBERTA_OPTIONS,
        "T5": tiny_models.T5_OPTIONS,
        "XLMRoberta": {},
    }
    if name in sentencepiece_options:
        arguments = [train(**sentencepiece_options[name])]
    elif name in ("GPT2", "BytePair"):
        arguments = make_byte_pairs("<|endoftext|>")
    elif name in ("Roberta", "Bart", "OPT"):
        arguments = make_byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>")
    else:
        arguments = [list(dict.fromkeys(PIECES))]
    if len(arguments) == 2:  # Only keras-hub's TensorFlow path splits text into words before it merges.
        options["_allow_python_workflow"] = False
    return getattr(keras_hub.tokenizers, f"{name}Tokenizer")(*arguments, **options)


@pytest.mark.beside
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Bert", {}),
        ("DistilBert", {"lowercase": True}),
        ("Electra", {"lowercase": True, "strip_accents": True}),
        ("WordPiece", {"strip_accents": True}),
        ("Gemma3", {"has_vision_tokens": False}),
        *[(name, {}) for name in ("Mixtral", "Gemma", "T5", "XLMRoberta", "FNet", "DebertaV3", "SentencePiece")],
    ],
)
def test_ids_of_edge_cases_equal_keras_hub(tmp_path, name, options):
    oracle = create_tokenizer(name, **options)
    oracle.save_to_preset(tmp_path)
    tokenizer = PretrainedModel.load(tmp_path).tokenizer
    assert tokenizer.encode_batch(TEXTS).to_list() == [np.asarray(ids).tolist() for ids in oracle(TEXTS)]
    assert list(tokenizer.vocab) == oracle.get_vocabulary()


def build_from_preset(directory, name, task, columns, **lengths):
    """Returns a dataset that is built with a saved preprocessor, and that preprocessor."""
    import keras_hub

    preprocessor = getattr(keras_hub.models, f"{name}{task}Preprocessor")(create_tokenizer(name), **lengths)
    preprocessor.save_to_preset(directory / "preset")
    fields = {f"{column}_field": column for column in columns}
    return build_dataset(directory, directory / "preset", text=columns, **fields), preprocessor


def read_batch(dataset, **options):
    return next(tfpipe.input_fn(dataset, batch_size=len(SENTENCES), shuffle=False, **options).as_numpy_iterator())


def remove_padding(matrix, mask):
    return [row[row_mask > 0].tolist() for row, row_mask in zip(np.asarray(matrix), np.asarray(mask), strict=True)]


@pytest.mark.beside
@pytest.mark.parametrize("name", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "Albert", "DebertaV3"])
def test_pairs_equal_classifier_preprocessor(tmp_path, name):
    columns = {"text": SENTENCES, "pair": SENTENCES[::-1]}
    dataset, preprocessor = build_from_preset(tmp_path, name, "TextClassifier", columns, sequence_length=160)
    expected = preprocessor(x=(SENTENCES, columns["pair"]))
    features = dataset.features(SENTENCES, pairs=columns["pair"], target=None, features=list(expected), num_steps=160)
    for key, values in expected.items():
        np.testing.assert_array_equal(features[key], values, err_msg=key)


@pytest.mark.beside
@pytest.mark.parametrize("name", ["GPT2", "OPT", "Llama", "Mistral", "Gemma"])
def test_next_token_equals_causal_preprocessor(tmp_path, name):
    dataset, preprocessor = build_from_preset(tmp_path, name, "CausalLM", {"text": SENTENCES}, sequence_length=80)
    expected_features, expected_labels, expected_weights = preprocessor(SENTENCES)
    features, labels, weights = read_batch(dataset, target="next", features=["token_ids"], num_steps=80)
    expected_inputs = remove_padding(expected_features["token_ids"], expected_weights)
    assert remove_padding(features["token_ids"], weights) == expected_inputs
    assert remove_padding(labels, weights) == remove_padding(expected_labels, expected_weights)


@pytest.mark.beside
@pytest.mark.parametrize("name", ["T5", "Bart"])
def test_targets_equal_seq2seq_preprocessor(tmp_path, name):
    columns = {"text": SENTENCES, "target": SENTENCES[::-1]}
    lengths = {"encoder_sequence_length": 80, "decoder_sequence_length": 80}
    dataset, preprocessor = build_from_preset(tmp_path, name, "Seq2SeqLM", columns, **lengths)
    expected, expected_labels, expected_weights = preprocessor(
        {"encoder_text": SENTENCES, "decoder_text": SENTENCES[::-1]}
    )
    features, labels, weights = read_batch(dataset, target="text", features=list(expected), num_steps=80)
    np.testing.assert_array_equal(features["encoder_token_ids"], expected["encoder_token_ids"])
    expected_inputs = remove_padding(expected["decoder_token_ids"], expected_weights)
    assert remove_padding(features["decoder_token_ids"], weights) == expected_inputs
    assert remove_padding(labels, weights) == remove_padding(expected_labels, expected_weights)


@pytest.mark.beside
@pytest.mark.parametrize(
    ("name", "options"),
    [("WordPiece", {"split_on_cjk": False}), ("BytePair", {"add_prefix_space": True}), ("XLMRoberta", {})],
)
def test_build_with_tokenizer_object(tmp_path, name, options):
    oracle = create_tokenizer(name, **options)
    dataset = build_dataset(tmp_path, oracle)
    assert read_tokens(dataset) == [np.asarray(ids).tolist() for ids in oracle(SENTENCES)]
    assert build_dataset(tmp_path, create_tokenizer(name, **options)).manifest == dataset.manifest
