"""Imports gensim, and reads its models: fastText .bin files and in-memory KeyedVectors."""

import importlib
import shlex
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import FloatArray
from tfpipe.core.strings import Strings
from tfpipe.io.errors import translate_write_errors
from tfpipe.vectors.rows import MAX_DIM, VectorBlock, WordSelector

_FASTTEXT_MAGIC = 793712314
_ROWS_PER_BLOCK = 1 << 12


def import_gensim_models(purpose: str) -> ModuleType:
    """Imports gensim.models, or raises an Error that names `purpose` and explains how to install gensim."""
    try:
        return importlib.import_module("gensim.models")
    except ImportError as error:
        # pip cannot build gensim for Python 3.14. The interpreter's path selects this environment, active or not.
        python = shlex.quote(sys.executable.replace("\\", "/"))
        raise Error(f"{purpose} needs gensim. To install it, run: {python} -m tfpipe install_gensim") from error


def is_fasttext(head: bytes) -> bool:
    if len(head) < 32:
        return False
    first, _, _, _, _, _, loss, model = struct.unpack_from("<8i", head)
    # Old models have no magic number. They start with their settings, the dimension first.
    return first == _FASTTEXT_MAGIC or (0 < first <= MAX_DIM and 1 <= loss <= 4 and 1 <= model <= 3)


def read_fasttext(stream: BinaryIO, head: bytes, path: str, encoding: str) -> Any:
    """Loads a fastText .bin model as KeyedVectors. `head` holds the bytes that were already read from `stream`."""
    models = import_gensim_models(f"Reading the fastText model {io.redact_path(path)}, unlike its .vec file,")
    # gensim requires a local file without a compression extension.
    with tempfile.NamedTemporaryFile(suffix=".bin") as temporary_file:
        local_path = io.to_local_path(path)
        if io.is_url(path) or io.get_compression(path) or not stream.seekable():
            for chunk in chain([head], iter(lambda: stream.read(1 << 20), b"")):
                with translate_write_errors(temporary_file.name):
                    temporary_file.write(chunk)
                    temporary_file.flush()
            local_path = temporary_file.name
        try:
            return models.fasttext.load_facebook_vectors(local_path, encoding=encoding)
        except Exception as error:  # gensim validates little, and raises many exception types.
            raise Error(
                f"{io.redact_path(path)} looks like a fastText model, but gensim cannot read it "
                f"({type(error).__name__}: {error}). It may be truncated, supervised or quantized; try its .vec file."
            ) from None


def get_keyed_vectors(source: Any) -> Any:
    """Returns the KeyedVectors of a gensim model, or `source` itself if it is one. Otherwise raises an Error."""
    vectors = getattr(source, "wv", source)
    if not (hasattr(vectors, "index_to_key") and hasattr(vectors, "vectors")):
        raise Error(f"vectors must be a path or a gensim KeyedVectors; got {type(source).__name__}.")
    return vectors


def read_rows(vectors: Any, selector: WordSelector) -> Iterator[VectorBlock]:
    """Yields the selected rows of gensim's `vectors` in blocks. Raises an Error if one holds NaN or infinity."""
    # Preallocated KeyedVectors have the key None for unused rows.
    rows = [row for row, key in enumerate(vectors.index_to_key) if key is not None]
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        block_rows = np.array(rows[start : start + _ROWS_PER_BLOCK])
        keys = Strings.from_texts(str(vectors.index_to_key[row]) for row in block_rows)
        words, keep_mask, _ = selector.select_words(keys)
        values = vectors.vectors[block_rows[keep_mask]].astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            word = words[keep_mask][np.isfinite(values).all(axis=1).argmin()]
            raise Error(f"The vector for {quote_text(word)} holds NaN or infinity. Did training diverge?")
        yield VectorBlock(words[keep_mask].compact(), values, len(block_rows), 0)


def get_subword_function(vectors: Any) -> Callable[[str], FloatArray] | None:
    """Returns a function that computes any word's vector, or None if the model has no character n-grams."""
    return vectors.get_vector if getattr(vectors, "bucket", 0) else None
