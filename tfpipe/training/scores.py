"""The usual figures of each task, from a table of predictions."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.core.errors import Error

if TYPE_CHECKING:
    import pyarrow as pa

_ARTICLE = re.compile(r"\b(a|an|the)\b")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score_predictions(table: pa.Table) -> dict[str, float]:
    """Compares the predictions in a result of `data.predict` with the expected values.

    Args:
        table: A table with the columns "prediction" and "expected". Their type tells the task. Each row counts once,
            whatever its sample weight.

    Returns:
        For labels, `accuracy` and `macro_f1`. For keywords, those two and `micro_f1`, where a row is accurate only if
        all its keywords are. For values, `rmse` and `pearson`, which is NaN if either column is constant. For tags, the
        `precision`, `recall` and `f1` of entities. For answers, `exact_match` and `f1` as SQuAD's script defines them,
        from 0 to 1. A macro average is over the classes that occur in either column.

    Raises:
        Error: `table` is not an Arrow table with both columns, or it has no rows.
    """
    import pyarrow as pa

    if not isinstance(table, pa.Table) or "prediction" not in table.column_names:
        raise Error(f"score_predictions takes the Arrow table that data.predict returns; got {type(table).__name__}.")
    if "expected" not in table.column_names:
        raise Error('The table has no column "expected". Only predictions for a split with labels have it.')
    if not len(table):
        raise Error("The table has no rows to score.")
    columns, column_type = (table["prediction"], table["expected"]), table["expected"].type
    if pa.types.is_floating(column_type):
        return _score_values(*(column.to_numpy().astype(np.float64) for column in columns))
    predicted, expected = (column.to_pylist() for column in columns)
    if isinstance(expected[0], list) and not isinstance(predicted[0], list):
        return _score_answers(predicted, expected)
    if not isinstance(expected[0], list):
        scores = _score_sets([{x} for x in predicted], [{x} for x in expected])
        return {name: scores[name] for name in ("accuracy", "macro_f1")}
    if not pa.types.is_struct(column_type.value_type):
        return _score_sets(list(map(set, predicted)), list(map(set, expected)))
    predicted_entities, expected_entities = (
        {(row, x["start"], x["end"], x["label"]) for row, entities in enumerate(column) for x in entities}
        for column in (predicted, expected)
    )
    correct_count = len(predicted_entities & expected_entities)
    return {
        "precision": correct_count / max(len(predicted_entities), 1),
        "recall": correct_count / max(len(expected_entities), 1),
        "f1": 2 * correct_count / max(len(predicted_entities) + len(expected_entities), 1),
    }


def _score_values(predicted: np.ndarray, expected: np.ndarray) -> dict[str, float]:
    is_constant = not (np.ptp(predicted) and np.ptp(expected))
    pearson = np.nan if is_constant else np.corrcoef(predicted, expected)[0, 1]
    return {"rmse": float(np.sqrt(np.mean((predicted - expected) ** 2))), "pearson": float(pearson)}


def _score_answers(predicted: list[str], expected: list[list[str]]) -> dict[str, float]:
    """Scores each answer against the accepted one that suits it best. An unanswerable question accepts only ""."""
    exact_matches, f1_scores = [], []
    for answer, references in zip(predicted, expected, strict=True):
        words = _split_answer(answer)
        accepted = list(filter(None, map(_split_answer, references))) or [[]]
        exact_matches.append(words in accepted)
        f1_scores.append(max(_compute_word_f1(words, reference) for reference in accepted))
    return {"exact_match": float(np.mean(exact_matches)), "f1": float(np.mean(f1_scores))}


def _split_answer(answer: str) -> list[str]:
    """Returns the words in lower case, without ASCII punctuation and English articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _compute_word_f1(first: list[str], second: list[str]) -> float:
    return 2 * (Counter(first) & Counter(second)).total() / len(first + second) if first or second else 1.0


def _score_sets(predicted: list[set[Hashable]], expected: list[set[Hashable]]) -> dict[str, float]:
    """Returns the scores of rows that each have a set of classes."""
    rows = list(zip(predicted, expected, strict=True))
    correct_counts = _count_classes(first & second for first, second in rows)
    total_counts = _count_classes(predicted) + _count_classes(expected)
    class_scores = [2 * correct_counts[name] / count for name, count in sorted(total_counts.items(), key=str)]
    return {
        "accuracy": sum(first == second for first, second in rows) / len(rows),
        "macro_f1": sum(class_scores) / max(len(class_scores), 1),
        "micro_f1": 2 * correct_counts.total() / max(total_counts.total(), 1),
    }


def _count_classes(rows: Iterable[set[Hashable]]) -> Counter[Hashable]:
    return Counter(name for row in rows for name in row)
