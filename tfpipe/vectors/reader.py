"""Detects the format of a word-vector file, and collects its rows into a matrix."""

from __future__ import annotations

import codecs
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import FloatArray, IntArray
from tfpipe.core.strings import Strings
from tfpipe.core.threads import create_progress_bar
from tfpipe.io.lines import is_utf8, read_lines
from tfpipe.text.normalizing.normalizers import create_normalizer
from tfpipe.text.words.table import WordTable, deduplicate_words
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS, Vocabulary
from tfpipe.vectors import binary_format, gensim_models, text_format
from tfpipe.vectors.rows import MAX_DIM, VectorBlock, WordSelector

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

_HEAD_BYTES = 1 << 16
_ROWS_PER_MOVE = 1 << 10


@dataclass
class WordVectors:
    words: Strings  # Normalized and distinct.
    matrix: FloatArray  # Zero rows for the special tokens, then a row for each word.
    # The number of "rows" in the file, and of those that are "repeated", "folded" by normalization or "undecodable".
    counts: dict[str, int] = field(default_factory=dict)
    compute_subword_vector: Callable[[str], FloatArray] | None = None


def load_vectors(source: Any, selector: WordSelector, *, ignore_count: bool = False) -> WordVectors:
    """Reads the rows that `selector` keeps from `source`, which is a path or a gensim model."""
    if not isinstance(source, str | os.PathLike):
        return _read_model_vectors(gensim_models.get_keyed_vectors(source), selector, "The KeyedVectors")
    path, file_size, _ = io.find_file(source)
    name = io.redact_path(path)
    with io.open_input(path) as stream:
        head = read_checked_head(stream, path, selector.encoding)
        if gensim_models.is_fasttext(head):
            return _read_model_vectors(
                gensim_models.read_fasttext(stream, head, path, selector.encoding), selector, name
            )
        first_line, _, rest = head.partition(b"\n")
        header = text_format.HEADER.fullmatch(first_line.rstrip(b"\r"))
        expected_count: int | None
        if header and 0 < int(header[2]) <= MAX_DIM and binary_format.is_binary(rest, int(header[2])):
            expected_count, dim = int(header[1]), int(header[2])
            rows = binary_format.read_rows(stream, rest, dim, path, selector)
        else:
            lines = read_lines(stream, path, selector.encoding, head=head, scale=2)
            layout, lines = text_format.read_layout(lines, path)
            expected_count, dim = layout.row_count, layout.dim
            rows = text_format.read_rows(lines, layout, path, replace(selector, encoding="utf-8"))
        estimated_size = (file_size or 0) * (3 if io.get_compression(path) else 1)
        vectors = _collect_rows(rows, dim, selector, name, expected_count, estimated_size)
    if expected_count not in (None, vectors.counts["rows"]) and not ignore_count:
        raise Error(
            f"{name}: the header says {expected_count} vectors, but the file holds {vectors.counts['rows']}. "
            "The download may be incomplete. If only the header is wrong, pass --ignore_vector_count."
        )
    return vectors


def read_checked_head(stream: BinaryIO, path: str, encoding: str) -> bytes:
    """Returns the first bytes of `stream`. Raises an Error if they show another file type or undeclared UTF-16."""
    head = stream.read(_HEAD_BYTES)
    if file_type := io.detect_file_type(head.removeprefix(codecs.BOM_UTF8)):
        hint = " If you trust it, load it with gensim and call save_word2vec_format." if "pickle" in file_type else ""
        raise Error(f"{io.redact_path(path)} is not a word-vector file: it is {file_type}.{hint}")
    if is_utf8(encoding) and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Error(f"{io.redact_path(path)} is UTF-16 text. Pass --vectors_encoding=utf-16.")
    return head


def _read_model_vectors(model: Any, selector: WordSelector, name: str) -> WordVectors:
    rows = gensim_models.read_rows(model, replace(selector, encoding="utf-8"))
    return replace(
        _collect_rows(rows, model.vector_size, selector, name, None),
        compute_subword_vector=gensim_models.get_subword_function(model),
    )


def _collect_rows(
    blocks: Iterable[VectorBlock],
    dim: int,
    selector: WordSelector,
    name: str,
    expected_count: int | None,
    file_size: int = 0,
) -> WordVectors:
    """Concatenates `blocks` into one matrix, with one row for each normalized word. `name` is used in messages."""
    matrix = _allocate_matrix(dim, file_size)
    words, size, row_count, undecodable_count = [], len(SPECIAL_TOKENS), 0, 0
    with create_progress_bar("Reading vectors", expected_count, "rows") as bar:
        for block in blocks:
            start, size = size, size + len(block.values)
            if size > len(matrix):  # realloc moves pages, not bytes, so growing in place needs no second copy.
                matrix.resize((size, dim), refcheck=False)
            matrix[start:size] = block.values
            words.append(block.words)
            row_count += block.total_row_count
            undecodable_count += block.undecodable_count
            bar.update(block.total_row_count)
    matrix.resize((size, dim), refcheck=False)
    if not row_count:
        header_note = f", though its header says {expected_count}" if expected_count else ""
        raise Error(f"{name} is empty: it holds no vectors{header_note}.")
    raw_words = Strings.concatenate(words)
    normalized = selector.normalize(raw_words)
    kept_rows, repeated_count = _deduplicate_rows(raw_words, normalized)
    if len(kept_rows) < len(raw_words):
        _compact_matrix(matrix, kept_rows)
    folded_count = len(raw_words) - len(kept_rows) - repeated_count
    counts = {"rows": row_count, "repeated": repeated_count, "folded": folded_count, "undecodable": undecodable_count}
    return WordVectors(normalized[kept_rows], matrix, counts)


def _allocate_matrix(dim: int, file_size: int) -> FloatArray:
    """Returns a zero matrix of about `file_size` bytes, which is usually enough. Only written pages use memory."""
    try:
        return np.zeros((len(SPECIAL_TOKENS) + file_size // (4 * dim), dim), np.float32)
    except MemoryError:  # The rows that are kept may still fit.
        return np.zeros((len(SPECIAL_TOKENS), dim), np.float32)


def _compact_matrix(matrix: FloatArray, kept_rows: IntArray) -> None:
    """Shrinks `matrix` in place to the special tokens' rows and the words at the ascending indices `kept_rows`."""
    for start in range(0, len(kept_rows), _ROWS_PER_MOVE):
        rows = kept_rows[start : start + _ROWS_PER_MOVE] + len(SPECIAL_TOKENS)
        matrix[len(SPECIAL_TOKENS) + start :][: len(rows)] = matrix[rows]
    matrix.resize((len(SPECIAL_TOKENS) + len(kept_rows), matrix.shape[1]), refcheck=False)


def _deduplicate_rows(raw_words: Strings, normalized: Strings) -> tuple[IntArray, int]:
    """Returns the row to keep for each normalized word, and the number of exact duplicates in `raw_words`.

    The kept row is the first whose word is already normalized, or else the first.
    """
    table = WordTable(len(normalized))
    ids = table.add(normalized)
    if len(table) == len(ids):
        return np.arange(len(ids)), 0
    by_preference = np.argsort(table.find(raw_words) != ids, kind="stable")
    selected_rows = by_preference[np.unique(ids[by_preference], return_index=True)[1]]
    return np.sort(selected_rows), len(raw_words) - len(deduplicate_words(raw_words)[0])


def read_vectors(
    path: io.PathLike | KeyedVectors,
    *,
    normalize: str = "none",
    encoding: str = "utf-8",
    ignore_vector_count: bool = False,
) -> tuple[Vocabulary, FloatArray]:
    """Reads pretrained word vectors as a vocabulary and an embedding matrix.

    If several rows have the same word after normalization, the first that is already normalized is kept, or else the
    first. The numbers of dropped rows and undecodable words are logged as warnings.

    Args:
        path: The local path or URL of a word2vec, GloVe or fastText file, or a gensim `KeyedVectors`. The format is
            detected from the contents, and the file can be compressed.
        normalize: The normalization of the words is "none", "nfc", "nfd", "nfkc", "nfkd" or "casefold".
        encoding: The text encoding of the file.
        ignore_vector_count: If True, the row count in the file's header is not checked.

    Returns:
        The vocabulary, and a float32 matrix of shape `[len(vocabulary), dim]`. Ids 0 to 3 are PAD, START, END and UNK,
        whose rows are zero. The words follow in file order.

    Raises:
        Error: The file is missing, empty or malformed; its header has the wrong row count; `normalize` is invalid; or
            it is a fastText `.bin` and gensim is not installed.
        StorageError: The filesystem fails while reading the file.
    """
    selector = WordSelector(encoding, create_normalizer(normalize))
    vectors = load_vectors(path, selector, ignore_count=ignore_vector_count)
    for warning in format_count_warnings(vectors.counts):
        logging.getLogger("tfpipe").warning(warning)
    return Vocabulary.with_special_tokens(vectors.words), vectors.matrix


def format_count_warnings(counts: dict[str, int]) -> list[str]:
    templates = {
        "repeated": "Vector rows dropped because their word is a duplicate: {:,}.",
        "folded": "Vector rows dropped because their word normalizes to another row's: {:,}.",
        "undecodable": "Vector words with undecodable bytes, kept with \\x escapes: {:,}. See --vectors_encoding.",
    }
    return [template.format(counts[name]) for name, template in templates.items() if counts.get(name)]
