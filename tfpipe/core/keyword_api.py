"""Makes a public function from a class of options, so that flags and keyword parameters have one source."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, cast

from tfpipe.core.errors import Error
from tfpipe.core.options import REQUIRED, Options, get_argument_type, get_value_type

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# A user's quoted text and a whole command line match first, so that they are not rewritten.
_FLAG = re.compile(
    rf"(?<![\w/\\.-])(?:{_QUOTED}|tfpipe \w+(?: --\S+)+"
    rf"|--(?P<name>\w+)(?![\w/\\-]|\.\w)(?:=(?P<value>{_QUOTED}|[^\s)]*[^\s).,;:]|))?)"
)
_PYTHON_VALUE = re.compile(r"""['"\[{(].*|None|True|False|[A-Z_]*""", re.DOTALL)  # Or a placeholder such as FILE.


def accept_keywords[**Parameters, Parsed: Options, Result](
    options_type: Callable[Parameters, Parsed],
) -> Callable[[Callable[[Parsed], Result]], Callable[Parameters, Result]]:
    """Returns a decorator that turns a function of `options_type` into a function of its fields as keywords.

    The new function has their signature, lists them in its docstring, and names keywords in its errors. The command
    line calls `__wrapped__`, whose errors name flags.
    """
    parser = cast(type[Parsed], options_type)
    fields = sorted(dataclasses.fields(parser), key=lambda field: field.default is not REQUIRED)

    def decorate(function: Callable[[Parsed], Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def call(**keywords: Any) -> Result:
            try:
                return function(parser.from_keywords(**keywords))
            except Error as error:
                error.args = (replace_flags(str(error), parser),)
                raise

        signature = inspect.signature(function).replace(parameters=list(map(_make_parameter, fields)))
        call.__signature__ = signature  # type: ignore[attr-defined]
        summary, separator, rest = inspect.cleandoc(function.__doc__ or "").partition("\nReturns:")
        arguments = "".join(_describe_argument(field, parser) for field in fields)
        call.__doc__ = f"{summary}\nArgs:\n{arguments}{separator}{rest}"
        return cast(Callable[Parameters, Result], call)

    return decorate


def replace_flags(message: str, options_type: type[Options]) -> str:
    """Returns `message` with each flag of `options_type` as a keyword: --on_invalid=skip is on_invalid="skip"."""
    types = {field.name: get_value_type(field) for field in dataclasses.fields(options_type)}

    def replace(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name not in types:
            is_negation = name and name.startswith("no") and types.get(name[2:]) is bool
            return f"{name[2:]}=False" if is_negation else match[0]
        if value is None:
            return f"{name}=True" if types[name] is bool else f"{name}="
        is_literal = types[name] in (int, float) or (value and _PYTHON_VALUE.fullmatch(value))
        return f"{name}={value}" if is_literal else f'{name}="{value}"'

    return _FLAG.sub(replace, message)


def _make_parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is REQUIRED else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=get_argument_type(field)
    )


def _describe_argument(field: dataclasses.Field[Any], options_type: type[Options]) -> str:
    choices = f" One of {', '.join(field.metadata['choices'])}." if field.metadata["choices"] else ""
    text = f"{field.name}: {replace_flags(field.metadata['help'], options_type)}{choices}"
    return textwrap.fill(text, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"
