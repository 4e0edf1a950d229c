"""The vector layer. Vectors take the operators and rules that scalars do; these move and reduce them.

A vector is 64 bytes unless a lane count is given. LLVM maps it to one AVX-512 register, two of AVX2 or four of NEON.
No plain load or store assumes alignment. A bit mask is an int64 whose bit i stands for lane i.
"""

import os

from llvmlite import binding, ir

from ..language import Pointer, Value, boolean, float64, int8, int32, int64, like, minimum, rule, select, uint64
from .emitter import LANE_NUMBER, Address, Register, builder, call, llvm_type, suffix_for

VECTOR_BYTES = 64
HOST_FEATURES = binding.get_host_cpu_features().flatten()
# What one of AVX2's 16 registers holds, or two of NEON's 32: for loops that keep many vectors at once.
REGISTER_BYTES = VECTOR_BYTES if "+avx512bw" in os.environ.get("NUMBA_CPU_FEATURES", HOST_FEATURES) else 32
PAST_CACHE_ALIGNMENT = 16
_STREAM_AHEAD_BYTES = 4096
_BYTE_POINTER = ir.IntType(8).as_pointer()


def _suffix(vector: Register) -> str:
    assert vector.lanes
    return suffix_for(vector.type, vector.lanes)


@rule
def lanes_of(pointer: Pointer) -> int:
    return VECTOR_BYTES // pointer.type.bytes


@rule
def bytes_of(model: Value) -> int:
    return model.type.bytes


@rule
def advanced(pointer: Pointer, elements: Value) -> Pointer:
    return Address(pointer.at(elements), pointer.type)


@rule
def pointer_like(pointer: Pointer, model: Value) -> Pointer:
    """The same address, with the element type of another pointer or of a value."""
    return pointer.cast(model.type)


@rule
def lowest(model: Value) -> Value:
    """The least integer of the model's type."""
    return like(model, model.type.min)


@rule
def spread(value: Value, model: Value) -> Value:
    """A scalar in as many lanes as the model has: a vector, a pointer or a number."""
    return value.spread(model if isinstance(model, int) else getattr(model, "lanes", None) or lanes_of(model))


@rule
def lane_numbers(model: Value) -> Value:
    """0, 1, 2... in a vector like the model."""
    return Register(llvm_type(model.type, model.lanes)(list(range(model.lanes))), model.type, model.lanes)


@rule
def joined(vectors: list[Value]) -> Value:
    """A power of two of like vectors, end to end."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [first.shuffled([*range(2 * first.lanes)], second) for first, second in pairs]
    return vectors[0]


@rule
def first_lanes(model: Value, count: Value) -> Value:
    """True in the first `count` lanes of a vector as long as the model."""
    return from_bits(low_bits(count), model)


@rule
def load(pointer: Pointer, at: Value, LANES: int = 0) -> Value:
    lanes = LANES or lanes_of(pointer)
    return Register(builder().load(pointer.at(at, lanes), align=1), pointer.type, lanes)


@rule
def load_beside(pointer: Pointer, at: Value, model: Value) -> Value:
    """As many elements as the model has lanes, whatever their size."""
    return load(pointer, at, model.lanes)


def _hidden(vector: Value) -> ir.Value:
    """The same bits, of an origin that LLVM cannot see. It would make a masked store of a blend with what was there.

    AMD's AVX2 runs those in microcode, and on any processor they stall the next load.
    """
    words, odd_bytes = divmod((vector.lanes or 0) * vector.type.bytes, 8)
    if words < 2 or odd_bytes:
        return vector.value
    opaque = builder().bitcast(vector.value, llvm_type(float64, words))
    return builder().bitcast(call(f"llvm.arithmetic.fence.v{words}f64", opaque.type, opaque), vector.value.type)


@rule
def store(pointer: Pointer, at: Value, vector: Value) -> None:
    builder().store(_hidden(like(pointer, vector)), pointer.at(at, vector.lanes), align=1)


@rule
def store_past_cache(pointer: Pointer, at: Value, vector: Value) -> None:
    """Spares reading what is overwritten. The address must be a multiple of PAST_CACHE_ALIGNMENT."""
    instruction = builder().store(like(pointer, vector).value, pointer.at(at, vector.lanes), PAST_CACHE_ALIGNMENT)
    instruction.set_metadata("nontemporal", builder().module.add_metadata([LANE_NUMBER(1)]))


@rule
def finish_stores() -> None:
    """Stores past the cache may otherwise reach other threads later than the news that a task is done."""
    builder().fence("seq_cst")


@rule
def store_in_lane(pointer: Pointer, at: Value, place: Value, value: Value, LANES: int) -> None:
    """Change one lane of a stored vector by rewriting it all: a vector load would stall on a narrower store."""
    held = load(pointer, at, LANES)
    store(pointer, at, select(from_bits(1 << place, held), value, held))


@rule
def load_first(pointer: Pointer, at: Value, count: Value, LANES: int = 0) -> Value:
    """Touches only `count` elements, and leaves zeros in the other lanes. Slow on some processors: use it at edges."""
    zeros = like(pointer, 0).spread(LANES or lanes_of(pointer))
    arguments = pointer.at(at, zeros.lanes), LANE_NUMBER(1), first_lanes(zeros, count).value, zeros.value
    return Register(
        call(f"llvm.masked.load.{_suffix(zeros)}.p0", zeros.value.type, *arguments), zeros.type, zeros.lanes
    )


def _chosen_lanes(bits: Value) -> Value:
    """The numbers of the bits that are set among the low eight, from a table."""
    module, name = builder().module, "chosen_lanes"
    if name not in module.globals:
        orders = bytearray(at for mask in range(256) for at in sorted(range(8), key=lambda at: not mask >> at & 1))
        table = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(orders)), name)
        table.initializer, table.global_constant, table.linkage = table.value_type(orders), True, "private"
    return int32(load(Address(module.globals[name], int8).cast(int8), 8 * (bits & 255), 8))


@rule
def store_chosen(pointer: Pointer, at: Value, vector: Value, bits: Value) -> None:
    """Store the lanes that `bits` choose, side by side. Up to the vector's length is overwritten.

    LLVM 22's own compress crashes on vectors wider than a register, so this permutes eight lanes at a time.
    """
    for first in range(0, vector.lanes, 8):
        eight, order = vector.shuffled([*range(first, first + 8)]), _chosen_lanes(bits >> first)
        moved = eight.value
        for place in range(8):
            moved = builder().insert_element(moved, lane(eight, lane(order, place)).value, LANE_NUMBER(place))
        store(pointer, at + count_bits(bits & (1 << first) - 1), Register(moved, vector.type, 8))


@rule
def bits_of(mask: Value) -> Value:
    packed = builder().bitcast(mask.value, ir.IntType(mask.lanes))
    return Register(builder().zext(packed, llvm_type(int64)), int64)


@rule
def from_bits(bits: Value, model: Value) -> Value:
    packed = builder().trunc(bits.value, ir.IntType(model.lanes))
    return Register(builder().bitcast(packed, llvm_type(boolean, model.lanes)), boolean, model.lanes)


@rule
def low_bits(count: Value) -> Value:
    """A mask of the first `count` lanes; `count` may exceed 64, but is not negative."""
    count = int64(count)
    return select(count >= 64, -1, (int64(1) << minimum(count, 63)) - 1)


@rule
def first_bit(bits: Value) -> Value:
    return Register(builder().cttz(bits.value, ir.IntType(1)(0)), int64)


@rule
def last_bit(bits: Value) -> Value:
    return 63 - Register(builder().ctlz(bits.value, ir.IntType(1)(0)), int64)


@rule
def count_bits(bits: Value) -> Value:
    return Register(builder().ctpop(bits.value), int64)


def _reduce(name: str, vector: Value) -> Value:
    return Register(
        call(f"llvm.vector.reduce.{name}.{_suffix(vector)}", llvm_type(vector.type), vector.value), vector.type
    )


@rule
def lane_max(integers: Value) -> Value:
    return _reduce("smax", integers)


@rule
def lane_min(integers: Value) -> Value:
    return _reduce("smin", integers)


@rule
def lane_sum(integers: Value) -> Value:
    return _reduce("add", integers)


@rule
def running_sums(integers: Value) -> Value:
    """Each lane plus all before it."""
    zeros, lanes = spread(like(integers, 0), integers), integers.lanes
    for power in range(lanes.bit_length() - 1):
        integers += zeros.shuffled([lanes + at - (1 << power) for at in range(lanes)], integers)
    return integers


@rule
def lane(vector: Value, index: Value) -> Value:
    return Register(builder().extract_element(vector.value, int32(index).value), vector.type)


@rule
def prefetch(pointer: Pointer, at: Value) -> None:
    """Start to fetch a cache line. Any address is safe."""
    address = builder().bitcast(pointer.at(at), _BYTE_POINTER)
    call("llvm.prefetch.p0", ir.VoidType(), address, LANE_NUMBER(0), LANE_NUMBER(3), LANE_NUMBER(1))


@rule
def prefetch_stream(pointer: Pointer, at: Value, COUNT: int = 1) -> None:
    """Fetch what a reader of COUNT elements from `at` will want soon; the hardware stops at each page."""
    for line in range(0, COUNT, lanes_of(pointer)):
        prefetch(pointer, at + line + _STREAM_AHEAD_BYTES // pointer.type.bytes)


@rule
def distance(low: Value, high: Value) -> Value:
    """`high - low` as a uint64, which cannot overflow."""
    return uint64(int64(high)) - uint64(int64(low))
