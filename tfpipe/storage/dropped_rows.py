"""The table of dropped rows: one file of fixed-size records, and one with their concatenated UTF-8 details.

A record is a run of consecutive rows, so that a small --sample of a large corpus has a small table.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.core.kernels import Array, ByteArray
from tfpipe.core.ragged import compute_offsets

if TYPE_CHECKING:
    import pyarrow as pa

SOURCE_NAMES = ("text", "validation", "test")
NO_KEPT_ROW = -1
RUN_DTYPE = np.dtype(
    [
        ("source", "u1"),  # An index into SOURCE_NAMES.
        ("reason", "u1"),  # An index into the manifest's `drop_reasons`.
        ("first_row", "<i8"),
        ("row_count", "<i8"),
        ("kept_row", "<i8"),
        ("detail_size", "<u4"),  # In bytes. A run with a detail has one row.
    ]
)


def merge_runs(runs: Array) -> Array:
    """Merges the adjacent runs that have no detail and differ only in their rows."""
    previous, following = runs[:-1], runs[1:]
    is_continuation = previous["first_row"] + previous["row_count"] == following["first_row"]
    is_continuation &= (previous["detail_size"] == 0) & (following["detail_size"] == 0)
    for column in ("source", "reason", "kept_row"):
        is_continuation &= previous[column] == following[column]
    starts = np.flatnonzero(np.append(True, ~is_continuation)[: len(runs)])
    merged = runs[starts]
    merged["row_count"] = np.add.reduceat(runs["row_count"], starts)
    return merged


def decode_table(run_bytes: ByteArray, detail_bytes: ByteArray, reasons: Sequence[str]) -> pa.Table:
    """Expands the contents of the two files to a table with one row for each dropped row."""
    import pyarrow as pa  # Slow to import, and a plain-text build does not need it.

    runs = run_bytes.view(RUN_DTYPE)
    run_indices = np.repeat(np.arange(len(runs)), runs["row_count"])
    offsets_in_run = np.arange(len(run_indices)) - compute_offsets(runs["row_count"])[run_indices]
    detail_buffers = map(pa.py_buffer, (compute_offsets(runs["detail_size"]), detail_bytes))
    details = pa.LargeStringArray.from_buffers(len(runs), *detail_buffers)
    details.validate(full=True)
    kept_rows = runs["kept_row"][run_indices]
    return pa.table(
        {
            "source": pa.array(SOURCE_NAMES, pa.large_string()).take(runs["source"][run_indices]),
            "row": runs["first_row"][run_indices] + offsets_in_run,
            "reason": pa.array(reasons, pa.large_string()).take(runs["reason"][run_indices]),
            "detail": details.take(pa.array(run_indices, mask=runs["detail_size"][run_indices] == 0)),
            "kept_row": pa.array(kept_rows, mask=kept_rows == NO_KEPT_ROW),
        }
    )
