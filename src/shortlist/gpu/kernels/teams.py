"""Work-items acting together: maxima over a team, and counts over a group."""

from ...language import Pointer, Value, int32, maximum, routine, rule, select, uint32, unrolled
from ..primitives import (
    SUBGROUP,
    atomic_or,
    barrier,
    count_bits,
    from_words,
    group_size,
    has_subgroups,
    local_array,
    local_id,
    subgroup_ballot,
    subgroup_max,
    subgroup_sum,
    words_of,
)


@rule
def _subgroup_rank_max(rank: Value, WIDTH: int) -> Value:
    """A word at a time from the highest; a work-item that has fallen behind offers zeros."""
    best: list[Value] = []
    level = True
    for word in reversed(words_of(rank)):
        best.insert(0, subgroup_max(select(level, word, 0), WIDTH))
        level = (word == best[0]) & level
    return from_words(tuple(best))


@rule
def _strides(first: int, TEAM: int) -> tuple[int, ...]:
    """Each round through local memory joins eight runs of this many work-items."""
    return tuple(first << shift for shift in range(0, 10, 3) if first << shift < TEAM)


@routine
def team_max(rank: Value, TEAM: int) -> Value:
    """The highest unsigned `rank` in each run of TEAM work-items, given to them all."""
    covered = min(TEAM, SUBGROUP) if has_subgroups() else 1
    if covered > 1:
        rank = _subgroup_rank_max(rank, covered)
    if covered < TEAM:
        exchange = local_array(rank.type, group_size())
        for stride in _strides(covered, TEAM):
            barrier()
            exchange[local_id()] = rank
            barrier()
            for other in unrolled(1, min(8, TEAM // stride)):
                rank = maximum(rank, exchange[local_id() ^ other * stride])
    return rank


@routine
def raise_flags(flags: Pointer, own: uint32, COUNT: int) -> None:
    """Set bits in local memory, which has COUNT runs of a bit for each work-item. `own` has a bit for each run."""
    word, bit = local_id() // SUBGROUP, local_id() % SUBGROUP
    if not has_subgroups():
        for run in unrolled(COUNT):
            if own & 1 << run != 0:
                atomic_or(flags, run * group_size() // SUBGROUP + word, 1 << uint32(bit))
    elif subgroup_ballot(own != 0) != 0:
        raised = uint32(0)
        for run in unrolled(COUNT):
            raised = select(bit == run, subgroup_ballot(own & 1 << run != 0), raised)
        if bit < COUNT:
            flags[bit * (group_size() // SUBGROUP) + word] |= raised


@routine
def count_flags(flag: Value) -> tuple[int32, int32]:
    """How many work-items before this one have raised their flag, and how many in the whole group."""
    WORDS = group_size() // SUBGROUP
    flags = local_array(uint32, WORDS)
    word, bit = local_id() // SUBGROUP, local_id() % SUBGROUP
    barrier()
    if has_subgroups():
        raised = subgroup_ballot(flag)
        if bit == 0:
            flags[word] = raised
    else:
        if bit == 0:
            flags[word] = 0
        barrier()
        if flag:
            atomic_or(flags, word, 1 << uint32(bit))
    barrier()
    before, total = count_bits(flags[word] & (1 << uint32(bit)) - 1), int32(0)
    if has_subgroups():
        count = select(bit < WORDS, count_bits(flags[bit % WORDS]), 0)
        return before + subgroup_sum(select(bit < word, count, 0)), subgroup_sum(count)
    for other in unrolled(WORDS):
        count = count_bits(flags[other])
        before, total = before + select(other < word, count, 0), total + count
    return before, total
