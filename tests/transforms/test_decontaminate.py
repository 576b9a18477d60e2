"""--decontaminate, against a plain-Python oracle."""

import json
import random
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import read_files, write_lines
from tfpipe.core.ragged import Ragged
from tfpipe.transforms.passage_index import NO_MATCH, PassageIndex

CJK = "\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
QUESTION = "A baker sells twelve rolls each morning and seven more each evening, so how many in a week?"
SHORT_QUESTION = "Which river flows through the capital of Hungary?"
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def list_words(text):
    return tuple(re.findall(rf"[{CJK}]|[^\W_{CJK}]+", unicodedata.normalize("NFKC", text).casefold()))


def match_items(documents, items):
    """Returns, for each sequence of words, the set of the indices of the items that it shares a passage with."""
    items_by_passage = {}
    for index, words in enumerate(items):
        for start in range(max(1, len(words) - 12) if len(words) >= 8 else 0):
            items_by_passage.setdefault(tuple(words[start : start + 13]), set()).add(index)
    return [
        {
            index
            for start in range(len(words))
            for count in range(8, 14)
            for index in items_by_passage.get(tuple(words[start : start + count]), ())
        }
        for words in documents
    ]


def get_details(data):
    return {
        drop["row"]: drop["detail"] for drop in data.dropped_rows().to_pylist() if drop["reason"] == "decontaminate"
    }


def check_against_oracle(data, documents, items):
    expected = match_items(list(map(list_words, documents)), list(map(list_words, items)))
    details = get_details(data)
    assert sorted(details) == [row for row, matches in enumerate(expected) if matches]
    for row, detail in details.items():
        assert int(re.search(r"row ([\d,]+):", detail)[1].replace(",", "")) - 1 in expected[row]
    return details


def to_hashes(rows):
    hashes = np.random.default_rng(0).integers(2**64, size=3, dtype=np.uint64)
    return Ragged(hashes[[word for row in rows for word in row]], np.cumsum([0, *map(len, rows)]))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@given(st.randoms(use_true_random=False).map(lambda x: random.Random(x.getrandbits(32))))
def test_index_equals_oracle(rng):
    items = [rng.choices(range(3), k=rng.randrange(35)) for _ in range(rng.randrange(1, 12))]
    words = [word for item in items for word in item]  # A slice of these may span two items.
    documents = [
        rng.choices(range(3), k=rng.randrange(4)) + words[rng.randrange(len(words) + 1) :][: rng.randrange(16)]
        for _ in range(100)
    ]
    actual = PassageIndex.from_items(to_hashes(items)).find_items(to_hashes(documents)).tolist()
    for item, expected in zip(actual, match_items(documents, items), strict=True):
        assert item in (expected or {NO_MATCH})


@pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")
@pytest.mark.parametrize(
    ("alphabet", "separators"),
    [
        ([f"Word{i}" for i in range(50)] + ["café"], [" ", ", ", " - "]),
        ("的一是不了人我在有他これはカナ한국어", ["", "", "，"]),
    ],
    ids=["english", "cjk"],
)
def test_build_equals_oracle(build, tiny_tasks, alphabet, separators):
    rng = random.Random(0)

    def join_words(words):
        return "".join(rng.choice([word, word.upper()]) + rng.choice(separators) for word in words)

    items = [rng.choices(alphabet, k=rng.randrange(5, 25)) for _ in range(40)]
    passages = (rng.choice(items)[rng.choice([0, 0, 1, 5]) :][: rng.randrange(7, 16)] for _ in range(150))
    documents = [join_words(rng.choices(alphabet, k=3) + words + rng.choices(alphabet, k=2)) for words in passages]
    texts = list(map(join_words, items))
    data = build([unicodedata.normalize("NFD", x) for x in documents], decontaminate=write_lines(Path("b.txt"), texts))
    assert 20 < len(check_against_oracle(data, documents, texts)) < 130


def test_planted_gsm8k_questions_are_dropped(build, real_data):
    path = real_data / "gsm8k/test.jsonl"
    questions = [json.loads(line)["question"] for line in path.read_text().splitlines()]
    pages = [json.loads(line)["text"] for line in (real_data / "web/c4.jsonl").read_text().splitlines()]
    for row in range(0, 300, 30):
        pages[row] = f"{pages[row][:200]}\n{questions[4 * row].upper()}\n{pages[row][200:]}"
    data = build({"text": pages}, text_field="text", decontaminate=path, decontaminate_field="question")
    assert list(check_against_oracle(data, pages, questions)) == list(range(0, 300, 30))


def test_details_and_summary_name_files_and_items(build):
    Path("a").mkdir()
    Path("b").mkdir()
    files = [
        write_lines(Path("a/test.csv"), ["id,question", "1,Why?", f'2,"{QUESTION}"']),
        write_lines(Path("b/test.csv"), ["prompt", SHORT_QUESTION]),
        write_lines(Path("lines.txt"), ["", "one two three four five six seven eight"]),
    ]
    documents = ["Why?", f"Q: {QUESTION}", SHORT_QUESTION, "one two three four five six seven eight nine"]
    with pytest.warns(tfpipe.DataWarning, match="fewer than 8 words were not searched for: 1 of 2 in a/test.csv"):
        data = build(documents, decontaminate=files, decontaminate_field=["question", "prompt"])
    assert get_details(data) == {
        1: f"a/test.csv, row 2: {QUESTION[:64]!r}...",
        2: f"b/test.csv, row 1: {SHORT_QUESTION!r}",
        3: "lines.txt, row 2: 'one two three four five six seven eight'",
    }
    assert "left out 3 documents, after comparing with 3 items of 3 files" in data.summary()


@pytest.mark.parametrize(
    ("benchmark", "field"),
    [
        ({"text": [SHORT_QUESTION]}, None),
        (np.array([SHORT_QUESTION], object), None),
        ([{"q": [QUESTION, SHORT_QUESTION]}], "q"),
        ([{"turns": [{"content": SHORT_QUESTION}]}], "turns.*.content"),
        ([{"a": SHORT_QUESTION[:11], "b": SHORT_QUESTION[11:]}], "{a} {b}"),
    ],
)
def test_benchmark_in_memory(build, benchmark, field):
    table = {"text": ["clean", SHORT_QUESTION]}
    assert list(get_details(build(table, text_field="text", decontaminate=benchmark, decontaminate_field=field))) == [1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_benchmark_in_utf8_or_corpus_encoding(build, encoding):
    Path("t.txt").write_text(f"clean\nÉ {SHORT_QUESTION}", "cp1252")
    Path("b.txt").write_text(f"É {SHORT_QUESTION}", encoding)
    assert list(get_details(build("t.txt", encoding="cp1252", decontaminate="b.txt"))) == [1]


@pytest.mark.parametrize("option", ["pair_field", "target_field", "chosen_field"])
def test_second_text_is_searched(build, option):
    table = {"a": ["first", "second"], "b": ["clean", QUESTION.replace(" ", "\n")], "c": ["x", "y"]}
    options = {option: "b"} | ({"rejected_field": "c"} if option == "chosen_field" else {})
    data = build(table, text_field="a", decontaminate=write_lines(Path("b.txt"), [QUESTION]), **options)
    assert list(get_details(data)) == [1]


def test_every_message_of_chat_is_searched(build):
    def create_chat(*texts):
        return {"messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]}

    chats = [create_chat("a", "b"), create_chat("a", "b", QUESTION.replace(" ", "\n"), "c")]
    data = build(
        write_lines(Path("t.jsonl"), map(json.dumps, chats)),
        messages_field="messages",
        tokenizer="wordpiece",
        vocab_file=write_lines(Path("vocab.txt"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "user", "assistant"]),
        chat_template=write_lines(Path("t.jinja"), [CHAT_TEMPLATE]),
        decontaminate=write_lines(Path("b.txt"), [QUESTION]),
    )
    assert list(get_details(data)) == [1]


def test_held_out_file_is_kept(build):
    data = build(["clean", QUESTION], test_text=[QUESTION], decontaminate=write_lines(Path("b.txt"), [QUESTION]))
    assert data.num_documents("train") == 1
    assert data.num_documents("test") == 1


def test_changed_benchmark_is_not_up_to_date():
    options = {"text": write_lines(Path("t.txt"), ["a"]), "decontaminate": write_lines(Path("b.txt"), [QUESTION])}
    for _ in range(2):
        assert "--decontaminate  left out 0 documents" in tfpipe.build(**options, output_dir="out").summary()
    write_lines(Path("b.txt"), [SHORT_QUESTION])
    with pytest.raises(tfpipe.Error, match="an input has changed"):
        tfpipe.build(**options, output_dir="out")


def test_output_is_independent_of_blocks_and_runner(build, request, serialized_tasks):
    text = write_lines(Path("t.txt"), [QUESTION if i % 9 == 0 else f"document {i % 50}" for i in range(60)])
    options = {"decontaminate": write_lines(Path("b.txt"), [SHORT_QUESTION, QUESTION]), "dedupe": True}
    expected = read_files(build(text, workers=1, **options))
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(text, runner="beam", **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decontaminate_field": "q"}, "decontaminate_field= needs decontaminate="),
        ({"decontaminate": "absent.txt"}, "absent.txt: no such file"),
        ({"decontaminate": [QUESTION]}, "is not a file. decontaminate= takes paths"),
        ({"decontaminate": "empty.txt"}, r"empty.txt \(decontaminate=\) has no text"),
        ({"decontaminate": "empty.txt", "decontaminate_field": "q"}, "decontaminate_field= is for tables"),
        ({"decontaminate": "b.jsonl"}, r"b.jsonl.* has the fields 'q'\. Choose one with decontaminate_field=\.$"),
        ({"decontaminate": "b.jsonl", "decontaminate_field": "x"}, r"has no field 'x' \(decontaminate_field=\)"),
        ({"decontaminate": "b.jsonl", "decontaminate_field": ["q", "x"]}, "No file .* has text in the field 'x'"),
        ({"decontaminate": "b.jsonl", "decontaminate_field": ["x", "y"]}, "has no text in the field 'x' or 'y'"),
    ],
)
def test_invalid_options_raise(build, options, message):
    write_lines(Path("empty.txt"), [" "])
    write_lines(Path("b.jsonl"), [json.dumps({"q": QUESTION})])
    with pytest.raises(tfpipe.Error, match=message):
        build(["a"], **options)
