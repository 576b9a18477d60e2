"""Remote filesystems other than S3."""

import gzip
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

import tfpipe
from tests.support import make_corpus, read_files, write_lines
from tfpipe import Error, io
from tfpipe.core.errors import StorageError

pytestmark = pytest.mark.slow  # Each starts a server.


@pytest.fixture(params=["no ranges", "no size", "ranges", "sftp", "arrow"])
def url(request):
    if request.param in ("sftp", "arrow"):
        return request.getfixturevalue(request.param)
    http_server = request.getfixturevalue("http_server")
    http_server.supports_ranges, http_server.sends_content_length = (
        request.param == "ranges",
        request.param != "no size",
    )
    return http_server.url


def test_build_remote_inputs_match_local(url, served_directory, build, tiny_tasks):
    lines = make_corpus(40)
    text = write_lines(served_directory / "t.txt", lines).read_bytes()
    (served_directory / "t.txt.gz").write_bytes(gzip.compress(text))
    (served_directory / "empty.txt").touch()
    (served_directory / "one.txt").write_text("w")
    with zipfile.ZipFile(served_directory / "v.zip", "w") as archive:
        archive.writestr("v.txt", "END 1 2\nPAD 3 4\n")
        archive.writestr("other.txt", "")
    pyarrow.parquet.write_table(pa.table({"text": lines}), served_directory / "t.parquet")
    for pattern, options in [("*.txt*", {}), ("t.parquet", {"text_field": "text"})]:
        local, remote = (
            build(f"{root}/{pattern}", vectors=f"{root}/v.zip/v.txt", **options) for root in (served_directory, url)
        )
        assert read_files(remote) == read_files(local)


def test_read_ranges_and_sequential_reads(url, served_directory):
    data = bytes(range(251)) * 1000
    (served_directory / "a").write_bytes(data)
    ranges = [(0, 100_000), (100_000, 5), (7, 2), (4, 0), (len(data) - 2, 5), (len(data) + 9, 5)]
    arrays = io.read_ranges(f"{url}/a", ranges)
    assert [array.tobytes() for array in arrays] == [data[offset : offset + size] for offset, size in ranges]
    with io.open_input(f"{url}/a") as stream:
        assert stream.read(70_000) == data[:70_000]
        assert stream.read() == data[70_000:]


def test_missing_path_is_not_found(url):
    assert not io.exists(f"{url}/no")
    assert io.list_directory(f"{url}/no") == {}
    for pattern in ("no", "no/*.txt"):
        with pytest.raises(Error, match="no such file") as caught:
            io.find_files(f"{url}/{pattern}")
        assert not isinstance(caught.value, StorageError)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("filesystem", ["sftp", "arrow"])
def test_build_overwrites_remote_dataset(filesystem, request, served_directory, build):
    output_url = f"{request.getfixturevalue(filesystem)}/new/out"
    build(["old"], output_dir=output_url, num_shards=2)
    build(make_corpus(20), output_dir=output_url, overwrite=True)
    local = build(make_corpus(20))
    assert read_files(tfpipe.load(served_directory / "new/out")) == read_files(local)
    assert io.list_directory(output_url).keys() == io.list_directory(local.path).keys()
    assert tfpipe.load(output_url).vocab[:] == local.vocab[:]


@pytest.mark.parametrize("filesystem", ["sftp", "arrow"])
def test_open_output_interrupted_keeps_old_file(filesystem, request, served_directory):
    (served_directory / "a").write_text("old")

    def write():
        with io.open_output(f"{request.getfixturevalue(filesystem)}/a") as stream:
            stream.write(bytes(100_000))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert {path.name: path.read_text() for path in served_directory.iterdir()} == {"a": "old"}


def test_remove_path_sftp_does_not_follow_symlink(sftp, served_directory):
    (served_directory / "target").mkdir()
    (served_directory / "target/a").touch()
    (served_directory / "link").symlink_to("target")
    io.remove_path(f"{sftp}/link")
    assert (served_directory / "target/a").exists()


def test_find_files_wrong_password_raises(sftp):
    with pytest.raises(StorageError, match=r"Cannot read sftp://127.*Authentication failed"):
        io.find_files(sftp.replace(":secret@", ":wrong@"))


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("operation", [io.exists, io.find_files, io.read_bytes, io.list_directory])
def test_http_error_raises_redacted_storage_error(http_server, status, operation):
    http_server.status = status
    with pytest.raises(StorageError, match=str(status)) as caught:
        operation(f"{http_server.url}/a.txt?signature=secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["t.txt", "t.txt.gz"])
def test_build_interrupted_download_raises(http_server, served_directory, build, name):
    text = write_lines(served_directory / "t.txt", make_corpus(300)).read_bytes()
    (served_directory / "t.txt.gz").write_bytes(gzip.compress(text))
    http_server.max_response_bytes = 100
    with pytest.raises(StorageError, match=f"Cannot read {http_server.url}/{name}"):
        build(f"{http_server.url}/{name}")


def test_build_http_output_raises(http_server, build):
    with pytest.raises(Error, match="read-only"):
        build(["a"], output_dir=f"{http_server.url}/out")


def test_redact_path_removes_secrets():
    assert io.redact_path("https://me:secret@host/a.txt.gz?signature=1") == "https://host/a.txt.gz"
    assert io.get_compression("https://host/a.txt.gz?signature=1") == "gzip"
    assert io.redact_path("smb://me:secret@host/a?.txt") == "smb://host/a?.txt"
    assert io.redact_path("abfs://container@account/a") == "abfs://container@account/a"


def test_sftp_temp_dir_is_private(sftp, served_directory, build, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("tfpipe.builder.stages.sharding.write_split_shard", None)
        with pytest.raises(TypeError):
            build(make_corpus(20), temp_dir=f"{sftp}/shared")
    [work_directory] = (served_directory / "shared").iterdir()
    assert work_directory.stat().st_mode & 0o777 == 0o700
    assert (served_directory / "shared").stat().st_mode == served_directory.stat().st_mode
