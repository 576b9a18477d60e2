import inspect

import pytest
from gensim.models import FastText

import tfpipe
from tfpipe.vectors import train_options
from tfpipe.vectors.train_options import parse_train_options


def test_parse_train_options_converts_values():
    parsed = parse_train_options(" window = 10,sample=1e-5,hs=True,shrink_windows=0,", "cbow")
    assert repr(parsed) == "{'hs': 1, 'sample': 1e-05, 'shrink_windows': 0, 'window': 10}"


def test_parameter_defaults_equal_those_of_gensim():
    parameters = train_options._WORD2VEC_PARAMETERS | train_options._FASTTEXT_PARAMETERS
    expected = {name: inspect.signature(FastText).parameters[name].default for name in parameters}
    assert {name: parameter.default for name, parameter in parameters.items()} == expected


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        (None, "window=3", "train_options= needs train_vectors"),
        ("cbow", "window", "takes name=value pairs.*got 'window'"),
        ("cbow", {"windw": 3}, r"no parameter 'windw'. Did you mean window\? The parameters are alpha, "),
        ("cbow", "compute_loss=1", "no parameter 'compute_loss'"),
        ("cbow", "window=2,window=3", "sets window twice"),
        ("cbow", "window=0", "window must be an integer from 1 to 10,000; got '0'"),
        ("cbow", {"window": 2.5}, "window must be an integer"),
        ("cbow", {"window": None}, "window must be an integer"),
        ("cbow", "negative=-1", "negative must be an integer from 0"),
        ("cbow", "sample=nan", "sample must be a number"),
        ("cbow", "sample=1", "sample must be a number from 0 to 0.5"),
        ("fasttext", "alpha=1", "alpha must be a number from 0 to 0.25"),
        ("cbow", "hs=2", "hs must be 0 or 1; got '2'"),
        ("cbow", "alpha=0,min_alpha=0", "alpha must be greater than 0"),
        ("cbow", "alpha=1e-5", "min_alpha must not exceed alpha; they are 0.0001 and 1e-05"),
        ("cbow", "negative=0", "negative=0 needs hs=1"),
        ("cbow", "hs=1,negative=0,ns_exponent=1", "ns_exponent has no effect"),
        ("cbow", "vector_size=50", "cannot set vector_size. Use dim="),
        ("cbow", "epochs=2", "Use train_epochs="),
        ("word2vec", "sg=1", 'Use train_vectors="skipgram"'),
        ("skipgram", "cbow_mean=0", "cbow_mean has no effect"),
        ("skipgram", "min_n=2", 'min_n, which needs train_vectors="fasttext"'),
        ("fasttext", "sg=1,cbow_mean=0", "cbow_mean has no effect"),
        ("fasttext", "min_n=7", "min_n must not exceed max_n; they are 7 and 6"),
        ("fasttext", ["window=3"], 'must be a dict such as {"window": 10}'),
    ],
)
def test_invalid_train_options_raise_before_corpus_is_read(tmp_path, method, value, message):
    with pytest.raises(tfpipe.Error, match=message):
        tfpipe.build(text=tmp_path / "absent.txt", train_vectors=method, train_options=value, output_dir=tmp_path)
