"""Defines absl flags from an options dataclass, and parses a command line with them."""

import dataclasses
import re
from itertools import pairwise
from typing import Any

from absl import flags

from tfpipe.core.errors import Error, suggest_name
from tfpipe.core.options import Options, get_value_type

PASSTHROUGH_OPTION = "beam_args"  # The option that takes the arguments after --.
_DEFINERS = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    tuple: flags.DEFINE_multi_string,
}
_SYNONYMS = {"text": "corpus", "corpus": "text"}


def parse_arguments(options_type: type[Options], arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the values of the flags that `arguments` set, by name, and the positional arguments."""
    flag_values, passthrough = _define_flags(options_type), {}
    if PASSTHROUGH_OPTION in flag_values and "--" in arguments:
        separator_index = arguments.index("--")
        passthrough[PASSTHROUGH_OPTION] = arguments[separator_index + 1 :]
        arguments = arguments[:separator_index]
    try:
        expanded = _expand_flagfiles(flag_values, arguments)
        if PASSTHROUGH_OPTION in flag_values and "--" in expanded:
            separator_index = expanded.index("--")
            passthrough[PASSTHROUGH_OPTION] = expanded[separator_index + 1 :] + passthrough.get(PASSTHROUGH_OPTION, [])
            expanded = expanded[:separator_index]
        positional = flag_values(["tfpipe", *expanded])[1:]
    except flags.UnrecognizedFlagError as error:
        synonym = _SYNONYMS.get(error.flagname, error.flagname)
        raise Error(f"There is no flag --{error.flagname}.{suggest_name(synonym, flag_values, '--')}") from None
    except (flags.Error, UnicodeDecodeError) as error:
        raise Error(re.sub(r"invalid literal for int.*", "it must be an integer.", str(error))) from None
    _check_values_present(flag_values, expanded)
    _check_not_repeated(flag_values, arguments)
    explicit_flags = {name: flag_values[name].value for name in flag_values if flag_values[name].present}
    return explicit_flags | passthrough, positional


def _define_flags(options_type: type[Options]) -> flags.FlagValues:
    flag_values = flags.FlagValues()
    for field in dataclasses.fields(options_type):
        value_type = str if field.metadata["commas"] else get_value_type(field)
        define_flag: Any = _DEFINERS.get(value_type, flags.DEFINE_string)
        define_flag(field.name, None, field.metadata["help"], flag_values=flag_values, module_name="tfpipe")
    return flag_values


def _expand_flagfiles(flag_values: flags.FlagValues, arguments: list[str]) -> list[str]:
    """Replaces each --flagfile in `arguments` with the arguments in that file."""
    command_line, expanded = set(arguments), []
    for line in flag_values.read_flags_from_files(arguments):
        expanded += [line] if line in command_line else _parse_flagfile_line(line)
    return expanded


def _parse_flagfile_line(line: str) -> list[str]:
    """Returns the argument on `line`, if any. absl reads a line verbatim; this also accepts `--name value`."""
    line = line.removeprefix("\ufeff").strip()
    if not line or line.startswith(("#", "//")):
        return []
    line = re.sub(r"^(--\w+)\s+", r"\1=", line)
    if re.fullmatch(r"""--\w+=('[^']*'|"[^"]*")""", line):
        raise Error(
            f"The flagfile has {line}, whose quotes would be part of the value. No shell parses a flagfile, so "
            "remove them."
        )
    return [line]


def _check_values_present(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    """Raises Error if a flag that needs a value is followed by another flag, which absl would take as the value."""
    flag_names = {f"--{name}" for name in flag_values}
    for name, next_argument in pairwise(arguments):
        if name in flag_names and not flag_values[name[2:]].boolean and next_argument.partition("=")[0] in flag_names:
            raise Error(f"{name} has no value: the next argument is the flag {next_argument}.")


def _check_not_repeated(flag_values: flags.FlagValues, command_line: list[str]) -> None:
    """Raises Error if `command_line` gives two different values for a single-valued flag.

    absl silently keeps the last value. That is correct only for overriding a flagfile, so flagfiles are not expanded.
    """
    first_arguments: dict[str, str] = {}
    remaining = iter(command_line)
    for argument in remaining:
        name, equals, _ = argument.lstrip("-").partition("=")
        name = name if name in flag_values else name.removeprefix("no")
        if not argument.startswith("-") or name not in flag_values:
            continue
        if not equals and not flag_values[name].boolean:
            argument += "=" + next(remaining, "")
        if first_arguments.setdefault(name, argument) != argument and not isinstance(
            flag_values[name], flags.MultiFlag
        ):
            raise Error(f"--{name} takes one value, but got both {first_arguments[name]} and {argument}.")
