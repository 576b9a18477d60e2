"""Sampling weights that bias masking toward the tokens of a new domain."""

import os
from typing import Any

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import FloatArray
from tfpipe.storage.dataset import StoredDataset

_MIN_PROBABILITY, _MIN_WEIGHT = 1e-10, 1e-5


def domain_weights(source: io.PathLike | StoredDataset, target: io.PathLike | StoredDataset) -> FloatArray:
    """Computes sampling weights for `Masked` that favor the tokens of a new domain.

    The weight of an id is `max(p_target / p_source - 1, 1e-5)` (Vu, Phung and Haffari, 2020), where each probability is
    at least 1e-10.

    Args:
        source: The token distribution of the domain that the model was trained on. It is the path of a table that
            `piece_probs` wrote, the path of a dataset, or a loaded dataset.
        target: The token distribution of the new domain, in any of the same forms.

    Returns:
        A float64 array with one weight for each vocabulary id.

    Raises:
        Error: An argument is not a valid table or dataset, or the two vocabularies differ.
        StorageError: The filesystem fails while reading a file.
    """
    source_pieces, source_probabilities = _load_probabilities(source)
    target_pieces, target_probabilities = _load_probabilities(target)
    if source_pieces != target_pieces:
        difference = f"they have {len(source_pieces):,} and {len(target_pieces):,} pieces"
        if len(source_pieces) == len(target_pieces):
            i = next(i for i, piece in enumerate(source_pieces) if piece != target_pieces[i])
            source_piece, target_piece = quote_text(source_pieces[i]), quote_text(target_pieces[i])
            difference = f"id {i} is {source_piece} in one and {target_piece} in the other"
        raise Error(
            f"{_get_display_name(source)} and {_get_display_name(target)} have different vocabularies: {difference}. "
            "Make both with one --vocab_file or --pretrained, or build one with --reuse."
        )
    ratios = np.maximum(target_probabilities, _MIN_PROBABILITY) / np.maximum(source_probabilities, _MIN_PROBABILITY)
    return np.maximum(ratios - 1, _MIN_WEIGHT)


def _get_display_name(source: Any) -> str:
    return source.name if isinstance(source, StoredDataset) else io.redact_path(source)


def _load_probabilities(source: Any) -> tuple[list[str], FloatArray]:
    """Returns the pieces and their probabilities, from a `piece_probs` table or a dataset."""
    if not isinstance(source, str | os.PathLike | StoredDataset):
        raise Error(f"domain_weights takes the paths of piece_probs tables, or datasets; got {type(source).__name__}.")
    if not isinstance(source, StoredDataset) and not _is_directory(os.fspath(source)):
        return _read_table(source)
    dataset = StoredDataset.open(source)
    counts = dataset.compute_local_counts()
    return list(dataset.vocab), counts / max(1, int(counts.sum()))


def _is_directory(path: str) -> bool:
    return io.exists(path) and io.stat_file(path) is None


def _read_table(path: io.PathLike) -> tuple[list[str], FloatArray]:
    pieces, probabilities = [], []
    for line_number, line in enumerate(io.read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        piece, tab, cell = line.rpartition("\t")
        try:
            probability = float(cell)
        except ValueError:
            probability = np.nan
        if not (tab and 0 <= probability <= 1):
            raise Error(
                f"{io.redact_path(path)}, line {line_number:,}: expected a piece, a tab and a probability, as "
                f"piece_probs writes them; got {quote_text(line)}."
            )
        pieces.append(piece)
        probabilities.append(probability)
    if not pieces:
        raise Error(f"{io.redact_path(path)} is empty.")
    return pieces, np.array(probabilities)
