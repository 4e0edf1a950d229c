import itertools

import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import check, check_nms, kernel_names
from detection_scenes import (
    BFLOAT16,
    BOX_FORMATS,
    LAYOUTS,
    SCENES,
    SCORE_PATTERNS,
    SIZES,
    in_format,
    laid_out,
    make_boxes,
    make_scores,
)

import shortlist as sl

INTEGERS = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]


def proposals(count, scene="clustered", pattern="random"):
    rng = np.random.default_rng(count)
    return make_boxes(rng, scene, count), make_scores(rng, pattern, count)


def labels(count, classes):
    return np.random.default_rng(classes).integers(classes, size=count)


def test_every_kernel_agrees_with_the_oracle_across_block_sizes(device):
    ran = set()
    for count in SIZES:
        ran |= check_nms(device, *proposals(count), 0.5)
        ran |= check_nms(device, *proposals(count, "scattered"), 0.2, classes=labels(count, 3))
    assert ran == set(kernel_names(device, sl.nms))


@pytest.mark.parametrize("threshold", [0, 0.05, 0.5, 0.9, 1])
@pytest.mark.parametrize("scene", SCENES)
def test_each_arrangement_of_boxes_is_suppressed_exactly(device, scene, threshold):
    check_nms(device, *proposals(2500, scene), threshold)


@pytest.mark.parametrize("threshold", [0, 0.05, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("scene", SCENES)
def test_boxes_that_are_kept_late_suppress_those_that_come_much_later(device, scene, threshold):
    """The strays come first and are all kept, so that the scene's keeps are looked up by place on every device."""
    strays = np.float32(np.arange(1100)[:, None] * [2, 0, 2, 0] + [0, -9001, 1, -9000])
    boxes = np.random.default_rng(0).permutation(proposals(4500, scene)[0])
    check_nms(device, np.vstack([strays, boxes]), np.float32(-np.arange(5600)), threshold)


@pytest.mark.parametrize("scene", SCENES)
def test_short_lists_of_each_arrangement_are_suppressed_exactly(device, scene):
    for count, threshold in itertools.product((17, 384, 385), (0, 0.25, 0.5, 1)):
        check_nms(device, *proposals(count, scene), threshold)
        check_nms(
            device, *proposals(count, scene, "few_values"), threshold, classes=labels(count, 3), max_detections=90
        )


@pytest.mark.parametrize("scene", SCENES)
def test_boxes_suppress_only_within_their_class(device, scene):
    for classes in (2, 90):
        check_nms(device, *proposals(1500, scene, "few_values"), 0.3, classes=labels(1500, classes))


@pytest.mark.parametrize("classes", [2, 300])
@pytest.mark.parametrize("scene", ["crowded", "scattered", "multi_scale"])
def test_a_long_list_of_many_classes_keeps_one_order_and_its_limits(device, scene, classes):
    boxes, scores = proposals(6000, scene, "few_values")
    for before, after in ((None, None), (5000, None), (None, 900)):
        check_nms(
            device, boxes, scores, 0.5, classes=labels(6000, classes), max_candidates=before, max_detections=after
        )


@pytest.mark.parametrize("pattern", ["random", "few_values", "falling"])
@pytest.mark.parametrize("options", [{}, {"eta": 0.999}, {"max_detections": 2500}], ids=str)
def test_a_long_list_of_many_small_crowds_loses_no_stray_box(device, pattern, options):
    rng = np.random.default_rng(0)
    boxes, scores = proposals(9000, "scattered", pattern)
    copies = boxes[rng.integers(200, size=9000)] + rng.random((9000, 4), np.float32)
    boxes = np.where(rng.random((9000, 1)) < 0.9, copies, boxes)
    check_nms(device, boxes, scores, 0.7, **options)
    check_nms(device, boxes, scores, 0.7, classes=labels(9000, 2), **options)


@pytest.mark.parametrize("period", [16, 208, 256])
def test_high_scores_that_recur_at_a_fixed_distance_keep_their_order(device, period):
    boxes, scores = proposals(5000)
    check_nms(device, boxes, scores - np.arange(5000, dtype=np.float32) % period, 0.5, max_detections=700)


@pytest.mark.parametrize("scale", [1, 1e-13, 1e-21, 1e14, 1e18])
@pytest.mark.parametrize("threshold", [0.0005, 0.01, 0.3, 0.5, 0.999])
def test_overlaps_within_rounding_of_the_threshold_are_decided_by_the_exact_iou(device, threshold, scale):
    rng = np.random.default_rng(0)
    classes, rank = np.arange(900) % 30, np.arange(900)
    for _ in range(3):
        boxes = np.hstack([np.zeros((30, 2)), rng.uniform(3, 9, (30, 2))])[classes]
        # Each class has duplicates, which invite shortcuts, and last a part of them that is just about too big.
        boxes[-30:, 2] *= threshold * (1 + rng.integers(-2, 3, 30) * 1e-7)
        check_nms(device, np.float32(boxes * scale), np.float32(-rank), threshold, classes=classes)


@pytest.mark.parametrize(("count", "scale"), [(300, 1), (300, 1e-21), (300, 1e18), (3500, 1), (3500, 1e-21)])
@pytest.mark.parametrize("threshold", [0.0005, 0.05, 0.3, 0.999])
def test_a_kept_strip_along_an_edge_is_found_among_many_kept_boxes(device, threshold, count, scale):
    """The least part of a box that can suppress it, where so many are kept that a GPU first rules most out."""
    rng = np.random.default_rng(0)
    low = np.column_stack([np.zeros(count), 10 * np.arange(count)])
    whole = np.hstack([low, low + rng.uniform([3, 3], [300, 9], (count, 2))])
    strips = whole * [1, 1, threshold, 1]
    strips[:, 2] *= 1 + rng.integers(-2, 3, count) * 1e-7
    for columns in [0, 1, 2, 3], [1, 0, 3, 2]:
        boxes = np.float32(np.vstack([strips, whole])[:, columns] * scale)
        for mirrored in boxes, -boxes[:, [2, 3, 0, 1]]:
            check_nms(device, mirrored, np.float32(-np.arange(2 * count)), threshold)


def test_a_box_that_is_inverted_one_way_and_endless_the_other_is_kept(device):
    boxes, scores = proposals(600, "scattered", "falling")
    boxes[-2:] = [[900, -1e30, 0, 1e30], [-1e30, 900, 1e30, 0]]
    check_nms(device, boxes, scores, 0.3)


@pytest.mark.parametrize("pattern", SCORE_PATTERNS)
def test_candidates_go_by_falling_score_then_index(device, pattern):
    for count, most in itertools.product((70, 1300), (None, 9)):
        check_nms(device, *proposals(count, pattern=pattern), 0.45, max_detections=most)


@pytest.mark.parametrize("count", [65, 1025, 9000])
def test_a_chain_keeps_every_other_box_across_blocks(device, count):
    check(device, np.arange(0, count, 2), sl.nms, *proposals(count, "chained", "falling"), 0.5)


@pytest.mark.parametrize("strands", [2, 31, 33, 1024, 1025])
def test_interleaved_chains_each_keep_every_other_box(device, strands):
    link, strand = np.divmod(np.arange(6000), strands)
    boxes = np.float32(link[:, None] * [3, 0, 3, 0] + strand[:, None] * [0, 2, 0, 2] + [0, 0, 10, 1])
    check(device, np.flatnonzero(link % 2 == 0), sl.nms, boxes, np.float32(-np.arange(6000)), 0.5)


@pytest.mark.parametrize("pattern", ["falling", "constant"])
def test_survivors_are_found_behind_thousands_of_duplicates(device, pattern):
    boxes, scores = proposals(9000, "chained", pattern)
    boxes[:8990] = boxes[0]
    check(device, np.array([0, 8990, 8992]), sl.nms, boxes, scores, 0.5, max_detections=3)


@pytest.mark.parametrize(("threshold", "eta"), [(0.9, 0.9), (1, 0.999), (0.7, 0.1), (0.5, 0.5), (0.51, 0.99)])
@pytest.mark.parametrize("classes", [1, 3, 40])
def test_eta_tightens_the_threshold_of_each_class_separately(device, threshold, eta, classes):
    for count in (50, 1200):
        check_nms(device, *proposals(count), threshold, eta=eta, classes=labels(count, classes))


def test_a_tightened_threshold_applies_against_earlier_keeps(device):
    boxes = np.float32([[0, 0, 10, 1], [50, 0, 60, 1], [0, 0, 6, 1]])
    scores = np.float32([3, 2, 1])
    check(device, np.array([0, 1]), sl.nms, boxes, scores, 0.8, eta=0.8)
    check(device, np.array([0, 1, 2]), sl.nms, boxes, scores, 0.8, eta=0.8, classes=np.array([0, 1, 0]))


@pytest.mark.parametrize("pattern", ["random", "few_values"])
def test_limits_and_the_score_threshold_combine(device, pattern):
    boxes, scores = proposals(400, pattern=pattern)
    for before, after, cut in itertools.product((None, 0, 1, 65, 400, 2**40), (None, 0, 1, 33, 401), (None, 0.5, 1)):
        check_nms(device, boxes, scores, 0.5, max_candidates=before, max_detections=after, score_threshold=cut)


@pytest.mark.parametrize("box_format", BOX_FORMATS)
def test_box_formats(device, box_format):
    for scene in ("clustered", "degenerate"):
        boxes, scores = proposals(300, scene)
        check_nms(device, in_format(boxes, box_format), scores, 0.4, box_format=box_format)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_read_in_logical_order(device, layout):
    boxes, scores, classes = (laid_out(array, layout) for array in (*proposals(300), labels(300, 3)))
    check_nms(device, boxes, scores, 0.4, classes=classes)


def test_columns_of_one_table_and_broadcast_scores(device):
    table = np.column_stack(proposals(300))
    check_nms(device, table[:, :4], table[:, 4], 0.4)
    check_nms(device, table[:, :4], np.broadcast_to(np.float32(1), 300), 0.4)


def test_every_box_dtype(device):
    # Each is one more kernel to build, which only CUDA does quickly.
    integers = {"opencl": ["uint8"], "cpu": ["uint8", "int16", "int32", "int64"], "cuda": INTEGERS}[device.name]
    boxes, scores = proposals(300, "on_a_lattice")
    for dtype in map(np.dtype, [np.float16, BFLOAT16, np.float64, *integers]):
        shifted = boxes * 9 - (0 if dtype.kind == "u" else 100)
        check_nms(device, shifted.astype(dtype), scores.astype(dtype) if dtype.kind == "f" else scores, 0.3)


def test_float64_boxes_are_compared_in_float64(device):
    boxes, scores = proposals(600, "scattered")
    far = boxes.astype(np.float64) + 2.0**40
    scores = 1 + scores.astype(np.float64) * 1e-12
    assert len(oracles.nms(far, scores, 0.2)) < len(oracles.nms(far.astype(np.float32), scores, 0.2))
    check_nms(device, far, scores, 0.2)
    check_nms(device, far, scores, 0.8, eta=0.99)
    boxes, scores = proposals(5000, "scattered")
    check_nms(device, boxes.astype(np.float64) + 2.0**30, scores.astype(np.float64), 0.2)


@pytest.mark.parametrize(
    "dtype", [np.float16, BFLOAT16, np.float32, np.float64], ids=lambda dtype: np.dtype(dtype).name
)
def test_float_scores_pass_only_above_the_threshold(device, dtype):
    boxes, scores = proposals(200, "scattered", "specials")
    scores[:8] = [0.1, 0.3, -0.1, 65504, 6e-8, 1e-40, 0.25, -0.25]
    for cut in (None, -np.inf, -1e300, -0.25, -0.1, -0.0, 0, 1e-41, 0.1, 0.25, 0.3, 65504, 1e5, 1e300, np.inf):
        check_nms(device, boxes, scores.astype(dtype), 0.5, score_threshold=cut)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_scores_keep_all_their_bits(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    scores = np.random.default_rng(0).choice(np.array([low, low + 1, 0, 1, 2, high - 1, high], dtype), 100)
    for cut in (None, -np.inf, low, -0.5, 0, 1.5, high - 1, high, np.inf):
        check_nms(device, proposals(100, "scattered")[0], scores, 0.5, score_threshold=cut)


def test_classes_are_compared_by_their_whole_id(device):
    boxes, scores = proposals(300, "crowded")
    ids = [np.int64([-1, 0, 2**32, 2**53, 2**53 + 1, -(2**63)]), np.uint64([0, 2**63, 2**64 - 1])]
    if device.name != "opencl":
        ids += [np.int32([-1, 0, 65536]), np.float32([0.0, -0.0, 1, 1.5]), np.uint8([0, 255]), np.array([True, False])]
    for choices in ids:
        check_nms(device, boxes, scores, 0.3, classes=choices[labels(300, len(choices))])


def test_no_boxes_give_an_empty_index_array(device):
    check(device, np.empty(0, np.int64), sl.nms, *proposals(0), 0.5)
    check(device, np.empty(0, np.int64), sl.nms, *proposals(0), 0.5, classes=np.empty(0, np.int64))
    check(device, np.empty(0, np.int64), sl.nms, proposals(40)[0], np.full(40, np.nan, np.float32), 0.5)


def test_lengths_that_share_a_plan_never_read_past_their_own_end(device):
    boxes, scores = proposals(140, "scattered", "rising")
    on_device = device.put(boxes), device.put(scores)
    for count in (*range(139, 90, -1), *range(18)):
        kept = device.get(sl.nms(on_device[0][:count], on_device[1][:count], 0.3))
        assert kept.tolist() == oracles.nms(boxes[:count], scores[:count], 0.3).tolist()
