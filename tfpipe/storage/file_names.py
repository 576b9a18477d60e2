"""The names of the files in a dataset directory."""

import re

from tfpipe.storage.schema import VOCABULARY_NAMES

MANIFEST, ENCODER, EMBEDDINGS, UNKNOWN_WORDS = "manifest.json", "encoder.json", "embeddings.npy", "unknown.json"
CHAT_TEMPLATE = "chat.json"
DROPPED_ROWS, DROPPED_DETAILS = "dropped_rows.bin", "dropped_details.bin"
DUPLICATES, BENCHMARKS = "dropped_duplicates.json", "decontaminate_counts.json"
# A reader that ignores these can still read the whole dataset.
OPTIONAL_FILES = (DROPPED_ROWS, DROPPED_DETAILS, DUPLICATES, BENCHMARKS)
TFDS_INFO, TFDS_FEATURES = "dataset_info.json", "features.json"
WORK_DIRECTORY, STAGING_DIRECTORY = ".tfpipe-work", ".tfpipe-new"  # Only an unfinished build has these.
SPLIT_PATTERN = "[A-Za-z][A-Za-z0-9_]*"


def get_vocabulary_name(vocabulary_name: str) -> str:
    """Returns the file name of a vocabulary."""
    return f"{vocabulary_name}.json"


def get_counts_name(vocabulary_name: str) -> str:
    return f"{vocabulary_name}_counts.npy"


def get_index_name(split: str) -> str:
    return f"{split}.index.npy"


def get_lengths_name(split: str) -> str:
    return f"{split}.lengths.npy"


def get_shard_name(split: str, shard_index: int, shard_count: int) -> str:
    return f"{split}-{shard_index:05}-of-{shard_count:05}.tfrecord"


_FIXED_NAMES = {MANIFEST, ENCODER, EMBEDDINGS, UNKNOWN_WORDS, CHAT_TEMPLATE, TFDS_INFO, TFDS_FEATURES, *OPTIONAL_FILES}
_FIXED_NAMES |= {*map(get_vocabulary_name, VOCABULARY_NAMES), *map(get_counts_name, VOCABULARY_NAMES)}
_SPLIT_FILE_PATTERN = re.compile(rf"{SPLIT_PATTERN}(\.(index|lengths)\.npy|-\d{{5,}}-of-\d{{5,}}\.tfrecord)")
_CATEGORY_FILE_PATTERN = re.compile(r"categories-[0-9a-f]{16}(\.json|_counts\.npy)")


def is_dataset_file(name: str) -> bool:
    """Returns whether a build could write a file named `name`."""
    return name in _FIXED_NAMES or bool(_SPLIT_FILE_PATTERN.fullmatch(name) or _CATEGORY_FILE_PATTERN.fullmatch(name))
