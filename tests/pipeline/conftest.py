import pytest

from tests.pipeline.support import build_table
from tests.support import make_corpus, make_keyword_lines


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """53 documents with keywords and labels, in blocks of a few records."""
    pairs = zip(make_corpus(53), make_keyword_lines(53), strict=True)
    rows = [{"t": text, "k": keywords, "y": i % 3} for i, (text, keywords) in enumerate(pairs)]
    return build_table(tmp_path_factory.mktemp("data"), rows, text_field="t", keywords_field="k", label_field="y")
