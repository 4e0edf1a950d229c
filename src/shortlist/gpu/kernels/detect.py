"""The `detect` and `detection_output` entrances to suppression on a GPU. Nothing here waits for the host."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    float32,
    int32,
    int64,
    kernel,
    routine,
    rule,
    select,
    uint32,
    uint64,
    unrolled,
)
from ...ops.pipeline import NO_LIMIT, Detection, most_candidates
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Launch, Refusal, Schedule, Scratch, ceil_div, no_array
from ...routines.detection import (
    Decoding,
    Field,
    Found,
    Limits,
    decode_box,
    split_candidate,
    store_detection,
    store_empty_row,
    store_no_detection,
    store_row,
)
from ...rules.boxes import NO_PRIORS
from ...rules.indices import divide
from ..primitives import advanced, atomic_add, barrier, global_id, group_id, group_size, local_array, local_id
from .collecting import Reader, collect
from .local_sort import items_that_fit, make_sorter
from .scan import COUNT_PITCH, Lists, scan_scores, start_lists, word_of
from .suppression import LOCAL_BYTES, Boxes, Entrant, make_stage, meet_kept, refuse_inexact, settle_batch
from .tables import stored_table
from .teams import count_flags

_AT_ONCE = 8


class _Remaining(NamedTuple):
    """The candidates of an image that are not yet ordered: those below `ceiling`."""

    ranks: Pointer
    ceiling: uint64


@rule
def _width(source: _Remaining) -> int:
    return 1


@rule
def _fetch(source: _Remaining, step: int32) -> uint64:
    return source.ranks[step]


@rule
def _blank(source: _Remaining) -> uint64:
    return uint64(0)


@rule
def _ranks_in(source: _Remaining, rank: uint64) -> tuple[uint64]:
    return (select(rank < source.ceiling, rank, 0),)


@rule
def _hits_in(source: _Remaining, rank: uint64, bound: uint64) -> uint32:
    return uint32((rank >= bound) & (rank < source.ceiling))


@rule
def _rank_at(source: _Remaining, step: int32, item: int32) -> uint64:
    return source.ranks[step]


_READER = Reader(_width, _fetch, _blank, _ranks_in, _hits_in, _rank_at)


@routine
def _within_quota(asks: Value, label: int64, quota: int64, tallies: Pointer, labels: Pointer) -> Value:
    """Whether this work-item is among the first `quota` of its class to ask, in this batch and all before."""
    earlier = int32(0)
    if asks:
        earlier = atomic_add(tallies, label, 0)
    barrier()
    if asks:
        atomic_add(tallies, label, 1)
    labels[local_id()] = select(asks, int32(label), -1)
    barrier()
    # Only a class whose quota runs out within this batch needs its askers counted in order.
    if asks and int64(earlier) < quota and int64(atomic_add(tallies, label, 0)) > quota:
        # Unrolled by hand, because the compiler's own unrolling makes the kernel far longer to compile.
        # The mask on `first` changes nothing, but shows the compiler that it may load whole vectors.
        for first in range(int32(0), local_id() & -_AT_ONCE, _AT_ONCE):
            for step in unrolled(_AT_ONCE):
                earlier += int32(labels[(first & -_AT_ONCE) + step] == int32(label))
        other = local_id() & -_AT_ONCE
        while other < local_id():
            earlier, other = earlier + int32(labels[other] == int32(label)), other + 1
    barrier()
    return asks & (int64(earlier) < quota)


@rule
def _without_unused(decoding: Decoding, HAS_PRIORS: bool, IS_REFINED: bool) -> Decoding:
    """Turns two run-time tests into constants, which spares the compiler much of the kernel."""
    refinements = decoding.refinements._replace(present=IS_REFINED)
    return decoding._replace(coding=decoding.coding if HAS_PRIORS else NO_PRIORS, refinements=refinements)


@kernel
def suppress_candidates(
    lists: Lists,
    classes: int64,
    decoding: Decoding,
    limits: Limits,
    found: Found,
    all_kept: Boxes,
    kept_pitch: int64,
    all_tallies: Pointer,
    ITEMS: Const,
    HAS_QUOTAS: Const,
    HAS_PRIORS: Const,
    IS_REFINED: Const,
) -> None:
    """A group for each image. It orders and decodes only as many candidates as it needs, and stops when full."""
    GROUP, image, lane = group_size(), group_id(), local_id()
    sorter, stage = make_sorter(uint64, ITEMS), make_stage(float32, int32)
    kept = Boxes(advanced(all_kept.corners, 4 * image * kept_pitch), advanced(all_kept.labels, image * kept_pitch))
    if HAS_QUOTAS:
        labels, tallies = local_array(int32, GROUP), advanced(all_tallies, 2 * image * classes)
        for at in range(int64(lane), 2 * classes, GROUP):
            tallies[at] = 0
    listed, slots = lists.counts[image * COUNT_PITCH], int32(found.slots)
    remaining = _Remaining(advanced(lists.ranks, image * lists.pitch), uint64(uint64.max))
    most = min(listed, int32(limits.max_candidates))
    seen, kept_count, total, ordered, taken = int32(0), int32(0), int32(0), int32(0), int32(0)
    while seen < most and total < slots:
        while taken == ordered:  # Once; a loop may hold barriers where an `if` may not.
            wanted = min(select(seen == 0, int32(GROUP), ITEMS * GROUP // 2), most - seen)
            surveys = listed - seen > min(2 * wanted + GROUP, ITEMS * GROUP)
            ordered, bound = collect(sorter, _READER, remaining, listed, wanted, uint64(0), surveys, int32(0), listed)
            remaining, taken = _Remaining(remaining.ranks, bound), int32(0)
        size = min(ordered - taken, most - seen, GROUP)
        score, anchor, label = split_candidate(word_of(sorter.ranks[taken + min(lane, size - 1)]), classes)
        passes = lane < size
        box = decode_box(_without_unused(decoding, HAS_PRIORS, IS_REFINED), image, anchor, label)
        if HAS_QUOTAS:
            applies = limits.candidates_per_class < int64(most)
            passes &= _within_quota(passes & applies, label, limits.candidates_per_class, tallies, labels) | ~applies
            applies = limits.max_per_class < found.slots
            if applies and passes and limits.agnostic == 0:
                passes = int64(atomic_add(tallies, classes + label, 0)) < limits.max_per_class
        competes, rivals = passes & (limits.suppresses != 0), select(limits.agnostic != 0, 0, int32(label))
        entrant = Entrant(box, rivals, competes, limits.threshold, float32(0.0))
        entrant = meet_kept(entrant, kept, int32(0), kept_count, stage, limits.eta)
        place, kept_count = settle_batch(entrant, kept, kept_count, int32(kept_pitch), stage, limits.eta)
        passes &= (place >= 0) | ~competes
        if HAS_QUOTAS:
            passes &= (
                _within_quota(passes & applies, label, limits.max_per_class, advanced(tallies, classes), labels)
                | ~applies
            )
        before, added = count_flags(passes)
        if passes and total + before < slots:
            store_detection(found, image * found.slots + int64(total + before), box, score, label, anchor)
        seen, taken, total = seen + size, taken + size, min(total + added, slots)
    if lane == 0:
        found.counts[image] = int64(total)
    for slot in range(int64(total + lane), found.slots, GROUP):
        store_no_detection(found, image * found.slots + slot)


@kernel
def arrange_rows(found: Found, images: int64, parts: int64, rows: Pointer, row_count: int64) -> None:
    """DetectionOutput's table. Each detection counts those of its image that go before it; then all pad the rest."""
    image, part = divide(group_id(), parts)
    sums, labels = local_array(int32, 2), local_array(int32, group_size())
    if local_id() < 2:
        sums[local_id()] = 0
    barrier()
    for other in range(int64(local_id()), images, group_size()):
        atomic_add(sums, int32(other < image), int32(found.counts[other]))
    first, count = image * found.slots, int32(found.counts[image])
    slot = int32(part) * group_size() + local_id()
    label, row = int32(0), int32(0)
    if slot < count:
        label = int32(found.classes[first + int64(slot)])
    for start in range(int32(0), select(int32(part) * group_size() < count, count, 0), group_size()):
        barrier()
        labels[local_id()] = int32(found.classes[first + int64(min(start + local_id(), count - 1))])
        barrier()
        for at in range(min(count - start, group_size())):
            row += int32(labels[at] < label + int32(start + at < slot))
    barrier()
    if slot < count:
        store_row(rows, int64(sums[1] + row), found, first + int64(slot), image)
    for empty in range(int64(sums[0] + sums[1]) + global_id(), row_count, images * parts * group_size()):
        store_empty_row(rows, empty)


def _kept_capacity(problem: Detection, group: int) -> int:
    """The most boxes that suppression may have to remember for an image."""
    limits = problem.limits
    most = min(most_candidates(problem.scoring), limits.max_candidates)
    if limits.max_per_class >= problem.slots:
        return min(most, problem.slots)
    # A box that its class has no room for is kept all the same: in one batch, or in all if it may suppress others.
    return most if limits.agnostic else min(most, problem.slots + problem.scoring.classes * group)


@register(Detection, "gpu", group=(256, 512, 1024), slices=(1, 4, 8))
def scan_and_suppress(problem: Detection, device: Device, group: int = 0, slices: int = 0) -> Schedule | Refusal:
    scoring, decoding, images, scratch = problem.scoring, problem.decoding, problem.images, Scratch()
    fields = [part for part in (*scoring, *decoding) if isinstance(part, Field)]
    if refusal := refuse_inexact(device, any(field.DTYPE == "float64" for field in fields)):
        return refusal
    if max(problem.slots, images * problem.slots * (problem.row_count is not None)) >= NO_LIMIT:
        return Refusal(f"it takes under {NO_LIMIT} detections")
    is_small = scoring.anchors <= 1024 or scoring.anchors * scoring.classes <= 4096
    group = group or (512 if is_small else 1024)  # Idle work-items still slow each barrier.
    size, group = min(256, device.max_group_size), min(group, device.max_group_size)
    pitch = most_candidates(scoring)
    lists = Lists(
        scratch.take(uint64, images * pitch),
        pitch,
        scratch.take(int32, images * COUNT_PITCH),
        scratch.take(int32, images),
    )
    has_floors = len(problem.floors) > 1
    floors, launches = stored_table(problem.floors, scratch) if has_floors else (no_array(int32), [])
    launches.append(Launch(start_lists, (lists, scoring.anchors, problem.tags), images, size))
    if scoring.anchors:
        slices = slices or (1 if scoring.classes < 12 else 8 if images * scoring.anchors < 512 * device.units else 4)
        parts = ceil_div(scoring.anchors, size // slices)
        innermost = slices > 1 and abs(scoring.scores.class_stride) < abs(scoring.scores.anchor_stride)
        launches.append(
            Launch(scan_scores, (scoring, lists, floors, has_floors, parts, slices, innermost), images * parts, size)
        )

    found, capacity = problem.found_in(scratch), _kept_capacity(problem, group) * problem.limits.suppresses
    kept = Boxes(scratch.take(float32, 4 * images * capacity), scratch.take(int32, images * capacity))
    has_quotas = min(problem.limits.candidates_per_class, problem.limits.max_per_class) < NO_LIMIT
    tallies = scratch.take(int32, 2 * images * scoring.classes * has_quotas)
    items = items_that_fit(
        device._replace(local_bytes=device.local_bytes - LOCAL_BYTES - 4 * group),
        group,
        uint64,
        0,
        4,
    )
    constants = items, has_quotas, decoding.coding != NO_PRIORS, bool(decoding.refinements.present)
    arguments = lists, scoring.classes, decoding, problem.limits, found, kept, capacity, tallies, *constants
    launches.append(Launch(suppress_candidates, arguments, images, group))
    if problem.row_count is not None:
        parts = max(ceil_div(problem.slots, size), min(ceil_div(problem.row_count, 8 * size * images), 64))
        launches.append(
            Launch(arrange_rows, (found, images, parts, problem.rows, problem.row_count), images * parts, size)
        )
    return Schedule(launches, scratch.bytes)
