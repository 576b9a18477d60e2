"""--filter: drops the rows for which the user's function returns false.

The function runs while the files are read (builder/stages/filtering.py), and its verdicts are saved with the block.
"""

import functools
import importlib
import operator
import os
import secrets
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfpipe.core.errors import Error, quote_text, suggest_name
from tfpipe.core.formatting import format_count
from tfpipe.core.kernels import BoolArray
from tfpipe.core.options import Converted, option, options_class
from tfpipe.transforms.base import Transform, TransformContext, TransformOptions
from tfpipe.transforms.function_digest import OpaqueObjectError, compute_function_digest
from tfpipe.transforms.verdicts import VerdictFilter

if TYPE_CHECKING:
    import pyarrow as pa

type RecordBatchPredicate = Callable[[pa.RecordBatch], object]  # It returns an array or a list of booleans.

FILTER = "filter"


@options_class
class UserFilterOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    filter: Converted[str | RecordBatchPredicate | None, Any] = option(
        None,
        "A function, or its module:function, from an Arrow RecordBatch of the columns of --text to a boolean for "
        "each row. Rows that get false are dropped.",
    )

    def validate(self) -> None:
        super().validate()
        if not (self.filter is None or isinstance(self.filter, str) or callable(self.filter)):
            raise Error(f"--filter takes a function or a string 'module:function'; got a {type(self.filter).__name__}.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [] if self.filter is None else [VerdictFilter(FILTER, has_details=False)]


class FilterError(Exception):
    """The function failed on a batch. The stage that catches this adds the file and the rows."""

    def __init__(self, problem: str, index: int | None = None) -> None:
        super().__init__(problem)
        self.problem, self.index = problem, index  # `index` is that of the row at fault, if only one is.


class FilterFunction:
    """The value of --filter, loaded and hashed."""

    def __init__(self, value: str | Callable[[Any], Any]) -> None:
        self.name = value if isinstance(value, str) else _get_function_name(value)
        self._directory = os.getcwd() if isinstance(value, str) else None
        self._function = _import_function(value, os.getcwd()) if isinstance(value, str) else value
        self._opaque_object: str | None = None
        try:
            self.digest = compute_function_digest(self._function)
        except OpaqueObjectError as error:  # A random digest matches no other build.
            self.digest, self._opaque_object = secrets.token_hex(16), str(error)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out an imported function. A Beam worker imports it too, from the driver's working directory."""
        return vars(self) | ({"_function": None} if self._directory else {})

    def describe_change(self) -> str:
        """Returns why a dataset with the same settings can have another fingerprint."""
        if self._opaque_object:
            return f"the filter {self.name} refers to {self._opaque_object}, whose state cannot be compared"
        return f"the code or data of the filter {self.name} has changed since, or an input has"

    def __call__(self, batch: Any) -> BoolArray:
        """Calls the function on an Arrow RecordBatch. Raises FilterError unless it returns a boolean for each row."""
        if self._function is None:
            self._function = _import_function(self.name, self._directory)
        try:
            return _to_keep_mask(self._function(batch), len(batch))
        except FilterError:
            raise
        except (Exception, SystemExit) as error:
            raise FilterError(f"raised {_describe_exception(error)} {_describe_columns(batch)}") from error


def _get_function_name(function: Any) -> str:
    """Returns "module:name" of a function, of the function of a partial, or of the class of a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    name = named.__qualname__.rpartition("<locals>.")[2]
    return f"{module}:{name}" if (module := getattr(named, "__module__", None)) else name


def _import_function(name: str, directory: str) -> Callable[[Any], Any]:
    """Imports "module:function". As with `python -m`, a module in `directory` precedes the installed ones."""
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module_name}.{attribute}".split(".")) or module_name.endswith(".py"):
        raise Error(
            "--filter takes module:function, such as my_filters:keep for the function keep in my_filters.py; "
            f"got {quote_text(name)}."
        )
    if directory not in sys.path:
        sys.path.append(directory)  # For the imports that the function makes when it runs.
    sys.path.insert(0, directory)
    try:
        importlib.invalidate_caches()
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            problem = f"there is no module {module_name} in the working directory or on Python's path."
            raise Error(f"--filter={name}: {problem}") from None
        raise Error(f"--filter={name}: importing {module_name} raised {_describe_exception(error)}") from error
    finally:
        sys.path.remove(directory)
    try:
        function = operator.attrgetter(attribute)(module)
    except AttributeError:
        location = getattr(module, "__file__", None) or module_name
        raise Error(f"--filter={name}: {location} has no {attribute}.{suggest_name(attribute, vars(module))}") from None
    if not callable(function):
        raise Error(f"--filter={name}: {attribute} has the type {type(function).__name__}; expected a function.")
    return function


def _to_keep_mask(result: Any, row_count: int) -> BoolArray:
    import pyarrow as pa  # Slow to import, and a plain-text build does not need it.

    expected = "expected a boolean for each row, as a list or an array"
    is_table = hasattr(result, "columns") or getattr(result, "ndim", 1) != 1
    if is_table or isinstance(result, str | bytes | Mapping | set) or not isinstance(result, Iterable):
        shape = f" with the shape {result.shape}" if getattr(result, "shape", None) else ""
        raise FilterError(f"returned a value of the type {type(result).__name__}{shape}; {expected}.")
    if isinstance(result, Iterator):
        result = list(result)
    try:
        values = result if isinstance(result, pa.Array | pa.ChunkedArray) else pa.array(result, from_pandas=True)
    except pa.ArrowException, TypeError, ValueError, OverflowError:
        raise FilterError(f"returned values that are not all booleans; {expected}.") from None
    if len(values) != row_count:
        raise FilterError(f"returned {format_count(len(values), 'value')} for {format_count(row_count, 'row')}.")
    if values.type not in (pa.bool_(), pa.null()):
        raise FilterError(f"returned values of the type {values.type}; {expected}.")
    if values.null_count:
        hint = "Decide such rows in the function, for example with mask.fill_null(False)."
        raise FilterError(f"returned null instead of a boolean. {hint}", values.to_pylist().index(None))
    return values.to_numpy(zero_copy_only=False)


def _describe_exception(error: BaseException) -> str:
    """Returns the type and message of `error`, and the line at which the user's code was."""
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [x for x in frames if x.filename not in (__file__, importlib.__file__) and "<frozen" not in x.filename]
    own_frames = [frame for frame in frames if frame.filename == frames[0].filename]
    location = f" at {os.path.basename(own_frames[-1].filename)}, line {own_frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{location}: {str(error)[:500].rstrip('.')}."


def _describe_columns(batch: Any) -> str:
    columns = [f"{quote_text(field.name)} ({str(field.type)[:60]})" for field in batch.schema]
    return f"The batch has the columns {', '.join(columns[:30])}{', ...' if len(columns) > 30 else '.'}"
