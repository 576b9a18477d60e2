"""Hashes what a Python callable's result depends on, so that a build notices when its filter has changed.

The user's code is hashed with all that it refers to: constants, defaults, closure values, globals, helpers and classes.
An installed library counts by its name and version. Any other object counts by the state that `copy` would copy.
"""

import copyreg
import dis
import importlib
import importlib.util
import io
import logging
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import xxhash

_SCALAR_TYPES = (type(None), type(...), bool, float, complex, str)
# Loggers, locks and caches: their state differs between runs, and does not affect a result.
_IGNORED_TYPES = (logging.Logger, threading.Lock, type(threading.RLock()), threading.local, weakref.WeakKeyDictionary)
_DESCRIPTOR_TYPES = (FunctionType, property, staticmethod, classmethod)


class OpaqueObjectError(Exception):
    """The callable refers to an object whose state cannot be read. The argument describes that object."""


def compute_function_digest(function: Any) -> str:
    """Returns a hash that is equal in two processes if `function` has the same code and data in both.

    Raises:
        OpaqueObjectError: It refers to an object such as a database connection.
    """
    try:
        return _Digester(function).compute_digest(function).hex()
    except RecursionError:
        raise OpaqueObjectError("deeply nested objects") from None


class _Digester:
    def __init__(self, function: Any) -> None:
        # The function's own package counts as the user's code, even if it is installed.
        package = str(getattr(getattr(function, "func", function), "__module__", "")).partition(".")[0]
        self._own_package = None if package in ("pyarrow", "numpy") else package
        self._digests: dict[int, tuple[Any, bytes]] = {}  # By id. The object is kept, so that its id stays unique.
        self._depth = 0

    def compute_digest(self, value: Any) -> bytes:
        if type(value) in _SCALAR_TYPES or type(value) is int:
            return xxhash.xxh3_128_digest((hex(value) if type(value) is int else repr(value)).encode())
        if id(value) not in self._digests:
            self._depth += 1
            self._digests[id(value)] = value, b"cycle %10d" % self._depth  # For references from within `value`.
            hasher = xxhash.xxh3_128(type(value).__qualname__.encode())
            if type(value) in (bytes, bytearray):
                hasher.update(value)
            else:
                digests = map(self.compute_digest, self._list_parts(value))
                hasher.update(b"".join(sorted(digests) if isinstance(value, set | frozenset) else digests))
            self._digests[id(value)] = value, hasher.digest()
            self._depth -= 1
        return self._digests[id(value)][1]

    def _list_parts(self, value: Any) -> Iterable[Any]:
        """Returns the objects that determine `value`."""
        if type(value) in (tuple, list) or isinstance(value, set | frozenset):
            return value
        if type(value) in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, _IGNORED_TYPES) or _is_output_stream(value):
            return ()
        match value:
            case FunctionType():
                return self._list_function_parts(value)
            case MethodType():
                return value.__func__, value.__self__
            case CodeType():  # Without its file name and line numbers.
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature
            case CellType():
                return () if value == CellType() else (value.cell_contents,)
            case property():
                return value.fget, value.fset
            case staticmethod() | classmethod():
                return (value.__func__,)
            case ModuleType() if self._is_library(value.__name__):
                return _identify_library(value.__name__)
            case ModuleType():
                return [item for item in vars(value).items() if not item[0].startswith("__")]
            case type() if self._is_library(value.__module__):
                return value.__qualname__, *_identify_library(value.__module__)
            case type():
                return value.__qualname__, value.__bases__, *filter(_is_class_member, vars(value).items())
        return self._list_object_parts(value)

    def _list_object_parts(self, value: Any) -> Iterable[Any]:
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes and self._is_library(type(value).__module__):  # Such as functools.cache.
            return (attributes["__wrapped__"],)
        if "func" in attributes and hasattr(type(value), "__get__"):  # Such as functools.cached_property.
            return [item for item in attributes.items() if item[0] != "__module__"]
        if isinstance(value, PurePath):
            return (str(value),)
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            state: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A class may raise anything to say that it cannot be copied.
            raise OpaqueObjectError(f"an object of the type {type(value).__qualname__}") from None
        if isinstance(state, str):  # The name of a global.
            return state, *_identify_library(getattr(value, "__module__", None) or "")
        return type(value), *(list(part) if isinstance(part, Iterator) else part for part in state)

    def _list_function_parts(self, function: FunctionType) -> Iterator[Any]:
        # A decorator may have replaced `__module__` and `__qualname__` with those of the function that it wraps.
        module_name, code = function.__globals__.get("__name__", ""), function.__code__
        is_library = self._is_library(module_name)
        if is_library:
            yield function.__qualname__, *_identify_library(module_name)
            if getattr(sys.modules.get(module_name), function.__name__, None) is function:
                return
        yield code, function.__defaults__, function.__kwdefaults__, function.__closure__
        if not is_library:
            yield vars(function)
            yield from self._list_references(code, function.__globals__)

    def _list_references(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """Yields the globals, the imported modules and the environment variables that `code` uses."""
        instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
        for index, (instruction, following) in enumerate(pairwise(instructions)):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in namespace:
                value = namespace[instruction.argval]
                if isinstance(value, ModuleType) and following.opname == "LOAD_ATTR":
                    is_library = self._is_library(value.__name__)
                    value = value if is_library else vars(value).get(following.argval, value)
                yield value
            elif instruction.opname == "IMPORT_NAME":
                level, names = (x.argval for x in instructions[index - 2 : index])
                yield self._import_modules("." * level + instruction.argval, names or (), namespace.get("__package__"))
        if not {"environ", "getenv"}.isdisjoint(code.co_names):
            yield [os.environ.get(name) for name in code.co_consts if isinstance(name, str) and name.isidentifier()]
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._list_references(constant, namespace)

    def _import_modules(self, name: str, members: tuple[str, ...], package: str | None) -> Any:
        """Returns what an import statement inside a function binds. A library is not imported."""
        try:
            name = importlib.util.resolve_name(name, package)
            if self._is_library(name):
                return name
            module = importlib.__import__(name, fromlist=members)
        except Exception:  # The function handles this itself, or fails when it runs.
            return None
        return [getattr(module, member, None) for member in members] or module

    def _is_library(self, module_name: str) -> bool:
        """Returns whether the module is in the standard library, or in an installed package of another author."""
        package = module_name.partition(".")[0]
        module = sys.modules.get(package)
        if package in ("", "__main__") or not package.isidentifier():
            return False
        spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(package)
        if spec is None:
            return False
        path = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        if {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts):
            is_standard = path in ("built-in", "frozen") or path.startswith(sysconfig.get_path("stdlib"))
            return is_standard or package == "tfpipe"
        return package != self._own_package


def _identify_library(module_name: str) -> tuple[str, str]:
    """Returns the name of the module, and the version of its package."""
    return module_name, str(getattr(sys.modules.get(module_name.partition(".")[0]), "__version__", ""))


def _is_output_stream(value: Any) -> bool:
    return isinstance(value, io.TextIOWrapper) and (value.closed or not value.readable())


def _is_class_member(item: tuple[str, Any]) -> bool:
    """Returns False for the entries of a class's namespace that Python maintains, such as its line number."""
    name, value = item
    if name.startswith("__") and name.endswith("__"):
        return isinstance(value, _DESCRIPTOR_TYPES) and not name.startswith("__annotate")
    return name != "_abc_impl"
