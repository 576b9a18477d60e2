"""Buffer sizes for reading, shuffling and parsing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """The `window_*` and `pool_*` sizes affect the order. The others affect only speed and memory use."""

    window_bytes: int = 32 << 20  # The maximum size of a shuffle window, and of a bucketing pool.
    window_blocks: int = 128
    pool_documents: int = 1 << 17  # The documents that bucketing sorts together.
    chunk_bytes: int = 1 << 20  # The size of the records parsed in one call.
    chunk_rows: int = 2048
    chunk_slots: int = 1 << 17  # The tokens in a chunk of packed rows or of streams.
    chunk_output_bytes: int = 4 << 20
    round_bytes: int = 4 << 20  # The size of the rows that a mixture merges at once.
    stream_held_ids: int = 1 << 24  # A stream of at most this many ids is cached in memory.
    stream_block_bytes: int = 1 << 18  # The size of each read for one row of a stream.


DEFAULT_SIZES = Sizes()
