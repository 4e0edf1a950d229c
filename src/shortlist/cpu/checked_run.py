"""Runs a program on objects that it first checks natively, for calls so small that Python's checks would be most of it.

It knows only that an object has words that must match, a pointer to its data, and an extent.
"""

from typing import NamedTuple

from ..language import Pointer, int64, kernel
from .system import address_of, call_kernel, pointer_to
from .vectors import advanced

MISMATCH = -2
NOT_INDIRECT = -1
_HEADER, _CHECK_WORDS, _EXTENT_WORDS = 5, 5, 3


class Check(NamedTuple):
    """The object's word `field`, or item `item` of the list that it points to, has `value` in the bits of `mask`."""

    object: int
    field: int
    item: int
    mask: int
    value: int


def table_of(
    run_program: int, program: int, data_field: int, checks: list[Check], extents: list[tuple[int, int, bool]]
) -> list[int]:
    """`extents` has, for each object, the byte range of its data from the pointer, and whether it is written."""
    header = run_program, program, data_field, len(checks), len(extents)
    return [word for words in (header, *checks, *extents) for word in words]


@kernel
def check_and_run(address: int64, packed_objects: Pointer) -> int64:
    """Checks go in order, so an earlier one can vouch for what a later one reads. The objects' addresses are replaced
    by those of their data."""
    table, objects = pointer_to(address), pointer_to(address_of(packed_objects))
    for at in range(_HEADER, _HEADER + _CHECK_WORDS * table[3], _CHECK_WORDS):
        word = pointer_to(objects[table[at]])[table[at + 1]]
        if table[at + 2] != NOT_INDIRECT:
            word = pointer_to(word)[table[at + 2]]
        if word & table[at + 3] != table[at + 4]:
            return MISMATCH
    extents = advanced(table, _HEADER + _CHECK_WORDS * table[3])
    for one in range(table[4]):
        objects[one] = pointer_to(objects[one])[table[2]]
        start, end = objects[one] + extents[_EXTENT_WORDS * one], objects[one] + extents[_EXTENT_WORDS * one + 1]
        for other in range(one if extents[_EXTENT_WORDS * one + 2] != 0 else 0):
            base = objects[other]
            if start < base + extents[_EXTENT_WORDS * other + 1] and base + extents[_EXTENT_WORDS * other] < end:
                return MISMATCH
    return call_kernel(table[0], table[1], address_of(objects), 0)
