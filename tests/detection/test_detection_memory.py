import tracemalloc

import numpy as np
import pytest
from detection_scenes import BFLOAT16, make_head, stored_as
from numpy.testing import assert_array_equal

import shortlist as sl


def piles(device):
    """Piles of four near copies on a lattice, in random order, and the best of each pile, best first."""
    # Where a CPU emulates work-groups, a million boxes take minutes, so it gets 200,704.
    side = 224 if device.compiles_slowly else 500
    rng = np.random.default_rng(0)
    pile = rng.permutation(4 * side**2) // 4
    low = np.column_stack(np.divmod(pile, side)) * 12 + rng.random((len(pile), 2)) / 2
    scores = rng.integers(1, 100_000, len(pile)).astype(np.float32)
    order = np.argsort(-scores, kind="stable")
    best = order[np.sort(np.unique(pile[order], return_index=True)[1])]
    return np.hstack([low, low + 10]).astype(np.float32), scores, best


def test_nms_of_a_million_boxes(device):
    boxes, scores, best = piles(device)
    assert_array_equal(device.run(sl.nms, boxes, scores, 0.5), best)


def test_detect_on_a_million_anchors(device):
    boxes, scores, best = piles(device)
    found = device.run(sl.detect, boxes[None], scores[None, :, None], max_detections=None)
    assert_array_equal(found.indices[0], np.pad(best, (0, len(boxes) - len(best)), constant_values=-1))


@pytest.mark.parametrize("count", [200_000, 1_000_000, 10_000_000])
def test_scratch_memory_is_linear_in_the_number_of_boxes(device, count):
    def spec(*shape):
        return sl.Spec(shape, "float32", device.device)

    for plan in (
        sl.plan(sl.nms, spec(count, 4), spec(count), 0.5),
        sl.plan(sl.detect, spec(1, count, 4), spec(1, count, 1), max_detections=None),
        sl.plan(sl.detection_output, spec(1, 4 * count), spec(1, 2 * count), spec(1, 2, 4 * count), nms_threshold=0.5),
    ):
        assert plan.describe()["kernel"]["scratch_bytes"] < 256 * count


def peak_bytes(device, function):
    """The most that a call holds at once: on the host, and in torch's allocator under CUDA."""
    function()
    if device.name == "cuda":
        device.torch.cuda.reset_peak_memory_stats()
        before = device.torch.cuda.memory_allocated()
    tracemalloc.start()
    try:
        function()
        on_host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return on_host + (device.torch.cuda.max_memory_allocated() - before if device.name == "cuda" else 0)


@pytest.mark.parametrize(
    ("dtype", "activation"), [("float16", None), (BFLOAT16, "sigmoid"), ("uint8", None), ("int8", "softmax")], ids=str
)
def test_narrow_scores_are_read_without_a_copy(device, dtype, activation):
    boxes, scores = make_head(np.random.default_rng(0), 1, 8400, 200, pattern="sparse")
    head = device.moved(stored_as(np.dstack([boxes / 640, scores]).mT.copy(), dtype))
    scratch = sl.plan(sl.heads.yolov8, head, activation=activation).describe()["kernel"]["scratch_bytes"]
    assert scratch < scores.size
    assert peak_bytes(device, lambda: sl.heads.yolov8(head, activation=activation)) < scores.size
