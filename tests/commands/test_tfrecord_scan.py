import pytest
import tensorflow as tf

from tfpipe import Error
from tfpipe.commands.verify import verify_path


def write_record(path, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        writer.write(b"record")
    return path.read_bytes()


def test_verify_data_after_zlib_stream_raises(tmp_path):
    (tmp_path / "a").write_bytes(write_record(tmp_path / "a", "ZLIB") * 2)
    with pytest.raises(Error, match="data after the end"):
        verify_path(tmp_path / "a")


def test_verify_directory_skips_dot_files(tmp_path):
    write_record(tmp_path / "part-0.tfrecord")
    (tmp_path / ".part-0.tfrecord.crc").write_bytes(b"crc\0" * 9)
    assert verify_path(tmp_path).endswith(", 1 file.")
