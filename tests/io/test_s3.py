import bz2
import gc
import gzip
import json
import lzma
import re
import zipfile
from io import BytesIO

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import tfpipe
from tests.support import make_corpus, read_files, write_lines
from tfpipe import Error, io
from tfpipe.commands.inspect import inspect_path
from tfpipe.commands.verify import verify_path
from tfpipe.core.errors import StorageError
from tfpipe.storage import checksums


def test_build_s3_inputs_and_output_match_local(s3, tmp_path):
    for i in range(2):
        s3.put_file(str(write_lines(tmp_path / f"{i}.txt", make_corpus(200, i))), f"bucket/in/{i}.txt")
    s3.put_file(str(write_lines(tmp_path / "v", ["w0 1 2", "END 3 4", "PAD 5 6"])), "bucket/v")
    s3.pipe("bucket/out/notes.txt", b"mine")
    local = tfpipe.build(text=tmp_path / "?.txt", vectors=tmp_path / "v", output_dir=tmp_path / "local")
    tfpipe.build(text="s3://bucket/in/0.txt", num_shards=3, output_dir="s3://bucket/out")
    options = {"text": "s3://bucket/in/*.txt", "vectors": "s3://bucket/v", "output_dir": "s3://bucket/out"}
    tfpipe.build(**options, overwrite=True)
    tfpipe.build(**options)
    stored_files = {
        name.removeprefix("bucket/out/"): s3.cat(name) for name in s3.find("bucket/out") if "manifest" not in name
    }
    assert stored_files == read_files(local) | {"notes.txt": b"mine"}
    assert tfpipe.load("s3://bucket/out").embeddings.tolist() == local.embeddings.tolist()
    assert verify_path("s3://bucket/out").startswith("OK: 400 records")
    assert len(json.loads(inspect_path("s3://bucket/out", as_json=True))["samples"]) == 3
    s3.pipe("bucket/out/vocab.json", stored_files["vocab.json"].replace(b"w0", b"w1"))  # As a second build would.
    with pytest.raises(Error, match="checksum"):
        tfpipe.load("s3://bucket/out")
    with pytest.raises(Error, match="s3://no-such-bucket"):
        tfpipe.build(text=tmp_path / "0.txt", output_dir="s3://no-such-bucket/out")


@pytest.mark.parametrize("rejected_pattern", ["HEAD ", "GET .*list-type"])
@pytest.mark.parametrize("operation", [io.exists, io.list_directory, io.stat_file, io.find_files, io.remove_path])
def test_failed_request_raises_storage_error(s3, s3_traffic, operation, rejected_pattern):
    s3.pipe("bucket/d/a", b"a")
    s3_traffic.should_reject = re.compile(rejected_pattern).match
    with pytest.raises(StorageError, match="s3://bucket/d"):
        operation("s3://bucket/d")


def test_find_files_failed_listing_raises(s3, s3_traffic):
    s3.pipe({"bucket/d/good/a": b"a", "bucket/d/bad/a": b"a"})
    s3_traffic.should_reject = re.compile("GET .*bad").match
    with pytest.raises(StorageError, match="expired"):
        io.find_files("s3://bucket/d/*/*")


def test_build_failed_request_keeps_existing_dataset(s3, s3_traffic, build):
    def try_another_build():
        with pytest.raises(Error, match="holds another build|Cannot (read|write) s3://"):
            build(["new"], output_dir="s3://bucket/out")

    build(["old"], output_dir="s3://bucket/out")
    before, requests = s3.cat("bucket/out", recursive=True, on_error="omit"), []
    s3_traffic.should_reject = requests.append
    try_another_build()
    assert len(requests) > 3
    for failing_index in range(len(requests)):
        rejections = iter([number == failing_index for number in range(1000)])
        s3_traffic.should_reject = lambda _, rejections=rejections: next(rejections)
        try_another_build()
    s3_traffic.reset()
    assert s3.cat("bucket/out", recursive=True, on_error="omit") == before


def encode_file(name, lines):
    text, stream = "\n".join(["text", *lines]).encode(), BytesIO()
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pa.table({"text": lines}), stream, row_group_size=500)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("t.txt", text)
    else:
        compress = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(name.rpartition(".")[2], bytes)
        stream.write(compress(text))
    return stream.getvalue()


@pytest.mark.parametrize("name", ["t.txt", "t.gz", "t.bz2", "t.xz", "t.zip", "t.csv.gz", "t.parquet"])
@pytest.mark.parametrize("response_count", [0, 1])
def test_build_expired_token_raises_storage_error(s3, s3_traffic, build, name, response_count):
    rng = np.random.default_rng(0)
    s3.pipe(f"bucket/{name}", encode_file(name, [rng.bytes(300).hex() for _ in range(2000)]))
    s3_traffic.should_reject = lambda request: "bytes=" in request and len(s3_traffic.response_sizes) >= response_count
    with pytest.raises(StorageError, match=f"^Cannot read s3://bucket/{name}: The token has expired.$"):
        build(f"s3://bucket/{name}", **({"text_field": "text"} if "csv" in name or "parquet" in name else {}))


def test_client_exception_raises_storage_error(s3, monkeypatch):
    from botocore.exceptions import NoCredentialsError

    async def call(*arguments, **options):
        raise NoCredentialsError

    s3.pipe("bucket/a.gz", gzip.compress(np.random.default_rng(0).bytes(1 << 20)))
    with io.open_input("s3://bucket/a.gz") as stream, monkeypatch.context() as patch:
        patch.setattr(type(s3), "get_s3", call)
        for action in (
            stream.read,
            lambda: io.exists("s3://bucket/a"),
            lambda: io.write_bytes("s3://bucket/b", b"b"),
        ):
            with pytest.raises(StorageError, match="Unable to locate credentials"):
                action()


def test_read_fetches_few_extra_bytes(s3, s3_traffic):
    data, path = np.random.default_rng(0).bytes(8 << 20), "s3://bucket/a"
    s3.pipe(path, data)
    arrays = io.read_ranges(path, [(8, 100), (108, 50), (1 << 20, 7), (len(data) - 1, 9), (len(data), 9)])
    assert [array.tobytes() for array in arrays] == [data[8:108], data[108:158], data[1 << 20 :][:7], data[-1:], b""]
    assert all(array.flags.writeable for array in arrays)
    assert s3_traffic.response_sizes == [150, 7, 1]

    s3_traffic.reset()
    checksums.compute_entry(path, max_bytes=1 << 16)
    assert 1 << 16 <= sum(s3_traffic.response_sizes) <= 1.3 * (1 << 16)

    s3_traffic.reset()
    with io.open_input(path) as stream:
        stream.seek(1 << 20)
        assert b"".join(stream.read(1 << 13) for _ in range(256)) == data[1 << 20 : 3 << 20]
    assert 2 << 20 <= sum(s3_traffic.response_sizes) <= 1.3 * (2 << 20)
    assert len(s3_traffic.response_sizes) < 25


def list_open_uploads(s3):
    return [upload["Key"] for upload in s3.list_multipart_uploads("bucket")]


@pytest.mark.parametrize("size", [10, 6 << 20])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, StorageError])
def test_open_output_interrupted_keeps_old_file_and_aborts_upload(s3, s3_traffic, monkeypatch, size, failure):
    def write():
        with io.open_output("s3://bucket/a") as stream:
            stream.write(bytes(size))
            assert list_open_uploads(s3) == (["a"] if size > 10 else [])
            if failure is KeyboardInterrupt:
                raise failure
            s3_traffic.should_reject = re.compile("PUT|POST").match

    s3.pipe("bucket/a", b"old")
    monkeypatch.setitem(fsspec.config.conf["s3"], "default_block_size", 5 << 20)
    with pytest.raises(failure):
        write()
    s3_traffic.reset()
    gc.collect()
    assert s3.cat("bucket/a") == b"old"
    assert list_open_uploads(s3) == []


def test_remove_path_removes_only_directory_and_its_uploads(s3):
    s3.pipe({"bucket/w/a": b"", "bucket/w/[d]/b": b"", "bucket/w2": b""})
    s3.call_s3("put_object", Bucket="bucket", Key="w/empty/")
    for key in ("w/killed", "w2"):
        s3.call_s3("create_multipart_upload", Bucket="bucket", Key=key)
    io.remove_path("s3://bucket/w")
    assert s3.find("bucket") == ["bucket/w2"]
    assert list_open_uploads(s3) == ["w2"]
    s3.clear_multipart_uploads("bucket")
