"""One work-group settles a block of candidates whose rivals are known: the better ones that would suppress them.

A candidate is dropped once a rival is kept, and kept once all its rivals are dropped. All look at once, round after
round, and most scenes need only a few rounds. A long chain would need one for each link, so when a round does not
close the first open word of 32 candidates, the next takes those in turn.
"""

from typing import NamedTuple

from ...language import Pointer, Value, Values, boolean, int32, routine, rule, select, uint32, uint128, unrolled
from ..primitives import atomic_min, barrier, count_bits, group_size, local_array, local_id, words_of
from .teams import raise_flags

UNIT = 128
BLOCK = 32 * UNIT
WORDS = UNIT // 32
_NO_WORD = BLOCK // 32


class Rivalry(NamedTuple):
    """A matrix of bits, with a row for each candidate, in units of UNIT columns."""

    units: Pointer  # All rows' first unit, then their second, and so on, up to the diagonal.
    pitch: int32
    summaries: Pointer  # For each row, a bit for each unit that is not empty.


@rule
def rows_each() -> int:
    """A work-item takes rows that are a group apart, and has a bit for each in its masks."""
    return min(BLOCK // group_size(), 32)


@rule
def _lowest_bit(bits: uint32) -> int32:
    return count_bits(~bits & bits - 1)


@rule
def _first_of(rows: uint32) -> int32:
    return _lowest_bit(rows) * group_size() + local_id()


@rule
def _unit_at(words: Pointer, at: int32) -> Values:
    return words_of(words.cast(uint128)[at])


@rule
def _any(words: Values) -> Value:
    return (words[0] | words[1] | words[2] | words[3]) != 0


@rule
def _word_of(rivalry: Rivalry, row: int32, word: int32) -> uint32:
    return rivalry.units[(word // WORDS * rivalry.pitch + row) * WORDS + word % WORDS]


@routine
def _kept_in_turn(rivalry: Rivalry, word: int32, kept: uint32, closed: uint32) -> uint32:
    """The kept of a word, whose open rows have no rival left in earlier words."""
    for seat in unrolled(32):
        if _word_of(rivalry, 32 * word + seat, word) & kept | closed & 1 << seat == 0:
            kept |= 1 << seat
    return kept


@routine
def settle_by_rounds(rivalry: Rivalry, dropped: Pointer, size: int32, summaries: Pointer) -> uint32:
    """Which of this work-item's rows are kept, of the first `size`. `summaries` is local memory for BLOCK words."""
    ROWS, lane = rows_each(), local_id()
    kept, closed, fronts = local_array(uint32, _NO_WORD), local_array(uint32, _NO_WORD), local_array(int32, 1)
    for word in range(lane, _NO_WORD, group_size()):
        kept[word], closed[word] = 0, 0
    if lane == 0:
        fronts[0] = _NO_WORD
    own_open, own_kept = uint32(0), uint32(0)
    for item in unrolled(ROWS):
        row = min(item * group_size() + lane, size - 1)
        is_in = (item * group_size() + lane < size) & (dropped[row] == 0)
        summary = summaries[item * group_size() + lane] = rivalry.summaries[row]
        own_open |= select(is_in & (summary != 0), uint32(1 << item), 0)
        own_kept |= select(is_in & (summary == 0), uint32(1 << item), 0)
    # A work-item looks at its first open row: at the rivals of one unit, which it holds, and then at the other units.
    rivals, unit, units = [uint32(0) for _ in unrolled(WORDS)], int32(0), uint32(0)
    turn, front, was_open, busy = int32(0), int32(-1), uint32(uint32.max), boolean(True)
    while busy:
        barrier()
        raise_flags(kept, was_open & own_kept, ROWS)
        raise_flags(closed, was_open & ~own_open, ROWS)
        if own_open != 0:  # Each turn's numbers are below the last's, which spares clearing this.
            atomic_min(fronts, 0, _first_of(own_open) // 32 - turn * _NO_WORD)
        barrier()
        latest = fronts[0] + turn * _NO_WORD
        is_stalled, front, busy = latest == front, latest, latest < _NO_WORD
        turn, was_open = turn + 1, own_open
        looking = own_open != 0
        while looking:
            row, own = _first_of(own_open), own_open & 0 - own_open
            if not _any(rivals):
                units = select(units == 0, summaries[row], units)
                unit = _lowest_bit(units)
                rivals, units = _unit_at(rivalry.units, unit * rivalry.pitch + row), units & units - 1
            are_kept, are_closed = _unit_at(kept, unit), _unit_at(closed, unit)
            is_beaten = _any([rivals[word] & are_kept[word] for word in unrolled(WORDS)])
            rivals = [rivals[word] & ~are_closed[word] for word in unrolled(WORDS)]
            is_decided = is_beaten | ~_any(rivals) & (units == 0)
            if is_stalled & (row // 32 == front):
                is_beaten = _kept_in_turn(rivalry, front, kept[front], closed[front]) & 1 << uint32(row) == 0
                is_decided = boolean(True)
            if is_decided:
                own_open, own_kept = own_open ^ own, own_kept | select(is_beaten, 0, own)
                rivals, units = [uint32(0) for _ in unrolled(WORDS)], uint32(0)
            looking = (own_open != 0) & ~_any(rivals)
    return own_kept
