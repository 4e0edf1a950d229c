"""The `nms` entrance to suppression on the CPU."""

from ...language import Pointer, int64, kernel, like
from ...ops.nms import COUNT, Suppression
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import OUT_OF_MEMORY, REPORT, Launch, Schedule
from ...routines.detection import Proposals, read_proposal, thresholds_of
from ...rules.order import order_key
from ..system import address_of, free
from ..vectors import VECTOR_BYTES, lowest, pointer_like, prefetch
from .batches import next_batch
from .suppression import admit, anticipate, kept_count, make_kept, outgrows_cache

# How many candidates ahead a box, its cell's entry and that cell's block are fetched; each needs the one before.
_LOOKAHEAD, _CELL_LOOKAHEAD, _BLOCK_LOOKAHEAD = 16, 8, 4


@kernel
def suppress_proposals(
    task: int64,
    workspace: Pointer,
    proposals: Proposals,
    count: int64,
    max_candidates: int64,
    max_kept: int64,
    out: Pointer,
    report: Pointer,
) -> None:
    keys = pointer_like(workspace, proposals.scores)
    for at in range(count):
        keys[at] = order_key(proposals.scores[at * proposals.score_stride], proposals.score_order)
    threshold, eta = thresholds_of(proposals)
    kept = make_kept(min(count, max_kept), threshold)
    failed, seen, wanted = address_of(kept.state) == 0, 0, min(max_candidates, 4 * max_kept)
    floor, ceiling = like(keys, proposals.lowest), like(keys, ~lowest(keys))
    while not failed and seen < min(count, max_candidates) and kept_count(kept) < max_kept:
        batch, size, bar, memory = next_batch(keys, count, floor, ceiling, wanted)
        failed = memory == 0
        for at in range(min(size, max_candidates - seen)):
            index = int64(batch.indices[at])
            ahead = int64(batch.indices[min(at + _LOOKAHEAD, size - 1)])
            prefetch(proposals.boxes.data, ahead * proposals.boxes.anchor_stride)
            prefetch(proposals.classes, ahead * proposals.class_stride)
            if outgrows_cache(kept):
                for distance in (_BLOCK_LOOKAHEAD, _CELL_LOOKAHEAD):
                    box, stored_label = read_proposal(proposals, int64(batch.indices[min(at + distance, size - 1)]))
                    anticipate(kept, box, int64(stored_label), distance == _BLOCK_LOOKAHEAD)
            box, stored_label = read_proposal(proposals, index)
            label = int64(stored_label)
            if admit(kept, box, label, threshold, eta):
                out[kept_count(kept) - 1] = index
                if kept_count(kept) == max_kept:
                    break
        free(memory)
        if bar == floor:
            break
        seen += size
        ceiling, wanted = like(keys, bar - 1), 4 * seen
    report[0] = OUT_OF_MEMORY if failed else kept_count(kept)
    free(address_of(kept.state))


@register(Suppression, "cpu")
def greedy(problem: Suppression, device: Device) -> Schedule:
    arguments = problem.proposals, COUNT, problem.max_candidates, problem.max_kept, problem.kept, REPORT
    workspace = problem.capacity * problem.score_dtype.itemsize + VECTOR_BYTES
    return Schedule([Launch(suppress_proposals, arguments, 1, workspace_bytes=workspace)], reports=True)
