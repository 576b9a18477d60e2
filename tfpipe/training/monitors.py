"""The state of the Keras callbacks that monitor a metric, which a resumed run needs to make the same decisions."""

from collections import Counter
from typing import Any

import keras

MonitorStates = dict[str, dict[str, Any]]  # Attribute values, by the keys of `find_monitors`.

_MONITOR_TYPES = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau)
_ATTRIBUTES = ("best", "best_epoch", "best_weights", "cooldown_counter", "wait")


def find_monitors(callbacks: list[keras.callbacks.Callback]) -> dict[str, keras.callbacks.Callback]:
    """Returns the callbacks that monitor a metric, by keys such as "EarlyStopping val_loss 1".

    The keys stay the same when the next run adds or removes other callbacks.
    """
    monitors, occurrences = {}, Counter[str]()
    for callback in callbacks:
        if isinstance(callback, _MONITOR_TYPES):
            name = f"{type(callback).__name__} {callback.monitor}"
            occurrences[name] += 1
            monitors[f"{name} {occurrences[name]}"] = callback
    return monitors


def get_monitor_states(monitors: dict[str, keras.callbacks.Callback]) -> MonitorStates:
    return {
        key: {name: value for name in _ATTRIBUTES if (value := getattr(monitor, name, None)) is not None}
        for key, monitor in monitors.items()
    }


def set_monitor_states(monitors: dict[str, keras.callbacks.Callback], states: MonitorStates) -> None:
    for key, monitor in monitors.items():
        for name, value in states.get(key, {}).items():
            setattr(monitor, name, value)
