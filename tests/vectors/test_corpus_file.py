import io

import numpy as np
import pytest
from gensim.models import Word2Vec
from hypothesis import given
from hypothesis import strategies as st

from tfpipe.core.ragged import Ragged
from tfpipe.vectors.corpus_file import write_corpus_file


@given(st.sampled_from([1, 93, 94, 95, 94**2 - 1, 94**2]), st.data())
def test_corpus_file_has_a_line_for_each_document_with_context(id_count, data):
    documents = st.lists(st.integers(0, id_count - 1), max_size=4)
    blocks = data.draw(st.lists(st.lists(documents, max_size=3), max_size=3))
    corpus = write_corpus_file(stream := io.BytesIO(), map(Ragged.from_lists, blocks), id_count, 1)
    ids = {key: index for index, key in enumerate(corpus.keys)}
    assert len(ids) == id_count
    lines = [[ids[key] for key in line.split()] for line in stream.getvalue().decode().rstrip().splitlines()]
    assert lines == [document for block in blocks for document in block if len(document) > 1]


@pytest.mark.parametrize("thread_count", [1, 2, 3])
@pytest.mark.parametrize(
    "lengths", [[5], [9_999], [10_000], [10_000] * 6, [45_001], [9_999, 9_999, 2, 7_000], [2, 1] * 11_000, [37] * 900]
)
def test_gensim_trains_on_each_token_once(tmp_path, lengths, thread_count):
    documents = [np.arange(length, dtype=np.int32) % 200 for length in lengths]
    blocks = [Ragged.from_lists(documents[start::3]) for start in range(3)]
    with open(tmp_path / "corpus", "wb") as stream:
        corpus = write_corpus_file(stream, blocks, 200, thread_count)
    model = Word2Vec(vector_size=2, window=1, negative=1, sample=0, min_count=1, workers=thread_count)
    model.build_vocab_from_freq(dict.fromkeys(corpus.keys, 1))
    trained_count, _ = model.train(corpus_file=str(tmp_path / "corpus"), total_words=corpus.total_words, epochs=1)
    assert trained_count == sum(length for length in lengths if length > 1)
