"""Parses and validates --train_options, which holds parameters of gensim's Word2Vec and FastText."""

import math
from typing import NamedTuple

from tfpipe.core.errors import Error, quote_text, suggest_name

TRAINING_METHODS = ("skipgram", "cbow", "fasttext", "word2vec")  # "word2vec" is another name for "cbow".

type TrainOptions = dict[str, int | float]


class _Parameter(NamedTuple):
    """gensim validates no value. With one out of range, it hangs or crashes the process."""

    default: int | float  # gensim's. Its type is that of the parameter.
    minimum: float = 0
    maximum: float = 1


_WORD2VEC_PARAMETERS = {
    "alpha": _Parameter(0.025, maximum=0.25),  # At 1, gensim's fastText diverges and segfaults.
    "cbow_mean": _Parameter(True),
    "hs": _Parameter(False),
    "min_alpha": _Parameter(0.0001),
    "negative": _Parameter(5, maximum=10_000),
    "ns_exponent": _Parameter(0.75, -10, 10),
    "sample": _Parameter(0.001, maximum=0.5),  # gensim takes 1 as a count, and then skips nearly every token.
    "shrink_windows": _Parameter(True),
    "window": _Parameter(5, 1, 10_000),
}
_FASTTEXT_PARAMETERS = {
    "bucket": _Parameter(2_000_000, 1, 2**31 - 1),
    "max_n": _Parameter(6, 1, 100),
    "min_n": _Parameter(3, 1, 100),
    "sg": _Parameter(False),
}
_CONFLICTING_FLAGS = {
    "corpus_file": "--text",
    "epochs": "--train_epochs",
    "max_final_vocab": "--max_vocab_size",
    "max_vocab_size": "--max_vocab_size",
    "min_count": "--min_count",
    "seed": "--seed",
    "sentences": "--text",
    "sg": "--train_vectors=skipgram or --train_vectors=cbow",
    "vector_size": "--dim",
    "workers": "--train_threads",
}
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}


def parse_train_options(text: str | None, method: str) -> TrainOptions:
    """Returns the parameters in `text`, such as "window=10,negative=5", sorted by name.

    Raises an Error unless each is valid, and has an effect, with --train_vectors=`method`.
    """
    parameters = _WORD2VEC_PARAMETERS | (_FASTTEXT_PARAMETERS if method == "fasttext" else {})
    values: TrainOptions = {}
    for item in filter(str.strip, (text or "").split(",")):
        name, separator, value = map(str.strip, item.partition("="))
        if not separator:
            raise Error(
                f"--train_options takes name=value pairs, such as window=10,negative=5; got {quote_text(item)}."
            )
        if name not in parameters:
            raise Error(_describe_unsupported_name(name, list(parameters)))
        if name in values:
            raise Error(f"--train_options sets {name} twice.")
        values[name] = _parse_value(name, value, parameters[name])
    defaults = {"sg": method == "skipgram"} | {name: parameter.default for name, parameter in parameters.items()}
    _check_combination(defaults | values, set(values))
    return dict(sorted(values.items()))


def normalize_train_options(text: str | None, method: str | None) -> str | None:
    """Returns `text` in one form for all orders of its parameters and all notations of their values."""
    return ",".join(f"{name}={value}" for name, value in parse_train_options(text, str(method)).items()) or None


def _describe_unsupported_name(name: str, supported_names: list[str]) -> str:
    if name in _CONFLICTING_FLAGS:
        return f"--train_options cannot set {name}. Use {_CONFLICTING_FLAGS[name]} instead."
    if name in _FASTTEXT_PARAMETERS:
        return f"--train_options sets {name}, which needs --train_vectors=fasttext."
    return (
        f"--train_options has no parameter {quote_text(name)}.{suggest_name(name, supported_names)} "
        f"The parameters are {', '.join(sorted(supported_names))}."
    )


def _parse_value(name: str, text: str, parameter: _Parameter) -> int | float:
    value_type = type(parameter.default)
    try:
        value = _BOOLEANS[text.lower()] if value_type is bool else value_type(text)
    except KeyError, ValueError:
        value = math.nan
    if not parameter.minimum <= value <= parameter.maximum:
        limits = f"from {parameter.minimum:,} to {parameter.maximum:,}"
        expected = {bool: "0 or 1", int: f"an integer {limits}", float: f"a number {limits}"}[value_type]
        raise Error(f"In --train_options, {name} must be {expected}; got {quote_text(text)}.")
    return int(value) if value_type is bool else value


def _check_combination(values: TrainOptions, explicit_names: set[str]) -> None:
    """Raises an Error if `values`, which include the defaults, contradict each other."""
    if not values["alpha"]:
        raise Error("In --train_options, alpha must be greater than 0, since it is the learning rate.")
    if not (values["negative"] or values["hs"]):
        raise Error("In --train_options, negative=0 needs hs=1. Without either, nothing is trained.")
    for lower, upper in (("min_alpha", "alpha"), ("min_n", "max_n")):
        if lower in values and values[lower] > values[upper]:
            raise Error(
                f"In --train_options, {lower} must not exceed {upper}; they are {values[lower]} and {values[upper]}."
            )
    if "ns_exponent" in explicit_names and not values["negative"]:
        raise Error("In --train_options, ns_exponent has no effect with negative=0.")
    if "cbow_mean" in explicit_names and values["sg"]:
        raise Error("In --train_options, cbow_mean has no effect on skip-gram training.")
