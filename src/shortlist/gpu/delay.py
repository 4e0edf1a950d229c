"""Keeps a GPU busy for a few milliseconds, so that the calls queued behind run back to back and can be timed."""

from ..language import Pointer, int32, int64, kernel, uint32
from ..planning.schedule import Launch, Schedule, Scratch

_STEPS = 400_000


@kernel
def spin(steps: int32, result: Pointer) -> None:
    state = uint32(steps)
    for _ in range(steps):
        state = (state ^ state >> 7) * 1664525 + 1  # Each step needs the last, and no compiler can skip them.
    result[0] = int64(state)


def delay() -> Schedule:
    scratch = Scratch()
    return Schedule([Launch(spin, (_STEPS, scratch.take(int64, 1)), 1, 1)], scratch.bytes)
