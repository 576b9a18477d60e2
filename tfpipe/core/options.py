"""Options as self-validating dataclass fields. The command-line flags are generated from the same fields."""

import dataclasses
import functools
import os
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from tfpipe.core.errors import Error, check_choice, check_integer, suggest_name

REQUIRED: Any = dataclasses.MISSING
_DICT_EXAMPLES = {"splits": '{"train": 0.9, "test": 0.1}', "train_options": '{"window": 10}'}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TableArgument:
    """An in-memory table passed instead of a path. The wrapper prevents comparing, printing or iterating it."""

    value: Any


class Converted[Argument, Value]:
    """The annotation of an option that accepts an `Argument` and stores it as a `Value`.

    Type checkers treat it as a descriptor, and so give the constructor's parameter and the attribute those two types.
    """

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Value: ...
        def __set__(self, instance: object, value: Argument) -> None: ...


class _DataFrame(Protocol):
    @property
    def columns(self) -> object: ...


class _HuggingFaceDataset(Protocol):
    @property
    def column_names(self) -> object: ...


PathLike = str | os.PathLike[str]
# A path, a glob or a URL; a table of pandas, Polars, Arrow or Hugging Face; a dict of columns; or a list of dicts.
type TextSource = PathLike | _DataFrame | _HuggingFaceDataset | Mapping[str, object] | Sequence[Mapping[str, object]]

PathOption = Converted[PathLike, str]
OptionalPathOption = Converted[PathLike | None, str | None]
PathsOption = Converted[PathLike | Iterable[PathLike] | None, tuple[str, ...]]
SourcesOption = Converted[TextSource | Iterable[TextSource] | None, tuple[str, ...]]
StringsOption = Converted[str | Iterable[str] | None, tuple[str, ...]]
LabelsOption = Converted[str | float | Iterable[str | float] | None, tuple[str, ...]]


def option(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    minimum: int = 0,
    commas: bool = False,
    path: bool = False,
    tables: bool = False,
) -> Any:
    """Returns a dataclass field that declares an option.

    Args:
        default: The default value, or `REQUIRED`.
        help: The description of the flag and of the keyword parameter.
        choices: The valid values of a str option, in lowercase.
        minimum: The smallest valid value of an int option.
        commas: If True, a tuple option is one comma-separated flag instead of a repeated flag, and a str option also
            accepts a list, which it stores joined with commas.
        path: If True, the value is an input path.
        tables: If True, an item may be an in-memory table, which is stored as a `TableArgument`.
    """
    metadata = {"help": help, "choices": choices, "minimum": minimum, "commas": commas, "path": path, "tables": tables}
    return dataclasses.field(default=default, metadata=metadata)


def get_value_type(field: dataclasses.Field[Any]) -> Any:
    """Returns the stored type, ignoring None: bool, int, float, str, Any, or tuple for a repeatable option."""
    annotation = typing.get_args(field.type)[1] if typing.get_origin(field.type) is Converted else field.type
    return tuple if typing.get_origin(annotation) is tuple else (typing.get_args(annotation) or (annotation,))[0]


def get_argument_type(field: dataclasses.Field[Any]) -> Any:
    """Returns the type that a caller may pass for the option."""
    return typing.get_args(field.type)[0] if typing.get_origin(field.type) is Converted else field.type


@typing.dataclass_transform(kw_only_default=True)
def options_class[Class](cls: type[Class]) -> type[Class]:
    """Makes a frozen, keyword-only dataclass.

    Type checkers are not told that it is frozen: mypy would then give an inherited `Converted` attribute the type of
    its argument. No methods are generated, since that would take several milliseconds for each class at import.
    """
    return dataclasses.dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)(cls)


@options_class
class Options:
    """The base class of all options, which converts and validates each field on construction."""

    help_group: ClassVar[str]  # The title under which --help lists the options that a subclass declares.
    _explicit_names: ClassVar[frozenset[str]] = frozenset()  # The options that were passed, even with default values.

    def __init__(self, **values: Any) -> None:
        self._reject_unknown_names(values)
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _convert_value(field, values.get(field.name, field.default)))
        self.validate()

    @classmethod
    def _reject_unknown_names(cls, values: Mapping[str, Any]) -> None:
        if unknown_names := values.keys() - cls.get_defaults().keys():
            name = min(unknown_names)
            raise Error(f"There is no option {name}.{suggest_name(name, cls.get_defaults())}")

    def validate(self) -> None:
        """Raises an Error if the combination of values is invalid."""

    @classmethod
    @functools.cache
    def get_defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in dataclasses.fields(cls)}

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.get_defaults()}

    def get_non_default(self, *names: str) -> list[str]:
        """Returns those of `names` whose values differ from their defaults."""
        defaults = self.get_defaults()
        return [name for name in names if not _equals_default(getattr(self, name), defaults[name])]

    def has_any(self, *names: str) -> bool:
        """Returns whether any of these options, which a subclass may declare, has a value that is not empty."""
        return any(getattr(self, name) for name in names)

    def get_explicit(self, *names: str) -> list[str]:
        """Returns those of `names` that the caller passed or whose values differ from their defaults."""
        return [name for name in names if name in self._explicit_names or self.get_non_default(name)]

    def reject_unless(self, condition: object, reason: str, *names: str) -> None:
        """Raises '--name reason.' if `condition` is false and one of `names` is set but would have no effect."""
        if not condition and (non_default := self.get_non_default(*names)):
            raise Error(f"--{non_default[0]} {reason}.")

    def reject_explicit_if(self, condition: object, reason: str, *names: str) -> None:
        """Raises '--name reason.' if `condition` is true and one of `names` was passed, even with its default value.

        Use it where another setting overrides these options, so that their defaults do not apply either.
        """
        if condition and (explicit := self.get_explicit(*names)):
            raise Error(f"--{explicit[0]} {reason}.")

    @classmethod
    def from_keywords(cls, **values: Any) -> Self:
        """Constructs the options from a user's arguments, checks for required ones, and records which were passed."""
        cls._reject_unknown_names(values)  # First, since a required option may be misspelled.
        for field in dataclasses.fields(cls):
            if field.default is REQUIRED and _is_absent(values.get(field.name)):
                raise Error(f"--{field.name} is required. {field.metadata['help']}")
        return cls._create(values, frozenset(name for name, value in values.items() if value is not None))

    def with_values(self, **changes: Any) -> Self:
        """Returns a validated copy with `changes`. Unlike `dataclasses.replace`, it preserves the explicit names."""
        return self._create(self.to_dict() | changes, self._explicit_names)

    @classmethod
    def _create(cls, values: dict[str, Any], explicit_names: frozenset[str]) -> Self:
        options = cls.__new__(cls)
        object.__setattr__(options, "_explicit_names", explicit_names)  # Not a field, but `validate` reads it.
        cls.__init__(options, **values)
        return options


def _is_absent(value: Any) -> bool:
    """Returns whether `value` is None, or an empty str, tuple or list."""
    return value is None or (isinstance(value, str | tuple | list) and not value)


def _equals_default(value: Any, default: Any) -> bool:
    return value is None if default is None else value == default


def _convert_value(field: dataclasses.Field[Any], value: Any) -> Any:
    """Validates `value` and returns it converted to the stored type of `field`."""
    value_type, name = get_value_type(field), field.name
    if value is None and field.default in (None, ()):
        return field.default
    if field.metadata["commas"] and value_type is str:
        return value if isinstance(value, str) else _join_names(name, value)
    if field.metadata["commas"]:
        items = value.split(",") if isinstance(value, str) else value if hasattr(value, "__iter__") else [value]
        return tuple(str(item).strip() for item in items)
    if field.metadata["tables"]:
        is_multiple = hasattr(value, "__iter__") and not (isinstance(value, str) or _is_table(value))
        return tuple(_to_table_or_text(name, item) for item in (value if is_multiple else [value]))
    if value_type is tuple:
        is_single = isinstance(value, str | os.PathLike) or not hasattr(value, "__iter__")
        return tuple(_to_text(name, item) for item in ([value] if is_single else value))
    if value_type is str:
        value = _to_text(name, value)
        if field.metadata["choices"]:
            value = value.lower()
            check_choice(name, value, field.metadata["choices"])
    elif value_type is int:
        check_integer(name, value, field.metadata["minimum"])
        value = int(value)
    elif value_type is bool:
        check_choice(name, value, (True, False))
    elif value_type is float and not isinstance(value, int | float):
        raise Error(f"{name} must be a number; got {value!r}.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _join_names(name: str, value: Any) -> str:
    """Joins the list `value` of the option `name` with commas. Raises an Error if it is a set or an item has one."""
    is_ordered = hasattr(value, "__iter__") and not isinstance(value, set | frozenset)
    names = list(map(str, value)) if is_ordered else None
    if names is None or any("," in item for item in names):
        raise Error(f"{name} must be a list of names without commas; got {value!r}.")
    return ",".join(names)


def is_array(value: Any) -> bool:
    """Returns whether `value` is one column: a Series, a NumPy or Arrow array, or a Hugging Face Dataset column."""
    if isinstance(value, str) or hasattr(type(value), "columns"):
        return False
    return hasattr(type(value), "__array__") or hasattr(value, "column_name")


def _is_table(value: Any) -> bool:
    """Returns whether `value` is a dict, a list of dicts, an array or a pandas, Polars, Arrow or Hugging Face table."""
    if is_array(value):
        return True
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    return isinstance(value, Mapping) or hasattr(type(value), "columns") or hasattr(type(value), "column_names")


def _to_table_or_text(name: str, value: Any) -> TableArgument | str:
    if isinstance(value, TableArgument):
        return value
    return TableArgument(value) if _is_table(value) else _to_text(name, value)


def _to_text(name: str, value: Any) -> str:
    """Converts the str, path or dict `value` of the option `name` to its command-line form."""
    if isinstance(value, Mapping):  # splits={"train": 0.9, "test": 0.1}
        return ",".join(f"{key}={item}" for key, item in value.items())
    if not isinstance(value, str | os.PathLike):
        expected = f"a dict such as {_DICT_EXAMPLES[name]}" if name in _DICT_EXAMPLES else "text or a path"
        raise Error(f"{name} must be {expected}; got {value!r}.")
    return str(os.fspath(value))
