"""Host numbers into device memory. They travel as kernel arguments, so a CUDA graph can capture them."""

from typing import Any

from ...language import Pointer, Table, int32, kernel, length, select, unrolled
from ...planning.schedule import Launch, Ref, Scratch, round_up
from ..primitives import local_id

_PER_LAUNCH = 96  # OpenCL promises only 1,024 bytes of arguments.


@kernel
def store_table(target: Pointer, entries: Table) -> None:
    for at in range(local_id(), length(entries), 32):
        value = int32(0)
        for entry in unrolled(length(entries)):
            value = select(at == entry, int32(entries[entry]), value)
        target[at] = value


def stored_table(entries: tuple[Any, ...], scratch: Scratch) -> tuple[Ref, list[Launch]]:
    """Scratch that holds the entries as int32, once the launches have run."""
    padded = entries + (0,) * (round_up(len(entries), _PER_LAUNCH) - len(entries))
    target = scratch.take(int32, len(padded))
    starts = range(0, len(padded), _PER_LAUNCH)
    return target, [Launch(store_table, (target.advanced(at), padded[at : at + _PER_LAUNCH]), 1, 32) for at in starts]
