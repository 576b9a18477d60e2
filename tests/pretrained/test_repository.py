"""`ModelRepository`, against a local mock of the Hugging Face Hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from tfpipe import Error
from tfpipe.core.errors import StorageError
from tfpipe.pretrained.repository import ModelRepository

COMMIT = "ab" * 20
FILES = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": b"weights", "modeling.py": b"code"}


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if "/missing" in path:
            self.send_reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif path.endswith("/revision/old"):
            self.send_reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": file_name, "size": len(content), "oid": compute_etag(content)}
                for file_name, content in FILES.items()
            ]
            self.send_reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            self.send_reply(200, json.dumps({"id": "org/model", "sha": COMMIT}).encode())
        elif "/gated/" in path:
            self.send_reply(401, b"", {"X-Error-Code": "GatedRepo"})
        else:
            name = path.rpartition("/")[2]
            self.server.requested_files.add(name)
            self.send_reply(200, FILES[name], {"X-Repo-Commit": COMMIT, "ETag": compute_etag(FILES[name])})

    do_HEAD = do_GET

    def send_reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def compute_etag(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.requested_files = set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
        yield server
        server.shutdown()


def test_open_downloads_only_config_files_and_works_offline(server, capfd):
    repository = ModelRepository.open("hf://org/model")
    assert repository == ModelRepository("org/model", COMMIT, {"config.json": "{}", "tokenizer.json": "[]"})
    assert server.requested_files == {"config.json", "tokenizer.json"}
    assert capfd.readouterr() == ("", "")
    server.shutdown()
    server.server_close()
    assert ModelRepository.open("org/model") == repository
    with pytest.raises(StorageError, match="Cannot fetch org/other from Hugging Face.*Check the network"):
        ModelRepository.open("org/other")


def test_fetch_files_downloads_requested_files_and_works_offline(server):
    paths = ModelRepository.open("org/model").fetch_files(["model.safetensors", "spiece.model"])
    assert list(paths) == ["model.safetensors"]
    assert Path(paths["model.safetensors"]).read_bytes() == b"weights"
    server.shutdown()
    server.server_close()
    assert ModelRepository.open("org/model").fetch_files(["model.safetensors", "spiece.model"]) == paths


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/missing", "no such directory, and no such model on Hugging Face"),
        ("org/gated", "org/gated is a gated model. Accept its terms"),
        ("org/model@old", "has no revision old"),
        ("./no/directory", "neither a directory nor a Hugging Face model name"),
        ("", "neither a directory nor a Hugging Face model name"),
        (__file__, "is a file"),
        ("bert_base_en_uncased", r"keras-hub preset.*Pass that object.*save_to_preset\(directory\)"),
        ("kaggle://keras/gemma/keras/gemma_2b_en", "does not download from Kaggle"),
    ],
    ids=["missing", "gated", "revision", "path", "empty", "file", "preset", "kaggle"],
)
def test_open_invalid_name_raises(server, name, message):
    with pytest.raises(Error, match=message):
        ModelRepository.open(name)
