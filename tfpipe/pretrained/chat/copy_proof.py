"""Proves that a template only copies the contents of a chat.

Then markers cannot change its output, and one rendering serves all plain chats with the same roles.

The template is given placeholders for the contents. They can be joined to text, trimmed, searched and written out, and
any other use of one aborts the render. A search finds nothing, and the proof holds only for the contents in which it
would find nothing either.
"""

import json
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, NoReturn, Self

import jinja2
from jinja2 import nodes
from jinja2.tests import test_iterable
from jinja2.visitor import NodeTransformer

from tfpipe.pretrained.chat.dialect import TemplateDialect
from tfpipe.pretrained.chat.markers import replace_parts
from tfpipe.pretrained.chat.messages import Chat
from tfpipe.pretrained.chat.template import Sandbox

_PLACEHOLDER_OUTPUT = "\ufdd0\ufdd1"  # The rendered form of a placeholder.
_MAX_CACHED_PROOFS, _MAX_CACHED_MESSAGES = 4096, 200


@dataclass
class CopyConditions:
    """What every content of a chat must satisfy for a proof to apply to it."""

    absent_texts: set[str] = field(default_factory=set)
    is_stripped: bool = False  # No content begins or ends with whitespace.
    is_verbatim: bool = True  # False if the template escapes a content, so that only markers can rely on the proof.

    def are_absent_from(self, texts: Sequence[str]) -> bool:
        """Returns whether no search would find anything in `texts` or a marker. Then markers have no effect."""
        if not self.absent_texts:
            return True
        joined = "\0".join(texts)
        # A marker is a run of digits, so a search for a digit may find one.
        return not any(text in joined or any(map(str.isdigit, text)) for text in self.absent_texts)


_conditions = ContextVar[CopyConditions]("conditions")


class _ContentReadError(BaseException):
    """Aborts a proof. It is not an `Exception`, since some of Jinja's filters and tests catch those."""


class _Placeholder:
    """A string that contains a message's content. It is always truthy, since no content is only whitespace."""

    def __init__(self, *, is_alone: bool) -> None:
        self._is_alone = is_alone  # Whether it is the content without any of the template's text.

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: object) -> _Placeholder:
        if type(other) not in (str, _Placeholder):
            self._abort_proof()
        return self if type(other) is str and not other else _Placeholder(is_alone=False)

    def strip(self, characters: object = None) -> Self:
        if characters is not None:
            if not (type(characters) is str and characters.isspace()):
                self._abort_proof()
            _conditions.get().is_stripped = True
        return self

    def __contains__(self, text: object) -> bool:
        if not (self._is_alone and type(text) is str):
            self._abort_proof()
        if text:
            _conditions.get().absent_texts.add(text)
        return not text

    def __eq__(self, other: object) -> bool:
        if type(other) is _Placeholder:
            self._abort_proof()
        return type(other) is str and other != "" and other in self

    def __ne__(self, other: object) -> bool:
        return not self == other

    def split(self, separator: object = None) -> list[Self]:
        return self._abort_proof() if separator in self else [self]

    def replace(self, old: object, new: object) -> Self:
        return self._abort_proof() if old in self else self

    def _abort_proof(self, *_: Any) -> NoReturn:
        raise _ContentReadError

    __radd__ = __add__
    lstrip = rstrip = strip
    startswith = endswith = __contains__
    __getattr__ = __getitem__ = __iter__ = __len__ = __hash__ = _abort_proof
    __str__ = __repr__ = __format__ = __int__ = __float__ = _abort_proof


class _PositiveLength:
    """The length of a placeholder, which can only be compared with 0."""

    def __gt__(self, other: object) -> bool:
        if other != 0:
            raise _ContentReadError
        return True

    def __eq__(self, other: object) -> bool:
        return not self > other

    __hash__ = __str__ = __repr__ = __int__ = __float__ = _Placeholder._abort_proof


class _ConcatAsFilter(NodeTransformer):
    """Rewrites `a ~ b`, which would call str() on a placeholder."""

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        parts = nodes.List([self.visit(part) for part in node.nodes])
        return nodes.Filter(parts, "join", [], [], None, None, lineno=node.lineno)


class CopyProof:
    """Runs and caches the proofs for one template."""

    def __init__(self, dialect: TemplateDialect) -> None:
        self._dialect = dialect
        self._compile = cache(_compile_for_placeholders)
        self._conditions: dict[tuple[Any, ...], CopyConditions | None] = {}

    def find_conditions(self, chat: Chat) -> CopyConditions | None:
        """Returns the conditions under which the template only copies the parts of a chat; None if that is unproven.

        One proof serves all chats whose messages have the same roles, keys and numbers of calls.
        """
        messages = [
            (
                message["role"],
                *message,
                type(message.get("content") or None),
                not message.get("reasoning_content"),
                len(message.get("tool_calls", ())),
            )
            for message in chat.messages
        ]
        key = (chat.tools is None, *messages)
        if key in self._conditions:
            return self._conditions[key]
        conditions = self._prove(chat)
        if len(self._conditions) < _MAX_CACHED_PROOFS and len(messages) <= _MAX_CACHED_MESSAGES:
            self._conditions[key] = conditions
        return conditions

    def _prove(self, chat: Chat) -> CopyConditions | None:
        """Renders `chat` with placeholders. Returns the recorded conditions, or None if one is read or it fails."""
        template, conditions = self._dialect.template, CopyConditions()
        compiled = self._compile((chat.tools and template.tool_source) or template.source)
        with _conditions.set(conditions):
            try:
                parts = replace_parts(chat, lambda *_: _Placeholder(is_alone=True))
                for _ in compiled.generate(template.get_variables(*self._dialect.adapt(*parts))):
                    pass
            except _ContentReadError, Exception:
                return None
        return conditions


def _compile_for_placeholders(source: str) -> jinja2.Template:
    """Compiles `source` with filters and tests that accept placeholders."""
    environment = Sandbox()
    tree = environment.parse(source)
    if any(tree.find_all(nodes.EvalContextModifier)):  # It would escape a content.
        return environment.from_string("{{ raise_exception('') }}")
    environment.finalize = _finalize_output
    environment.concat = _capture_output  # type: ignore[method-assign]
    environment.tests["string"] = lambda value: isinstance(value, str | _Placeholder)
    environment.tests["iterable"] = lambda value: isinstance(value, _Placeholder) or test_iterable(value)
    environment.filters["trim"] = lambda value, *characters: _to_text(value).strip(*characters)
    environment.filters["string"] = _to_text
    environment.filters["length"] = lambda text: _PositiveLength() if isinstance(text, _Placeholder) else len(text)
    environment.filters["replace"] = lambda value, old, new: _to_text(value).replace(old, new)
    environment.filters["join"] = _join_values
    environment.filters["tojson"] = _to_json
    return environment.from_string(_ConcatAsFilter().visit(tree).set_environment(environment))


def _to_json(value: object, **options: Any) -> Any:
    """Escapes each placeholder, which a marker survives but a copied content does not."""

    def escape(placeholder: object) -> str:
        _conditions.get().is_verbatim &= not isinstance(placeholder, _Placeholder)
        return _PLACEHOLDER_OUTPUT

    options["ensure_ascii"] = False
    return _capture_output([json.dumps(value, default=escape, **options)])


def _to_text(value: object) -> Any:
    return value if isinstance(value, str | _Placeholder) else str(value)


def _join_values(values: Iterable[object], separator: str = "") -> Any:
    texts = list(map(_to_text, values))
    return reduce(lambda left, right: left + separator + right, texts) if texts else ""


def _finalize_output(value: object) -> object:
    if isinstance(value, _Placeholder):
        return _PLACEHOLDER_OUTPUT if value._is_alone else 2 * _PLACEHOLDER_OUTPUT
    return value


def _capture_output(chunks: Iterable[str]) -> Any:
    """Joins the output of a macro or a `{% set %}` block, which the template can go on to use."""
    text = "".join(map(str, chunks))
    return _Placeholder(is_alone=text == _PLACEHOLDER_OUTPUT) if _PLACEHOLDER_OUTPUT in text else text
