import pytest

from tests.readers.support import to_bytes


@pytest.fixture
def write_file(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(to_bytes(content))
        return tmp_path / name

    return write


@pytest.fixture
def small_input_splits(monkeypatch):
    """Shrinks the split and block sizes, so that a few kilobytes are split as often as a large file."""
    monkeypatch.setattr("tfpipe.readers.reader.MIN_SPLIT_BYTES", 300)
    monkeypatch.setattr("tfpipe.readers.reader.MAX_SPLIT_BYTES", 2000)
    monkeypatch.setattr("tfpipe.io.lines._BLOCK_BYTES", 61)
