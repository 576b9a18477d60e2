"""The fixes that changed what some builds write. A dataset from before one that affects it is not up to date."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tfpipe.fields.base import FieldBuilder
from tfpipe.fields.multi_hot import NOT_BINARY, parse_bits
from tfpipe.fields.named_classes import NamedClassBuilder
from tfpipe.fields.target import JoinedTargetBuilder
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS, LABEL, RESPONSE_SPANS, TAGS

_LIST_START = re.compile(r"""\[(['"\]]|np\.|(\d+\.?\d*|[Tt]rue|[Ff]alse)([,\]]|$))""")


class OutputChange(NamedTuple):
    revision: int  # The first `build_revision` that has the fix. Fixes of one release share a number.
    reason: str  # Follows "was built by an earlier version of tfpipe, ".
    affects: Callable[[StoredDataset, list[FieldBuilder]], bool]  # Takes the dataset, and the fields of the new build.


def _has_multi_hot_keywords(dataset: StoredDataset, fields: list[FieldBuilder]) -> bool:
    if KEYWORDS not in dataset.schema or dataset.manifest.options.keyword_columns:
        return False
    has_longer_lists = dataset.manifest.sum_counter("keywords") > sum(map(dataset.num_documents, dataset.splits))
    return has_longer_lists and bool((parse_bits(dataset.get_vocabulary("keywords").tokens) != NOT_BINARY).all())


def _has_split_list_literals(dataset: StoredDataset, fields: list[FieldBuilder]) -> bool:
    vocabularies = [
        dataset.get_vocabulary(str(field.vocabulary_name)).tokens
        for field in (KEYWORDS, TAGS)
        if field in dataset.schema
    ]
    return any(_LIST_START.match(name) for names in vocabularies for name in names[names.find_prefix(b"[")])


def _has_exponent_classes(dataset: StoredDataset, fields: list[FieldBuilder]) -> bool:
    names = [str(field.vocabulary_name) for field in (LABEL, KEYWORDS) if field in dataset.schema]
    return any(re.fullmatch(r"-?[\d.]+e\+1[0-5]", token) for name in names for token in dataset.get_vocabulary(name))


def _lacks_class_names(dataset: StoredDataset, fields: list[FieldBuilder]) -> bool:
    """Returns whether a ClassLabel or the model's id2label would now name or order the dataset's classes."""
    for field in fields:
        if isinstance(field, NamedClassBuilder) and field.field in dataset.schema:
            vocab = dataset.get_vocabulary(str(field.vocabulary_name))
            used_names = vocab.tokens[dataset.counts(str(field.vocabulary_name)) > 0]
            if field.class_names and field.class_names != tuple(map(str, range(len(vocab)))):
                return True
            if (model_names := field.match_model_labels(used_names)) and model_names != list(vocab):
                return True
    return False


OUTPUT_CHANGES = (
    OutputChange(
        1,
        "whose --dedupe ignored all whitespace and so dropped distinct texts",
        lambda dataset, _: bool(dataset.manifest.drop_counts.get("dedupe")),
    ),
    OutputChange(1, "which read multi-hot lists as the keywords 0 and 1", _has_multi_hot_keywords),
    OutputChange(1, "which split lists such as ['a', 'b'] as plain text", _has_split_list_literals),
    OutputChange(1, "which wrote large integers of a float column with an exponent", _has_exponent_classes),
    OutputChange(1, "which ignored the class names of a ClassLabel or of the model's id2label", _lacks_class_names),
    OutputChange(
        1,
        "which dropped tools and reasoning from chats, and masked and split them differently",
        lambda dataset, _: RESPONSE_SPANS in dataset.schema,
    ),
    OutputChange(
        1,
        "which tokenized each prompt apart from its target",
        lambda _, fields: any(isinstance(field, JoinedTargetBuilder) for field in fields),
    ),
)
BUILD_REVISION = max(change.revision for change in OUTPUT_CHANGES)


def find_output_change(dataset: StoredDataset, fields: list[FieldBuilder]) -> OutputChange | None:
    """Returns a fix that the dataset lacks and that would change it."""
    newer_changes = (change for change in OUTPUT_CHANGES if change.revision > dataset.manifest.build_revision)
    return next((change for change in newer_changes if change.affects(dataset, fields)), None)
