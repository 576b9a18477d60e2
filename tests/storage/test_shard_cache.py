import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tests.io.conftest import s3, s3_server, s3_traffic  # noqa: F401
from tests.support import make_corpus
from tfpipe import Error, StorageError
from tfpipe.storage.shard_cache import download_shards

URL = "s3://bucket/data"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TFPIPE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def local(build, s3):  # noqa: F811
    data = build(make_corpus(60), num_shards=3, splits="train=0.8,test=0.2")
    s3.put(f"{data.path}/", "bucket/data", recursive=True)
    return data


@pytest.fixture
def downloads(s3_traffic):  # noqa: F811
    """The names of the shards that were requested from offset 0."""
    names = []

    def record_request(request):
        if request.startswith("GET") and ".tfrecord? bytes=0-" in request:
            names.append(request.partition("?")[0].rpartition("/")[2])

    s3_traffic.should_reject = record_request
    return names


def download_train(data=None):
    data = data or tfpipe.load(URL)
    return Path(download_shards(data, data.manifest.fingerprint.encode(), data.get_shard_names("train")))


def test_input_fn_on_s3_matches_local_dataset(local, cache_directory):
    actual, expected = (list(tfpipe.input_fn(x, batch_size=8).as_numpy_iterator()) for x in (URL, local))
    assert len(expected) > 5
    np.testing.assert_equal(actual, expected)
    assert sorted(path.name for path in cache_directory.rglob("*.tfrecord")) == local.get_shard_names("train")


def test_concurrent_callers_download_each_shard_once(local, downloads):
    with ThreadPoolExecutor(4) as pool:
        [directory] = set(pool.map(download_train, [tfpipe.load(URL)] * 4))
    assert sorted(downloads) == local.get_shard_names("train")
    assert directory.stat().st_mode & 0o077 == 0


def test_corrupt_copy_and_partial_file_are_replaced(local, downloads):
    name = local.get_shard_names("train")[1]
    path = download_train() / name
    expected = path.read_bytes()
    path.write_bytes(bytes(len(expected)))
    path.with_suffix(".partial").touch()
    downloads.clear()
    download_train()
    assert downloads == [name]
    assert path.read_bytes() == expected
    assert not path.with_suffix(".partial").exists()


def test_corrupt_remote_shard_raises_and_is_not_cached(local, s3, cache_directory):  # noqa: F811
    name = local.get_shard_names("train")[0]
    s3.pipe(f"bucket/data/{name}", s3.cat(f"bucket/data/{name}")[:-1] + b"?")
    with pytest.raises(Error, match=f"{URL}/{name} is not the file that this build wrote"):
        download_train()
    assert not list(cache_directory.rglob(f"{name}*"))


def test_rebuilt_dataset_is_downloaded_again(local, build):
    tfpipe.input_fn(URL, batch_size=8)
    rebuilt = build(["b a a"], output_dir=URL, overwrite=True)
    [(features, _, _)] = tfpipe.input_fn(URL, batch_size=8)
    assert features["input_data"].numpy().tolist() == [[1, *rebuilt.encode("b a a")]]


def test_split_larger_than_free_space_raises(local, downloads, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(StorageError, match="has 100 free. Set TFPIPE_CACHE_DIR"):
        download_train()
    assert downloads == []
