"""Machine operations that Numba does not expose. Only kernels can call them.

Most are portable LLVM. The last few use an instruction that only some CPUs have, with a compiled Python fallback.
Those that access memory check their bounds under NUMBA_BOUNDSCHECK=1, as indexing does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
LANES = 64
_VECTOR = ir.VectorType(_BYTE, LANES)
_BIT_INDICES = b"".join(bytes(i for i in range(8) if byte >> i & 1).ljust(8) for byte in range(256))


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, size: Any = None) -> Any:
    """Emits the address of array[index], with a bounds check for `size` items if checks are enabled."""
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck and size is not None:
        limit = builder.add(view.nitems, _INT64(1))
        cgutils.do_boundscheck(context, builder, builder.add(index, size), limit)
    return builder.gep(view.data, [index])


def _emit_load(builder: Any, address: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(address, value_type.as_pointer()), align=1)


def _emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _emit_broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def _emit_call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    """Emits a call to the LLVM function `name`, and declares that function if necessary."""
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _dispatch_on_cpu_feature(fallback: Callable[..., Any], **generators: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a code generator that uses the first of `generators` whose feature the CPU has, or else `fallback`."""

    def dispatch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for feature, generate in generators.items():
            if f"+{feature}" in context.codegen().magic_tuple()[2].split(","):
                return generate(context, builder, signature, args)
        return context.compile_internal(builder, fallback, signature, args)

    return dispatch


@intrinsic
def load_uint64(_: Any, data: Any, index: Any) -> Any:
    """Returns the eight bytes at the flat `index` of `data` as a little-endian uint64. No alignment is required."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, data, args[0], args[1], _INT64(64 // data.dtype.bitwidth))
        return _emit_load(builder, address, _INT64)

    return types.uint64(data, types.int64), generate


@intrinsic
def store_uint64(_: Any, data: Any, index: Any, value: Any) -> Any:
    """Writes `value` as a little-endian uint64 at `index` of a byte array. No alignment is required."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _emit_store(builder, _emit_address(context, builder, data, args[0], args[1], _INT64(8)), args[2])

    return types.void(data, types.int64, types.uint64), generate


@intrinsic
def move_items(_: Any, target: Any, offset: Any, source: Any, start: Any, size: Any) -> Any:
    """Copies source[start : start + size] to target[offset : offset + size] with memmove."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target_address = _emit_address(context, builder, target, args[0], args[1], args[4])
        source_address = _emit_address(context, builder, source, args[2], args[3], args[4])
        cgutils.raw_memmove(builder, target_address, source_address, args[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def match_bytes(_: Any, data: Any, index: Any, byte: Any) -> Any:
    """Compares LANES bytes at once: bit i of the result is set where data[index + i] == byte."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _emit_load(builder, _emit_address(context, builder, data, args[0], args[1], _INT64(LANES)), _VECTOR)
        return builder.bitcast(builder.icmp_unsigned("==", vector, _emit_broadcast(builder, args[2], LANES)), _INT64)

    return types.uint64(data, types.int64, types.uint8), generate


@intrinsic
def reduce_min(_: Any, values: Any, index: Any) -> Any:
    """Returns the minimum of the int32 items values[index : index + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, values, args[0], args[1], _INT64(LANES))
        vector = _emit_load(builder, address, ir.VectorType(_INT32, LANES))
        return _emit_call(builder, f"llvm.vector.reduce.smin.v{LANES}i32", _INT32, vector)

    return types.int32(values, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetches the item at the flat `index` of `array` into the CPU cache, without blocking."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, array, args[0], args[1]), cgutils.voidptr_t)
        # The flags select a read, maximum locality and the data cache.
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, types.int64), generate


@intrinsic
def select_int64(_: Any, condition: Any, first: Any, second: Any) -> Any:
    """Returns `first if condition else second` for int64 values, without the branch that LLVM emits in a loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Empty inline assembly hides the mask's origin from the optimizer.
        mask = builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", [builder.sext(args[0], _INT64)], False)
        return builder.xor(args[2], builder.and_(builder.xor(args[1], args[2]), mask))

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def count_trailing_zeros(_: Any, value: Any) -> Any:
    """Returns the index of the lowest set bit of `value`, or 64 if it is zero."""
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_leading_zeros(_: Any, value: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctlz(args[0], cgutils.false_bit)


@intrinsic
def count_set_bits(_: Any, value: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def swap_bytes(_: Any, value: Any) -> Any:
    """Reverses the bytes of a uint64, so that loaded text compares in lexicographic order."""
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.bswap(args[0])


@intrinsic
def get_float_bits(_: Any, value: Any) -> Any:
    """Returns the bit pattern of a float64 as an int64."""
    return types.int64(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], _INT64)


@intrinsic
def translate_bytes(_: Any, target: Any, offset: Any, source: Any, start: Any, table: Any) -> Any:
    """Sets target[offset : offset + LANES] to table[source[start : start + LANES]], for a `table` of 256 bytes."""

    def generate_avx512(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _emit_load(builder, _emit_address(context, builder, source, args[2], args[3], _INT64(LANES)), _VECTOR)
        rows = [
            _emit_load(builder, _emit_address(context, builder, table, args[4], _INT64(i * LANES)), _VECTOR)
            for i in range(4)
        ]
        name = "llvm.x86.avx512.vpermi2var.qi.512"  # Looks up the low seven bits in two rows.
        low, high = (_emit_call(builder, name, _VECTOR, rows[i], vector, rows[i + 1]) for i in (0, 2))
        result = builder.select(builder.icmp_signed("<", vector, _VECTOR(None)), high, low)
        _emit_store(builder, _emit_address(context, builder, target, args[0], args[1], _INT64(LANES)), result)

    def generate_avx2(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Shuffles each 16-byte table row. Bytes of other rows get indices with the top bit set, which give 0."""
        size = LANES // 2
        half_type, row_type = ir.VectorType(_BYTE, size), ir.VectorType(_BYTE, 16)
        repeat_mask = ir.VectorType(_INT32, size)([*range(16)] * 2)

        def emit_lookup(vector: Any, rows: range, result: Any) -> Any:
            for first in rows:
                row = _emit_load(builder, _emit_address(context, builder, table, args[4], _INT64(first)), row_type)
                indices = builder.xor(vector, half_type([first] * size))
                indices = _emit_call(builder, f"llvm.uadd.sat.v{size}i8", half_type, indices, half_type([0x70] * size))
                row_values = _emit_call(
                    builder, "llvm.x86.avx2.pshuf.b", half_type, builder.shuffle_vector(row, row, repeat_mask), indices
                )
                result = builder.or_(result, row_values)
            return result

        source_address = _emit_address(context, builder, source, args[2], args[3], _INT64(LANES))
        target_address = _emit_address(context, builder, target, args[0], args[1], _INT64(LANES))
        for half_offset in map(_INT64, (0, size)):
            vector = _emit_load(builder, builder.gep(source_address, [half_offset]), half_type)
            result = emit_lookup(vector, range(0, 0x80, 16), half_type(None))
            _emit_store(builder, builder.gep(target_address, [half_offset]), result)
            non_ascii_mask = builder.bitcast(builder.icmp_signed("<", vector, half_type(None)), _INT32)
            with builder.if_then(builder.icmp_unsigned("!=", non_ascii_mask, _INT32(0))):
                _emit_store(
                    builder,
                    builder.gep(target_address, [half_offset]),
                    emit_lookup(vector, range(0x80, 0x100, 16), result),
                )

    def fallback(target: Any, offset: int, source: Any, start: int, table: Any) -> None:
        for i in range(LANES):
            target[np.uint64(offset + i)] = table[source[np.uint64(start + i)]]

    signature = types.void(target, types.int64, source, types.int64, table)
    return signature, _dispatch_on_cpu_feature(fallback, avx512vbmi=generate_avx512, avx2=generate_avx2)


@intrinsic
def append_bit_indices(_: Any, target: Any, offset: Any, bits: Any, base: Any) -> Any:
    """Writes base + i for each set bit i of `bits` to the int64 array target[offset:], and returns the end offset.

    It may overwrite all LANES items from `offset`.
    """

    def generate_avx512(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, target, args[0], args[1], _INT64(LANES))
        mask, count = builder.bitcast(args[2], ir.VectorType(ir.IntType(1), LANES)), builder.ctpop(args[2])
        lanes = _VECTOR(list(range(LANES)))
        indices = _emit_call(builder, "llvm.x86.avx512.mask.compress.v64i8", _VECTOR, lanes, lanes, mask)

        def emit_stores(first: int, size: int) -> None:
            selected = builder.shuffle_vector(
                indices, indices, ir.VectorType(_INT32, size)([*range(first, first + size)])
            )
            widened = builder.add(
                builder.zext(selected, ir.VectorType(_INT64, size)), _emit_broadcast(builder, args[3], size)
            )
            _emit_store(builder, builder.gep(address, [_INT64(first)]), widened)

        emit_stores(0, LANES // 2)
        with builder.if_then(builder.icmp_unsigned(">", count, _INT64(LANES // 2))):
            emit_stores(LANES // 2, LANES // 2)
        return builder.add(args[1], count)

    def generate_avx2(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Stores eight indices for each byte of `bits`, so that no branch depends on the number of set bits."""
        address, count = _emit_address(context, builder, target, args[0], args[1], _INT64(LANES)), _INT64(0)
        table = context.insert_const_bytes(builder.module, _BIT_INDICES)
        base = _emit_broadcast(builder, args[3], 8)
        for first in range(0, LANES, 8):
            byte = builder.and_(builder.lshr(args[2], _INT64(first)), _INT64(0xFF))
            indices = _emit_load(builder, builder.gep(table, [builder.mul(byte, _INT64(8))]), ir.VectorType(_BYTE, 8))
            _emit_store(builder, builder.gep(address, [count]), builder.add(builder.zext(indices, base.type), base))
            count, base = builder.add(count, builder.ctpop(byte)), builder.add(base, base.type([8] * 8))
        return builder.add(args[1], count)

    def fallback(target: Any, offset: int, bits: Any, base: int) -> int:
        while bits:
            target[np.uint64(offset)] = base + count_trailing_zeros(bits)
            offset, bits = offset + 1, bits & bits - np.uint64(1)
        return offset

    signature = types.int64(target, types.int64, types.uint64, types.int64)
    return signature, _dispatch_on_cpu_feature(fallback, avx512vbmi2=generate_avx512, avx2=generate_avx2)


def _build_crc_tables() -> Any:
    """Returns the slicing-by-8 tables: tables[k][b] is the CRC of byte b followed by k zero bytes."""
    tables = np.tile(np.arange(256, dtype=np.uint32), (8, 1))
    for k in range(8):
        for _ in range(8 * (k + 1)):
            tables[k] = (tables[k] >> 1) ^ (tables[k] & 1) * np.uint32(0x82F63B78)
    return tables


_CRC_TABLES = _build_crc_tables()


@intrinsic
def update_crc32c(_: Any, value: Any) -> Any:
    """Returns the CRC-32C state after eight bytes. `value` is those bytes XORed with the previous state."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_call(builder, "llvm.x86.sse42.crc32.64.64", _INT64, _INT64(0), args[0])

    def fallback(value: Any) -> Any:
        crc = np.uint64(0)
        for k in range(8):
            crc ^= np.uint64(_CRC_TABLES[7 - k, value >> np.uint64(8 * k) & np.uint64(0xFF)])
        return crc

    return types.uint64(types.uint64), _dispatch_on_cpu_feature(fallback, crc32=generate)
