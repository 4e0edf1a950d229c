"""The `nms` entrance to suppression on a GPU: sort, then settle block after block.

One group settles a block. Before that, the whole device prunes it against the boxes already kept, which is most of the
work, and takes memory linear in the number of boxes.
"""

from typing import NamedTuple

from ...language import Pointer, float64, int8, int32, int64, kernel, like, routine, select
from ...ops.nms import COUNT, Suppression
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Refusal, Schedule, Scratch, ceil_div, round_up
from ...routines.addressing import Winners
from ...routines.detection import Proposals, read_proposal, thresholds_of
from ...rules.boxes import Box, still_adapting
from ...rules.indices import divide
from ...rules.order import order_for, order_key
from ..primitives import atomic_or, barrier, group_id, group_size, local_id
from .ranks import Rows, rank_type
from .sorting import sort_launches, whole_rows
from .suppression import STAGED, Boxes, Entrant, make_stage, meet_kept, refuse_inexact, settle_batch

_PRUNE_GROUP = 128
_LEAST_RUN = 16
_BATCH = 1024  # The largest group.
_MAX_BLOCKS = 512


class Queue(NamedTuple):
    """The candidates, best first, and what has been kept of them."""

    proposals: Proposals
    order: Pointer
    count: int64
    max_candidates: int64
    max_kept: int32
    kept: Boxes
    kept_count: Pointer
    pruned: Pointer  # A flag for each candidate of the next block.


@routine
def _entrant(queue: Queue, position: int64, stop: int64) -> tuple[Entrant, int64]:
    """The candidate at `position` in the queue, and its index. From `stop` on, one that is already decided."""
    proposals = queue.proposals
    zero, index, label = proposals.REAL(0.0), int64(0), queue.kept.labels.type(0)
    box, passes = Box(zero, zero, zero, zero), position < stop
    if passes:
        index = int64(queue.order[position])
        box, label = read_proposal(proposals, index)
        key = order_key(proposals.scores[index * proposals.score_stride], proposals.score_order)
        passes = int64(key) >= proposals.lowest
    threshold = thresholds_of(proposals)[0]
    return Entrant(box, label, passes, threshold, zero), index


@kernel
def prune_block(queue: Queue, start: int64, size: int64, slices: int64) -> None:
    """Each group tests some of the block's candidates against a slice of the kept boxes."""
    part, own_slice = divide(group_id(), slices)
    stop, kept = min(start + size, queue.count, queue.max_candidates), int32(queue.kept_count[0])
    stage = make_stage(queue.proposals.REAL, queue.kept.labels.type)
    run = min((kept - 1) // int32(slices) // _LEAST_RUN * _LEAST_RUN + _LEAST_RUN, STAGED)
    is_idle = (start + part * group_size() >= stop) | (kept >= queue.max_kept) | (int32(own_slice) * run >= kept)
    stop, kept = select(is_idle, 0, stop), select(is_idle, 0, kept)
    at = part * group_size() + int64(local_id())
    entrant = _entrant(queue, start + at, stop)[0]
    # A threshold only ever falls, so what the first one suppresses stays suppressed.
    met = meet_kept(
        entrant,
        queue.kept,
        int32(own_slice) * run,
        kept,
        run,
        int32(slices) * run,
        stage,
        like(entrant.threshold, 1.0),
    )
    if entrant.undecided & ~met.undecided:
        atomic_or(queue.pruned, at, 1)


@kernel
def settle_block(queue: Queue, start: int64, size: int64, flags: int64, out: Pointer) -> None:
    """One group decides the `size` candidates from `start`, a batch at a time, and appends the kept to `out`.

    It leaves the pruning flags clear for the next block; the first block clears all `flags` of them.
    """
    threshold, eta = thresholds_of(queue.proposals)
    stop, stage = (
        min(start + size, queue.count, queue.max_candidates),
        make_stage(queue.proposals.REAL, queue.kept.labels.type),
    )
    count = int32(0)
    if start > 0:
        count = int32(queue.kept_count[0])
    for flag in range(size + int64(local_id()), select(start == 0, flags, 0), group_size()):
        queue.pruned[flag] = 0
    # Pruning knows nothing of eta, so with it the survivors meet the earlier keeps again.
    already_met = select(still_adapting(threshold, eta), 0, count)
    for first in range(start, select(count < queue.max_kept, stop, start), group_size()):
        at = first - start + int64(local_id())
        is_pruned = start > 0 and queue.pruned[at] != 0
        queue.pruned[at] = 0
        entrant, index = _entrant(queue, select(is_pruned, stop, start + at), stop)
        entrant = meet_kept(entrant, queue.kept, already_met, count, int32(STAGED), int32(STAGED), stage, eta)
        place, count = settle_batch(entrant, queue.kept, count, queue.max_kept, stage, eta)
        if place >= 0:
            out[place] = index
    barrier()
    if local_id() == 0:
        queue.kept_count[0] = int64(count)


@register(Suppression, "gpu", block=(1024, 2048, 4096))
def blocks(problem: Suppression, device: Device, block: int = 2048) -> Schedule | Refusal:
    proposals, dtype, scratch = problem.proposals, problem.score_dtype, Scratch()
    if refusal := refuse_inexact(device, proposals.REAL is float64):
        return refusal
    order = scratch.take(int32, problem.max_candidates)
    keys = order_for(dtype, largest=True, nan_wins=False, key_bytes=4)
    rank = rank_type(dtype.itemsize, problem.capacity, narrow=False)
    along = COUNT, proposals.score_stride, 0
    rows = Rows(proposals.scores, (1, 0, 0), along, 1, COUNT, keys, False, rank, False, False)
    winners = Winners(order.cast(int8), 4, proposals.scores, False, 1)
    launches = sort_launches(rows, whole_rows(rows), winners, problem.capacity, problem.max_candidates, device, scratch)

    group = min(device.max_group_size, 512 if proposals.REAL is float64 else 1024)
    block = max(block, round_up(ceil_div(problem.max_candidates, _MAX_BLOCKS), _BATCH))
    label = int64 if proposals.HAS_CLASSES and proposals.classes.element is int64 else int32
    kept = Boxes(scratch.take(proposals.REAL, 4 * problem.max_kept), scratch.take(label, problem.max_kept))
    queue = Queue(
        proposals, order, COUNT, problem.max_candidates, problem.max_kept, kept, REPORT, scratch.take(int32, block)
    )
    size = min(_PRUNE_GROUP, device.max_group_size)
    start = 0
    while start < problem.max_candidates:
        # Many early candidates are kept, and a block's own pairs are one group's work, so early blocks are small.
        length = min(block, max(_BATCH, start))
        if start:
            slices = min(ceil_div(min(start, problem.max_kept), _LEAST_RUN), ceil_div(8 * device.units * size, length))
            launches.append(Launch(prune_block, (queue, start, length, slices), length // size * slices, size))
        launches.append(Launch(settle_block, (queue, start, length, block, problem.kept), 1, group))
        start += length
    return Schedule(launches, scratch.bytes, reports=True)
