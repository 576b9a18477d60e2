"""The Resume callback, which lets `model.fit` continue after an interruption at any step."""

import json
import os
from typing import Any

import keras
import tensorflow as tf

from tfpipe import io
from tfpipe.core.errors import Error, check_integer
from tfpipe.pipeline.dataset_spec import get_dataset_spec
from tfpipe.training.checkpoint import (
    check_writable,
    make_directory,
    read_checkpoint,
    restore_metrics,
    restore_model,
    write_checkpoint,
)
from tfpipe.training.keras_internals import RunningFit, StepIterator
from tfpipe.training.monitors import find_monitors, get_monitor_states, set_monitor_states
from tfpipe.training.random_state import set_random_state


class Resume(keras.callbacks.Callback):
    """A Keras callback that checkpoints `model.fit`, and resumes from the last checkpoint with the same batches.

    List it after your own callbacks, so that the checkpoint includes their changes.

    Args:
        dataset: The result of `input_fn` or `stream_fn`, with no further transformation. Pass the same object to `fit`.
        directory: The local path or URL of the checkpoint directory. It keeps the last checkpoint, even after the run
            has finished.
        save_freq: "epoch" saves after each epoch. An integer also saves at that interval of steps.

    Raises:
        Error: `save_freq` is neither "epoch" nor a positive integer, or `dataset` is not directly from `input_fn` or
            `stream_fn`. `fit` also raises it if it gets another dataset, or an infinite one without `steps_per_epoch`;
            if `directory` is not writable; or if the checkpoint is corrupt or does not match the data, the input
            options or the model.
    """

    def __init__(self, dataset: tf.data.Dataset, directory: io.PathLike, save_freq: int | str = "epoch") -> None:
        super().__init__()
        if save_freq != "epoch":
            check_integer('save_freq, unless it is "epoch",', save_freq, 1)
        self._dataset, self._dataset_spec = dataset, get_dataset_spec(dataset)
        self._directory = os.fspath(directory) if io.is_url(os.fspath(directory)) else io.to_local_path(directory)
        self._save_interval = None if save_freq == "epoch" else int(save_freq)

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self._fit = RunningFit(self.model)
        if not self._fit.reads_dataset(self._dataset):
            raise Error("Pass the same dataset object to Resume and fit, with no transformation after input_fn.")
        if not self.params["steps"]:
            raise Error("The dataset is infinite, so Resume requires steps_per_epoch in the call to fit.")
        self._steps_per_epoch: int = self.params["steps"]
        run_config: dict[str, Any] = {
            "start_step": self._dataset_spec.start_step,
            "steps_per_epoch": self._steps_per_epoch,
        }
        # Input names are omitted: Keras generates them from a per-process counter, so they can differ between runs.
        run_config["features"] = sorted(self._dataset_spec.config.get("features", {}).values())
        self._config = json.loads(json.dumps(self._dataset_spec.config | run_config))
        self._monitors = find_monitors(self._fit.callbacks)
        self._fit.move_callback(self, after=list(self._monitors.values()))
        self._step, self._is_first_epoch, self._needs_final_checkpoint = 0, True, False
        make_directory(self._directory)
        self._checkpoint = read_checkpoint(self._directory)
        if checkpoint := self._checkpoint:
            self._check_config(checkpoint.config)
            self._fit.build_model(self._dataset)
            restore_model(self._directory, self.model, checkpoint)
            self._step = checkpoint.step
            if checkpoint.final_epoch_count >= self.params["epochs"]:
                self._fit.set_initial_epoch(checkpoint.final_epoch_count)
            else:
                self._fit.set_initial_epoch(checkpoint.step // self._steps_per_epoch)
            if self.params["verbose"]:
                print(f"Resuming from step {checkpoint.step:,}, saved in {io.redact_path(self._directory)}.")
        self._saved_step, self._batches = self._step, None
        self._fit.set_step_source(self._iterate_epoch_steps)

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self._fit.set_initial_epoch(None)
        self._first_step = epoch * self._steps_per_epoch
        self._step = max(self._step, self._first_step)  # It lags if the caller passed initial_epoch to fit.
        if self._is_first_epoch:
            self._is_first_epoch = False
            check_writable(self._directory)
            if self._checkpoint:  # Restored here because fit resets the metrics and the monitors before this call.
                restore_metrics(self.model, self._checkpoint.metric_values)
                set_monitor_states(self._monitors, self._checkpoint.monitor_states)
                set_random_state(self._checkpoint.random_state)
                self._checkpoint = None
        self._monitor_states = get_monitor_states(self._monitors)

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        self._step = self._first_step + min(batch + 1, self._steps_per_epoch)
        is_due = self._save_interval and self._step >= self._saved_step + self._save_interval
        # The last step of an epoch is saved in on_epoch_end, after validation and the other callbacks.
        if (is_due or self._fit.is_stopping) and batch + 1 < self._steps_per_epoch:
            self._save_checkpoint(with_metrics=True)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        # Keras also ends an epoch that was paused midway. The monitors will see that epoch again, complete.
        if self._step == self._first_step + self._steps_per_epoch:
            self._monitor_states = get_monitor_states(self._monitors)
            self._needs_final_checkpoint = self._is_ended_by_early_stopping(epoch)
        if self._step > self._saved_step and not self._needs_final_checkpoint:
            self._save_checkpoint(with_metrics=False)

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        self._fit.set_initial_epoch(None)
        self._batches, self._checkpoint, self._monitor_states = None, None, {}
        if self._needs_final_checkpoint:  # It has no monitor state, so more epochs restart EarlyStopping's count.
            self._save_checkpoint(with_metrics=False, final_epoch_count=self.params["epochs"])

    def _is_ended_by_early_stopping(self, epoch: int) -> bool:
        """Returns whether EarlyStopping stops the run, or restores its best weights after the last epoch.

        Any other use of `stop_training` counts as a pause.
        """
        is_last_epoch = epoch + 1 == self.params["epochs"]
        return any(
            monitor.stopped_epoch or (is_last_epoch and monitor.restore_best_weights)
            for monitor in self._monitors.values()
            if isinstance(monitor, keras.callbacks.EarlyStopping)
        )

    def _save_checkpoint(self, *, with_metrics: bool, final_epoch_count: int = 0) -> None:
        write_checkpoint(
            self._directory,
            self.model,
            self._step,
            self._config,
            self._monitor_states,
            with_metrics=with_metrics,
            final_epoch_count=final_epoch_count,
        )
        self._saved_step = self._step

    def _iterate_epoch_steps(self) -> StepIterator:
        """Yields the first step, last step and batch iterator of each remaining execution in the epoch."""
        completed_steps, stride = self._step - self._first_step, self._fit.steps_per_execution
        # With a remainder, the last execution must reach the end of the iterator to stop at the epoch boundary.
        remainder = (self._steps_per_epoch - completed_steps) % stride
        if self._batches is None or remainder:
            start_step = self._dataset_spec.start_step + self._step
            dataset = self._dataset_spec.make_dataset(start_step=start_step, epochs=None)
            if remainder:
                dataset = dataset.take(self._steps_per_epoch - completed_steps)
            self._batches = self._fit.iterate_batches(dataset)
        for step in range(completed_steps, self._steps_per_epoch, stride):
            yield step, step + stride - 1, self._batches
        if remainder:
            self._batches = None

    def _check_config(self, saved_config: dict[str, Any]) -> None:
        """Raises Error if an option that determines the batches differs from its value in `saved_config`."""
        for name, value in self._config.items():
            if name in saved_config and saved_config[name] != value:
                reason = "different data" if name == "folders" else f"{name}={saved_config[name]}; this run has {value}"
                raise Error(
                    f"{io.redact_path(self._directory)} has a checkpoint saved with {reason}. To resume, use the "
                    "original data and options. To start a new run, use another directory."
                )
