"""Exports a dataset's embedding matrix or tokenizer in formats that other tools read."""

import re
from collections.abc import Iterator

import numpy as np

from tfpipe import io
from tfpipe.commands import export_tokenizer
from tfpipe.core.errors import Error, check_choice
from tfpipe.core.kernels import FloatArray
from tfpipe.core.threads import map_ordered
from tfpipe.data import DataFolder, load
from tfpipe.storage import file_names
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS

OUTPUT_FILE_NAMES = {
    "word2vec": ("vectors.txt",),
    "word2vec_binary": ("vectors.bin",),
    "projector": ("vectors.tsv", "metadata.tsv", "projector_config.pbtxt"),
    "tokenizer": export_tokenizer.FILE_NAMES,
}
_PROJECTOR_CONFIG = (
    'embeddings {\n  tensor_name: "words"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
)
_SEPARATORS = " \t\r\n"
# The projector drops a whitespace-only label, which would shift all later ones. U+3000 is the last Unicode space.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff"
_EMPTY_WORD = r"\x00"
_VALUES_PER_BLOCK = 1 << 18


def export_dataset(
    data_dir: io.PathLike | DataFolder, format: str, output_dir: io.PathLike, overwrite: bool = False
) -> str:
    """Writes the files of `format`, and returns a message that lists them."""
    if format != "tokenizer":
        return f"Wrote {', '.join(export_embeddings(data_dir, format, output_dir, overwrite))}."
    dataset = load(data_dir)
    paths = _get_output_paths(dataset, format, output_dir, overwrite)
    contents, notes = export_tokenizer.convert_dataset_tokenizer(dataset)
    for path, text in zip(paths, contents, strict=True):
        io.write_bytes(path, text.encode() + b"\n")
    return "\n".join([f"Wrote {', '.join(paths)}.", *(f"note: {note}" for note in notes)])


def _get_output_paths(dataset: DataFolder, format: str, output_dir: io.PathLike, overwrite: bool) -> list[str]:
    """Returns the paths to write. Raises if one is a file of the dataset or, without `overwrite`, exists."""
    paths = [io.join_path(output_dir, name) for name in OUTPUT_FILE_NAMES[format]]
    input_paths = [io.join_path(dataset.path, name) for name in [file_names.MANIFEST, *dataset.manifest.files]]
    for path in paths:
        io.check_not_input(path, input_paths, "--output_dir")
        if io.exists(path) and not overwrite:
            raise Error(f"{io.redact_path(path)} exists. Pass --overwrite to replace it.")
    return paths


def export_embeddings(
    data_dir: io.PathLike | DataFolder, format: str, output_dir: io.PathLike, overwrite: bool = False
) -> list[str]:
    """Writes the words and their vectors, and returns the paths written."""
    check_choice("format", format, (name for name in OUTPUT_FILE_NAMES if name != "tokenizer"))
    dataset = load(data_dir)
    if dataset.embeddings is None:
        raise Error(f"{dataset.name} has no embedding matrix to export. Build it with --vectors or --train_vectors.")
    paths = _get_output_paths(dataset, format, output_dir, overwrite)
    # Reading the file back adds the four special tokens again, and a word may have the same text as one.
    first_word_id = len(SPECIAL_TOKENS) if tuple(dataset.vocab[: len(SPECIAL_TOKENS)]) == SPECIAL_TOKENS else 0
    words, matrix = dataset.vocab[first_word_id:], dataset.embeddings[first_word_id:]
    if format == "projector":
        _write_projector(paths, words, matrix)
    else:
        _write_word2vec(paths[0], words, matrix, binary=format == "word2vec_binary")
    return paths


def _write_word2vec(path: str, words: list[str], matrix: FloatArray, *, binary: bool) -> None:
    rows = (row.astype("<f4").tobytes() for row in matrix) if binary else _format_decimal_rows(matrix, " ")
    with io.open_output(path) as stream:
        stream.write(f"{len(matrix)} {matrix.shape[1]}\n".encode())
        for word, row in zip(_escape_words(words, _SEPARATORS), rows, strict=True):
            stream.write(b"%b %b\n" % (word.encode(), row))


def _write_projector(paths: list[str], words: list[str], matrix: FloatArray) -> None:
    """Writes the vectors, the labels and the config of TensorBoard's embedding projector to the three `paths`."""
    values_path, labels_path, config_path = paths
    with io.open_output(values_path) as stream:
        stream.writelines(row + b"\n" for row in _format_decimal_rows(matrix, "\t"))
    io.write_bytes(labels_path, "".join(f"{label}\n" for label in _escape_words(words, _WHITESPACE)).encode())
    io.write_bytes(config_path, _PROJECTOR_CONFIG.encode())


def _escape_words(words: list[str], characters: str) -> Iterator[str]:
    r"""Escapes `characters` in each word, so that distinct words stay distinct.

    A backslash is escaped only where it would read as an escape: 'a b', r'a\x20b', r'\o/' -> a\x20b, a\x5cx20b, \o/
    """
    escapes = {char: f"\\x{ord(char):02x}" if char <= "\xff" else f"\\u{ord(char):04x}" for char in characters + "\\"}
    escape_suffixes = "|".join(escape[1:] for escape in [*escapes.values(), _EMPTY_WORD])
    pattern = re.compile(rf"[{characters}]|\\(?={escape_suffixes})")
    return (pattern.sub(lambda match: escapes[match[0]], word) or _EMPTY_WORD for word in words)


def _format_decimal_rows(matrix: FloatArray, separator: str) -> Iterator[bytes]:
    """Yields each row as text, with the shortest decimals that parse back to the same float32 values."""
    import pyarrow as pa
    import pyarrow.compute

    def format_block(block: FloatArray) -> list[bytes]:
        values = pa.array(block.reshape(-1)).cast(pa.string())
        rows = pa.ListArray.from_arrays(np.arange(0, block.size + 1, block.shape[1], dtype=np.int32), values)
        return pyarrow.compute.binary_join(rows, separator).cast(pa.binary()).to_pylist()

    for rows in map_ordered(format_block, np.array_split(matrix, matrix.size // _VALUES_PER_BLOCK + 1)):
        yield from rows
