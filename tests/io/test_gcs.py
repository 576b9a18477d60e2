"""gcsfs against a loopback mock of GCS's JSON API, whose objects have `Content-Encoding: gzip`."""

import gzip
import hashlib
import http.server
import importlib.util
import json
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest

from tests.readers.support import encode_parquet, encode_tar, encode_zip
from tests.support import make_corpus, read_files
from tfpipe import Error

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("gcsfs"), reason="needs gcsfs")]
LINES = make_corpus(200)
TEXT = "".join(f"{line}\n" for line in LINES).encode()


class GcsHandler(http.server.BaseHTTPRequestHandler):
    """Follows https://cloud.google.com/storage/docs/transcoding."""

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        name = unquote(url.path.partition("/o/")[2])
        if not name:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            items = [self.get_metadata(key) for key in objects if key.startswith(prefix)]
            self.send_body(200, json.dumps({"kind": "storage#objects", "items": items}).encode())
        elif name not in objects:
            self.send_body(404, b"{}")
        elif "alt=media" in url.query:
            self.send_object(objects[name])
        else:
            self.send_body(200, json.dumps(self.get_metadata(name)).encode())

    def get_metadata(self, name):
        stored = self.server.objects[name]
        metadata = {"name": name, "bucket": "bucket", "size": str(len(stored)), "etag": hashlib.md5(stored).hexdigest()}
        return metadata | ({"contentEncoding": self.server.encoding} if self.server.encoding else {})

    def send_object(self, stored):
        headers = {"Content-Encoding": self.server.encoding} if self.server.encoding else {}
        if headers and (self.server.always_decodes or "gzip" not in self.headers.get("Accept-Encoding", "")):
            self.send_body(200, gzip.decompress(stored))
        elif byte_range := self.headers.get("Range"):
            first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
            self.send_body(206, stored[first : last + 1], headers)
        else:
            self.send_body(200, stored, headers)

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def gcs_server(monkeypatch, loopback_only):
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), GcsHandler) as server:
        server.objects, server.encoding, server.always_decodes = {}, "gzip", False
        settings = {"endpoint_url": f"http://127.0.0.1:{server.server_port}", "token": "anon", "project": "dummy"}
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", settings["endpoint_url"])
        for protocol in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, protocol, settings)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("always_decodes", [False, True])
@pytest.mark.parametrize(
    ("pattern", "name", "content"),
    [
        pytest.param("a.txt", "a.txt", TEXT, id="text"),
        pytest.param("*.txt", "a.txt", TEXT, id="pattern"),
        pytest.param("a.txt.gz", "a.txt.gz", TEXT, id="gz"),
        pytest.param("a.txt.gz", "a.txt.gz", gzip.compress(TEXT), id="gz-compressed-twice"),
        pytest.param("a.zip/a.txt", "a.zip", encode_zip({"a.txt": TEXT}), id="zip"),
        pytest.param("a.tgz/a.txt", "a.tgz", encode_tar({"a.txt": TEXT}), id="tgz"),
        pytest.param("a.parquet", "a.parquet", encode_parquet([{"text": line} for line in LINES]), id="parquet"),
    ],
)
def test_gzip_encoded_object_equals_local_file(gcs_server, build, tiny_tasks, always_decodes, pattern, name, content):
    gcs_server.objects[f"data/{name}"], gcs_server.always_decodes = gzip.compress(content), always_decodes
    options = {"text_field": "text"} if name.endswith("parquet") else {}
    assert read_files(build(f"gs://bucket/data/{pattern}", **options)) == read_files(build(LINES))


def test_plain_object_equals_local_file(gcs_server, build, tiny_tasks):
    gcs_server.objects["a.txt"], gcs_server.encoding = TEXT, None
    assert read_files(build("gs://bucket/a.txt")) == read_files(build(LINES))


def test_gzip_encoded_objects_as_whole_files(gcs_server, build):
    gcs_server.objects = {"data/a.txt": gzip.compress(b"first"), "data/b.txt": gzip.compress(b"second")}
    assert build("gs://bucket/data", format="files").vocab[4:] == ["first", "second"]


def test_truncated_gzip_encoded_object_raises(gcs_server, build):
    gcs_server.objects["a.txt"] = gzip.compress(TEXT)[:-100]
    with pytest.raises(Error, match="gs://bucket/a.txt: Compressed file ended"):
        build("gs://bucket/a.txt")
