"""The stored fields of a document. A field that a target reads by name is defined here; any other, in its module."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Self

import xxhash


@dataclass(frozen=True)
class SchemaField:
    """One feature of the Examples."""

    name: str
    vocabulary_name: str | None = None  # Of the vocabulary whose ids it holds.
    is_scalar: bool = False  # One value for each document, instead of a list.
    dtype: Literal["int64", "float32", "string"] = "int64"  # A string is a scalar, held as its UTF-8 bytes.
    scales_weights: bool = False  # Whether this float32 scalar multiplies its document's sample weights.
    is_input: bool = False  # Whether this scalar is a feature of the model, under its own name.
    fill_value: float | None = None  # What an empty cell of a numeric input becomes.

    def to_json(self) -> dict[str, Any]:
        values = {"name": self.name, "vocabulary": self.vocabulary_name, "scalar": self.is_scalar, "dtype": self.dtype}
        # Earlier releases reject these keys, so only the fields that need one have it.
        optional_values = {
            "scales_weights": self.scales_weights or None,
            "input": self.is_input or None,
            "fill": self.fill_value,
        }
        return values | {key: value for key, value in optional_values.items() if value is not None}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            name=values["name"],
            vocabulary_name=values["vocabulary"],
            is_scalar=values["scalar"],
            dtype=values["dtype"],
            scales_weights=values.get("scales_weights", False),
            is_input=values.get("input", False),
            fill_value=values.get("fill"),
        )

    @property
    def is_text(self) -> bool:
        return self.vocabulary_name == TEXT_VOCABULARY

    @property
    def title(self) -> str:
        """The name in summaries and messages: "text", "pair", "word lengths", "feature age"."""
        if self.is_input:
            return f"feature {self.name}"
        return "text" if self.name == "tokens" else self.name.removesuffix("_tokens").replace("_", " ")


TEXT_VOCABULARY = "vocab"  # The vocabulary that all texts share.

ROW = SchemaField("row", is_scalar=True)
ID = SchemaField("id", is_scalar=True, dtype="string")
TOKENS = SchemaField("tokens", TEXT_VOCABULARY)
KEYWORDS = SchemaField("keywords", "keywords")
LABEL = SchemaField("label", "labels", is_scalar=True)
PAIR = SchemaField("pair_tokens", TEXT_VOCABULARY)
TARGET = SchemaField("target_tokens", TEXT_VOCABULARY)
VALUE = SchemaField("value", is_scalar=True, dtype="float32")
TAGS = SchemaField("tags", "tags")  # One for each word or, without WORD_LENGTHS, for each token.
WORD_LENGTHS = SchemaField("word_lengths")  # How many of `tokens` each tagged word has: at least one.
RESPONSE_SPANS = SchemaField("answers")  # Where each response of a chat lies in `tokens`: [start, stop, start, ...].
# Where each exchange of a chat starts in `tokens`, up to that of the last response. Truncation drops the earliest.
EXCHANGE_STARTS = SchemaField("exchanges")
# The spans of `tokens` that truncation may shorten once only the last exchange is left. The last response is first.
CONTENT_SPANS = SchemaField("contents")
# Of a prompt and a target that were tokenized as one text: the edit that gives the ids that each has alone. It is
# [p, t, n, *ids]: replace the last p ids of the prompt with ids[:n], and the first t of the target with ids[n:].
# It is empty where there is no difference.
BOUNDARY_EDIT = SchemaField("boundary")

# Of a preference: the rejected response, stored as the chosen one is. That is like TARGET or, for a chat, like TOKENS.
REJECTED = SchemaField("rejected_tokens", TEXT_VOCABULARY)
REJECTED_SPANS = SchemaField("rejected_answers")  # Like RESPONSE_SPANS.
PROMPT_LENGTH = SchemaField(
    "shared_prompt_length", is_scalar=True
)  # How many leading tokens of both chats are the prompt.
# The smallest `num_steps` at which the two truncated responses still differ.
DISTINCT_LENGTH = SchemaField("distinct_length", is_scalar=True)

NEGATIVES = SchemaField("negative_tokens", TEXT_VOCABULARY)
PAIR_LENGTHS, NEGATIVE_LENGTHS = SchemaField("pair_lengths"), SchemaField("negative_lengths")
# The text fields that can hold a list of texts, concatenated. Each maps to the field with the length of each text.
ITEM_LENGTHS = {PAIR: PAIR_LENGTHS, NEGATIVES: NEGATIVE_LENGTHS}

# With character offsets: the text that they refer to, as it is in the file, and the annotations as JSON.
# Of a document's windows, only the first has them.
SOURCE_TEXT = SchemaField("source_text", is_scalar=True, dtype="string")
ANNOTATIONS = SchemaField("annotations", is_scalar=True, dtype="string")
ANSWER_SPAN = SchemaField("answer_span")  # The first and last token of the answer in `pair_tokens`, or nothing.

WINDOW = SchemaField("window", is_scalar=True)  # The record's number among those of its document.
WINDOW_WEIGHT = SchemaField("window_weight", is_scalar=True, dtype="float32", scales_weights=True)  # 1 / their count.
# The index of the window's first token in its document, and the start and stop of the words that have weight in it.
WINDOW_BOUNDS = SchemaField("window_bounds")
WINDOW_FIELDS = (WINDOW, WINDOW_WEIGHT, WINDOW_BOUNDS)

FORMAT_1_FIELDS = (ROW, TOKENS, KEYWORDS, LABEL)
FORMAT_2_FIELDS = (*FORMAT_1_FIELDS, PAIR, TARGET, VALUE, TAGS, WORD_LENGTHS, RESPONSE_SPANS)
EXTENSIBLE_VOCABULARIES = (TEXT_VOCABULARY, "keywords")  # Those that --extend_vocab appends to.
VOCABULARY_NAMES = tuple(dict.fromkeys(field.vocabulary_name for field in FORMAT_2_FIELDS if field.vocabulary_name))


def get_category_vocabulary_name(feature_name: str) -> str:
    """Returns the name of a categorical feature's vocabulary. It is a hash, because it is part of a file name."""
    return f"categories-{xxhash.xxh3_64_hexdigest(feature_name.encode())}"


def sort_fields(fields: Collection[SchemaField]) -> tuple[SchemaField, ...]:
    """Returns the fields in the manifest's order: those of format 2 as that has them, and then the others."""
    return tuple(dict.fromkeys([*(field for field in FORMAT_2_FIELDS if field in fields), *fields]))
