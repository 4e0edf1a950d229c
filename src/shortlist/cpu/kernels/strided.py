"""Reading elements that are a constant step apart."""

from ...language import Pointer, Value, inlined, int64, routine, rule
from ..vectors import joined, lanes_of, load, load_first, pointer_like, prefetch, prefetch_stream, store

LANES = 16


@rule
def _load_every(data: Pointer, at: int64, STEP: int, LANES: int = 0) -> Value:
    """It also touches what lies between the last of them and the next, so there must be a next."""
    lanes = LANES or lanes_of(data)
    first = 0 if STEP > 0 else -STEP * lanes - 1
    return load(data, at - first, abs(STEP) * lanes).shuffled([first + STEP * lane for lane in range(lanes)])


@inlined
def load_strided(data: Pointer, at: int64, stride: int64, count: int64, staging: Pointer) -> Value:
    """The first LANES of `count` elements. Any further lanes hold anything."""
    if stride == 1:
        return load(data, at, LANES) if count >= LANES else load_first(data, at, count, LANES)
    if stride == 2 and count > LANES:
        return _load_every(data, at, 2, LANES)
    staged = pointer_like(staging, data)
    for item in range(min(count, LANES)):
        staged[item] = data[at + item * stride]
    return load(staged, 0, LANES)


@rule
def _copy_vector(target: Pointer, source: Pointer, at: int64, STEP: int) -> None:
    if STEP > 0:
        prefetch_stream(source, at * STEP, STEP * lanes_of(source))
    store(target, at, _load_every(source, at * STEP, STEP))


@routine
def copy_strided(target: Pointer, source: Pointer, stride: int64, count: int64) -> None:
    """The steps of reversed views, of every other element and of one channel of an image move a vector at a time."""
    lanes, done = lanes_of(source), 0
    while done + lanes < count and 0 < abs(stride) <= 4:
        if stride == 2:
            _copy_vector(target, source, done, 2)
        elif stride == 1:
            _copy_vector(target, source, done, 1)
        elif stride == -1:
            _copy_vector(target, source, done, -1)
        elif stride == -2:
            _copy_vector(target, source, done, -2)
        elif stride == -3:
            _copy_vector(target, source, done, -3)
        elif stride == -4:
            _copy_vector(target, source, done, -4)
        elif stride == 3:
            _copy_vector(target, source, done, 3)
        else:
            _copy_vector(target, source, done, 4)
        done += lanes
    fours = done + (count - done & -4)
    for first in range(done, fours, 4):
        for at in range(first, first + 4):
            target[at] = source[at * stride]
    for at in range(fours, count):
        target[at] = source[at * stride]


@rule
def transpose_square(target: Pointer, pitch: int64, source: Pointer, stride: int64, ahead: int64) -> None:
    """LANES runs of LANES elements, `stride` apart, become the columns of as many runs that are `pitch` apart.

    The loads put 16-byte blocks in their places, since only within those are shuffles cheap on every processor.
    """
    side = 16 // source.type.bytes
    for run in range(LANES):
        prefetch(source, run * stride + ahead)
    order = [at - at % side + at % side // 2 + LANES * (at % 2) for at in range(LANES)]
    orders = order, [at + side // 2 for at in order]
    for first in range(0, LANES, side):
        runs = [
            joined([load(source, run * stride + first, side) for run in range(start, LANES, side)])
            for start in range(side)
        ]
        for _ in range(side.bit_length() - 1):
            pairs = zip(runs[: side // 2], runs[side // 2 :], strict=True)
            runs = [one.shuffled(order, other) for one, other in pairs for order in orders]
        for column, elements in enumerate(runs, start=first):
            store(target, column * pitch, elements)
