"""Which columns of a CoNLL file are the words and the tags. The sample sentences are model-written."""

import pytest

import tfpipe
from tests.readers.support import create_pipe, read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

NAMES = ("word", "lemma", "pos", "upos", "chunk", "bio", "bioes", "io", "inner")
SENTENCES = [
    [dict(zip(NAMES, line.split(), strict=True)) for line in sentence.strip().splitlines()]
    for sentence in (
        """
        Mara mara NNP PROPN B-NP B-PER B-PER PER O
        Lind lind NNP PROPN I-NP I-PER E-PER PER O
        left leave VBD VERB B-VP O O O O
        in in IN ADP B-PP O O O O
        1999 1999 CD NUM B-NP O O O O
        . . . PUNCT O O O O O
        """,
        """
        Oslo oslo NNP PROPN B-NP B-ORG B-ORG ORG B-LOC
        United united NNP PROPN I-NP I-ORG E-ORG ORG O
        beat beat VBD VERB B-VP O O O O
        Rome rome NNP PROPN B-NP B-ORG S-ORG ORG O
        again again RB ADV B-ADVP O O O O
        """,
    )
]
# For each layout: the template of a line, the comment above each sentence, and the column that has the tags.
LAYOUTS = {
    "conll_2000": ("{word} {pos} {chunk}", "", "chunk"),
    "conll_2002": ("{word} {pos} {bio}", "", "bio"),
    "conll_2003": ("{word} {pos} {chunk} {bio}", "-DOCSTART- -X- -X- O\n\n", "bio"),
    "german_2003": ("{word} {lemma} {pos} {chunk} {bio}", "", "bio"),
    "multiconer": ("{word} _ _ {bio}", "# id 5f1\tdomain=en\n", "bio"),
    "bioes": ("{word}\t{bioes}", "", "bioes"),
    "io": ("{word}\t{io}", "", "io"),
    "penn_pos": ("{word} {pos}", "", "pos"),
    "universal_pos": ("{word}\t{upos}", "# newdoc id = 7\n", "upos"),
    "tree_tagger": ("{word}\t{pos}\t{lemma}", "", "pos"),
    "scores": ("{word} {bio} 0.9{index}", "", "bio"),
    "offsets": ("{word} {bio} {index}0 {index}4", "", "bio"),
    "tags_first": ("{bio}\t{word}", "", "bio"),
    "indexed_2003": ("{index} {word} {pos} {chunk} {bio}", "", "bio"),
    "indexed_2000": ("{index} {word} {pos} {chunk}", "", "chunk"),
    "indexed_io": ("{index} {word} {pos} {io}", "", "io"),
    "indexed_pos": ("{index} {word} {lemma} {upos}", "", "upos"),
    "indexed_from_zero": ("{zero_index}\t{word}\t{bio}", "", "bio"),
    "sentence_and_index": ("{sentence}-{index} {word} {bio}", "", "bio"),
    "sentence_id": ("s{sentence} {word} {bio}", "", "bio"),
    "document_part_index": ("news/a 0 {zero_index} {word} {pos} {bio}", "#begin document (news/a)\n", "bio"),
    "germeval": ("{index}\t{word}\t{bio}\t{inner}", "#\tn-tv.de\t[2009-10-17]\n", "bio"),
    "universal_ner": ("{index}\t{word}\t{bio}\t-\t-", "# newdoc id = a\n# sent_id = a-1\n# text = Any\n", "bio"),
    "universal_ner_with_source_tags": ("{index}\t{word}\t{bio}\t{bioes}\t-", "# sent_id = a-1\n", "bio"),
}


def format_conll(template, comment="", separator="\n"):
    return separator.join(
        comment
        + "".join(
            template.format(**row, index=index + 1, zero_index=index, sentence=number) + "\n"
            for index, row in enumerate(rows)
        )
        for number, rows in enumerate(SENTENCES, 1)
    )


def get_expected_documents(tag_name):
    return [(" ".join(row["word"] for row in rows), [row[tag_name] for row in rows]) for rows in SENTENCES]


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_infers_columns(write_file, small_input_splits, layout, name):
    template, comment, tag_name = LAYOUTS[layout]
    assert read_documents(write_file(name, format_conll(template, comment)), None, "tags") == get_expected_documents(
        tag_name
    )


@pytest.mark.parametrize("template", ["{word} {pos} {upos}", "{word} {io} {bio}", "{word} {chunk} {pos}"])
def test_read_words_first_keeps_last_column(write_file, template):
    tag_name = template.split()[-1].strip("{}")
    assert read_documents(write_file("a.conll", format_conll(template)), None, "tags") == get_expected_documents(
        tag_name
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1 Mara NNP I-NP B-PER", [("Mara", ["B-PER"])]),
        ("1\tMara\tB-PER\t-\t-", [("Mara", ["B-PER"])]),
        ("1\tMara\tB-PER\t-\tanna\n2\tleft\tO\t-\t-\n", [("Mara left", ["B-PER", "O"])]),
        ("1 O\n2 O\n3 B-X\n", [("1 2 3", ["O", "O", "B-X"])]),
        ("#\tO\n#tag\tB-X\n", [("# #tag", ["O", "B-X"])]),
        ("a NN B-NP _\nb NN I-NP _\n", [("a b", ["_", "_"])]),
        ("1 a NN B-NP O\n2 b NN I-NP O\n", [("a b", ["O", "O"])]),
        ("1 a O O\n2 b O O\n", [("a b", ["O", "O"])]),
        ("1 a\n2 b\n", [("a b", "")]),
        ("1-2 ab _\n1 a O\n2 b B-X\n3 c O\n", [("a b c", ["O", "B-X", "O"])]),
    ],
)
def test_read_small_files(write_file, content, expected):
    tags = ColumnSpec("t", "tags", allows_lists=True, optional=True)
    assert read_documents(write_file("a.conll", content), None, tags) == expected


def test_read_index_restart_begins_sentence(write_file):
    path = write_file("a.conll", format_conll("{index} {word} {bio}", separator=""))
    assert read_documents(path, None, "tags") == get_expected_documents("bio")


def test_read_pipe(tmp_path):
    path = create_pipe(tmp_path / "pipe", format_conll("{index} {word} {bio}"))
    assert read_documents(path, None, "tags", format="conll") == get_expected_documents("bio")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{index} {word} {upos} {pos}", r"'tags' may be column 3 \('PROPN'\) or 4 \('NNP'\).*--columns=_,text,tags,_"),
        ("{word} {bio} {pos}", "'tags' may be column 2 .* or 3 .*--columns=text,tags,_"),
        ("{word} {bio} {inner}", "'tags' may be column 2 .* or 3 "),
        ("{index}0 {index}4 {word} {bio}", "'text' may be column 1 .*--columns=_,_,text,tags"),
    ],
)
def test_read_ambiguous_columns_raises(write_file, template, message):
    with pytest.raises(Error, match=f"a.conll: the columns are ambiguous.*{message}"):
        read_documents(write_file("a.conll", format_conll(template)), None, "tags")


@pytest.mark.parametrize(
    "content", ["I am\nI was\n\nI do\n", "# Notes\nsee IT\n\nfix UI\nask HR\n", "a NN\nb VB\nc NN\n"]
)
def test_read_plain_text_is_not_conll(write_file, content):
    assert read_documents(write_file("a.txt", content)) == content.splitlines()


@pytest.mark.parametrize(
    ("options", "tag_name"),
    [
        ({"columns": "_,text,_,tags"}, "pos"),
        ({"columns": ["id", "Word", "tag", "xpos"]}, "upos"),
        ({"columns": "id,w,upos,xpos", "text_field": "w", "tags_field": "xpos"}, "pos"),
    ],
)
def test_build_named_columns_equals_two_columns(write_file, tmp_path, options, tag_name):
    plain = write_file("plain.conll", format_conll(f"{{word}} {{{tag_name}}}"))
    path = write_file("a.conll", format_conll("{index} {word} {upos} {pos}", "# note\n"))
    words = write_file("b.conll", "Rome\n")
    expected = tfpipe.build(text=plain, output_dir=tmp_path / "plain")
    data = tfpipe.build(text=path, output_dir=tmp_path / "named", **options)
    assert data.manifest.files == expected.manifest.files
    assert tfpipe.build(text=path, test_text=words, output_dir=tmp_path / "test", **options).num_documents("test") == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("text,tags", "has 3 columns, but columns= names 2"),
        ("text,pos,chunk", "no column 'tags'.*tags_field="),
        ("text,tags,tags", "a name twice"),
        ("w,pos,tags", r"no field 'text' \(text_field=\)"),
    ],
)
def test_build_invalid_columns_raises(write_file, tmp_path, columns, message):
    path = write_file("a.txt", format_conll("{word} {pos} {chunk}"))
    with pytest.raises(Error, match=message):
        tfpipe.build(text=path, format="conll", columns=columns, output_dir=tmp_path / "out")


@pytest.mark.parametrize("template", ["{0}\t{1}\t{2}", "{0}\t{1}\t{2}\t-\t-", "{0}\t{1}\t{2}\tO", "{2}\t{1}"])
def test_read_wnut_in_other_layouts(real_data, write_file, template):
    expected = read_documents(real_data / "wnut17/dev.conll", None, "text", "tags")
    content = "\n".join(
        "".join(template.format(index, *pair) + "\n" for index, pair in enumerate(zip(cells, tags, strict=True), 1))
        for _, cells, tags in expected
    )
    assert read_documents(write_file("a.txt", content), None, "text", "tags") == expected
