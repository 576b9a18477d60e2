"""Type aliases for TensorFlow, which ships no annotations."""

from typing import Any

Tensor = Any
Dataset = Any
