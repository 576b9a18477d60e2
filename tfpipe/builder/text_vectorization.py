"""Translates a Keras `TextVectorization` layer to the options and the words that give its ids."""

import string
from itertools import batched, zip_longest
from typing import Any

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.strings import Strings
from tfpipe.text.encoder import Encoder
from tfpipe.text.words.vocabulary import Vocabulary
from tfpipe.text.words.word_list import WordList

LAYER_SPECIAL_IDS = {"pad_id": 0, "unk_id": 1}
# The layer lowercases, strips and splits only ASCII characters.
_STRIP_PUNCTUATION = {"replace": r"[!-/:-@\[-`{-~]", "replace_with": ""}
_STANDARDIZE_OPTIONS: dict[str | None, dict[str, str]] = {
    None: {"normalize": "none"},
    "lower": {"normalize": "lower_ascii"},
    "strip_punctuation": {"normalize": "none", **_STRIP_PUNCTUATION},
    "lower_and_strip_punctuation": {"normalize": "lower_ascii", **_STRIP_PUNCTUATION},
}
_SPLIT_OPTIONS = {
    "whitespace": {"tokenizer": "regex", "delim_pattern": r"[ \t\n\v\f\r]+"},
    "character": {"tokenizer": "char"},
}
_PROBE_SEPARATORS = f"{string.whitespace}{string.punctuation}\x1c\x85\xa0\u2003\u3000…’"
_WORD_LIST_HINT = (
    "Pass vocab=layer.get_vocabulary() instead, and describe the preprocessing with --normalize, --replace and "
    "--tokenizer."
)


def is_vectorization_layer(value: object) -> bool:
    """Returns whether `value` is a `TextVectorization`, without importing Keras."""
    return any(base.__name__ == "TextVectorization" for base in type(value).__mro__)


def get_layer_options(layer: Any) -> dict[str, Any]:
    """Returns the options that normalize and split text as `layer` does. Raises if there are none."""
    config = layer.get_config()
    if config["output_mode"] != "int":
        raise Error(
            f"The TextVectorization has output_mode={config['output_mode']!r}, but a dataset stores sequences of ids. "
            "Only output_mode='int' can be matched."
        )
    if config["ngrams"] not in (None, 1, (1,), [1]):
        raise Error(f"The TextVectorization has ngrams={config['ngrams']!r}, and no tokenizer of tfpipe gives n-grams.")
    for name in ("standardize", "split"):
        if not isinstance(config[name], str | None):
            raise Error(f"The TextVectorization has a callable as {name}, which cannot be stored. {_WORD_LIST_HINT}")
    if config["split"] is None:
        raise Error(
            "The TextVectorization has split=None, so each text is one id. For such a column, use --categorical_fields."
        )
    if config["encoding"].lower().replace("-", "") != "utf8":
        raise Error(f"The TextVectorization has encoding={config['encoding']!r}; only 'utf-8' can be matched.")
    return _STANDARDIZE_OPTIONS[config["standardize"]] | _SPLIT_OPTIONS[config["split"]]


def read_layer_words(layer: Any) -> WordList:
    words = WordList.from_iterable(layer.get_vocabulary()).words
    if len(words) <= len(LAYER_SPECIAL_IDS):
        raise Error("The TextVectorization has no vocabulary. Call its adapt method, or take it from the saved model.")
    if "" in words[1:]:  # `check_layer_ids` finds the longer words that get_vocabulary truncates.
        raise Error("The TextVectorization has a NUL character as a token, which its get_vocabulary does not return.")
    return WordList(words, "The TextVectorization")


def check_layer_ids(layer: Any, encoder: Encoder, vocab: Vocabulary) -> None:
    """Raises if `layer` gives other ids than `encoder`, as a subclass or another Keras version might."""
    from keras import ops  # It is slow to import, but already loaded here.

    words, length = vocab[len(LAYER_SPECIAL_IDS) :], layer.get_config()["output_sequence_length"]
    texts = [" ".join(batch) for batch in batched(words, max(1, (length or 200) // 2), strict=False)]
    texts += [texts[0].upper(), *(f"{words[0]}{char}{words[-1]}" for char in _PROBE_SEPARATORS)]
    output = layer(texts)
    expected_rows = output.to_list() if layer.get_config()["ragged"] else ops.convert_to_numpy(output).tolist()
    rows = encoder.encode(Strings.from_texts(texts), vocab).to_list()
    for text, ids, expected in zip(texts, rows, expected_rows, strict=True):
        if any(first != second for first, second in zip_longest(ids[:length], expected, fillvalue=0)):
            raise Error(
                f"The TextVectorization gives {quote_text(text)} other ids than its vocabulary and configuration "
                f"imply, so it cannot be matched. {_WORD_LIST_HINT}"
            )
