"""Formats the output of --help."""

import dataclasses
import textwrap
from typing import Any

from tfpipe.cli.commands import COMMANDS, Command
from tfpipe.cli.flags import PASSTHROUGH_OPTION
from tfpipe.core.options import REQUIRED


def format_overview() -> str:
    return "\n".join(
        [
            "usage: tfpipe COMMAND [flags]",
            "",
            *(f"  {name:<15}{command.description}" for name, command in COMMANDS.items()),
            "",
            f"example: tfpipe build {COMMANDS['build'].example}",
            "See a command's flags with: tfpipe COMMAND --help",
        ]
    )


def format_usage(name: str) -> str:
    command = COMMANDS[name]
    flags = "[flags] [--flagfile=FILE]" if group_flags(command) else None
    return " ".join(filter(None, ["tfpipe", name, command.positional_name, flags]))


def format_command_help(name: str) -> str:
    command = COMMANDS[name]
    lines = [f"usage: {format_usage(name)}", f"{command.description}.", "", f"example: tfpipe {name} {command.example}"]
    for title, fields in group_flags(command).items():
        lines += ["", f"{title}:", *map(_format_flag_entry, fields)]
    return "\n".join(lines)


def group_flags(command: Command) -> dict[str, list[dataclasses.Field[Any]]]:
    """Returns the command's options by title: that of `flag_groups`, or else of the class that declares them."""
    remaining = {field.name: field for field in dataclasses.fields(command.options) if field.name != PASSTHROUGH_OPTION}
    groups = {
        title: [remaining.pop(name) for name in names.split() if name in remaining]
        for title, names in command.flag_groups.items()
    }
    for base in command.options.__mro__:
        if title := getattr(base, "help_group", None):
            groups.setdefault(title, []).extend(remaining.pop(x) for x in base.__annotations__ if x in remaining)
    groups["More flags" if groups else "Flags"] = list(remaining.values())
    return {title: fields for title, fields in groups.items() if fields}


def format_flag_help(field: dataclasses.Field[Any]) -> str:
    """Returns the help text of an option, followed by its choices and its default."""
    text, default = field.metadata["help"], field.default
    if field.metadata["choices"]:
        text += f" One of: {', '.join(field.metadata['choices'])}."
    if default is REQUIRED:
        text += " Required."
    elif default is True:
        text += f" On unless --no{field.name}."
    elif default or (default == 0 and default is not False):
        text += f" Default: {' '.join(default) if isinstance(default, tuple) else default}."
    return str(text)


def _format_flag_entry(field: dataclasses.Field[Any]) -> str:
    prefix = f"  --{field.name:<22}"
    return textwrap.fill(format_flag_help(field), 110, initial_indent=prefix, subsequent_indent=" " * 26)
