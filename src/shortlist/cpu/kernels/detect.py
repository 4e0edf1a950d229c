"""The `detect` and `detection_output` entrances to suppression on the CPU."""

from collections.abc import Callable

from ...dtypes import DTYPES
from ...language import Pointer, int32, int64, kernel, routine
from ...ops.pipeline import Detection
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import OUT_OF_MEMORY, REPORT, Launch, Refusal, Schedule, Scratch, ceil_div
from ...routines.addressing import pointer_as
from ...routines.detection import (
    Decoding,
    Found,
    Limits,
    decode_box,
    split_candidate,
    store_detection,
    store_empty_row,
    store_no_detection,
    store_row,
)
from ..system import address_of, allocate, free, pointer_to
from ..vectors import advanced
from .batches import SLACK, take_batch
from .ranking import Ranked
from .scan import (
    LANES,
    LIST_ADDRESS,
    LIST_COUNT,
    LIST_WORDS,
    WORKSPACE_BYTES,
    Scan,
    scan_across_anchors,
    scan_across_classes,
)
from .suppression import ROUND, admit, begin_round, make_kept, put_forward, waiting_box
from .work import share_of, task_count

_SOFTMAX_COST = 16  # In bytes read. One anchor that may pass needs the exponentials of all its scores.


@routine
def _join_lists(lists: Pointer, parts: int64) -> tuple[Pointer, int64]:
    """One image's lists as one, which is null if there is no memory. The others are freed either way."""
    total = 0
    for part in range(parts):
        total += lists[part * LIST_WORDS + LIST_COUNT]
    words, count = pointer_to(allocate(12 * (total + SLACK))), 0
    for part in range(parts):
        listed, size = pointer_to(lists[part * LIST_WORDS + LIST_ADDRESS]), lists[part * LIST_WORDS + LIST_COUNT]
        for at in range(size if address_of(words) != 0 else 0):
            words[count + at] = listed[at]
        count += size
        free(address_of(listed))
    return words, count


@kernel
def suppress_candidates(
    image: int64,
    workspace: Pointer,
    lists: Pointer,
    parts: int64,
    classes: int64,
    decoding: Decoding,
    limits: Limits,
    found: Found,
    report: Pointer,
) -> None:
    """A task for each image. It orders and decodes only as many candidates as it needs, and stops when full."""
    in_round = pointer_as(workspace, int64)
    seen_in = pointer_as(advanced(in_round, ROUND), int32)
    found_in = advanced(seen_in, classes)
    for label in range(2 * classes):
        seen_in[label] = 0
    words, count = _join_lists(advanced(lists, image * parts * LIST_WORDS), parts)
    # Without classes, a box that its class has no room for still suppresses others.
    keeps_surplus = limits.agnostic != 0 and limits.max_per_class < found.slots
    most = min(count, limits.max_candidates)
    capacity = 0 if limits.suppresses == 0 else most if keeps_surplus else min(most, found.slots)
    kept = make_kept(capacity, limits.threshold, limits.eta, int32(0))
    failed, seen, total = address_of(words) == 0 or address_of(kept.state) == 0, 0, 0
    # A word holds its candidate's place, so the indices that go with the words are never read.
    items = Ranked(words, pointer_as(advanced(words, count + SLACK), int32))
    wanted = min(most, (4 if limits.suppresses != 0 else 1) * found.slots)
    while not failed and seen < most and total < found.slots:
        batch, size, memory = take_batch(items, count - seen, wanted)
        failed = memory == 0
        at, stop = 0, min(size, most - seen)
        while at < stop and total < found.slots:
            waiting = 0
            while at < stop and waiting < min(ROUND, found.slots - total + 8):
                score, anchor, label = split_candidate(batch.keys[at], classes)
                seen_in[label] += 1
                has_room = found_in[label] < limits.max_per_class
                if seen_in[label] <= limits.candidates_per_class and (has_room or keeps_surplus):
                    rivals = int32(0 if limits.agnostic != 0 else label)
                    put_forward(kept, waiting, decode_box(decoding, image, anchor, label), rivals)
                    in_round[waiting] = batch.keys[at]
                    waiting += 1
                at += 1
            begin_round(kept, waiting)
            for place in range(waiting):
                score, anchor, label = split_candidate(in_round[place], classes)
                has_room = found_in[label] < limits.max_per_class
                is_kept = (has_room or keeps_surplus) and (limits.suppresses == 0 or admit(kept, place))
                if is_kept and has_room:
                    store_detection(found, image * found.slots + total, waiting_box(kept, place), score, label, anchor)
                    found_in[label] += 1
                    total += 1
                    if total == found.slots:
                        break
        free(memory)
        seen += size
        wanted = 3 * seen
    free(address_of(words))
    free(address_of(kept.state))
    if failed:
        report[0] = OUT_OF_MEMORY
    found.counts[image] = total
    for slot in range(total, found.slots):
        store_no_detection(found, image * found.slots + slot)


@kernel
def arrange_rows(
    image: int64, workspace: Pointer, found: Found, images: int64, classes: int64, rows: Pointer, row_count: int64
) -> None:
    """DetectionOutput's table: a counting sort of each image's detections by class, then a share of the padding."""
    next_row, first = pointer_as(workspace, int64), image * found.slots
    row, used = 0, 0
    for other in range(images):
        row += found.counts[other] if other < image else 0
        used += found.counts[other]
    for label in range(classes):
        next_row[label] = 0
    for at in range(first, first + found.counts[image]):
        next_row[found.classes[at]] += 1
    for label in range(classes):
        row, next_row[label] = row + next_row[label], row
    for at in range(first, first + found.counts[image]):
        store_row(rows, next_row[found.classes[at]], found, at, image)
        next_row[found.classes[at]] += 1
    start, stop = share_of(image, images, row_count - used)
    for row in range(used + start, used + stop):
        store_empty_row(rows, row)


def _schedule(problem: Detection, device: Device, scan_kernel: Callable[..., None]) -> Schedule:
    scoring, images, scratch = problem.scoring, problem.images, Scratch()
    score_cost = _SOFTMAX_COST if scoring.ACTIVATION == "softmax" else max(2, DTYPES[scoring.scores.DTYPE].itemsize)
    cost = images * scoring.anchors * (scoring.classes * score_cost + 16)
    parts = ceil_div(task_count(device, cost, images * ceil_div(scoring.anchors, LANES)), images)
    lists, found = scratch.take(int64, images * parts * LIST_WORDS), problem.found_in(scratch)
    scan = Scan(problem.floors, problem.tags, parts, lists, REPORT)
    suppressing = lists, parts, scoring.classes, problem.decoding, problem.limits, found, REPORT
    launches = [
        Launch(scan_kernel, (scoring, scan), images * parts, workspace_bytes=WORKSPACE_BYTES),
        Launch(suppress_candidates, suppressing, images, workspace_bytes=8 * (ROUND + scoring.classes)),
    ]
    if problem.row_count is not None:
        arranging = found, images, scoring.classes, problem.rows, problem.row_count
        launches.append(Launch(arrange_rows, arranging, images, workspace_bytes=8 * scoring.classes))
    return Schedule(launches, scratch.bytes)


@register(Detection, "cpu")
def across_classes(problem: Detection, device: Device) -> Schedule | Refusal:
    if problem.scoring.scores.class_stride != 1 or problem.scoring.classes < LANES:
        return Refusal(f"an anchor does not have {LANES} or more scores side by side in memory")
    return _schedule(problem, device, scan_across_classes)


@register(Detection, "cpu")
def across_anchors(problem: Detection, device: Device) -> Schedule:
    return _schedule(problem, device, scan_across_anchors)
