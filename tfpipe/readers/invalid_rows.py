"""Reports or skips invalid rows whose errors do not affect the other rows of their input."""

from collections.abc import Callable, Iterable, Iterator

from tfpipe.core.errors import Error
from tfpipe.core.strings import Strings
from tfpipe.readers.documents import DocumentColumns, ReadRequest, merge_columns

# An extra column of the batches that have invalid rows. It holds each row's problem, and is empty for a valid row.
PROBLEMS_COLUMN = "problems"
SKIP_HINT = "To drop invalid rows, pass --on_invalid=skip."


class InvalidRows:
    """The invalid rows of one block. The reader emits an empty row for each, so that later rows keep their numbers."""

    def __init__(self, request: ReadRequest, create_error: Callable[[int, str], Error]) -> None:
        self._on_invalid = request.on_invalid
        self.create_error = create_error  # Takes a row's index and its problem.
        self.problems: dict[int, str] = {}

    def add(self, index: int, problem: str) -> None:
        """Records the first problem of a row. Raises unless the request skips invalid rows."""
        if self._on_invalid != "skip":
            raise self.create_error(index, f"{problem} {SKIP_HINT}" if self._on_invalid else problem) from None
        self.problems.setdefault(index, problem)

    def attach_problems(self, batches: Iterable[DocumentColumns], indices: Iterable[int]) -> Iterator[DocumentColumns]:
        """Adds PROBLEMS_COLUMN to `batches`, whose rows have these `indices`, if any row is invalid."""
        batches = list(batches)  # A lazy reader calls `add` while it is consumed.
        if not self.problems:
            return iter(batches)
        problems = Strings.from_texts(self.problems.get(index, "") for index in indices)
        return merge_columns(batches, {PROBLEMS_COLUMN: problems})


def get_problems(documents: DocumentColumns) -> dict[int, str]:
    """Returns the problem of each invalid row, by its index."""
    cells = documents.get(PROBLEMS_COLUMN)
    if not isinstance(cells, Strings):
        return {}
    indices = cells.sizes.nonzero()[0]
    return dict(zip(indices.tolist(), cells[indices], strict=True))
