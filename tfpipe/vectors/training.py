"""Trains word vectors with gensim."""

import math
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import FloatArray
from tfpipe.core.ragged import Ragged
from tfpipe.io.errors import translate_write_errors
from tfpipe.vectors.corpus_file import write_corpus_file
from tfpipe.vectors.gensim_models import import_gensim_models
from tfpipe.vectors.train_options import TrainOptions

_TRAINING_TOKENS = 20_000_000  # Over all epochs. docs/vectors.md has the measurements.
_MIN_EPOCHS, _MAX_EPOCHS = 5, 200


def compute_default_epochs(token_count: int) -> int:
    """Returns more epochs for a smaller corpus, whose vectors are nearly parallel after gensim's default of 5."""
    return min(max(math.ceil(_TRAINING_TOKENS / token_count), _MIN_EPOCHS), _MAX_EPOCHS)


@dataclass(frozen=True, kw_only=True)
class VectorTrainer:
    method: str
    train_options: TrainOptions
    dim: int
    epochs: int
    seed: int
    thread_count: int  # The result is deterministic only with one thread.
    temp_directory: str | None  # A local directory for the corpus file, or None for the system's.

    def train_vectors(self, blocks: Iterable[Ragged], counts: dict[str, int]) -> FloatArray:
        """Returns a vector for each word of `counts`. The rows of `blocks` are documents of indices into `counts`."""
        with (
            translate_write_errors(self.temp_directory or tempfile.gettempdir()),
            tempfile.TemporaryDirectory(prefix="tfpipe-vectors-", dir=self.temp_directory) as directory,
        ):
            path = os.path.join(directory, "corpus.txt")
            with open(path, "wb") as stream:
                corpus = write_corpus_file(stream, blocks, len(counts), self.thread_count)
            if not corpus.token_count or len(counts) < 2:
                raise Error(
                    "--train_vectors has no context to train on: no document of train has two different tokens that "
                    "are in the vocabulary. Lower --min_count or, for text without spaces, pass another --tokenizer."
                )
            model = self._create_model(counts)
            # fastText has derived its n-grams from the words by now, so the file's keys can replace them.
            rows = [model.wv.key_to_index[word] for word in counts]
            model.wv.key_to_index = dict(zip(corpus.keys, rows, strict=True))
            model.train(corpus_file=os.fsencode(path), total_words=corpus.total_words, epochs=self.epochs)
        vectors: FloatArray = model.wv.vectors[rows]
        if not np.isfinite(vectors).all():
            raise Error("The vectors diverged to NaN or infinity in training. Lower alpha in --train_options.")
        return vectors

    def _create_model(self, counts: dict[str, int]) -> Any:
        models = import_gensim_models("--train_vectors")
        settings = {"vector_size": self.dim, "min_count": 1, "seed": self.seed % 2**32, "workers": self.thread_count}
        if self.method == "fasttext":
            # gensim's default of two million buckets takes 800 MB even for a tiny vocabulary.
            model = models.FastText(**settings, **{"bucket": min(40 * len(counts), 2_000_000)} | self.train_options)
        else:
            model = models.Word2Vec(**settings, sg=self.method == "skipgram", **self.train_options)
        model.build_vocab_from_freq(counts)
        return model
