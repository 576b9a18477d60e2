"""Every private Keras interface that Resume uses. pyproject.toml bounds Keras to the versions that CI tests it on."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras

from tfpipe.core.errors import Error
from tfpipe.core.tensors import Dataset
from tfpipe.training.random_state import preserve_random_state

StepIterator = Iterator[tuple[int, int, Any]]  # The first and last step of each execution, and the batch iterator.


def get_nested_layers(model: keras.Model) -> list[keras.Layer]:
    return list(model._flatten_layers())


class RunningFit:
    """Access to the local variables of the `model.fit` call on the stack.

    Keras gives a callback no public control over the input data.
    """

    def __init__(self, model: keras.Model) -> None:
        frame = inspect.currentframe()
        while frame and not (frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals):
            frame = frame.f_back
        if frame is None or not hasattr(frame.f_locals["epoch_iterator"], "_enumerate_iterator"):
            raise Error(
                f"Resume must run inside model.fit of Keras 3.15 or 3.16, and found no such call (this is Keras "
                f"{keras.__version__}). In a custom training loop, save the step and pass it as input_fn's start_step."
            )
        self._model, self._input = model, frame.f_locals["x"]
        self._epoch_iterator, self._callback_list = frame.f_locals["epoch_iterator"], frame.f_locals["callbacks"]
        self.steps_per_execution: int = self._epoch_iterator.steps_per_execution

    @property
    def callbacks(self) -> list[keras.callbacks.Callback]:
        return list(self._callback_list.callbacks)

    @property
    def is_stopping(self) -> bool:
        """The value of `model.stop_training`. On JAX, `Callback.model` would synchronize every variable."""
        return bool(self._model.stop_training)

    def move_callback(self, callback: keras.callbacks.Callback, *, after: list[keras.callbacks.Callback]) -> None:
        """Moves `callback` behind every callback in `after`, starting with the next event."""
        callbacks = self.callbacks
        last_index = max(map(callbacks.index, [callback, *after]))
        callbacks.remove(callback)
        callbacks.insert(last_index, callback)
        self._callback_list.callbacks = callbacks

    def reads_dataset(self, dataset: Dataset) -> bool:
        """Returns whether `dataset` is the object that was passed to `fit`."""
        source = self._input
        if hasattr(self._model, "preprocess_samples") and getattr(self._model, "preprocessor", True) is None:
            source = source._inputs()[0]._inputs()[0]  # Skips the identity map and the prefetch that keras-hub adds.
        return source is dataset

    def build_model(self, dataset: Dataset) -> None:
        """Builds the model, the optimizer and the metrics, which TensorFlow would defer until the first step."""
        with self._model.distribute_strategy.scope() if _is_tensorflow() else contextlib.nullcontext():
            self._model._symbolic_build(data_batch=next(iter(dataset)))

    def set_initial_epoch(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`, as BackupAndRestore does. Reset it to None, or it also applies to the next fit."""
        self._model._initial_epoch = epoch

    def set_step_source(self, iterate_epoch: Callable[[], StepIterator]) -> None:
        """Makes `fit` call `iterate_epoch` for the steps and batches of each epoch."""
        self._epoch_iterator._enumerate_iterator = iterate_epoch
        # Otherwise, on PyTorch, an epoch's short last execution would warn that the input ran out of data.
        self._epoch_iterator.steps_per_epoch = None

    def iterate_batches(self, dataset: Dataset) -> Any:
        """Returns the backend's batch iterator: on its devices and, on JAX, stacked by `steps_per_execution`."""
        options = {"distribute_strategy": self._model.distribute_strategy} if _is_tensorflow() else {}
        iterator = type(self._epoch_iterator)(x=dataset, steps_per_execution=self.steps_per_execution, **options)
        with preserve_random_state():  # A DataLoader draws a seed, which would shift the dropout of a resumed run.
            return iter(iterator._get_iterator())


def _is_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")
