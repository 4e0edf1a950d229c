"""The `nms` entrance to suppression on the CPU: list the candidates, suppress, and merge if classes were split up.

Classes do not meet, so a long list is split into parts by class. Threads then share the parts, and each fits a cache.
"""

from typing import NamedTuple

from ...language import Pointer, int32, int64, kernel, like, routine
from ...ops.nms import COUNT, Suppression
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import OUT_OF_MEMORY, REPORT, Launch, Refusal, Schedule, Scratch, ceil_div, power_of_two_from
from ...routines.detection import Proposals, read_proposal, thresholds_of
from ...rules.boxes import still_adapting
from ...rules.order import order_key
from ..system import address_of, free
from ..vectors import advanced, bits_of, lane_numbers, load, low_bits, pointer_like, spread
from .batches import SLACK, take_batch
from .proposals import prefetch_proposals, read_proposals
from .ranking import Ranked, append_chosen, keep_best
from .sieve import MOST_SIEVES, SHORT_LIST, STAGING_BYTES, settle_short_list, sieve
from .strided import LANES, load_strided
from .suppression import ROUND, Kept, begin_round, class_hash, keep, kept_count, make_kept, put_forward, survives

_FIRST_BATCH = 48
_LONG_LIST = 4096  # From here, thinning a list can repay taking it in two batches.
_SAMPLE = 128
_PART_SIZE, _MOST_PARTS = 64, 128
_TASK_SIZE = 1024  # In boxes. A task takes parts that lie far apart, since few classes fill only the first ones.


class Listing(NamedTuple):
    count: int64
    max_candidates: int64
    max_kept: int64
    keys: Pointer
    indices: Pointer


class Parts(NamedTuple):
    """Each part has SLACK entries of room after it."""

    count: int64  # A power of two.
    starts: Pointer
    sizes: Pointer  # Of each part's candidates, and then of those that it kept.
    keys: Pointer
    indices: Pointer
    kept: Pointer


@routine
def _list_passing(proposals: Proposals, listing: Listing, marks: Pointer, is_marked: bool, staging: Pointer) -> int64:
    """The boxes whose scores pass, in index order. If `is_marked`, only those whose mark is set."""
    items, stride, size = Ranked(listing.keys, listing.indices), proposals.score_stride, 0
    for at in range(0, listing.count, LANES):
        scores = load_strided(proposals.scores, at * stride, stride, listing.count - at, staging)
        keys = order_key(scores, proposals.score_order)
        passing = bits_of(keys >= like(keys, proposals.lowest)) & low_bits(listing.count - at)
        if is_marked:
            passing &= bits_of(load(marks, at, LANES) != 0)
        size = append_chosen(items, size, keys, lane_numbers(spread(int32(0), LANES)) + int32(at), passing)
    return size


@routine
def _list_candidates(proposals: Proposals, listing: Listing, staging: Pointer) -> int64:
    size = _list_passing(proposals, listing, staging, False, staging)
    if size > listing.max_candidates:
        return keep_best(Ranked(listing.keys, listing.indices), size, listing.max_candidates, int64(0))[0]
    return size


@routine
def _screen(
    proposals: Proposals, kept: Kept, items: Ranked, size: int64, is_sorted: bool, max_kept: int64, out: Pointer
) -> int64:
    """Test items against the kept boxes, and count the survivors.

    Those of a sorted batch are kept in turn, until the output is full. Otherwise they move to the front of the list.
    """
    indices, survivors = items.indices, 0
    for first in range(0, size, ROUND):
        count = min(ROUND, size - first)
        for at in range(0, count, LANES):
            boxes, labels = read_proposals(proposals, advanced(indices, first + at), count - at)
            put_forward(kept, at, boxes, labels)
        begin_round(kept, count)
        for at in range(count):
            prefetch_proposals(proposals, indices, first + at + ROUND, first + at + ROUND + 1, size)
            if not survives(kept, at):
                continue
            survivors += 1
            if is_sorted:
                keep(kept, at)
                out[kept_count(kept) - 1] = indices[first + at]
                if kept_count(kept) == max_kept:
                    return survivors
            else:
                items.keys[survivors - 1], indices[survivors - 1] = items.keys[first + at], indices[first + at]
    return survivors


@routine
def _thinned(proposals: Proposals, kept: Kept, items: Ranked, count: int64, out: Pointer) -> int64:
    """Drop what the kept boxes suppress, if the end of the list shows that to be most of it. Returns how many stay."""
    rest = count - _SAMPLE
    sample = Ranked(advanced(items.keys, rest), advanced(items.indices, rest))
    left = _screen(proposals, kept, sample, int64(_SAMPLE), False, count, out)
    return _screen(proposals, kept, items, rest + left, False, count, out) if 3 * left < _SAMPLE else rest + left


@routine
def _suppress(
    proposals: Proposals, items: Ranked, count: int64, max_kept: int64, out: Pointer, staging: Pointer
) -> int64:
    """Write the indices of those kept, best first. Returns their number, or OUT_OF_MEMORY.

    Batches start small, because where boxes crowd, the few that one keeps sieve out most of the list unsorted. Where
    there are too many crowds for that, the best eighth of the list may still stand for most of them.
    """
    if count == 0:
        return 0
    threshold, eta = thresholds_of(proposals)
    if count <= SHORT_LIST and not still_adapting(threshold, eta):
        return settle_short_list(proposals, threshold, items, count, max_kept, out, staging)
    kept = make_kept(min(count, max_kept), threshold, eta, read_proposal(proposals, int64(items.indices[0]))[1])
    if address_of(kept.state) == 0:
        return OUT_OF_MEMORY
    is_sieving, total, wanted = count > 4 * _FIRST_BATCH, 0, 4 * max_kept
    has_thinned = False
    while count > 0 and 0 <= total < max_kept:
        may_thin = not is_sieving and not has_thinned and _LONG_LIST < count < wanted
        enough = min(wanted, _FIRST_BATCH + total) if is_sieving else count // 8 if may_thin else wanted
        batch, size, memory = take_batch(items, count, enough)
        fresh, count = _screen(proposals, kept, batch, size, True, max_kept, out), count - size
        free(memory)
        total = OUT_OF_MEMORY if memory == 0 else total + fresh
        # Nothing is gained where boxes do not overlap, or if the output will be full early in the list.
        is_sieving &= 0 < fresh < min(size, MOST_SIEVES) and 4 * (max_kept - total) * size > count * fresh
        if is_sieving and count > _FIRST_BATCH:
            count, is_sieving = sieve(proposals, threshold, items, count, advanced(out, total - fresh), fresh, staging)
        elif may_thin and count > _SAMPLE:
            count, has_thinned = _thinned(proposals, kept, items, count, out), True
        wanted = max(wanted, 4 * size)
    free(address_of(kept.state))
    return total


@kernel
def suppress_proposals(
    task: int64, workspace: Pointer, proposals: Proposals, listing: Listing, out: Pointer, report: Pointer
) -> None:
    count = _list_candidates(proposals, listing, workspace)
    report[0] = _suppress(proposals, Ranked(listing.keys, listing.indices), count, listing.max_kept, out, workspace)


@kernel
def split_by_class(task: int64, workspace: Pointer, proposals: Proposals, listing: Listing, parts: Parts) -> None:
    """A counting sort, which keeps each part in index order."""
    count, ends, start = _list_candidates(proposals, listing, workspace), pointer_like(workspace, parts.starts), 0
    part_of = parts.kept
    for part in range(parts.count):
        parts.sizes[part] = 0
    for at in range(count):
        # Noted, not worked out twice: another thread could change the class meanwhile, and overfill a part.
        part_of[at] = class_hash(read_proposal(proposals, int64(listing.indices[at]))[1]) & parts.count - 1
        parts.sizes[part_of[at]] += 1
    for part in range(parts.count):
        parts.starts[part] = ends[part] = start
        start += parts.sizes[part] + SLACK
    for at in range(count):
        part = part_of[at]
        place = ends[part]
        parts.keys[place], parts.indices[place], ends[part] = listing.keys[at], listing.indices[at], place + 1


@kernel
def suppress_parts(
    task: int64, workspace: Pointer, proposals: Proposals, max_kept: int64, parts: Parts, tasks: int64
) -> None:
    for part in range(task, parts.count, tasks):
        start = parts.starts[part]
        items, out = Ranked(advanced(parts.keys, start), advanced(parts.indices, start)), advanced(parts.kept, start)
        parts.sizes[part] = _suppress(proposals, items, parts.sizes[part], max_kept, out, workspace)


@kernel
def merge_parts(
    task: int64, workspace: Pointer, proposals: Proposals, listing: Listing, parts: Parts, out: Pointer, report: Pointer
) -> None:
    """Lists the kept boxes again in index order, which their stable sort needs."""
    marks = pointer_like(parts.indices, workspace)
    for at in range(listing.count):
        marks[at] = 0
    for part in range(parts.count):
        if parts.sizes[part] == OUT_OF_MEMORY:
            report[0] = OUT_OF_MEMORY
            return
        for at in range(parts.starts[part], parts.starts[part] + parts.sizes[part]):
            marks[parts.kept[at]] = 1
    count = _list_passing(proposals, listing, marks, True, workspace)
    batch, size, memory = take_batch(Ranked(listing.keys, listing.indices), count, listing.max_kept)
    for at in range(min(size, listing.max_kept)):
        out[at] = batch.indices[at]
    report[0] = OUT_OF_MEMORY if memory == 0 else min(size, listing.max_kept)
    free(memory)


def _listing(problem: Suppression, scratch: Scratch) -> Listing:
    lists = (scratch.take(element, problem.capacity + SLACK) for element in (problem.score_dtype.bits, int32))
    return Listing(COUNT, problem.max_candidates, problem.max_kept, *lists)


@register(Suppression, "cpu")
def by_class(problem: Suppression, device: Device) -> Schedule | Refusal:
    if not problem.proposals.HAS_CLASSES:
        return Refusal("there are no classes")
    proposals, scratch = problem.proposals, Scratch()
    listing = _listing(problem, scratch)
    count = min(power_of_two_from(problem.max_candidates // _PART_SIZE), _MOST_PARTS)
    room = problem.capacity + count * SLACK
    lists = (scratch.take(element, room) for element in (problem.score_dtype.bits, int32, int32))
    parts = Parts(count, scratch.take(int64, count), scratch.take(int64, count), *lists)
    tasks = min(count, ceil_div(problem.max_candidates, _TASK_SIZE))
    launches = [
        Launch(split_by_class, (proposals, listing, parts), 1, workspace_bytes=STAGING_BYTES),
        Launch(suppress_parts, (proposals, problem.max_kept, parts, tasks), tasks, workspace_bytes=STAGING_BYTES),
        Launch(merge_parts, (proposals, listing, parts, problem.kept, REPORT), 1, workspace_bytes=STAGING_BYTES),
    ]
    drawback = ""
    if problem.max_candidates < 2 * _TASK_SIZE:
        drawback = "the list is too short to repay splitting and merging it"
    elif 8 * problem.max_kept < problem.max_candidates:
        drawback = "the output is likely to be full early in the list"
    return Schedule(launches, scratch.bytes, reports=True, drawback=drawback)


@register(Suppression, "cpu")
def greedy(problem: Suppression, device: Device) -> Schedule:
    scratch = Scratch()
    arguments = problem.proposals, _listing(problem, scratch), problem.kept, REPORT
    launch = Launch(suppress_proposals, arguments, 1, workspace_bytes=STAGING_BYTES)
    return Schedule([launch], scratch.bytes, reports=True)
