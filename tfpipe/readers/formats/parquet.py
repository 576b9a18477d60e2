"""Reads Parquet, one document per row."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.readers.columns import compute_batch_size, get_schema_shape, read_batch
from tfpipe.readers.documents import FormatBatch, ReadRequest, attach_source_table, create_row_error
from tfpipe.readers.field_paths import FieldPath, resolve_field_paths
from tfpipe.readers.source import InputSource


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    input_name, row_offset = io.redact_path(source.path), 0
    with source.open() as stream:
        try:
            parquet_file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            paths = resolve_field_paths(request, get_schema_shape(parquet_file.schema_arrow), input_name)
            column_prefixes = {_get_column_prefix(parquet_file.schema_arrow, path) for path in paths.values() if path}
            column_names = None if request.all_columns else sorted(column_prefixes)
            for group in range(parquet_file.num_row_groups):
                metadata = parquet_file.metadata.row_group(group)
                batch_size = compute_batch_size(metadata.num_rows, metadata.total_byte_size)
                for batch in parquet_file.iter_batches(batch_size, [group], column_names, use_threads=False):
                    batch.validate(full=True)  # Nothing else checks that Parquet's strings are UTF-8.
                    documents = read_batch(batch, paths, source.path, row_offset)
                    if request.all_columns:
                        documents = attach_source_table(documents, pa.Table.from_batches([batch]))
                    yield from map(FormatBatch, documents)
                    row_offset += len(batch)
        except pa.ArrowNotImplementedError as error:
            raise Error(f"{input_name} uses a type or an encoding that pyarrow does not support ({error}).") from None
        except (pa.ArrowException, OSError) as error:
            problem = f"the file is truncated, corrupt or not Parquet ({error})."
            raise create_row_error(source.path, row_offset + 1, problem) from None


def read_shape(source: InputSource) -> dict[str, Any]:
    """Returns the shape (see field_paths.py) of the file's schema."""
    with source.open() as stream:
        try:
            return get_schema_shape(pyarrow.parquet.ParquetFile(stream).schema_arrow)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{io.redact_path(source.path)} is truncated, corrupt or not Parquet ({error}).") from None


def _get_column_prefix(schema: Any, path: FieldPath) -> str:
    """Returns the dotted name of the Parquet columns that hold `path`, so that other struct members are not read."""
    depth, data_type = 1, schema.field(path[0]).type
    while depth < len(path) and pa.types.is_struct(data_type):
        depth, data_type = depth + 1, data_type.field(path[depth]).type
    return ".".join(path[:depth])
