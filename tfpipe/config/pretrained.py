"""The type of the option `pretrained`. transformers and keras-hub are optional, so protocols describe their classes."""

from typing import Any, Protocol

from tfpipe.core.options import Converted, PathLike


class TransformersTokenizer(Protocol):
    @property
    def save_pretrained(self) -> object: ...


class KerasHubTokenizer(Protocol):
    @property
    def save_to_preset(self) -> object: ...


PretrainedOption = Converted[PathLike | TransformersTokenizer | KerasHubTokenizer | None, Any]
