"""An edit that keeps a remote file's size must still change its version."""

import hashlib
import http.server
import json
import threading
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tfpipe
from tests.readers.support import encode_zip
from tfpipe import Error, io


class UnversionedFileSystem(MemoryFileSystem):
    """Reports only the name, type and size of a file, and a null modification time."""

    protocol = "unversioned"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("unversioned://"))

    def info(self, path, **options):
        return strip_version(super().info(path, **options))

    def ls(self, path, detail=True, **options):
        return list(map(strip_version, super().ls(path, detail=True, **options)))


def strip_version(info):
    return {"name": info["name"], "type": info["type"], "size": info["size"], "mtime": None}


class HubHandler(http.server.BaseHTTPRequestHandler):
    """The requests that HfFileSystem makes to read one repository without subdirectories."""

    def do_GET(self):
        path, contents = urlsplit(self.path).path, self.server.contents
        content_range = None
        if "/resolve/" in path:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.server.download_count += 1
            content = contents[path.rpartition("/")[2]]
            body, content_range = content[first : last + 1], f"bytes {first}-{last}/{len(content)}"
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in contents.items()
            ]
            body = json.dumps(entries).encode()
        else:
            body = b'{"id": "org/corpus"}'
        self.send_response(206 if content_range else 200)
        if content_range:
            self.send_header("Content-Range", content_range)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub_server(monkeypatch, loopback_only):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.contents, server.download_count = {}, 0
        settings = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", settings["endpoint"])
        template = settings["endpoint"] + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setitem(fsspec.config.conf, "hf", settings)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["hf", "unversioned"])
def remote(request, tmp_path):
    """A directory's URL, and a function that writes a file into it."""
    if request.param == "hf":
        yield "hf://datasets/org/corpus", request.getfixturevalue("hub_server").contents.__setitem__
        return
    fsspec.register_implementation("unversioned", UnversionedFileSystem)
    memory = fsspec.filesystem("memory")
    yield f"unversioned://{tmp_path.name}", lambda name, content: memory.pipe(f"/{tmp_path.name}/{name}", content)
    for path in memory.find(f"/{tmp_path.name}"):
        memory.rm_file(path)


@pytest.mark.parametrize("pattern", ["a.txt", "*.txt", "a.zip/a.txt"])
def test_build_detects_edit_of_equal_size(remote, tmp_path, pattern):
    url, write_file = remote

    def write_corpus(text):
        write_file("a.txt", text)
        write_file("a.zip", encode_zip({"a.txt": text}))

    options = {"text": f"{url}/{pattern}", "output_dir": tmp_path / "out"}
    write_corpus(b"old\n")
    tfpipe.build(**options)
    assert tfpipe.build(**options).vocab[4:] == ["old"]
    write_corpus(b"new\n")
    with pytest.raises(Error, match="an input has changed"):
        tfpipe.build(**options)
    assert tfpipe.build(**options, overwrite=True).vocab[4:] == ["new"]


def test_build_detects_edit_while_running(remote, build, monkeypatch):
    url, write_file = remote
    write_file("a.txt", b"old\n")
    monkeypatch.setattr(
        "tfpipe.builder.runtime.workspace.Workspace.release_scratch", lambda *_: write_file("a.txt", b"new\n")
    )
    with pytest.raises(Error, match="a.txt changed during the build"):
        build(f"{url}/a.txt")


def test_hub_version_needs_no_download(hub_server):
    hub_server.contents["a.txt"] = b"text\n"
    assert io.find_file("hf://datasets/org/corpus/a.txt").version == hashlib.sha1(b"text\n").hexdigest()
    assert hub_server.download_count == 0
