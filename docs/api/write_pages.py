"""Writes a page for each public module from its `__all__`, and for each command from its flags."""

import importlib
import inspect
import re
import sys
from pathlib import Path

from tfpipe.cli import help
from tfpipe.cli.commands import COMMANDS

MODULES = ("tfpipe", "tfpipe.targets", "tfpipe.metrics", "tfpipe.text", "tfpipe.graph")


def format_heading(title: str, underline: str = "=") -> str:
    return f"{title}\n{underline * len(title)}"


def escape_markup(text: str) -> str:
    return re.sub(r"[\\*`|_]", r"\\\g<0>", text)


def render_module_page(name: str) -> list[str]:
    module = importlib.import_module(name)
    blocks = [format_heading(name), f".. automodule:: {name}"]
    values = {member_name: getattr(module, member_name) for member_name in module.__all__}
    for member_name, value in values.items():
        if inspect.isclass(value) and any(base in values.values() for base in value.__mro__[1:]):
            blocks.append(
                f".. autoclass:: {member_name}\n   :show-inheritance:"
            )  # The base class documents the methods.
        elif inspect.isclass(value):
            # Inherited methods are shown only if a tfpipe class defines them.
            external_bases = [base.__name__ for base in value.__mro__ if not base.__module__.startswith("tfpipe")]
            blocks.append(
                f".. autoclass:: {member_name}\n   :members:\n   :inherited-members: {','.join(external_bases)}"
            )
        elif inspect.isfunction(value):
            blocks.append(f".. autofunction:: {member_name}")
    return blocks


def render_command_page(name: str) -> list[str]:
    command = COMMANDS[name]
    blocks = [format_heading(f"tfpipe {name}"), f".. program:: tfpipe {name}", f"{escape_markup(command.description)}."]
    blocks.append(f"::\n\n   {help.format_usage(name)}\n   tfpipe {name} {command.example}")
    for title, fields in help.group_flags(command).items():
        blocks.append(format_heading(title, "-"))
        blocks += [
            f".. option:: --{field.name}\n\n   {escape_markup(help.format_flag_help(field))}" for field in fields
        ]
    return blocks


def format_toctree(caption: str, pages: dict[str, list[str]]) -> str:
    return "\n   ".join([".. toctree::", f":caption: {caption}", ":maxdepth: 1", "", *pages])


def main(output_directory: Path) -> None:
    modules = {name: render_module_page(name) for name in MODULES}
    commands = {name: render_command_page(name) for name in COMMANDS}
    note = "A function with a command's name takes that command's flags, with lists where a flag takes commas."
    index = [
        format_heading("API reference"),
        note,
        format_toctree("Python", modules),
        format_toctree("Commands", commands),
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, blocks in (modules | commands | {"index": index}).items():
        (output_directory / f"{name}.rst").write_text("\n\n".join(blocks) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
