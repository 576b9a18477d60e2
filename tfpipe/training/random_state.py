"""PyTorch's global random state. On that backend, Keras's dropout uses it unless the layer has a seed."""

import contextlib
import importlib
from typing import Any

import keras

from tfpipe.core.kernels import Array


def get_random_state() -> list[Array]:
    """Returns the state of the CPU generator, then that of each CUDA generator.

    The list is empty on the other backends, which keep their random state in model variables.
    """
    if not (torch := _import_torch_backend()):
        return []
    return [state.numpy() for state in (torch.get_rng_state(), *torch.cuda.get_rng_state_all())]


def set_random_state(states: list[Array]) -> None:
    if states and (torch := _import_torch_backend()):
        cpu_state, *cuda_states = (torch.from_numpy(state) for state in states)
        torch.set_rng_state(cpu_state)
        torch.cuda.set_rng_state_all(cuda_states[: torch.cuda.device_count()])


def preserve_random_state() -> contextlib.AbstractContextManager[None]:
    """Returns a context manager that restores the CPU generator's state on exit."""
    torch = _import_torch_backend()
    return torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext()


def _import_torch_backend() -> Any:
    """Returns the torch module if it is the Keras backend, and otherwise None."""
    return importlib.import_module("torch") if keras.backend.backend() == "torch" else None
