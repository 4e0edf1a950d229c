"""Reading elements that are a constant step apart."""

from ...language import Pointer, Value, inlined, int64, rule
from ..vectors import load, load_first, pointer_like

LANES = 16


@rule
def _load_every_other(data: Pointer, at: int64) -> Value:
    return load(data, at, 2 * LANES).shuffled([*range(0, 2 * LANES, 2)])


@inlined
def load_strided(data: Pointer, at: int64, stride: int64, count: int64, staging: Pointer) -> Value:
    """The first LANES of `count` elements. Any further lanes hold anything."""
    if stride == 1:
        return load(data, at, LANES) if count >= LANES else load_first(data, at, count, LANES)
    if stride == 2 and count > LANES:
        return _load_every_other(data, at)
    staged = pointer_like(staging, data)
    for item in range(min(count, LANES)):
        staged[item] = data[at + item * stride]
    return load(staged, 0, LANES)
