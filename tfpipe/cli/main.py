"""The entry point of the tfpipe command."""

import logging
import os
import signal
import sys
from typing import NoReturn

from tfpipe.core.errors import Error, escape_unprintable, quote_text, suggest_name
from tfpipe.core.version import VERSION

_HELP_FLAGS = ("--help", "-h", "-help", "--helpshort", "--helpfull")


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _format_message(record.getMessage())


def _format_message(text: str) -> str:
    """Adds the program name, and escapes the control characters that paths and corpus text may contain."""
    return "tfpipe: " + "\n".join(map(escape_unprintable, text.split("\n")))


def main(arguments: list[str] | None = None) -> NoReturn:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    logger = logging.getLogger("tfpipe")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        _import_commands()
        if (result := _run_command(sys.argv[1:] if arguments is None else arguments)) is not None:
            encoding = sys.stdout.encoding or "utf-8"
            print(result.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except Error as error:
        sys.exit(_format_message(str(error)))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        # File operations raise Error, so standard output failed: a full disk, or `tfpipe tokenize | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would fail again when it flushes.
        sys.exit(141 if isinstance(error, BrokenPipeError) else _format_message(str(error)))
    sys.exit(0)


def run_script(name: str) -> NoReturn:
    """Runs one command with the process's arguments, for the files in scripts/."""
    main([name, *sys.argv[1:]])


def _import_commands() -> None:
    """Imports the commands, exiting on Ctrl-C: libraries convert a KeyboardInterrupt on import to other errors."""
    previous_handler = signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    # NumPy would start a busy thread for each core, and no command multiplies large matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        import tfpipe.cli.help  # noqa: F401
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _run_command(arguments: list[str]) -> str | None:
    """Runs the command that `arguments` name, and returns the text to print."""
    from tfpipe.cli import flags
    from tfpipe.cli.commands import COMMANDS
    from tfpipe.cli.help import format_command_help, format_overview

    if not arguments or arguments[0] in (*_HELP_FLAGS, "help"):
        return format_command_help(arguments[1]) if arguments[1:2] and arguments[1] in COMMANDS else format_overview()
    name, *arguments = arguments
    if name == "--version":
        return f"tfpipe {VERSION}"
    if name not in COMMANDS:
        raise Error(f"There is no command {quote_text(name)}.{suggest_name(name, COMMANDS)} See tfpipe --help.")
    if set(arguments) & set(_HELP_FLAGS):
        return format_command_help(name)
    command = COMMANDS[name]
    example = f"tfpipe {name} {command.example}"
    explicit_flags, positional = flags.parse_arguments(command.options, arguments)
    if command.positional_name is None and positional:
        if positional[0].lower() in ("true", "false"):
            hint = "Write a boolean flag as --NAME or --noNAME"
        else:
            hint = "Repeat a flag for each file, or quote a glob"
        raise Error(f"{name} takes only flags, but got {quote_text(positional[0])}. {hint}. For example: {example}")
    if command.positional_name and len(positional) != 1:
        raise Error(f"{name} takes one {command.positional_name}; quote a glob. For example: {example}")
    return command.run(*positional, **explicit_flags)
