"""Writes token ids as a `corpus_file`, the input that gensim trains on without holding the GIL.

Each token is a fixed-width ASCII key, so any token text is safe and a byte offset identifies a token.

The layout makes gensim read each token once per epoch. gensim adds lines to a batch until it has more than 10,000
tokens, and silently discards those beyond that limit, which is up to half of a corpus of long documents. So a line of
two out-of-vocabulary keys ends each batch just below the limit. gensim also divides the file among its threads by size,
so it is padded to a whole number of batches per thread.
"""

import math
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from tfpipe.core.kernels import ByteArray
from tfpipe.core.ragged import Ragged

BATCH_TOKENS = 9_999  # At 10,000, gensim would not count the terminator towards a thread's `total_words`.
_TERMINATOR_TOKENS = 2
_FIRST_DIGIT, _RADIX = ord("!"), 94  # The printable ASCII characters, without the space.
_SPACE, _NEWLINE = b" \n"


class CorpusFile(NamedTuple):
    keys: list[str]  # The text of each id in the file.
    token_count: int
    total_words: int  # The argument of gensim's `train` at which each thread stops after its last batch.


def write_corpus_file(stream: BinaryIO, blocks: Iterable[Ragged], id_count: int, thread_count: int) -> CorpusFile:
    """Writes `blocks`, whose rows are documents of ids below `id_count`, for training on `thread_count` threads."""
    cells = _make_cells(id_count + 1)
    terminator = cells[[id_count] * _TERMINATOR_TOKENS]
    terminator[-1, -1] = _NEWLINE
    token_count = 0
    for block in blocks:
        documents = block.take(np.flatnonzero(block.lengths > 1))  # A single token has no context.
        tokens = cells.take(documents.values, axis=0)
        batch_ends = np.arange(BATCH_TOKENS - token_count % BATCH_TOKENS, len(tokens) + 1, BATCH_TOKENS)
        tokens[np.concatenate([documents.row_splits[1:], batch_ends]) - 1, -1] = _NEWLINE
        *complete_batches, remainder = np.split(tokens, batch_ends)
        stream.writelines(batch.tobytes() + terminator.tobytes() for batch in complete_batches)
        stream.write(remainder.tobytes())
        token_count += len(tokens)
    batch_count = math.ceil(token_count / (BATCH_TOKENS * thread_count)) * thread_count
    cell_count = batch_count * (BATCH_TOKENS + _TERMINATOR_TOKENS)
    stream.write(b" " * (cell_count * cells.shape[1] - stream.tell()))
    return CorpusFile(cells[:id_count].tobytes().decode().split(), token_count, cell_count - 1)


def _make_cells(key_count: int) -> ByteArray:
    """Returns a row for each id, with its digits in base 94 and a space."""
    digit_count = next(count for count in range(1, 10) if _RADIX**count >= key_count)
    digits = np.arange(key_count)[:, None] // _RADIX ** np.arange(digit_count) % _RADIX
    return np.column_stack([_FIRST_DIGIT + digits, np.full(key_count, _SPACE)]).astype(np.uint8)
