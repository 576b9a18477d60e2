"""Filesystems to test against: loopback servers, and a wrapper around a local directory."""

import socket
import threading

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

from tests.io import servers


@pytest.fixture
def loopback_only(monkeypatch):
    """Fails a client that ignores its configured endpoint, before it resolves another host."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"The client tried to reach {host}."
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture(scope="session")
def s3_server():
    with servers.serve_s3() as server:
        yield server


@pytest.fixture
def s3_traffic(s3_server, s3):
    """The S3 middleware, which records response sizes and injects failures."""
    s3_server.reset()
    return s3_server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An S3 filesystem with an empty s3://bucket."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    settings = {
        "key": "dummy",
        "secret": "dummy",
        "endpoint_url": s3_server.url,
        "client_kwargs": {"region_name": "us-east-1"},
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.call_s3("create_bucket", Bucket="bucket")
    yield filesystem
    s3_server.reset()
    # `rm` would treat some names as globs.
    for entry in filesystem.call_s3("list_objects_v2", Bucket="bucket").get("Contents", []):
        filesystem.call_s3("delete_object", Bucket="bucket", Key=entry["Key"])
    filesystem.call_s3("delete_bucket", Bucket="bucket")


@pytest.fixture
def served_directory(tmp_path):
    """The directory that `http_server`, `sftp` and `arrow` give access to."""
    (tmp_path / "served_directory").mkdir()
    return tmp_path / "served_directory"


@pytest.fixture
def http_server(served_directory):
    with servers.HttpServer(served_directory) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sftp(served_directory, monkeypatch):
    with servers.serve_sftp() as port:
        settings = {"allow_agent": False, "look_for_keys": False}
        monkeypatch.setitem(fsspec.config.conf, "sftp", settings)
        yield f"sftp://me:secret@127.0.0.1:{port}{served_directory}"
        fsspec.get_filesystem_class("sftp").clear_instance_cache()


class LocalArrow(ArrowFSWrapper):
    """The wrapper that hdfs:// uses, around a filesystem that needs no cluster."""

    protocol = "arrowlocal"

    def __init__(self, **options):
        import pyarrow.fs

        super().__init__(pyarrow.fs.LocalFileSystem(), **options)


@pytest.fixture
def arrow(served_directory):
    fsspec.register_implementation("arrowlocal", LocalArrow)
    return f"arrowlocal://{served_directory}"
