"""From files to batches, with transformers as the oracle."""

import json
import random
from functools import cache

import pytest

import tfpipe
from tests.pretrained.support import to_messages
from tests.support import EDGE_CASE_CHARS

pytestmark = pytest.mark.beside
ENCODERS = [
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
]
SEQUENCE_TO_SEQUENCE = ["google-t5/t5-small", "facebook/bart-base"]
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FRAGMENTS = [
    *EDGE_CASE_CHARS,
    *[" "] * 8,
    "\n",
    "\r\n",
    "Hello",
    " world",
    "it's",
    "``so''",
    "2,048",
    "naïve",
    "Привет",
    "👩‍👩‍👧",
    "ＡＢ",
]


@cache
def load_oracle(name):
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    # AutoTokenizer loads SmolLM2 as GPT-2, which omits the split before each digit that the model was trained with.
    return (PreTrainedTokenizerFast if name == SMOL else AutoTokenizer).from_pretrained(name)


def generate_texts(seed, count=150, max_fragments=14):
    rng = random.Random(seed)
    fragment_lists = [
        [rng.choice(["a", "Word"]), *rng.choices(FRAGMENTS, k=rng.randrange(max_fragments))] for _ in range(count)
    ]
    return ["".join(rng.sample(fragments, len(fragments))) for fragments in fragment_lists]


TEXTS, SECOND_TEXTS = generate_texts(0), generate_texts(1)


@pytest.fixture
def build_dataset(tmp_path):
    def build(name, columns, **fields):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        fields |= {f"{column}_field": column for column in columns}
        tfpipe.build(
            text=tmp_path / "rows.jsonl", pretrained=name, shuffle=False, output_dir=tmp_path / "out", **fields
        )
        return tfpipe.load(tmp_path / "out")

    return build


def read_batch(dataset, **options):
    return next(tfpipe.input_fn(dataset, batch_size=1000, shuffle=False, **options).as_numpy_iterator())


def remove_padding(matrix, mask):
    return [row[row_mask > 0].tolist() for row, row_mask in zip(matrix, mask, strict=True)]


def assert_features_equal(features, expected):
    for name in features.keys() - {"attention_mask"}:
        assert remove_padding(features[name], features["attention_mask"]) == expected[name]


@pytest.mark.parametrize("name", [*ENCODERS, *SEQUENCE_TO_SEQUENCE, GPT2, SMOL])
def test_pair_ids_and_type_ids_equal_transformers(build_dataset, name):
    dataset, oracle = build_dataset(name, {"text": TEXTS, "pair": SECOND_TEXTS}), load_oracle(name)
    assert dataset.encode_batch(TEXTS).to_list() == oracle(TEXTS, add_special_tokens=False)["input_ids"]
    options = {"target": None, "features": ["input_ids", "token_type_ids", "attention_mask"]}
    for sequence_length in None, 11, 12:
        truncation = {"truncation": bool(sequence_length), "max_length": sequence_length}
        expected = oracle(TEXTS, SECOND_TEXTS, return_token_type_ids=True, **truncation)
        features = read_batch(dataset, num_steps=sequence_length, truncate=bool(sequence_length), **options)
        assert_features_equal(features, expected)
        assert set(features["input_ids"][features["attention_mask"] == 0]) <= {oracle.pad_token_id, oracle.eos_token_id}
    served = dataset.features(TEXTS, pairs=SECOND_TEXTS, num_steps=12, truncate=True, **options)
    assert_features_equal({name: tensor.numpy() for name, tensor in served.items()}, expected)


@pytest.mark.parametrize(("name", "decoder_start"), list(zip(SEQUENCE_TO_SEQUENCE, [0, 2], strict=True)))
def test_decoder_labels_and_shifted_inputs_equal_transformers(build_dataset, name, decoder_start):
    dataset, oracle = build_dataset(name, {"text": TEXTS, "target": SECOND_TEXTS}), load_oracle(name)
    names = ["input_ids", "attention_mask", "decoder_input_ids"]
    for sequence_length in None, 8:
        expected = oracle(TEXTS, text_target=SECOND_TEXTS, truncation=bool(sequence_length), max_length=sequence_length)
        features, target, weights = read_batch(
            dataset, target="text", features=names, num_steps=sequence_length, truncate=bool(sequence_length)
        )
        assert remove_padding(target, weights) == expected["labels"]
        shifted = [[decoder_start, *labels[:-1]] for labels in expected["labels"]]
        assert remove_padding(features.pop("decoder_input_ids"), weights) == shifted
        assert_features_equal(features, expected)


@pytest.mark.parametrize("name", ENCODERS)
def test_tags_are_on_first_piece_of_each_word(build_dataset, name):
    from transformers import AutoTokenizer

    oracle = AutoTokenizer.from_pretrained(name, **({"add_prefix_space": True} if "/roberta" in name else {}))
    rng, words = random.Random(0), ["Zoë", "visited", "東京", "O'Neill's", "(", "3.14", "unbelievably", "🙂", "ﬁne"]
    sentences = [rng.choices(words, k=rng.randint(1, 6)) for _ in range(40)]
    tags = [rng.choices(["O", "B-x", "I-x"], k=len(sentence)) for sentence in sentences]
    dataset = build_dataset(name, {"text": sentences, "tags": tags})
    expected = oracle(sentences, is_split_into_words=True)
    features, target, weights = read_batch(dataset, target="tags", features=["input_ids", "attention_mask"])
    assert_features_equal(features, expected)
    assert [dataset.tags.decode(row) for row in remove_padding(target, weights)] == tags
    first_piece_indices = [
        [expected.word_ids(i).index(word) for word in range(len(row))] for i, row in enumerate(sentences)
    ]
    assert [row.nonzero()[0].tolist() for row in weights] == first_piece_indices


def test_completion_is_joined_text_between_end_tokens(build_dataset):
    dataset, oracle = build_dataset(GPT2, {"text": TEXTS, "target": SECOND_TEXTS}), load_oracle(GPT2)
    features, target, weights = read_batch(dataset, target="completion", features=["input_ids", "attention_mask"])
    texts = [prompt + completion for prompt, completion in zip(TEXTS, SECOND_TEXTS, strict=True)]
    end, joined = oracle.eos_token_id, oracle(texts, return_offsets_mapping=True)
    assert_features_equal(features, {"input_ids": [[end, *ids] for ids in joined["input_ids"]]})
    expected = [
        [token_id for token_id, (_, stop) in zip(ids, offsets, strict=True) if stop > len(prompt)] + [end]
        for prompt, ids, offsets in zip(TEXTS, joined["input_ids"], joined["offset_mapping"], strict=True)
    ]
    assert remove_padding(target, weights) == expected


def test_chat_ids_equal_transformers_and_weights_cover_responses(build_dataset):
    chats = [[("user", text), ("assistant", other)] for text, other in zip(TEXTS, SECOND_TEXTS, strict=True)]
    chats += [[("system", text), *[("user", text), ("assistant", text)] * 2] for text in TEXTS[:30]]
    dataset, oracle = build_dataset(SMOL, {"messages": list(map(to_messages, chats))}), load_oracle(SMOL)
    features, target, weights = read_batch(dataset, target="completion", features=["input_ids", "attention_mask"])
    expected = oracle.apply_chat_template(list(map(to_messages, chats)))["input_ids"]
    assert_features_equal(features, {"input_ids": [ids[:-1] for ids in expected]})
    assert remove_padding(target, features["attention_mask"]) == [ids[1:] for ids in expected]
    for chat, trained_ids in zip(chats, remove_padding(target, weights), strict=True):
        *responses, rest = oracle.decode(trained_ids).split("<|im_end|>")
        # The line break before a response may be part of its first token. The model has no piece for some bytes.
        contents = [oracle.decode(oracle.encode(content)) for role, content in chat if role == "assistant"]
        assert [response.lstrip("\n") for response in responses] == [text.lstrip("\n") for text in contents]
        assert rest == ""


def test_row_longer_than_model_limit_raises(build_dataset):
    dataset = build_dataset("FacebookAI/roberta-base", {"text": ["a" + " a" * 509, "a" + " a" * 510]})
    with pytest.raises(tfpipe.Error, match="512"):
        tfpipe.input_fn(dataset, batch_size=2, target=None)
