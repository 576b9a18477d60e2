"""Provides `tf`, which imports TensorFlow on first use, so that `tfpipe report` can ask a target for its row layout.

That import would take five times as long as a report. Modules of this package therefore use `tf` only inside functions.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["tf"]


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        import tensorflow

        return getattr(tensorflow, name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()
