"""Encodes documents in each format with independent writers, and reads them back as plain lists."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import tarfile
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet

from tfpipe.core.options import TableArgument
from tfpipe.core.strings import Strings
from tfpipe.readers import find_inputs
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, ReadRequest
from tfpipe.readers.reader import create_input_splits, read_input_split


def to_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def encode_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def encode_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def encode_parquet(records):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), stream, row_group_size=40)
    return stream.getvalue()


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def encode_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def encode_tar(members, compression=""):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(to_bytes(content))
            archive.addfile(entry, io.BytesIO(to_bytes(content)))
    return stream.getvalue()


def create_pipe(path, content):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=(to_bytes(content),), daemon=True).start()
    return path


COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": compress_zstd}


def create_request(text_field=None, *extra_columns, **settings):
    """Creates a request. Each extra column is a `ColumnSpec`, or the name of a field that may hold lists."""
    columns = [
        ColumnSpec(column, column, allows_lists=True) if isinstance(column, str) else column for column in extra_columns
    ]
    return ReadRequest((ColumnSpec(TEXT_FLAG, text_field), *columns), **settings)


def read_documents(source, *columns, **settings):
    """Returns the text of each document or, with extra columns, a tuple of its cells."""
    request = create_request(*columns, **settings)
    is_path = isinstance(source, str | os.PathLike)
    documents = []
    for input_split in create_input_splits(
        find_inputs([source if is_path else TableArgument(source)], request), request
    ):
        for batch in read_input_split(pickle.loads(pickle.dumps(input_split)) if is_path else input_split, request):
            cells = [batch.documents[column.flag] for column in request.columns]
            lists = [values.tolist() if isinstance(values, Strings) else values.to_list() for values in cells]
            assert sum(batch.row_counts) == len(lists[0])
            documents += zip(*lists, strict=True) if len(lists) > 1 else lists[0]
    return documents
