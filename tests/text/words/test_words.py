"""The word table, ranking and Vocabulary."""

import json
import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import sort_by_frequency, texts
from tfpipe import Error
from tfpipe.core.strings import Strings
from tfpipe.text import Vocabulary
from tfpipe.text.subwords.trie import build_trie, find_prefix_node
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.table import WordTable


def generate_edge_case_words(count, seed=0):
    """Returns words around the 15-byte inline key limit, with shared prefixes and with NULs, which also pad a key."""
    rng = random.Random(seed)
    return [
        rng.choice(["", "x" * 12, "y" * 300]) + "".join(rng.choices("ab\0é", k=rng.randrange(9))) for _ in range(count)
    ]


def test_word_table_matches_dict_while_growing():
    table, ids = WordTable(), {}
    for seed in range(3):
        words = generate_edge_case_words(40_000, seed)
        assert table.find(Strings.from_texts(words)).tolist() == [ids.get(word, -1) for word in words]
        assert table.add(Strings.from_texts(words)).tolist() == [ids.setdefault(word, len(ids)) for word in words]
    assert table.words.tolist() == list(ids)


@pytest.mark.parametrize("limit", [None, 0, 1, 500])
def test_rank_words_orders_by_descending_count_then_code_point(limit):
    words = list(dict.fromkeys([*generate_edge_case_words(9000), "\uffff", "😀"]))
    counts = np.random.default_rng(0).integers(1, 5, len(words))
    expected = sorted(np.flatnonzero(counts >= 2), key=lambda i: (-counts[i], words[i]))
    assert rank_words(Strings.from_texts(words), counts, 2, limit).tolist() == expected[:limit]


def test_from_token_list_finds_last_duplicate():
    words = generate_edge_case_words(5000)
    last_ids = {word: i for i, word in enumerate(words)}
    queries = [*words, *generate_edge_case_words(5000, seed=1)]
    table = WordTable.from_token_list(Strings.from_texts(words))
    assert table.find(Strings.from_texts(queries)).tolist() == [last_ids.get(word, -1) for word in queries]


def test_rank_words_with_multiple_tasks_and_large_counts():
    rng = np.random.default_rng(0)
    words = [f"{'x' * (i % 20)}{i}" for i in rng.permutation(200_000).tolist()]
    counts = np.where(rng.random(len(words)) < 0.7, 1, 1 << rng.integers(0, 55, len(words))).tolist()
    expected = sorted(range(len(words)), key=lambda i: (-counts[i], words[i]))
    for limit in (None, 300, 150_000):
        assert rank_words(Strings.from_texts(words), np.array(counts), limit=limit).tolist() == expected[:limit]


@given(st.lists(st.text("a\0é中\uffff😀\U0010ffff", max_size=4), max_size=60), texts)
def test_trie_contains_exactly_the_prefixes_of_its_pieces(pieces, other):
    trie = build_trie(Strings.from_texts(pieces), np.arange(len(pieces)))
    for word in filter(None, [*pieces, *(piece[:-1] for piece in pieces), *(piece + "a" for piece in pieces), other]):
        assert (find_prefix_node(trie, word) >= 0) == any(piece.startswith(word) for piece in pieces)


@given(st.lists(texts, max_size=40), st.integers(1, 2), st.none() | st.integers(4, 9))
@example(["\n", "\u2028", '"', "\\", "", "END", "\r\n", "\\n"], 1, None)
def test_vocabulary_save_round_trips_any_token(tmp_path, tokens, min_count, max_size):
    vocab = Vocabulary.from_tokens(iter(tokens), min_count, max_size)
    assert list(vocab) == ["PAD", "START", "END", "UNK", *sort_by_frequency(tokens, min_count)][:max_size]
    vocab.save(tmp_path / "v.json")
    assert json.loads((tmp_path / "v.json").read_bytes())["tokens"] == list(vocab)
    loaded = Vocabulary.load(tmp_path / "v.json")
    assert list(loaded) == list(vocab)
    assert loaded.special_token_ids == vocab.special_token_ids


def test_vocabulary_encodes_and_decodes_characters():
    vocab = Vocabulary.from_tokens("banana")
    assert vocab.encode("nab!") == [5, 4, 6, 3]
    assert vocab.decode([5, 4, 6, 3]) == ["n", "a", "b", "UNK"]
    assert vocab.token_to_id("!") is None
    assert "a" in vocab


def test_vocabulary_word_equal_to_special_token_has_own_id():
    vocab = Vocabulary.from_tokens(["END"])
    assert vocab.encode(["END", "START", "PAD"]) == [4, 3, 3]
    assert vocab.token_to_id("END") == 4
    assert vocab.end_id == 2


@pytest.mark.parametrize("invalid_id", [-1, 5])
def test_decode_out_of_range_id_raises(invalid_id):
    with pytest.raises(Error, match="ids 0 to 4"):
        Vocabulary.from_tokens("a").decode([invalid_id])


def test_to_json_joins_multiple_chunks():
    tokens = [f'{i}"\\ a longer tail\t' for i in range(70_000)]
    assert json.loads(Vocabulary(tokens).to_json())["tokens"] == tokens


def test_with_mask_appends_id_that_encode_never_returns():
    unmasked = Vocabulary.with_special_tokens(["a", "MASK"])
    assert unmasked.to_json().startswith(b'{"pad_id": 0, "start_id": 1, "end_id": 2, "unk_id": 3, "tokens": [')
    assert unmasked.mask_id is None
    masked = Vocabulary.from_json(unmasked.with_mask().to_json())
    assert masked.mask_id == 6
    assert masked[6] == "MASK"
    assert masked.encode(["MASK", "a"]) == [5, 4]
    custom_masked = unmasked.with_mask("[M]")
    assert custom_masked.encode(["[M]", "MASK"]) == [3, 5]
    assert custom_masked.token_to_id("[M]") == 6


@pytest.mark.parametrize(
    ("ids", "message"),
    [(0, "got a single int"), (None, "got a single NoneType"), ([[0], [1, 2]], "nested sequences")],
)
def test_decode_scalar_or_ragged_ids_raises(ids, message):
    with pytest.raises(Error, match=message):
        Vocabulary.from_tokens("a").decode(ids)
