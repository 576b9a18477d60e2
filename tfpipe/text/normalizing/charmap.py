"""SentencePiece's normalizer: a table of rewrite rules, and its handling of spaces.

The output has an ASCII space where SentencePiece writes ▁, which keeps more words short enough for a table slot.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfpipe.core.errors import Error, check_choice
from tfpipe.core.intrinsics import LANES, count_trailing_zeros, match_bytes, move_items, translate_bytes
from tfpipe.core.kernels import Array, BoolArray, ByteArray, IntArray, decode_char, inline_kernel, kernel, u64
from tfpipe.core.ragged import as_read_only, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.normalizing.splicing import AlignedTexts
from tfpipe.text.spans import TextArrays
from tfpipe.text.subwords.trie import build_trie, find_longest_piece

MARKER = "▁"
RULE_NAMES = ("nmt_nfkc", "nmt_nfkc_cf", "nfkc", "nfkc_cf", "identity")
_MARKER_CODE, _SPACE = ord(MARKER), ord(" ")
_MAX_RULE_BYTES, _MAX_SHORT_RULES = 256, 1 << 22

# The rules are a Darts-clone double array. Each 32-bit unit holds a label, a leaf flag and an offset; or a value.
_LABEL, _HAS_LEAF, _VALUE = 0x800000FF, 0x100, 0x7FFFFFFF


class CharMapTables(NamedTuple):
    """The rules and options of a `CharMap`, as kernel arguments."""

    units: Array
    replacements: ByteArray
    symbols: Array  # The trie of `CharMap.symbols`; it has no rows if there are none.
    is_unchanged: BoolArray  # For each byte, whether no rule changes it when an ASCII byte follows.
    add_prefix: bool
    collapse_spaces: bool


@dataclass(frozen=True)
class CharMap:
    """A SentencePiece normalizer.

    `rules` is a model's precompiled_charsmap: the trie's size, the trie, then NUL-terminated replacements.
    """

    rules: bytes = b""
    add_dummy_prefix: bool = True
    remove_extra_whitespaces: bool = True
    symbols: tuple[str, ...] = ()  # User-defined symbols, to which no rule applies.

    def __post_init__(self) -> None:
        self.tables  # noqa: B018  Rejects corrupt rules at construction instead of at first use.

    @classmethod
    def from_rule_name(cls, name: str) -> CharMap:
        check_choice("normalization", name, RULE_NAMES)
        import sentencepiece
        from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec

        spec = sentencepiece.SentencePieceNormalizer(rule_name=name).serialized_normalizer_spec()
        return cls(NormalizerSpec.FromString(spec).precompiled_charsmap)

    @cached_property
    def tables(self) -> CharMapTables:
        """The parsed rules as kernel arguments. Raises an Error if they are corrupt."""
        size = int.from_bytes(self.rules[:4], "little")
        replacements = self.rules[4 + size :]
        is_utf8 = replacements.decode("utf-8", "replace").encode() == replacements
        if self.rules and not (size and size % 4 == 0 and replacements.endswith(b"\0") and is_utf8):
            raise Error("its normalization rules are corrupt.")
        units = np.frombuffer(self.rules[4 : 4 + size] or bytes(4), "<u4").astype(np.int64)
        is_unchanged = np.zeros(256, np.bool_)
        _find_unchanged_bytes(units, is_unchanged)
        symbols = np.empty((0, 3), np.int32)
        if self.symbols:
            symbols = build_trie(Strings.from_texts(self.symbols), np.arange(len(self.symbols)))
            is_unchanged[[symbol.encode()[0] for symbol in self.symbols if len(symbol) > 1]] = False
        flags = self.add_dummy_prefix, self.remove_extra_whitespaces
        return CharMapTables(units, np.frombuffer(replacements, np.uint8), symbols, is_unchanged, *flags)

    def get_short_rules(self, max_bytes: int) -> dict[bytes, str]:
        """Returns the replacement of each rule whose input has at most `max_bytes` bytes."""
        units, replacements = self.tables.units, self.tables.replacements.tobytes()
        offsets = (units >> 10) << ((units & 0x200) >> 6)
        # A unit's index is its parent's node XOR its label, so the parent can be computed from each unit.
        labelled = np.flatnonzero((units & _LABEL > 0) & (units & _LABEL < 256))
        parents = labelled ^ units[labelled] & 0xFF
        order = np.argsort(parents)
        children, parents = labelled[order], parents[order]
        rules, nodes, keys = {}, offsets[:1], np.empty((1, 0), np.uint8)
        for _ in range(max_bytes):
            first, stop = np.searchsorted(parents, nodes), np.searchsorted(parents, nodes, side="right")
            parent_indices = np.repeat(np.arange(len(nodes)), stop - first)
            if len(parent_indices) > _MAX_SHORT_RULES:
                raise Error("its normalization rules are corrupt.")
            shifts = first - compute_offsets(stop - first)[:-1]
            indices = children[shifts[parent_indices] + np.arange(len(parent_indices))]
            nodes = indices ^ offsets[indices]
            keys = np.column_stack([keys[parent_indices], units[indices].astype(np.uint8)])
            is_rule = units[indices] & _HAS_LEAF != 0
            for key, start in zip(keys[is_rule], (units[nodes[is_rule]] & _VALUE).tolist(), strict=True):
                rules[key.tobytes()] = replacements[start : replacements.index(0, start)].decode()
        return rules

    def apply(self, texts: Strings) -> Strings:
        return self.apply_aligned(texts, aligned=False)[0]

    def apply_aligned(self, texts: Strings, *, aligned: bool = True) -> AlignedTexts:
        """Normalizes a block of texts. The result's `origins` is valid only if `aligned` is True."""
        spans = np.empty((2, len(texts)), np.int64)
        capacity = texts.nbytes * 9 // 8 + 2 * len(texts) + 16
        while True:
            data, origins = np.empty(capacity, np.uint8), np.empty(capacity if aligned else 0, np.int64)
            result = TextArrays(data, spans[0], spans[1])
            size = normalize_into(TextArrays.from_strings(texts), self.tables, result, origins)
            if size >= 0:
                return AlignedTexts(Strings(as_read_only(data[:size]), spans[0], spans[1]), origins)
            capacity *= 4


@inline_kernel
def _get_unit_offset(unit: int) -> int:
    """Decodes the offset field of a Darts-clone `unit`, which is XORed with its index to locate its children."""
    return (unit >> 10) << ((unit & 0x200) >> 6)


@inline_kernel
def _find_child(units: Array, node: int, byte: int) -> tuple[int, bool]:
    """Returns the child of `node` for `byte`, or -1; and whether a rule ends at that child."""
    node ^= byte
    if node >= len(units) or units[u64(node)] & _LABEL != byte:
        return -1, False
    unit = units[u64(node)]
    return node ^ _get_unit_offset(unit), unit & _HAS_LEAF != 0


@inline_kernel
def _find_longest_rule(
    units: Array, replacements: ByteArray, data: ByteArray, start: int, stop: int
) -> tuple[int, int]:
    """Returns the longest match at `start`: its offset in `replacements` or -1, and its end in `data`."""
    node, replacement_offset, end = _get_unit_offset(units[0]), -1, start
    for offset in range(start, min(stop, start + _MAX_RULE_BYTES)):
        node, is_rule = _find_child(units, node, data[u64(offset)])
        if node < 0:
            break
        if is_rule and node < len(units) and (offset + 1 == stop or data[offset + 1] & 0xC0 != 0x80):
            value = units[node] & _VALUE
            if value < len(replacements) and replacements[value] & 0xC0 != 0x80:  # False only if the model is corrupt.
                replacement_offset, end = value, offset + 1
    return replacement_offset, end


@kernel
def _find_unchanged_bytes(units: Array, is_unchanged: BoolArray) -> None:
    """Marks in `is_unchanged` the ASCII bytes at which no rule matches if another ASCII byte follows."""
    for first in range(128):
        node, is_rule = _find_child(units, _get_unit_offset(units[0]), first)
        is_unchanged[first] = not is_rule
        for second in range(128):
            is_unchanged[first] &= node < 0 or _find_child(units, node, second)[0] < 0


@inline_kernel
def _copy_unchanged_bytes(
    data: ByteArray, offset: int, stop: int, tables: CharMapTables, out: ByteArray, size: int
) -> int:
    """Copies up to LANES unchanged bytes from `data[offset:stop]` to `out[size:]`, and returns their count.

    The output must not end in a space that a following space would be collapsed into.
    """
    if offset + LANES > len(data) or size + LANES > len(out):
        return 0
    translate_bytes(out, size, data, offset, tables.is_unchanged)
    is_unchanged, spaces = match_bytes(out, size, 1), match_bytes(data, offset, _SPACE)
    move_items(out, size, data, offset, LANES)
    stop_bits = ~(is_unchanged & is_unchanged >> u64(1)) | spaces & spaces << u64(1)
    return min(count_trailing_zeros(stop_bits), stop - offset - 1)


@kernel
def normalize_into(texts: TextArrays, tables: CharMapTables, result: TextArrays, origins: IntArray) -> int:
    """Normalizes `texts` into `result`, and returns the byte count; or -1 if `result.data` is too small.

    Unless `origins` is empty, it receives the offset in `texts.data` that each output byte came from.
    """
    data, text_starts, text_ends = texts
    out, replacements, collapse_spaces = result.data, tables.replacements, tables.collapse_spaces
    size = 0
    for row in range(len(text_starts)):
        offset, stop, row_start = text_starts[row], text_ends[row], size
        if size + stop - offset + 2 > len(out):
            return -1
        has_prefix = tables.add_prefix and offset < stop
        out[size] = _SPACE
        size += has_prefix
        after_space = collapse_spaces
        while offset < stop:
            if tables.is_unchanged[data[u64(offset)]] and not (after_space or len(origins)):
                copied_size = _copy_unchanged_bytes(data, offset, stop, tables, out, size)
                offset, size = offset + copied_size, size + copied_size
                after_space = collapse_spaces and copied_size > 0 and data[u64(offset - 1)] == _SPACE
            byte, write_start, source = data[u64(offset)], size, offset
            if tables.is_unchanged[byte] and offset + 1 < stop and data[u64(offset + 1)] < 0x80:
                out[u64(size)] = byte
                size += not (after_space & (byte == _SPACE))
                after_space, offset = collapse_spaces & (byte == _SPACE), offset + 1
            else:
                position = -1
                if len(tables.symbols):
                    offset = find_longest_piece(tables.symbols, data, source, stop)[1]
                if offset == source:
                    position, offset = _find_longest_rule(tables.units, replacements, data, source, stop)
                text, end = replacements, position
                if position < 0:
                    text, position = data, source
                    end = offset = max(offset, source + decode_char(data, source)[1])
                else:
                    while replacements[end]:
                        end += 1
                    if size + end - position + stop - offset + 1 > len(out):
                        return -1
                while after_space and position < end and text[position] == _SPACE:
                    position += 1
                if position < end:
                    after_space = collapse_spaces and text[end - 1] == _SPACE
                while position < end:
                    is_marker = text[u64(position)] == 0xE2 and decode_char(text, position)[0] == _MARKER_CODE
                    out[u64(size)] = _SPACE if is_marker else text[u64(position)]
                    size, position = size + 1, position + (3 if is_marker else 1)
            if len(origins):
                for i in range(row_start if write_start == row_start + has_prefix else write_start, size):
                    origins[i] = source
        end = size
        while collapse_spaces and end > row_start and out[end - 1] == _SPACE:
            end -= 1
        if len(origins):
            origins[size] = stop
        result.starts[row], result.ends[row] = row_start, end
        size += 1
    return size
