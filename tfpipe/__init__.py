"""Text, keywords and word vectors to sharded TFRecords to model.fit.

Each name is imported when it is first used. So importing tfpipe is quick, defines no absl flag, and leaves TensorFlow
alone until something needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfpipe.core.errors import DataWarning as DataWarning
from tfpipe.core.errors import Error as Error
from tfpipe.core.errors import StorageError as StorageError
from tfpipe.core.version import VERSION

if TYPE_CHECKING:
    from tfpipe import targets as targets
    from tfpipe import text as text
    from tfpipe.builder.build import build as build
    from tfpipe.builder.build import build_embeddings as build_embeddings
    from tfpipe.commands.piece_probs import piece_probs as piece_probs
    from tfpipe.commands.train_unigram import train_unigram as train_unigram
    from tfpipe.data import DataFolder as DataFolder
    from tfpipe.data import load as load
    from tfpipe.pipeline.batches import input_fn as input_fn
    from tfpipe.pipeline.streams import stream_fn as stream_fn
    from tfpipe.targets.domain import domain_weights as domain_weights
    from tfpipe.training.resume import Resume as Resume
    from tfpipe.vectors.reader import read_vectors as read_vectors

__version__ = VERSION
_SUBMODULES = ("metrics", "targets", "text")
_DEFINED_IN = {
    "DataFolder": "data",
    "Resume": "training.resume",
    "build": "builder.build",
    "build_embeddings": "builder.build",
    "domain_weights": "targets.domain",
    "input_fn": "pipeline.batches",
    "load": "data",
    "piece_probs": "commands.piece_probs",
    "read_vectors": "vectors.reader",
    "stream_fn": "pipeline.streams",
    "train_unigram": "commands.train_unigram",
}
__all__ = ["DataWarning", "Error", "StorageError", "__version__", *_SUBMODULES, *_DEFINED_IN]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tfpipe.{name}")
    if name in _DEFINED_IN:
        return getattr(importlib.import_module(f"tfpipe.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"module 'tfpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
