"""A build on Beam's Dask runner, with two worker processes that share only an S3 server."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import distributed
import fsspec
import pytest

import tfpipe
from tests.io import servers
from tests.support import make_corpus, read_files, write_lines

# Logs the stage of each task in the working directory. The first worker to finish a task of the stage Encoding is
# killed before it writes that task's marker.
WORKER_SCRIPT = """
import os, signal, sys
from distributed.cli.dask_worker import main
from tfpipe import io
write_bytes = io.write_bytes
def log_marker(path, *arguments, **options):
    if "/done/" in path:
        stage = path.split("/")[-2]
        with open("stages.log", "a") as log:
            print(stage, file=log)
        if stage.startswith("encoding") and os.path.exists("../not_killed"):
            try:
                os.remove("../not_killed")
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
    write_bytes(path, *arguments, **options)
io.write_bytes = log_marker
main([sys.argv[1], "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-nanny", "--nthreads=1"])
"""


@pytest.fixture
def s3_settings(tmp_path, monkeypatch):
    """Configures this process and its children for an empty s3://cluster, on SeaweedFS if that is installed."""
    with servers.serve_real_s3(tmp_path / "s3") as url:
        settings = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": url,
            "client_kwargs": {"region_name": "us-east-1"},
        }
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("FSSPEC_S3", json.dumps(settings))
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        fsspec.filesystem("s3").call_s3("create_bucket", Bucket="cluster")
        yield


@contextlib.contextmanager
def start_worker(scheduler_address, directory):
    directory.mkdir()
    with subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, scheduler_address], cwd=directory) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.process
@pytest.mark.skipif(os.name != "posix", reason="Kills a worker with SIGKILL")
def test_dask_build_with_killed_worker_equals_local_build(s3_settings, tmp_path, monkeypatch):
    monkeypatch.setattr("tfpipe.readers.reader.MIN_SPLIT_BYTES", 300)  # Gives eight tasks.
    s3 = fsspec.filesystem("s3", use_listings_cache=False)
    s3.put_file(str(write_lines(tmp_path / "t.txt", make_corpus(400))), "cluster/t.txt")
    options = {"text": "s3://cluster/t.txt", "splits": "train=0.9,test=0.1", "num_shards": 2}
    expected = read_files(tfpipe.build(**options, output_dir=tmp_path / "local"), include_manifest=True)

    (tmp_path / "not_killed").touch()
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=0, **addresses) as cluster,
        start_worker(cluster.scheduler_address, tmp_path / "first") as first,
        start_worker(cluster.scheduler_address, tmp_path / "second") as second,
    ):
        cluster.wait_for_workers(2, timeout=120)
        beam_args = ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
        tfpipe.build(**options, output_dir="s3://cluster/out", runner="beam", beam_args=beam_args)
        assert {first.poll(), second.poll()} == {None, -signal.SIGKILL}
        with pytest.raises(ValueError, match="No global client"):
            distributed.get_client()

    assert {name.removeprefix("cluster/out/"): s3.cat(name) for name in s3.find("cluster/out")} == expected
    for name in ("first", "second"):
        assert "tokenizing" in (tmp_path / name / "stages.log").read_text().split()
        assert os.listdir(tmp_path / name) == ["stages.log"]
