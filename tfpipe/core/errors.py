"""The public exceptions, and helpers that format their messages."""

import difflib
import importlib
import unicodedata
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Invalid input or an invalid request. The message names the cause and, where there is one, the fix."""


class StorageError(Error):
    """A disk or a remote filesystem failed. The input may be valid, so completed work is kept."""


class DataWarning(UserWarning):
    """A build succeeded, but its result suggests an error in the data or the options."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports the optional dependency `module`, or raises an Error that names `purpose` and the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{purpose} needs {module}. {format_install_hint(module, extra)}") from error


def format_install_hint(module: str, extra: str) -> str:
    return f'Run: pip install {module.replace("_", "-")}, or in a tfpipe checkout: pip install ".[{extra}]"'


def quote_text(text: str | bytes, limit: int = 60) -> str:
    """Returns the repr of `text`, truncated to `limit` characters, for use in a message."""
    if isinstance(text, bytes):
        text = text[: 4 * limit + 4].decode("utf-8", "replace")
    return repr(text[:limit]) + ("..." if len(text) > limit else "")


def escape_unprintable(text: str) -> str:
    """Escapes the characters that a terminal interprets: control characters, line breaks and direction overrides."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1] for char in text
    )


def suggest_name(word: str, candidates: Iterable[str], prefix: str = "") -> str:
    """Returns ' Did you mean X?' if `word` is a typo of one of `candidates` or a prefix of exactly one, else ''."""
    names = {name.casefold(): name for name in candidates}
    word = word.casefold()
    matches = [name for name in difflib.get_close_matches(word, names, n=5, cutoff=0.75) if _is_typo(word, name)]
    completions = [name for name in names if name.startswith(word)]
    if len(completions) == 1 and len(word) > 2:
        matches += completions
    return f" Did you mean {prefix}{names[matches[0]]}?" if matches else ""


def _is_typo(word: str, name: str) -> bool:
    """Compares only the parts that differ, so that `_field` does not make `group_field` similar to `tags_field`."""
    word_parts, name_parts = word.split("_"), name.split("_")
    word_rest = "".join(part for part in word_parts if part not in name_parts)
    name_rest = "".join(part for part in name_parts if part not in word_parts)
    return difflib.SequenceMatcher(None, word_rest, name_rest).ratio() > 0.65


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise Error(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def check_integer(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise Error(f"{name} must be an integer of at least {minimum}; got {value!r}.")
