import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.storage.decoding import decode_field
from tfpipe.storage.records import COMPLETE, encode_records, find_records
from tfpipe.storage.schema import TOKENS, VALUE

INTEGERS = st.integers(0, 2**56 - 1) | st.sampled_from([0, 127, 128, 16383, 16384, 2**21, 2**28, 2**49])
ROWS = st.lists(st.lists(INTEGERS, max_size=40) | st.just(list(range(9000))), min_size=1, max_size=5)


def make_ragged(lists):
    values = np.array([value for row in lists for value in row], np.int64)
    return Ragged(values, compute_offsets(np.array(list(map(len, lists)))))


@given(ROWS)
def test_encode_records_matches_tfrecord_writer(tmp_path, lists):
    columns = {"tokens": lists, "keywords": lists[::-1]}
    with tf.io.TFRecordWriter(str(tmp_path / "f")) as writer:
        for i in range(len(lists)):
            features = {name: {"int64_list": {"value": column[i]}} for name, column in columns.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True))
    encoded = encode_records({name: make_ragged(column) for name, column in columns.items()}, np.arange(len(lists)))
    assert encoded.join().tobytes() == (tmp_path / "f").read_bytes()
    payloads, _, status = find_records(encoded.data)
    assert decode_field(payloads, TOKENS)[0].to_list() == lists
    assert status == COMPLETE


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=9))
def test_encode_records_floats_match_protobuf(numbers):
    column = Ragged(np.array(numbers, np.float32), np.arange(len(numbers) + 1))
    payloads = find_records(encode_records({"value": column}, np.arange(len(numbers))).data)[0]
    for i, number in enumerate(numbers):
        example = tf.train.Example(features={"feature": {"value": {"float_list": {"value": [number]}}}})
        assert payloads.get_bytes(i) == example.SerializeToString()
    assert decode_field(payloads, VALUE)[0].values.tolist() == numbers


def test_find_records_detects_corruption_and_truncation():
    data = encode_records({"tokens": make_ragged([[1, 300]])}, np.arange(1)).join()
    for offset in range(len(data)):
        corrupted = data.copy()
        corrupted[offset] ^= 0x10
        assert find_records(corrupted)[2] != COMPLETE
        assert offset == 0 or find_records(data[:offset])[2] != COMPLETE


@given(st.data())
def test_decode_field_tolerates_mutated_record(data):
    encoded = encode_records({"row": make_ragged([[5]]), "tokens": make_ragged([[1, 300]])}, np.arange(1))
    record = bytearray(find_records(encoded.data)[0].get_bytes(0))
    offset = data.draw(st.integers(0, len(record)))
    record[offset : offset + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=12))
    values, decoded_count = decode_field(Strings.from_bytes([bytes(record)]), TOKENS)
    assert len(values) == decoded_count <= 1
    assert find_records(np.frombuffer(bytes(record), np.uint8))[2] != COMPLETE
