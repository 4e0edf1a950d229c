"""Runs a program on objects that it first checks natively, for calls so small that Python's checks would be most of it.

It knows only that an object has words that must match, a pointer to its data in its first field, and an extent.
"""

import array
from collections.abc import Callable
from typing import Any, NamedTuple

from ..language import Pointer, int64, kernel
from .interpreter import FIRST_FIELD, built_in, new_integer, words_in
from .loader import kernel_address
from .program import run_program
from .system import address_of, call_kernel, pointer_to
from .vectors import advanced

MISMATCH = -2
NOT_INDIRECT = -1
_RUN_PROGRAM, _PROGRAM, _CHECKS, _OBJECTS, _HEADER = range(5)
_CHECK_WORDS, _EXTENT_WORDS = 5, 3


class Check(NamedTuple):
    """The object's word `field`, or item `item` of the list that it points to, has `value` in the bits of `mask`."""

    object: int
    field: int
    item: int
    mask: int
    value: int


def checked_function(
    program: bytes, checks: list[Check], extents: list[tuple[int, int, bool]], keep_alive: Any
) -> Callable[..., int]:
    """A function of the objects that returns the program's report, or MISMATCH without running it.

    `extents` has, for each object, the byte range of its data from the pointer, and whether it is written.
    """
    header = kernel_address(run_program), id(program), len(checks), len(extents)
    words = array.array("q", [word for words in (header, *checks, *extents) for word in words])
    return built_in(check_and_run, words.tobytes(), (program, keep_alive))


@kernel
def check_and_run(words: int64, call: Pointer) -> int64:
    """Checks go in order, so an earlier one can vouch for what a later one reads."""
    table, objects = words_in(words), pointer_to(address_of(call))
    for at in range(_HEADER, _HEADER + _CHECK_WORDS * table[_CHECKS], _CHECK_WORDS):
        word = pointer_to(objects[table[at]])[table[at + 1]]
        if table[at + 2] != NOT_INDIRECT:
            word = pointer_to(word)[table[at + 2]]
        if word & table[at + 3] != table[at + 4]:
            return new_integer(MISMATCH)
    extents = advanced(table, _HEADER + _CHECK_WORDS * table[_CHECKS])
    for one in range(table[_OBJECTS]):
        data, extent = pointer_to(objects[one])[FIRST_FIELD], advanced(extents, _EXTENT_WORDS * one)
        for other in range(one if extent[2] != 0 else 0):
            other_data, other_extent = pointer_to(objects[other])[FIRST_FIELD], advanced(extents, _EXTENT_WORDS * other)
            if data + extent[0] < other_data + other_extent[1] and other_data + other_extent[0] < data + extent[1]:
                return new_integer(MISMATCH)
    return call_kernel(table[_RUN_PROGRAM], table[_PROGRAM], address_of(objects), 0)
