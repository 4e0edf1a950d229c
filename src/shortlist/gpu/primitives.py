"""What a GPU kernel can do beyond arithmetic. Every work-item of a group must reach each barrier and sub-group call."""

from ..language import Pointer, Value, Values, int32, int64, integer_type, rule, uint32, uint64, uint128
from ..language.traced import as_type
from .lowering.writer import writer

SUBGROUP = 32


@rule
def local_id() -> int32:
    return writer().primitive("local_id", int32)


@rule
def group_id() -> int64:
    return writer().primitive("group_id", int64)


@rule
def group_size() -> int:
    """A compile-time constant."""
    return writer().group_size


@rule
def global_id() -> int64:
    return group_id() * group_size() + int64(local_id())


@rule
def barrier() -> None:
    """Orders the group's accesses to local and global memory.

    Keep it out of run-time `if`s: PoCL copies the rest of the kernel for each such barrier, which is slow.
    """
    writer().line(writer().dialect.primitives["barrier"] + ";")


@rule
def start_early() -> None:
    """Lets this kernel's set-up overlap the launch before, where the device can do that.

    Every work-item must then call `await_earlier_launches` before it reads or writes global memory.
    """
    writer().starts_early = True


@rule
def await_earlier_launches() -> None:
    if writer().starts_early:
        writer().line(writer().dialect.awaiting)


@rule
def worth_doing(is_needed: Value) -> Value:
    """For an `if` around barriers, whose body does nothing unless `is_needed`. The whole group must agree on it.

    Where such a branch is not safe, this is always true.
    """
    if not writer().dialect.branches_around_barriers:
        return True
    condition = writer().value(f"{is_needed}", is_needed.type)
    condition.may_guard_barriers = True
    return condition


@rule
def local_array(ELEMENT: Value, COUNT: int) -> Pointer:
    return writer().local_array(ELEMENT, COUNT)


@rule
def advanced(pointer: Pointer, elements: Value) -> Pointer:
    return pointer.advanced(elements)


@rule
def misalignment(pointer: Pointer) -> int32:
    """How many elements `pointer` lies past a 16-byte boundary."""
    return writer().value(f"(i32)((u64){pointer} & 15)", int32) // pointer.type.bytes


def _atomic(name: str, pointer: Pointer, at: Value, value: Value) -> Value:
    return writer().primitive(name, pointer.type, pointer.advanced(at), as_type(value, pointer.type))


@rule
def atomic_add(pointer: Pointer, at: Value, value: Value) -> Value:
    """Atomics work on 32-bit integers, and return what was there before."""
    return _atomic("atomic_add", pointer, at, value)


@rule
def atomic_min(pointer: Pointer, at: Value, value: Value) -> Value:
    return _atomic("atomic_min", pointer, at, value)


@rule
def atomic_or(pointer: Pointer, at: Value, value: Value) -> Value:
    return _atomic("atomic_or", pointer, at, value)


@rule
def count_bits(bits: Value) -> int32:
    return writer().primitive("count_bits" if bits.type is uint64 else "count_bits32", int32, bits)


@rule
def last_bit(bits: Value) -> int32:
    if bits.type is uint64:
        return 63 - writer().primitive("leading_zeros", int32, bits)
    return 31 - writer().primitive("leading_zeros32", int32, as_type(bits, uint32))


@rule
def words_of(value: Value) -> Values:
    """An unsigned value of 32 bits or more as uint32 words, the lowest first."""
    if value.type is uint128:
        return tuple(word for half in "xy" for word in words_of(writer().value(f"{value}.{half}", uint64)))
    return (uint32(value), uint32(value >> 32)) if value.type is uint64 else (uint32(value),)


@rule
def from_words(words: Values) -> Value:
    if len(words) == 4:
        return writer().primitive("join", uint128, from_words(words[2:]), from_words(words[:2]))
    return uint64(words[1]) << 32 | uint64(words[0]) if len(words) == 2 else words[0]


@rule
def joined(lists: Values) -> Values:
    """Lists of fixed length, end to end."""
    return sum(lists, ())


@rule
def packed(items: Values) -> Value:
    """Integers side by side in one word of 4, 8 or 16 bytes, the first lowest."""
    bits = items[0].type.bits
    items = tuple(integer_type(bits // 8, signed=False)(item) for item in items)
    if bits >= 32:
        return from_words(sum(map(words_of, items), ()))
    shifted = [uint32(item) << at * bits % 32 for at, item in enumerate(items)]
    each = 32 // bits
    return from_words(tuple(sum(shifted[at + 1 : at + each], shifted[at]) for at in range(0, len(items), each)))


@rule
def has_subgroups() -> bool:
    """Whether the three functions below exist. It is a compile-time constant."""
    return "subgroup_max" in writer().dialect.primitives


@rule
def subgroup_max(value: uint32, WIDTH: int) -> uint32:
    """Over each run of WIDTH neighbouring work-items, a power of two up to SUBGROUP."""
    return writer().primitive("subgroup_max", uint32, as_type(value, uint32), WIDTH)


@rule
def subgroup_sum(value: int32) -> int32:
    return writer().primitive("subgroup_sum", int32, as_type(value, int32))


@rule
def subgroup_ballot(flag: Value) -> uint32:
    return writer().primitive("subgroup_ballot", uint32, flag)
