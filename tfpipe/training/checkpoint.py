"""Reads and writes the checkpoint directory of a resumable run.

step-1200.weights.h5    The weights and the optimizer state, in Keras's format
resume.npz              The step, the input configuration, and the state that Keras's file omits

resume.npz is replaced last and atomically, so an interrupted save leaves the previous checkpoint intact.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import keras
import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array
from tfpipe.io.errors import translate_write_errors
from tfpipe.io.writing import sync_paths
from tfpipe.training.keras_internals import get_nested_layers
from tfpipe.training.monitors import MonitorStates
from tfpipe.training.random_state import get_random_state

_STATE_FILE = "resume.npz"
_COPY_BUFFER_BYTES = 32 << 20
_CHECKPOINT_FILE_PATTERN = re.compile(r"step-\d+(-final)?\.weights\.h5|resume\.npz\.\w+\.partial")


@dataclass(frozen=True)
class TrainingCheckpoint:
    """The contents of resume.npz."""

    step: int
    config: dict[str, Any]  # The options that determine the batches.
    extra_values: list[Array]  # The values of `_get_extra_variables`.
    metric_values: list[Array]  # The metric variables of a partial epoch; empty after a complete one.
    final_epoch_count: int  # The `epochs` of the fit that EarlyStopping ended with these weights, or else 0.
    monitor_states: MonitorStates
    random_state: list[Array]


def make_directory(directory: str) -> None:
    """Creates a local `directory` and its parents. Does nothing for a URL."""
    try:
        if not io.is_url(directory):
            os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise Error(f"Resume cannot create the directory {io.redact_path(directory)}: {error.strerror}.") from None


def check_writable(directory: str) -> None:
    """Raises the StorageError that the first checkpoint would, before any training time is spent."""
    path = io.join_path(directory, f"{_STATE_FILE}.probe.partial")
    io.write_bytes(path, b"")
    io.remove_path(path)


def write_checkpoint(
    directory: str,
    model: keras.Model,
    step: int,
    config: dict[str, Any],
    monitor_states: MonitorStates,
    *,
    with_metrics: bool,
    final_epoch_count: int,
) -> None:
    """Writes a checkpoint of `model` at `step`, then deletes the files of earlier checkpoints.

    resume.npz has the JSON metadata, then these arrays in order: the random generator states, the best weights of each
    EarlyStopping, the extra variables and, if `with_metrics` is True, the metric variables.
    """
    weights_name = _get_weights_file_name(step, final_epoch_count)
    _write_weights(model, io.join_path(directory, weights_name))
    extras = _get_extra_variables(model)
    metrics = model.metrics_variables if with_metrics else []
    monitors, best_weights = _serialize_monitor_states(monitor_states)
    random_state = get_random_state()
    metadata = {"step": step, "identity": config, "others": len(extras), "ends": final_epoch_count}
    metadata |= {"monitors": monitors, "generator_count": len(random_state)}
    arrays = [*random_state, *best_weights, *(variable.numpy() for variable in extras + metrics)]
    with io.open_output(io.join_path(directory, _STATE_FILE)) as stream:
        np.savez(stream, np.array(json.dumps(metadata, default=float)), *map(_widen_bfloat16, arrays))
    sync_paths([io.join_path(directory, _STATE_FILE), directory])
    for name in io.list_directory(directory):
        if name != weights_name and _CHECKPOINT_FILE_PATTERN.fullmatch(name):
            io.remove_path(io.join_path(directory, name))


def read_checkpoint(directory: str) -> TrainingCheckpoint | None:
    """Returns the checkpoint in `directory`, or None if there is none."""
    path = io.join_path(directory, _STATE_FILE)
    if not io.exists(path):
        return None
    try:
        metadata_json, *values = np.load(BytesIO(io.read_bytes(path))).values()
        metadata = json.loads(str(metadata_json))
        # A checkpoint written by 0.3.0 has neither key.
        monitor_states, generator_count = metadata.get("monitors", {}), metadata.get("generator_count", 0)
        random_state, values = values[:generator_count], values[generator_count:]
        for state in monitor_states.values():
            if weight_count := state.pop("best_weight_count"):
                state["best_weights"], values = values[:weight_count], values[weight_count:]
        extras, metrics = values[: metadata["others"]], values[metadata["others"] :]
        return TrainingCheckpoint(
            metadata["step"], metadata["identity"], extras, metrics, metadata["ends"], monitor_states, random_state
        )
    except ValueError, KeyError, EOFError, zipfile.BadZipFile:
        raise Error(f"{io.redact_path(path)} is corrupt. To start a new run, use another directory.") from None


def restore_model(directory: str, model: keras.Model, checkpoint: TrainingCheckpoint) -> None:
    """Loads the weights, the optimizer state and the extra variables of `checkpoint` into `model`."""
    path = io.join_path(directory, _get_weights_file_name(checkpoint.step, checkpoint.final_epoch_count))
    try:
        with _open_local_copy(path) as local_path:
            model.load_weights(local_path)
        for variable, value in zip(_get_extra_variables(model), checkpoint.extra_values, strict=True):
            variable.assign(value)
    except (ValueError, OSError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(
            f"{io.redact_path(path)} cannot be loaded into this model and optimizer ({reason}). If either has changed, "
            "use another directory."
        ) from error


def restore_metrics(model: keras.Model, values: list[Array]) -> None:
    """Restores the metrics of a partial epoch, unless the model was compiled with other metrics."""
    variables = model.metrics_variables
    if len(values) != len(variables):  # In 0.3.0, Perplexity did not have this variable.
        variables = [variable for variable in variables if variable.name != "detected_score_type"]
    if [value.shape for value in values] == [variable.shape for variable in variables]:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _serialize_monitor_states(states: MonitorStates) -> tuple[dict[str, Any], list[Array]]:
    """Separates the scalars, which are stored as JSON, from the arrays of each EarlyStopping's `best_weights`."""
    scalars, arrays = {}, []
    for key, state in states.items():
        scalars[key] = dict(state)
        best_weights = scalars[key].pop("best_weights", [])
        scalars[key]["best_weight_count"] = len(best_weights)
        arrays += best_weights
    return scalars, arrays


def _write_weights(model: keras.Model, path: str) -> None:
    if not io.is_url(path):
        with translate_write_errors(path):
            model.save_weights(path)
        sync_paths([path])
        return
    with _make_temporary_path() as local_path:
        with translate_write_errors(local_path):
            model.save_weights(local_path)
        _copy_file(local_path, path)


@contextlib.contextmanager
def _open_local_copy(path: str) -> Iterator[str]:
    """Yields `path` if it is local, and otherwise the path of a temporary copy."""
    if not io.is_url(path):
        yield path
        return
    with _make_temporary_path() as local_path:
        _copy_file(path, local_path)
        yield local_path


@contextlib.contextmanager
def _make_temporary_path() -> Iterator[str]:
    """Yields a temporary local path for a weights file.

    Keras opens URLs only through TensorFlow's filesystems, which lack S3 and ignore fsspec's configuration.
    """
    with tempfile.TemporaryDirectory(prefix="tfpipe-") as directory:
        yield os.path.join(directory, "model.weights.h5")


def _copy_file(source: str, destination: str) -> None:
    with io.open_input(source) as reader, io.open_output(destination) as writer:
        shutil.copyfileobj(reader, writer, _COPY_BUFFER_BYTES)


def _get_weights_file_name(step: int, final_epoch_count: int) -> str:
    return f"step-{step}{'-final' if final_epoch_count else ''}.weights.h5"


def _get_extra_variables(model: keras.Model) -> list[keras.Variable]:
    """Returns the variables that `save_weights` does not preserve.

    Keras omits dropout seeds and the state of a stateful layer, and saves LoRA weights merged into their kernel.
    """
    weight_ids = set(map(id, model.weights))
    variables = [variable for variable in model.variables if id(variable) not in weight_ids]
    for layer in get_nested_layers(model):
        if isinstance(layer, keras.layers.RNN) and layer.stateful:
            variables += keras.tree.flatten(layer.states)
        elif getattr(layer, "lora_enabled", False):
            variables += layer.weights
    return variables


def _widen_bfloat16(array: Array) -> Array:
    """Converts bfloat16, which .npz files cannot store, to float32."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
