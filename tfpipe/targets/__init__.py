"""Training objectives. Each name that `target=` accepts is short for an instance of one of these classes."""

from tfpipe.core.errors import Error, check_choice
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import RESPONSE_SPANS, TARGET
from tfpipe.targets.base import Target
from tfpipe.targets.completion import Completion
from tfpipe.targets.contrastive import Contrastive
from tfpipe.targets.keywords import Keywords
from tfpipe.targets.label import Label
from tfpipe.targets.masked import Masked
from tfpipe.targets.next_token import Next
from tfpipe.targets.preference import Preference
from tfpipe.targets.span import Span
from tfpipe.targets.tags import Tags
from tfpipe.targets.text import Text
from tfpipe.targets.value import Value

__all__ = [
    "Completion",
    "Contrastive",
    "Keywords",
    "Label",
    "Masked",
    "Next",
    "Preference",
    "Span",
    "Tags",
    "Target",
    "Text",
    "Value",
]

TARGET_CLASSES = {
    cls.name: cls
    for cls in (Next, Label, Tags, Span, Value, Keywords, Text, Completion, Masked, Preference, Contrastive, Target)
}


def is_custom_target(target: Target) -> bool:
    """Returns whether `target` is an instance of a user's subclass."""
    return type(target) not in TARGET_CLASSES.values()


def make_target(target: Target | str | None) -> Target:
    """Returns `target` if it is an instance, or else the target of that name with its default options."""
    if isinstance(target, Target):
        return target
    check_choice("target", target, TARGET_CLASSES)
    return TARGET_CLASSES[target]()


def resolve_target(argument: Target | str | None, dataset: StoredDataset) -> Target:
    """Returns the target that `target=argument` means for `dataset`. No later step changes its class."""
    target = make_target(argument)
    has_responses = TARGET in dataset.schema or RESPONSE_SPANS in dataset.schema
    if not (isinstance(target, Next) and has_responses):
        return target
    if is_custom_target(target):
        raise Error(
            f"{type(target).__name__} is a subclass of Next, which reads one text, but {dataset.name} has target "
            "texts or chats. Subclass Completion instead, with learn_prompt=True."
        )
    return Completion(learn_prompt=True)
