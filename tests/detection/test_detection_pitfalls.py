"""Faults that other detection libraries have shipped. Each small case goes through all three entrances."""

import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import assert_same, check, check_detect, results_by_kernel
from detection_scenes import make_head, make_ssd
from numpy.testing import assert_array_equal

import shortlist as sl

A, FAR = [0, 0, 10, 10], [20, 20, 30, 30]
NAN, INF = np.nan, np.inf


def through_nms(device, boxes, scores, classes, iou, cut, before, after):
    options = {"classes": classes, "score_threshold": cut, "max_candidates": before, "max_detections": after}
    return [kept.tolist() for kept in results_by_kernel(device, sl.nms, boxes, scores, iou, **options).values()]


def one_column_a_class(scores, classes):
    return np.where(classes[:, None] == np.arange(classes.max() + 1), scores[:, None], np.float32(NAN))[None]


def through_detect(device, boxes, scores, classes, iou, cut, before, after):
    options = {"iou_threshold": iou, "max_candidates": before, "max_detections": after}
    options["score_threshold"] = -INF if cut is None else cut
    results = results_by_kernel(device, sl.detect, boxes[None], one_column_a_class(scores, classes), **options)
    return [found.indices[0, : found.counts[0]].tolist() for found in results.values()]


def through_detection_output(device, boxes, scores, classes, iou, cut, before, after):
    """Rows hold no index, so each stands for the first box not yet named that has its score and corners."""
    options = {"nms_threshold": iou, "top_k": before or -1, "keep_top_k": after or -1, "background_label_id": -1}
    options |= {"confidence_threshold": -INF if cut is None else cut, "variance_encoded_in_target": True}
    inputs = boxes[None], one_column_a_class(scores, classes), np.zeros((1, 1, boxes.size), np.float32)
    answers = []
    for rows in results_by_kernel(device, sl.detection_output, *inputs, **options).values():
        table, kept = np.column_stack([scores, boxes]), []
        for row in rows[0, 0, rows[0, 0, :, 0] == 0, 2:]:
            matches = [i for i, box in enumerate(table) if i not in kept and np.array_equal(box, row, equal_nan=True)]
            kept.append(matches[0])
        answers.append(kept)
    return answers


def case(boxes, kept, *, scores=None, classes=None, iou=0.5, cut=None, before=None, after=None):
    scores = np.float32(np.linspace(0.9, 0.6, len(boxes)) if scores is None else scores)
    return (np.float32(boxes), scores, np.array(classes or [0] * len(boxes))), (iou, cut, before, after), kept


def just_under(threshold):
    return float(np.nextafter(np.float32(threshold), np.float32(0)))


CASES = {
    "iou_equal_to_the_threshold_survives": case([[0, 0, 2, 1], [0, 0, 1, 1]], [0, 1]),
    "iou_one_bit_over_the_threshold_does_not": case([[0, 0, 2, 1], [0, 0, 1, 1]], [0], iou=just_under(0.5)),
    "touching_boxes_survive_a_threshold_of_zero": case([A, [10, 0, 20, 10], [9, 9, 10, 30]], [0, 1], iou=0),
    "copies_survive_a_threshold_of_one": case([A, A], [0, 1], iou=1),
    "the_threshold_is_rounded_to_float32": case([[0, 0, 10, 1], [0, 0, 3, 1]], [0, 1], iou=0.3),
    "iou_is_one_rounded_division": case([[0, 0, 180, 1], [0, 0, 117, 1]], [0, 1], iou=0.65),
    "areas_have_no_plus_one": case([[0, 0, 1, 1], [0.4, 0, 1.4, 1]], [0, 1]),
    "equal_scores_keep_index_order": case([np.add(A, 20 * i) for i in range(6)], [*range(6)], scores=[0.5] * 6),
    "the_first_of_equal_copies_wins": case([A] * 3, [0], scores=[0.5] * 3),
    "signed_zeros_tie": case([A, [0, 0, 10, 9], FAR], [0, 2], scores=[-0.0, 0.0, 0.0]),
    "a_removed_box_removes_nothing": case([[0, 0, 10, 1], [3, 0, 13, 1], [6, 0, 16, 1]], [0, 2]),
    "classes_are_not_split_by_shifting": case([A, [-11, -11, -1, -1]], [0, 1], classes=[0, 1]),
    "a_huge_box_does_not_blur_other_classes": case([[0, 0, 1e9, 1e9], A, [4, 0, 14, 10]], [0, 1, 2], classes=[0, 1, 1]),
    "empty_boxes_far_apart_survive": case([[5] * 4, [50] * 4], [0, 1]),
    "empty_boxes_in_one_place_survive": case([[5] * 4, [5] * 4, A, [5, 0, 5, 10]], [0, 1, 2, 3], iou=0),
    "flipped_corners_count_as_empty": case([A, [10, 10, 0, 0], [10, 10, 0, 0], [10, 0, 0, 10]], [0, 1, 2, 3], iou=0),
    **{
        f"nan_in_coordinate_{at}_overlaps_nothing": case([broken, A, FAR, broken], [0, 1, 2, 3], iou=0)
        for at, broken in enumerate(np.where(np.eye(4), NAN, A))
    },
    "infinite_boxes_overlap_nothing": case([[-INF, -INF, INF, INF], A, [0, 0, INF, 10]], [0, 1, 2], iou=0),
    "a_nan_score_is_no_candidate": case([A, A, FAR], [0, 2], scores=[0.9, NAN, 0.5]),
    "a_negative_nan_score_is_no_candidate": case([A, FAR], [1], scores=[-NAN, -1]),
    "a_nan_score_takes_no_place_among_candidates": case([A, FAR], [1], scores=[NAN, 0.5], before=1),
    "an_infinite_score_comes_first": case([A, A, FAR], [1, 2], scores=[3e38, INF, 0.5]),
    "a_score_equal_to_the_threshold_is_dropped": case([A, FAR], [0], scores=[0.5, 0.25], cut=0.25),
    "the_score_threshold_is_rounded_to_float32": case([A, FAR], [0], scores=[0.5, 0.1], cut=0.1),
    "a_denormal_score_exceeds_zero": case([A, FAR], [1], scores=[0, 1e-45], cut=0),
    "negative_scores_can_be_kept": case([A, FAR], [0, 1], scores=[-1, -2]),
    "the_output_limit_cuts_after_suppression": case([A, A, FAR], [0, 2], after=2),
    "the_candidate_limit_cuts_before_it": case([A, A, FAR], [0], before=2),
}


@pytest.mark.parametrize("entrance", [through_nms, through_detect, through_detection_output])
@pytest.mark.parametrize("name", CASES)
def test_small_cases(device, name, entrance):
    arrays, settings, kept = CASES[name]
    for answer in entrance(device, *arrays, *settings):
        assert answer == kept


@pytest.mark.parametrize("name", [name for name, (_, settings, _) in CASES.items() if settings[2:] == (None, None)])
def test_small_cases_hold_behind_many_kept_boxes(device, name):
    (boxes, scores, classes), settings, kept = CASES[name]
    crowd = np.float32(np.arange(1, 1101)[:, None] * [-20, 0, -20, 0] + [0, -50, 10, -40])
    arrays = np.concatenate([crowd, boxes]), np.pad(scores, (1100, 0), constant_values=INF), np.pad(classes, (1100, 0))
    for entrance in (through_nms, through_detect):
        for answer in entrance(device, *arrays, *settings):
            assert answer == [*range(1100), *(1100 + index for index in kept)]


def test_areas_do_not_overflow_the_type_of_the_boxes(device):
    boxes, scores = np.float16([[0, 0, 300, 300], [0, 0, 300, 290]]), np.float16([0.9, 0.8])
    check(device, np.array([0]), sl.nms, boxes, scores, 0.5)
    assert device.run(sl.detect, boxes[None], scores[None, :, None]).counts.tolist() == [1]
    check(device, np.array([0]), sl.nms, (boxes * 0.8).astype(np.uint8), scores.astype(np.float32), 0.5)


def test_float64_boxes_keep_a_float64_threshold(device):
    boxes, scores = np.float64([[0, 0, 10, 1], [0, 0, 3, 1]]), np.float64([2, 1])
    check(device, np.array([0, 1]), sl.nms, boxes, scores, 0.3)
    check(device, np.array([0]), sl.nms, boxes, scores, float(np.nextafter(0.3, 0)))


def test_there_is_no_hidden_cap_on_candidates(device):
    boxes = np.float32(np.arange(6000)[:, None] * [20, 0, 20, 0] + A)
    arrays = boxes, np.ones(6000, np.float32), np.zeros(6000, np.int64)
    for entrance in (through_nms, through_detect):
        for answer in entrance(device, *arrays, 0.5, None, None, None):
            assert answer == [*range(6000)]


def test_every_image_of_a_slow_batch_is_processed(device):
    boxes, scores = make_head(np.random.default_rng(0), 1, 1200, 3, "scattered")
    options = {"multi_label": True, "score_threshold": 0, "max_detections": None}
    expected = [array.repeat(24, axis=0) for array in oracles.select(boxes[:, :, None], scores, **options)]
    assert_same(device.run(sl.detect, boxes.repeat(24, axis=0), scores.repeat(24, axis=0), **options), expected)


@pytest.mark.parametrize("shape", [(1, 84, 6), (1, 6, 84), (1, 6, 6), (1, 85, 7), (1, 300, 6)])
def test_a_layout_is_never_guessed_from_a_size(device, shape):
    head = np.random.default_rng(0).random(shape, np.float32)
    by_column = oracles.select(oracles.corners(head.mT[:, :, None, :4], "cxcywh"), head.mT[..., 4:])
    check(device, by_column, sl.heads.yolov8, head)
    by_row = oracles.select(oracles.corners(head[:, :, None, :4], "cxcywh"), head[..., 5:] * head[..., 4:5])
    check(device, by_row, sl.heads.yolov5, head)


def test_unused_slots_are_filled_even_in_recycled_memory(device):
    rng = np.random.default_rng(0)
    boxes, scores = make_head(rng, 3, 400, 2, "scattered")
    ssd = make_ssd(rng, 3, 100, 3)
    for cut in (0, 2, 0, 0.99):
        check_detect(device, boxes, scores, score_threshold=cut)
        rows = device.run(sl.detection_output, *ssd, nms_threshold=1, confidence_threshold=cut)
        assert_array_equal(rows, oracles.detection_output(*ssd, nms_threshold=1, confidence_threshold=cut))
