"""The tokenizers library, version 0.x or 1, as an oracle."""

import tokenizers


class TokenizersOracle:
    def __init__(self, tokenizer_json):
        self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._is_compiled = hasattr(self._tokenizer, "compile")
        if self._is_compiled:
            self._tokenizer = self._tokenizer.compile()

    def encode(self, texts, allow_special=False):
        options = {"add_special_tokens": False}
        if self._is_compiled:
            options["encode_special_tokens"] = not allow_special
        else:
            self._tokenizer.encode_special_tokens = not allow_special
        return [list(row.ids) for row in self._tokenizer.encode_batch(texts, **options)]

    def decode(self, ids):
        return self._tokenizer.decode(ids, skip_special_tokens=False)


def find_differences(texts, actual_rows, expected_rows):
    """Returns up to five (text, actual, expected) triples whose rows differ."""
    return [
        (text, actual, expected)
        for text, actual, expected in zip(texts, actual_rows, expected_rows, strict=True)
        if actual != expected
    ][:5]
