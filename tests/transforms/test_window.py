import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.support import make_corpus, read_examples, read_files
from tfpipe import Error
from tfpipe.commands.verify import verify_path

TEXTS = make_corpus(40, max_words=30)


def split_into_windows(tokens, capacity, overlap):
    windows = [tokens[:capacity]]
    while (start := len(windows) * (capacity - overlap)) + overlap < len(tokens):
        windows.append(tokens[start : start + capacity])
    return windows


@settings(max_examples=10)
@given(capacity=st.integers(1, 12), data=st.data())
def test_windows_equal_reference(build, capacity, data):
    overlap = data.draw(st.integers(0, capacity - 1))
    dataset = build(TEXTS, window=capacity + 2, overlap=overlap)
    stored = sorted((x["row"][0], x["window"][0], x["tokens"]) for x in read_examples(dataset))
    windows = [split_into_windows(list(dataset.encode(text)), capacity, overlap) for text in TEXTS]
    assert stored == [(row, i, ids) for row, row_windows in enumerate(windows) for i, ids in enumerate(row_windows)]


def test_windows_share_split_and_do_not_change_vocabulary(build, tiny_tasks):
    options = {"splits": "train=0.5,test=0.5", "min_count": 2}
    plain, windowed = build(TEXTS, **options), build(TEXTS, **options, window=8, overlap=3, workers=2)
    assert list(windowed.vocab) == list(plain.vocab)
    assert set(windowed.column("row", "test")) == set(plain.column("row", "test"))
    assert read_files(windowed.path) == read_files(build(TEXTS, **options, window=8, overlap=3, workers=1).path)
    header, train = (line.split()[:3] for line in windowed.summary().splitlines()[:2])
    assert dict(zip(header, train, strict=True)) == {
        "split": "train",
        "documents": str(plain.num_documents()),
        "windows": str(windowed.num_documents()),
    }
    assert verify_path(windowed.path).startswith("OK")


@pytest.mark.slow
def test_windows_of_labeled_document_weigh_as_much_as_it(build):
    table = {"t": TEXTS, "y": [i % 2 for i in range(40)], "w": list(range(40))}
    data = build(table, text_field="t", label_field="y", weight_field="w", window=8, overlap=2)
    [(features, _, weights)] = tfpipe.input_fn(data, batch_size=999, target="label", features=["row", "window"])
    np.testing.assert_allclose(np.bincount(features["row"], weights), table["w"], rtol=1e-5)
    assert features["window"].numpy().max() > 2
    [(features, _, weights)] = tfpipe.input_fn(data, batch_size=999, features=["row"])
    np.testing.assert_array_equal(weights[:, 0], features["row"])


@pytest.mark.slow
def test_value_prediction_is_mean_over_windows(build):
    data = build({"t": ["a b c d e", "a"], "v": [1, 2]}, text_field="t", value_field="v", window=5, overlap=0)
    table = data.predict(lambda features: features["padding_mask"].sum(1), split="train", target="value")
    assert table.to_pydict() == {"row": [0, 1], "prediction": [4.5, 3], "expected": [1, 2]}


@pytest.mark.slow
@pytest.mark.parametrize(("window", "overlap"), [(6, 0), (7, 2), (9, 5)])
def test_each_tagged_word_has_weight_in_one_window(build, window, overlap):
    words = [f"{'x' * (i % 3)}{chr(0x4E00 + i)}" for i in range(20)]
    tags = [f"B-{i:02}" for i in range(20)]
    data = build(
        {"w": [words], "t": [tags]}, text_field="w", tags_field="t", tokenizer="char", window=window, overlap=overlap
    )
    [(features, labels, weights)] = tfpipe.input_fn(data, batch_size=99, target="tags", num_steps=window)
    assert sorted(data.tags.decode(labels[weights > 0].numpy())) == tags
    targets = dict(zip((row.tobytes() for row in features["input_data"].numpy()), labels.numpy(), strict=True))

    def model(features):
        return np.eye(len(data.tags))[[targets[row.tobytes()] for row in features["input_data"]]]

    [entities] = data.predict(model, split="train", target="tags", num_steps=window)["prediction"].to_pylist()
    assert entities == [{"start": i, "end": i + 1, "label": f"{i:02}", "text": word} for i, word in enumerate(words)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 8, "overlap": 8}, "must be less than"),
        ({"window": 8, "overlap": 6}, r"row 1: the special tokens leave 6 of"),
        ({"overlap": 2}, "needs .*window"),
        ({"window": 8, "target": TEXTS}, "does not go with"),
    ],
)
def test_invalid_options_name_cause(build, options, message):
    with pytest.raises(Error, match=message):
        build(TEXTS, **options)


@pytest.mark.slow
def test_too_long_error_names_window(build):
    with pytest.raises(Error, match="build with --window"):
        tfpipe.input_fn(build(TEXTS), batch_size=2, num_steps=5)


@pytest.mark.beside
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_windows_and_answer_positions_equal_transformers(build, hub, name):
    hub(name, "tokenizer.json")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    words = ["Café", "naïve", "北京大学", "😀", "unbelievably", "1999,", "(Zürich)", "the", "of", "Привет"]
    rng, rows = np.random.default_rng(0), []
    for index in range(60):
        parts = [" ".join(rng.choice(words, rng.integers(1, limit))) for limit in (40, 4, 40)]
        answers = {"text": [parts[1]], "answer_start": [len(parts[0]) + 1]}
        rows.append({"question": f"Where is {index}?", "context": " ".join(parts), "answers": answers})
    table = {key: [row[key] for row in rows] for key in rows[0]}
    fields = {"text_field": "question", "pair_field": "context", "answer_field": "answers"}
    data = build(table, **fields, pretrained=name, window=48, overlap=12)
    names = ["input_data", "padding_mask", "row", "window"]
    [(features, labels, _)] = tfpipe.input_fn(data, batch_size=9999, target="span", features=names).as_numpy_iterator()
    ids, masks, row_numbers, windows = (features[name] for name in names)
    actual = [(ids[i][masks[i]].tolist(), labels[i].tolist()) for i in np.lexsort([windows, row_numbers])]

    options = {"truncation": "only_second", "return_overflowing_tokens": True, "return_offsets_mapping": True}
    encoded, expected = tokenizer(table["question"], table["context"], max_length=48, stride=12, **options), []
    whole = tokenizer(table["question"], table["context"], return_offsets_mapping=True)

    def find_answer_tokens(encodings, index, row):
        [text], [start] = table["answers"][row].values()
        tokens = enumerate(zip(encodings.sequence_ids(index), encodings["offset_mapping"][index], strict=True))
        return [i for i, (sequence, (a, b)) in tokens if sequence == 1 and a < start + len(text) and b > start]

    for index, row in enumerate(encoded["overflow_to_sample_mapping"]):
        inside = find_answer_tokens(encoded, index, row)
        # Offsets alone do not show that a window ends between the byte-level pieces of one character.
        is_held = len(inside) == len(find_answer_tokens(whole, row, row))
        expected.append((encoded["input_ids"][index], [inside[0], inside[-1]] if is_held else [0, 0]))
    assert actual == expected
