"""Applies BPE merges to the bytes of words: repeatedly merges the pair of lowest rank, and the leftmost on a tie."""

from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import LANES, count_leading_zeros, count_trailing_zeros, prefetch, reduce_min
from tfpipe.core.kernels import Array, IdArray, IntArray, UInt64, UInt64Array, i64, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.text.spans import TextArrays

_ID_BITS, _RANK_BITS, _LANE_BITS = 21, 22, 6
MAX_IDS = _BOUNDARY_ID = (1 << _ID_BITS) - 1  # A sentinel on both sides of a word, which never merges.
MAX_MERGES = _NO_RANK = (1 << _RANK_BITS) - 1
_NO_MERGE = _NO_RANK << _LANE_BITS
_MAX_SHORT_BYTES = LANES - 2  # A word up to this size fits in LANES lanes with its two sentinels.
_BATCH_SIZE = 32
_MAX_EVICTIONS = 500


class MergeTable(NamedTuple):
    """The merges of a BPE model, indexed by pair of ids."""

    byte_ids: IdArray  # The id of each byte value; -1 for a byte that has no piece and is dropped.
    # A cuckoo hash table of (left id, right id, rank). A pair is in one of two slots, so a lookup needs no branch.
    slots: UInt64Array
    merged_ids: IdArray  # For each rank, the id of the merged piece.

    @classmethod
    def from_merges(cls, byte_ids: IdArray, lefts: IdArray, rights: IdArray, merged_ids: IdArray) -> MergeTable:
        """Builds the table from merges in order of rank. If a pair occurs twice, its later rank applies."""
        size = 2 << (len(lefts) * 9 // 8).bit_length()
        while not _insert_merges(slots := np.full(size, ~u64(0)), lefts, rights):
            size *= 2
        return cls(byte_ids, slots, merged_ids)

    def apply(self, words: Strings) -> Ragged:
        """Returns one row of piece ids for each word."""
        max_word_bytes = int(words.sizes.max(initial=0))
        batch, chain, ids, word_splits = self.allocate_buffers(words.nbytes, len(words), max_word_bytes)
        id_count = merge_into(TextArrays.from_strings(words), self, batch, chain, ids, word_splits)
        return Ragged(ids[:id_count], word_splits)

    def allocate_buffers(
        self, byte_count: int, word_count: int, max_word_bytes: int
    ) -> tuple[_ShortWordBatch, _PieceChain, IdArray, IntArray]:
        """Returns the last four arguments of `merge_into`."""
        dtypes = (np.int32, np.int32, np.uint64, np.int64, np.uint64, np.int32)
        batch_arrays: list[Array] = [np.empty(_BATCH_SIZE * LANES, dtype) for dtype in dtypes]
        ids, prev_indices, next_indices = (np.empty(max_word_bytes + 2, np.int32) for _ in range(3))
        chain = _PieceChain(ids, prev_indices, next_indices, np.empty(2 * len(ids), np.int64))
        return _ShortWordBatch(*batch_arrays), chain, np.empty(byte_count, np.int32), np.empty(word_count + 1, np.int64)


class _ShortWordBatch(NamedTuple):
    """Short words, each in LANES lanes. A piece stays in the lane of its first byte."""

    ids: IdArray
    # The rank of each piece's pair with the next piece << _LANE_BITS | its lane. A word's minimum is its next merge.
    candidates: IdArray
    used_lanes: UInt64Array  # For each word, a bit mask of the lanes that hold a piece.
    pending_lanes: IntArray  # For each unfinished word, the index in `ids` of its next merge.
    queued_pairs: UInt64Array  # The packed pairs whose ranks must be looked up.
    queued_lanes: IdArray  # For each queued pair, its index in `candidates`.


class _PieceChain(NamedTuple):
    """A long word as a linked list of pieces."""

    ids: IdArray
    prev_indices: IdArray
    next_indices: IdArray
    candidates: IntArray  # A tournament tree: a leaf is rank << 32 | index, and a node is the minimum of its children.


@inline_kernel
def _get_slot_indices(slots: UInt64Array, pair: UInt64) -> tuple[UInt64, UInt64]:
    """Returns the two slots that may hold `pair`."""
    shift = u64(count_leading_zeros(u64(len(slots))) + 1)
    return pair * u64(0x9E3779B97F4A7C15) >> shift, pair * u64(0xBF58476D1CE4E5B9) >> shift


@inline_kernel
def _pack_pair(left: int, right: int) -> UInt64:
    return u64(left) << u64(_ID_BITS) | u64(right)


@inline_kernel
def _look_up_rank(slots: UInt64Array, pair: UInt64) -> int:
    """Returns the rank of the packed `pair`, or _NO_RANK if it has no merge."""
    first, second = _get_slot_indices(slots, pair)
    pair <<= u64(_RANK_BITS)
    return i64(min(slots[first] ^ pair, slots[second] ^ pair, u64(_NO_RANK)))


@kernel
def _insert_merges(slots: UInt64Array, lefts: IdArray, rights: IdArray) -> bool:
    """Inserts every pair into `slots`. Returns False if an insertion exceeds _MAX_EVICTIONS."""
    for rank in range(len(lefts) - 1, -1, -1):
        pair = _pack_pair(lefts[rank], rights[rank])
        if _look_up_rank(slots, pair) != _NO_RANK:
            continue
        entry, slot = pair << u64(_RANK_BITS) | u64(rank), ~u64(0)
        for _ in range(_MAX_EVICTIONS):
            first, second = _get_slot_indices(slots, entry >> u64(_RANK_BITS))
            slot = second if slot == first else first
            entry, slots[slot] = slots[slot], entry
            if entry == ~u64(0):
                break
        else:
            return False
    return True


@inline_kernel
def _write_byte_ids(words: TextArrays, word: int, merges: MergeTable, ids: IdArray, first: int) -> int:
    """Writes the ids of a word's bytes between two sentinels, from ids[first]. Returns the second sentinel's index."""
    ids[u64(first)], index = _BOUNDARY_ID, first + 1
    for offset in range(words.starts[word], words.ends[word]):
        ids[u64(index)] = piece = merges.byte_ids[words.data[u64(offset)]]
        index += piece >= 0
    ids[u64(index)] = _BOUNDARY_ID
    return index


@inline_kernel
def _enqueue_pair(merges: MergeTable, batch: _ShortWordBatch, queue_index: int, left: int, right: int) -> None:
    """Queues the pair of batch.ids[left] and batch.ids[right] for `_resolve_ranks`, and prefetches its slots."""
    pair = _pack_pair(batch.ids[u64(left)], batch.ids[u64(right)])
    batch.queued_pairs[u64(queue_index)], batch.queued_lanes[u64(queue_index)] = pair, left
    for slot in _get_slot_indices(merges.slots, pair):
        prefetch(merges.slots, i64(slot))


@inline_kernel
def _resolve_ranks(merges: MergeTable, batch: _ShortWordBatch, queue_size: int) -> None:
    """Looks up the ranks of the queued pairs and stores them in `batch.candidates`."""
    for i in range(queue_size):
        batch.queued_pairs[i] = _look_up_rank(merges.slots, batch.queued_pairs[i])
    for i in range(queue_size):
        rank, lane = i64(batch.queued_pairs[i]), batch.queued_lanes[i]
        batch.candidates[u64(lane)] = rank << _LANE_BITS | lane & LANES - 1


@inline_kernel
def _merge_batch(merges: MergeTable, batch: _ShortWordBatch, count: int) -> None:
    """Applies all merges to the first `count` words of `batch`.

    Each merge depends on the lookups of the previous one, so the words are interleaved to overlap their cache misses.
    """
    pending = batch.pending_lanes
    while count:
        word_count, count = count, 0
        for i in range(word_count):
            base = pending[i] & -LANES
            candidate = reduce_min(batch.candidates, base)
            pending[u64(count)] = base | candidate & LANES - 1
            prefetch(merges.merged_ids, candidate >> _LANE_BITS & -i64(candidate < _NO_MERGE))
            count += candidate < _NO_MERGE
        for i in range(count):
            base, lane, word = pending[i] & -LANES, pending[i] & LANES - 1, u64(pending[i]) >> u64(_LANE_BITS)
            later_lanes = batch.used_lanes[word] & ~u64(1) << u64(lane)
            freed_lane = count_trailing_zeros(later_lanes)
            batch.used_lanes[word] ^= u64(1) << u64(freed_lane)
            batch.ids[u64(pending[i])] = merges.merged_ids[u64(batch.candidates[u64(pending[i])] >> _LANE_BITS)]
            batch.candidates[u64(base + freed_lane)] = _NO_MERGE
            left = pending[i] - 1 - count_leading_zeros(batch.used_lanes[word] << u64(LANES - lane))
            right = base + count_trailing_zeros(later_lanes & later_lanes - u64(1))
            _enqueue_pair(merges, batch, 2 * i, left, pending[i])
            _enqueue_pair(merges, batch, 2 * i + 1, pending[i], right)
        _resolve_ranks(merges, batch, 2 * count)


@inline_kernel
def _set_candidate(candidates: IntArray, leaf_count: int, index: int, rank: int) -> None:
    """Sets the rank of leaf `index` in the tournament tree, and updates its ancestors."""
    node, minimum = u64(leaf_count + index), rank << 32 | index
    while node:
        candidates[node] = minimum
        node, minimum = node >> u64(1), min(minimum, candidates[node ^ u64(1)])


@inline_kernel
def _merge_chain(merges: MergeTable, chain: _PieceChain, last: int) -> None:
    """Applies all merges to one word of any length in O(n log n) time. `last` is the index of its end sentinel."""
    (ids, prev_indices, next_indices, candidates), leaf_count = chain, last + 1
    for index in range(leaf_count):
        prev_indices[index], next_indices[index] = index - 1, index + 1
        rank = _look_up_rank(merges.slots, _pack_pair(ids[index], ids[min(index + 1, last)]))
        candidates[leaf_count + index] = rank << 32 | index
    for node in range(leaf_count - 1, 0, -1):
        candidates[node] = min(candidates[2 * node], candidates[2 * node + 1])
    while candidates[1] >> 32 != _NO_RANK:
        index = candidates[1] & 0xFFFFFFFF
        left, removed = prev_indices[index], next_indices[index]
        right = next_indices[removed]
        ids[index] = merges.merged_ids[candidates[1] >> 32]
        next_indices[index], prev_indices[right] = right, index
        _set_candidate(candidates, leaf_count, removed, _NO_RANK)
        _set_candidate(candidates, leaf_count, left, _look_up_rank(merges.slots, _pack_pair(ids[left], ids[index])))
        _set_candidate(candidates, leaf_count, index, _look_up_rank(merges.slots, _pack_pair(ids[index], ids[right])))


@inline_kernel
def _load_batch(words: TextArrays, first: int, stop: int, merges: MergeTable, batch: _ShortWordBatch) -> None:
    """Loads the short words in range(first, stop) into `batch`, and looks up the ranks of their initial pairs."""
    queue_size = 0
    for index in range((stop - first) * LANES):
        batch.candidates[index] = _NO_MERGE
    for word in range(first, stop):
        base = batch.pending_lanes[word - first] = (word - first) * LANES
        if words.ends[word] - words.starts[word] <= _MAX_SHORT_BYTES:
            last = _write_byte_ids(words, word, merges, batch.ids, base) - base
            batch.used_lanes[word - first] = ~u64(0) >> u64(LANES - 1 - last)
            for lane in range(base + 1, base + last - 1):
                _enqueue_pair(merges, batch, queue_size, lane, lane + 1)
                queue_size += 1
    _resolve_ranks(merges, batch, queue_size)


@kernel
def merge_into(
    words: TextArrays,
    merges: MergeTable,
    batch: _ShortWordBatch,
    chain: _PieceChain,
    out: IdArray,
    word_splits: IntArray,
) -> int:
    """Writes the piece ids of `words` to `out` and their row splits to `word_splits`. Returns the number of ids."""
    count = word_splits[0] = 0
    for first in range(0, len(words.starts), _BATCH_SIZE):
        stop = min(first + _BATCH_SIZE, len(words.starts))
        _load_batch(words, first, stop, merges, batch)
        _merge_batch(merges, batch, stop - first)
        for word in range(first, stop):
            if words.ends[word] - words.starts[word] <= _MAX_SHORT_BYTES:
                used_lanes = batch.used_lanes[word - first] ^ u64(1)
                while used_lanes & used_lanes - u64(1):
                    out[u64(count)] = batch.ids[u64((word - first) * LANES + count_trailing_zeros(used_lanes))]
                    count, used_lanes = count + 1, used_lanes & used_lanes - u64(1)
            else:
                last = _write_byte_ids(words, word, merges, chain.ids, 0)
                _merge_chain(merges, chain, last)
                index = chain.next_indices[0]
                while index != last:
                    out[count] = chain.ids[index]
                    count, index = count + 1, chain.next_indices[index]
            word_splits[word + 1] = count
    return count
