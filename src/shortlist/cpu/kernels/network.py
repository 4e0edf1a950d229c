"""A bitonic sorting network for int32 words. No branch depends on the data.

Each merge starts by comparing one run with the mirror image of the other, so every comparison sends the lower word
forward. Vectors past the end of the list would then never move, and are left out.
"""

from ...language import Pointer, Value, int64, maximum, minimum, routine, rule
from ..vectors import load, store
from .strided import LANES


def _exchanged(words: Value, flipped: int) -> Value:
    """Orders each pair of lanes whose numbers differ in the bits of `flipped`."""
    partners = words.shuffled([at ^ flipped for at in range(LANES)])
    order = [at + LANES * (at > at ^ flipped) for at in range(LANES)]
    return minimum(words, partners).shuffled(order, maximum(words, partners))


@rule
def _merged(words: Value, RUN: int = LANES) -> Value:
    """Sorts each RUN lanes, which must rise and then fall, or be a rotation of that."""
    while (RUN := RUN // 2) > 0:
        words = _exchanged(words, RUN)
    return words


@rule
def _sorted(words: Value) -> Value:
    for power in range(LANES.bit_length() - 1):
        words = _merged(_exchanged(words, (2 << power) - 1), 1 << power)
    return words


@rule
def _mirrored(words: Value) -> Value:
    return words.shuffled([*reversed(range(LANES))])


@routine
def sort_words(words: Pointer, count: int64) -> None:
    """Lowest first. The last vector must be filled up with the highest int32."""
    vectors, run = (count + LANES - 1) // LANES, 1
    for at in range(vectors):
        store(words, at * LANES, _sorted(load(words, at * LANES)))
    while run < vectors:
        late = run
        while late < vectors:
            early = late ^ 2 * run - 1
            one, other = load(words, early * LANES), _mirrored(load(words, late * LANES))
            store(words, early * LANES, minimum(one, other))
            store(words, late * LANES, maximum(one, other))
            late = late + 1 | run
        gap = run >> 1
        while gap > 0:
            late = gap
            while late < vectors:
                one, other = load(words, (late - gap) * LANES), load(words, late * LANES)
                store(words, (late - gap) * LANES, minimum(one, other))
                store(words, late * LANES, maximum(one, other))
                late = late + 1 | gap
            gap >>= 1
        for at in range(vectors):
            store(words, at * LANES, _merged(load(words, at * LANES)))
        run *= 2
