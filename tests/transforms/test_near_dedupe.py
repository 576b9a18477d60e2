"""--near_dedupe against the Jaccard similarity of Python sets. The sample data is model-written."""

import itertools
import json
import pickle
import random
import re
import tempfile
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.pretrained.support import TOOL_TEMPLATE, write_model
from tests.support import read_files, write_lines
from tfpipe.builder.runtime import runners
from tfpipe.builder.stages import near_dedupe
from tfpipe.core.errors import Error, StorageError
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.transforms import jaccard, kept_index, minhash

WORD = re.compile(r"[\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fff]|[a-z0-9]+")
OTHER_LETTER = re.compile(rf"(?!{WORD.pattern}|[A-Z])[^\x00-\x7f、。]")  # What WORD would split incorrectly.


def get_shingles(text):
    words = WORD.findall(text.lower())
    return {tuple(words[i : i + 5]) for i in range(max(1, len(words) - 4))}


def compute_jaccard(first, second):
    return len(first & second) / len(first | second)


def make_text(start, stop):
    return " ".join(f"w{i}" for i in range(start, stop))


def edit_words(words, edit_count, rng):
    """Returns `words` after `edit_count` random replacements, insertions and deletions."""
    edited = list(words)
    for _ in range(edit_count):
        index = rng.randrange(len(edited))
        edited[index : index + rng.randint(0, 1)] = rng.choices(words, k=rng.randint(len(edited) < 2, 1))
    return edited


def make_families(count, seed):
    """Returns texts of which most are edits of an earlier one, so that they form chains and clusters."""
    rng, texts = random.Random(seed), []
    for _ in range(count):
        if rng.random() < 0.1 or not texts:
            texts.append([f"w{rng.randrange(500)}" for _ in range(rng.choice([2, 7, 12, 40, 70]))])
        else:
            texts.append(edit_words(rng.choice(texts), rng.randint(0, 2), rng))
    return list(map(" ".join, texts))


def list_drops(data):
    return [(x["row"], x["kept_row"], x["detail"]) for x in data.dropped_rows().to_pylist()]


def find_missed_rows(data, texts, held_out, threshold):
    """Checks each drop. Returns, by row, the similarity of each kept document that resembles another kept one."""
    sets = {"text": list(map(get_shingles, texts)), "test": list(map(get_shingles, held_out))}
    drops = {row: (kept_row, detail) for row, kept_row, detail in list_drops(data)}
    for row, (kept_row, detail) in drops.items():
        source = "test" if "kept_row is in test" in detail else "text"
        similarity = compute_jaccard(sets["text"][row], sets[source][kept_row])
        assert similarity >= threshold
        assert float(detail[12:16]) == pytest.approx(similarity - 0.005, abs=0.00501)
        assert source == "test" or (kept_row < row and kept_row not in drops)
    kept = sets["test"] + [shingles for row, shingles in enumerate(sets["text"]) if row not in drops]
    kept_by_shingle, missed = defaultdict(list), {}
    for index, shingles in enumerate(kept):
        others = {other for shingle in shingles for other in kept_by_shingle[shingle]}
        similarity = max((compute_jaccard(shingles, kept[other]) for other in others), default=0)
        if similarity >= threshold and index >= len(held_out):
            missed[index] = similarity
        for shingle in shingles:
            kept_by_shingle[shingle].append(index)
    return missed


@pytest.mark.parametrize("threshold", [0.3, 0.8, 1])
def test_drops_agree_with_exact_jaccard(build, threshold):
    texts = make_families(600, seed=0)
    data = build(texts[:550], test_text=texts[550:], near_dedupe=threshold)
    missed = find_missed_rows(data, texts[:550], texts[550:], threshold)
    assert data.manifest.drop_counts["near_dedupe"] > 100
    assert len(missed) <= (2 if threshold < 1 else 0)
    assert data.num_documents("test") == 50


@pytest.mark.parametrize("name", ["web/c4.jsonl", "novels/wagahaiwa_nekodearu.txt"])
def test_planted_edits_in_real_text(build, real_data, name):
    rng, content = random.Random(0), OTHER_LETTER.sub(" ", (real_data / name).read_text("utf-8")[:300_000])
    units, separator = (content.split(), " ") if "c4" in name else (list("".join(content.split())), "")
    originals = [units[start : start + rng.randint(20, 150)] for start in range(0, 45_000, 150)]
    copies = [edit_words(words, rng.randint(1, 3), rng) for words in originals * 3]
    texts = list(map(separator.join, originals + copies))
    data = build(texts, near_dedupe=0.8)
    assert data.manifest.drop_counts["near_dedupe"] > 400
    assert max(find_missed_rows(data, texts, [], 0.8).values(), default=0) < 0.9


def test_result_is_independent_of_blocks_workers_and_task_order(build, request, monkeypatch):
    monkeypatch.setattr(kept_index, "MAX_BUCKET_SIZE", 2)  # So that many buckets are full.
    texts = make_families(200, seed=1)
    options = {"text": texts[:170], "test_text": texts[170:], "near_dedupe": 0.7}
    expected = read_files(build(**options, workers=1))
    request.getfixturevalue("tiny_tasks")
    monkeypatch.setattr(kept_index, "_MAX_LOADED_VALUES", 100)
    assert read_files(build(**options, workers=3)) == expected

    def run_in_reverse(job, _, task, calls):  # With the arguments serialized, as on Beam.
        return [runners.run_task(*pickle.loads(pickle.dumps((call, job, task)))) for call in calls[::-1]][::-1]

    monkeypatch.setattr(runners, "_run_on_threads", run_in_reverse)
    assert read_files(build(**options)) == expected


def test_build_resumes_after_failed_verification(build, tmp_path, monkeypatch):
    options = {"text": write_lines(tmp_path / "t.txt", make_families(50, seed=2)), "near_dedupe": 0.8}
    expected = read_files(build(**options))

    def raise_full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(kept_index.KeptIndex, "_write_values", raise_full_disk)
        with pytest.raises(StorageError, match=r"near_dedupe= needs a temporary file in .*No space left"):
            build(**options, output_dir=tmp_path / "resumed")
    monkeypatch.delattr(near_dedupe, "load_documents")  # The stages that read documents have finished.
    assert read_files(build(**options, output_dir=tmp_path / "resumed")) == expected


def test_similarity_is_not_transitive(build):
    texts = [make_text(start, start + 104) for start in range(0, 50, 10)]
    assert list_drops(build(texts, near_dedupe=0.8)) == [(1, 0, "similarity: 0.81"), (3, 2, "similarity: 0.81")]


def test_kept_row_is_held_out_or_else_most_similar(build):
    texts = [make_text(0, 104), make_text(16, 120), make_text(10, 114), make_text(200, 304), make_text(202, 306)]
    data = build(texts, validation_text=["other", make_text(212, 316), make_text(212, 316)], near_dedupe=0.8)
    assert list_drops(data) == [(2, 1, "similarity: 0.88"), (4, 1, "similarity: 0.81; kept_row is in validation")]
    assert data.num_documents("validation") == 3


def test_near_duplicates_are_found_among_shared_boilerplate(build):
    originals = [f"{make_text(0, 100)} {make_text(100 * i, 100 * i + 20)}" for i in range(1, 301)]  # Similarity 0.71.
    data = build(originals + [f"{text} and a new last line" for text in originals], near_dedupe=0.8)
    assert [drop[:2] for drop in list_drops(data)] == [(300 + row, row) for row in range(300)]


def test_short_and_wordless_texts(build):
    texts = [
        "Thank you!",
        "thank  YOU",
        "you thank",
        "thank you all",
        "😀",
        "😢",
        "...",
        "?!",
        "😀",
        "你好世界",
        "你好、世界",
    ]
    assert [drop[:2] for drop in list_drops(build(texts, near_dedupe=0.8))] == [(1, 0), (8, 4), (10, 9)]


def test_build_without_candidates(build):
    data = build(["first text", "second text"], test_text=["third text"], near_dedupe=0.8)
    assert data.dropped_rows().num_rows == 0


def test_block_without_documents(build, tiny_tasks):
    data = build(["a b", *[" " * 50] * 60, "A b"], near_dedupe=0.8, dedupe=True)
    assert data.manifest.drop_counts == {"near_dedupe": 1}


def test_label_conflicts(build):
    table = {"text": ["good film", "Good film!", "good, film", "BAD"], "label": ["pos", "pos", "neg", "pos"]}
    test_table = {"text": ["bad"], "label": ["pos"]}
    data = build(
        table, test_text=test_table, text_field="text", label_field="label", classes="pos,neg", near_dedupe=0.8
    )
    details = ["similarity: 1.00", "similarity: 1.00; labels differ", "similarity: 1.00; kept_row is in test"]
    assert data.dropped_rows()["detail"].to_pylist() == details
    assert data.manifest.conflicting_duplicate_count == 1


def test_dedupe_takes_exact_copies_of_kept_rows(build):
    data = build(["a b", "A b", "a b", "A b", "c", "C"], test_text=["c"], near_dedupe=0.8, dedupe=True)
    dropped = [(x["reason"], x["kept_row"]) for x in data.dropped_rows().to_pylist()]
    assert dropped == [("near_dedupe", 0), ("dedupe", 0), ("near_dedupe", 0), ("dedupe", 0), ("near_dedupe", 0)]


def test_every_text_of_a_document_must_be_similar(build):
    context = make_text(0, 3000)
    questions = [f"who is person {i}" for i in range(40)]
    table = {"q": [*questions, "Who is person 39?", "x", "y"], "c": [context] * 40 + [f"{context} end", "y", "x"]}
    assert list_drops(build(table, text_field="q", pair_field="c", near_dedupe=0.8)) == [(40, 39, "similarity: 0.99")]


@pytest.mark.parametrize("dedupe", [False, True])
def test_held_out_file_without_targets_is_compared_by_inputs(build, dedupe):
    table = {"x": ["one", "one", "One", "Two", "three", "Three"], "y": ["un", "eins", "Un", "deux", "drei", "Trois"]}
    held_out = {"test_text": {"x": ["two"]}, "validation_text": {"x": ["three"], "y": ["trois"]}}
    data = build(table, **held_out, text_field="x", target_field="y", near_dedupe=0.8, dedupe=dedupe)
    details = [f"similarity: 1.00{suffix}" for suffix in ("", "; kept_row is in test", "; kept_row is in validation")]
    assert list_drops(data) == list(zip([2, 3, 5], [0, 0, 0], details, strict=True))


@pytest.fixture
def chat_options(tmp_path):
    return {"pretrained": write_model(tmp_path / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")}


def make_chat(user, assistant, system=None):
    contents = {"system": system or make_text(0, 200), "user": user, "assistant": assistant}
    return [{"role": role, "content": content} for role, content in contents.items()]


def test_chats_are_compared_by_role(build, chat_options):
    chats = [make_chat("Hi", "Hello"), make_chat("Hi", "Go away"), make_chat("Hey", "Hello")]
    chats += [make_chat("Hi", "Hello", system="Be brief"), make_chat("hi!", "hello.", system=make_text(0, 201))]
    records = [{"chat": json.dumps(chat)} for chat in chats] + [{"chat": '[{"role": "nobody"}]'}]
    data = build(records, messages_field="chat", **chat_options, near_dedupe=0.8, on_invalid="skip")
    assert data.dropped_rows()["reason"].to_pylist() == ["near_dedupe", "invalid"]
    assert list_drops(data)[0] == (4, 0, "similarity: 0.99")


def test_tool_calls_are_compared_without_their_ids(build, chat_options):
    def make_record(city, call_id):
        call = {"id": call_id, "function": {"name": "get_weather", "arguments": {"city": city}}}
        return {"chat": json.dumps([{"role": "user", "content": "Rain?"}, {"role": "assistant", "tool_calls": [call]}])}

    records = [make_record("Oslo", "a"), make_record("Lima", "a"), make_record("Oslo", "b")]
    data = build(records, messages_field="chat", **chat_options, near_dedupe=0.8)
    assert list_drops(data) == [(2, 0, "similarity: 1.00")]


@pytest.mark.parametrize("is_chat", [False, True])
def test_preferences_are_compared_by_both_responses(build, chat_options, is_chat):
    pairs = [("yes", "no"), ("no", "yes"), ("yes", "never"), ("Yes!", "No!")]
    records = [{"chosen": chosen, "rejected": rejected, "prompt": "Why?"} for chosen, rejected in pairs]
    options = {"text_field": "prompt"}
    if is_chat:
        records = [{"chosen": make_chat("Why?", x), "rejected": make_chat("Why?", y)} for x, y in pairs]
        options = chat_options
    data = build(records, chosen_field="chosen", rejected_field="rejected", **options, near_dedupe=0.8)
    assert list_drops(data) == [(3, 0, "similarity: 1.00")]


@pytest.mark.parametrize("value", [0, 80, -0.5, float("nan"), True])
def test_invalid_threshold_raises(tmp_path, value):
    with pytest.raises(Error, match=f"near_dedupe= is a similarity above 0 and up to 1, such as 0.8; got {value}"):
        tfpipe.build(text=write_lines(tmp_path / "t.txt", ["a"]), near_dedupe=value, output_dir=tmp_path / "out")


@pytest.mark.parametrize("shingle_count", [9, 45, 900])
def test_pairs_at_the_threshold_share_a_key(shingle_count):
    starts, shift = range(0, 1000 * 1100, 1100), shingle_count // 9  # A similarity of exactly 0.8.
    texts = [make_text(x + i, x + i + shingle_count + 4) for x in starts[: 40_000 // shingle_count] for i in (0, shift)]
    keys = minhash.compute_band_keys([minhash.compute_shingles(Strings.from_texts(texts))], 0.8).to_list()
    shared_counts = [len(set(first) & set(second)) for first, second in itertools.batched(keys, 2, strict=True)]
    assert np.count_nonzero(shared_counts) >= 0.99 * len(shared_counts)
    assert np.mean(shared_counts) == pytest.approx(21 * 0.8**6, rel=0.15)


@settings(max_examples=50)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=150), st.integers(0, 150), st.integers(0, 20))
def test_index_finds_exact_similarity(words, length, start):
    texts = [" ".join(words), " ".join(["a", *words[start : start + length]])]
    shingles = minhash.compute_shingles(Strings.from_texts(texts))
    records = jaccard.create_records(np.zeros((2, jaccard.HEADER_SIZE), np.int64), [shingles])
    expected = compute_jaccard(*map(get_shingles, texts))
    buckets = Ragged.from_lists([[0], [0]])
    candidates = kept_index.Candidates(records, buckets, np.ones(1, np.int64), np.zeros(1, np.int64), np.ones(1, bool))
    with tempfile.TemporaryFile() as file:  # At this threshold, a bound that is too low would discard the match.
        matches = kept_index.KeptIndex(file, 1).add_block(0, candidates, expected or 1.0)
    assert matches.similarities.tolist() == [0, expected]
