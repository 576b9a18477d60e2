"""A chat template, run in Jinja's sandbox with the variables and filters that transformers gives it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from types import BuiltinMethodType
from typing import Any, NoReturn, Self

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tfpipe import io
from tfpipe.core.errors import Error, escape_unprintable, quote_text, suggest_name

MAX_OUTPUT_CHARACTERS = 64 << 20
# The variables that a `{% generation %}` block writes before and after its body. They are undefined by default.
BLOCK_START, BLOCK_END = "tfpipe_generation_start", "tfpipe_generation_end"
DATE_ARGUMENT = "strftime_now"  # In the arguments, it sets the date that this function formats.

_DICT_ATTRIBUTES = frozenset(dir(dict))
_SAFE_ATTRIBUTES = {
    *((str, name) for name in ("startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace")),
    *((dict, name) for name in ("get", "items", "keys", "values")),
    *((LoopContext, name) for name in ("index", "index0", "first", "last", "previtem", "nextitem")),
}
_SCOPES = {"_loop_vars", "_block_vars"}  # Jinja adds these to each call inside a loop or a block.
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)  # json.dumps makes one for each call.
_OUTPUT_TOO_LONG = f"it writes more than {MAX_OUTPUT_CHARACTERS:,} characters, which is the limit."


@dataclass(frozen=True)
class ChatTemplate:
    """A template, and all other settings that determine the text of a chat.

    Attributes:
        source: The Jinja source.
        tokens: The text of bos_token, eos_token and the five other standard special tokens.
        extra_tokens: The same for the model's own names, such as eot_token.
        tool_source: The source for chats with tools, if the model has a separate one.
        stop_ids: The ids at which the model's configuration ends generation. The first is END, which is appended
            where the template writes no stop token.
        arguments: Further variables, from --template_args.
        date: The ISO date that `strftime_now` formats. None is the time of the call.
    """

    source: str
    tokens: dict[str, str] = field(default_factory=dict)
    extra_tokens: dict[str, str] = field(default_factory=dict)
    tool_source: str | None = None
    stop_ids: list[int] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    date: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_config, (self.to_config(),)

    def to_config(self) -> dict[str, Any]:
        """Returns the content of chat.json, which omits an optional key whose value is empty."""
        optional = {
            "extra_tokens": self.extra_tokens,
            "tool_source": self.tool_source,
            "stop_ids": self.stop_ids,
            "arguments": self.arguments,
            "date": self.date,
        }
        return {"source": self.source, "tokens": self.tokens} | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            source=config["source"],
            tokens=config["tokens"],
            extra_tokens=config.get("extra_tokens", {}),
            tool_source=config.get("tool_source"),
            stop_ids=config.get("stop_ids", []),
            arguments=config.get("arguments", {}),
            date=config.get("date"),
        )

    def with_source_file(self, path: io.PathLike) -> Self:
        """Returns a copy whose source is the file at `path`, for chats with and without tools."""
        source = io.read_text(path)
        if str(path).lower().endswith(".json"):  # It would render, with the JSON around each chat.
            raise Error(
                f"{io.redact_path(path)} is JSON. --chat_template takes a file that holds the Jinja template alone."
            )
        try:
            _compile(source)
        except Error as error:
            raise Error(f"{io.redact_path(path)}: {error}") from None
        return dataclasses.replace(self, source=source, tool_source=None)

    def with_end_id(self, end_id: int) -> Self:
        """Returns a copy whose first stop id is `end_id`."""
        return dataclasses.replace(self, stop_ids=list(dict.fromkeys([end_id, *self.stop_ids])))

    def with_arguments(self, arguments: dict[str, Any]) -> Self:
        """Returns a copy with these variables. Raises if one is reserved, or if the template does not use it."""
        self.compiled  # noqa: B018  It reports a syntax error.
        used_names = {node.name for source in self._sources for node in Sandbox().parse(source).find_all(nodes.Name)}
        for name in arguments:
            if name in ("messages", "tools", "add_generation_prompt"):
                raise Error(f"--template_args cannot set {name}, which tfpipe gives the template itself.")
            if name not in used_names:
                hint = suggest_name(name, used_names)
                raise Error(f"--template_args has {quote_text(name)}, which the template never uses.{hint}")
        try:
            datetime.fromisoformat(arguments.get(DATE_ARGUMENT, "2000-01-01"))
        except TypeError, ValueError:
            value = arguments[DATE_ARGUMENT]
            raise Error(
                f"{DATE_ARGUMENT} in --template_args must be a date such as 2025-12-31; got {value!r}."
            ) from None
        return dataclasses.replace(self, arguments=arguments)

    @property
    def _sources(self) -> list[str]:
        return [self.source, *filter(None, [self.tool_source])]

    @property
    def uses_date(self) -> bool:
        return DATE_ARGUMENT not in self.arguments and any(DATE_ARGUMENT in source for source in self._sources)

    @cached_property
    def compiled(self) -> tuple[jinja2.Template, jinja2.Template]:
        """The templates for chats without and with tools. A model with a broken one still serves other tasks."""
        default = _compile(self.source)
        return default, _compile(self.tool_source) if self.tool_source else default

    def render(self, messages: Sequence[Mapping[str, Any]], tools: Any = None, **variables: Any) -> str:
        """Returns the text of a chat. `variables` adds to those of `get_variables`, or overrides them."""
        template = self.compiled[tools is not None]
        try:
            chunks, batches, size = template.generate(self.get_variables(messages, tools) | variables), [], 0
            while batch := list(islice(chunks, 256)):
                size += sum(map(len, batch))
                if size > MAX_OUTPUT_CHARACTERS:
                    raise Error(_OUTPUT_TOO_LONG)
                batches.append("".join(batch))
        except Exception as error:  # A template is a program, and can fail in any way.
            raise Error(f"the chat template refuses this chat: {escape_unprintable(str(error)[:300])}") from None
        return "".join(batches)

    def get_variables(self, messages: Sequence[Mapping[str, Any]], tools: Any = None) -> dict[str, Any]:
        return self._constants | {"messages": messages, "tools": tools, "add_generation_prompt": False}

    @cached_property
    def _constants(self) -> dict[str, Any]:
        date = self.arguments.get(DATE_ARGUMENT, self.date)

        def format_date(pattern: str) -> str:
            return (datetime.fromisoformat(date) if date else datetime.now()).strftime(pattern)

        return {"documents": None} | self.tokens | self.extra_tokens | self.arguments | {DATE_ARGUMENT: format_date}


def _compile(source: str) -> jinja2.Template:
    try:
        return Sandbox().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        problem = escape_unprintable(str(error.message))
        raise Error(f"line {error.lineno} of the chat template is not valid Jinja: {problem}") from None


class Sandbox(ImmutableSandboxedEnvironment):
    """The Jinja environment of transformers."""

    intercepted_binops = frozenset(["*"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
        self.filters["tojson"] = to_json
        self.globals["raise_exception"] = _raise_exception

    def make_globals(self, template_globals: Any) -> dict[str, Any]:
        """Returns a dict instead of Jinja's ChainMap, which is slow to copy for each render."""
        return self.globals | dict(template_globals or {})

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Handles the common cases directly. Jinja's own checks take a third of a render."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (
            type(obj) is Namespace
            and not attribute.startswith("_")
            and (value := getattr(obj, attribute, None)) is not None
        ):
            return value
        if (type(obj), attribute) in _SAFE_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(__self, __context: Any, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls a method of a string or a dict directly. `getattr` has already found it to be safe."""
        if type(__obj) is BuiltinMethodType and type(__obj.__self__) in (str, dict) and kwargs.keys() <= _SCOPES:
            return __obj(*args)
        return super().call(__context, __obj, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """Rejects repeating a string or a list past the output limit, before the memory is allocated."""
        for sequence, count in ((left, right), (right, left)):
            repeats = isinstance(sequence, str | list) and isinstance(count, int)
            if repeats and len(sequence) * count > MAX_OUTPUT_CHARACTERS:
                raise Error(_OUTPUT_TOO_LONG)
        return super().call_binop(context, operator, left, right)


class _GenerationTag(Extension):
    """`{% generation %}` encloses the text that a model is trained on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load")]) for name in (BLOCK_START, BLOCK_END))
        return nodes.Scope([start.set_lineno(line), *body, end.set_lineno(line)], lineno=line)


def to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Replaces Jinja's own filter, which escapes for HTML."""
    if not (ensure_ascii or sort_keys or separators) and indent is None:
        return _JSON_ENCODER.encode(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
