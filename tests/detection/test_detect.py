import itertools

import numpy as np
import pytest
from backends import backend
from detection_checks import check_detect, kernel_names
from detection_scenes import (
    BFLOAT16,
    BOX_FORMATS,
    CODINGS,
    LAYOUTS,
    SCENES,
    SCORE_PATTERNS,
    SIZES,
    in_format,
    laid_out,
    make_boxes,
    make_head,
    make_scores,
    stored_as,
    with_specials,
)
from numpy.testing import assert_array_equal

import shortlist as sl

single_and_multi_label = pytest.mark.parametrize("multi_label", [False, True], ids=["best_class", "multi_label"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_every_kernel_agrees_with_the_oracle_across_block_sizes(device, rng):
    ran = set()
    for anchors in SIZES:
        boxes, scores = make_head(rng, 1, anchors, 17)
        ran |= check_detect(device, boxes, scores, score_threshold=0, max_detections=None)
        ran |= check_detect(device, boxes, laid_out(scores, "last_two_swapped"), score_threshold=0.99)
    assert ran == set(kernel_names(device, sl.detect))


@single_and_multi_label
@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize("classes", [1, 2, 3, 15, 16, 17, 18, 31, 32, 33, 65, 91, 300])
def test_any_number_of_classes_with_the_background_anywhere(device, rng, classes, activation, multi_label):
    boxes, scores = make_head(rng, 2, 37, classes, pattern="signed")
    for background in dict.fromkeys([None, 0, classes // 2, -1]):
        cut = 0.05 if activation else 4 * (classes > 3)
        options = {"activation": activation, "multi_label": multi_label, "score_threshold": cut}
        check_detect(device, boxes, scores, background=background, **options)


@pytest.mark.parametrize("images", [1, 3, 70])
def test_images_of_a_batch_do_not_affect_each_other(device, rng, images):
    boxes, scores = make_head(rng, images, 90, 20, pattern="sparse")
    scores[1::3] = 0
    check_detect(device, boxes, scores, max_detections=20)


@pytest.mark.parametrize("threshold", [0, 0.45, 1])
@pytest.mark.parametrize("scene", SCENES)
def test_each_arrangement_of_boxes_is_suppressed_exactly(device, rng, scene, threshold):
    boxes, scores = make_head(rng, 1, 2200, 2, scene)
    check_detect(device, boxes, scores, iou_threshold=threshold, max_detections=None)
    check_detect(device, boxes[:, :700], scores[:, :700], iou_threshold=threshold, agnostic=True)


@single_and_multi_label
@pytest.mark.parametrize("pattern", SCORE_PATTERNS)
def test_order_is_falling_score_then_anchor_then_class(device, rng, pattern, multi_label):
    boxes, scores = make_head(rng, 1, 300, 18, pattern=pattern)
    check_detect(device, boxes, scores, multi_label=multi_label, score_threshold=-np.inf, max_detections=100)
    check_detect(device, boxes, scores, multi_label=multi_label, iou_threshold=None, max_detections=None)


@pytest.mark.parametrize("pattern", ["random", "rising", "constant", "last_bits"])
def test_the_best_of_a_hundred_thousand_candidates(device, rng, pattern):
    boxes, scores = make_head(rng, 1, 5000, 20, pattern=pattern)
    for most in (1, 300, 9000):
        check_detect(
            device, boxes, scores, multi_label=True, iou_threshold=None, max_candidates=most, max_detections=most
        )


@pytest.mark.parametrize("pattern", ["falling", "constant"])
def test_survivors_are_found_behind_thousands_of_duplicates(device, rng, pattern):
    boxes, scores = make_head(rng, 1, 9000, 1, "chained", pattern)
    boxes[:, :8990] = boxes[:, 0]
    assert device.run(sl.detect, boxes, scores, max_detections=3).indices.tolist() == [[0, 8990, 8992]]


def test_a_rare_class_is_found_behind_thousands_of_a_full_one(device, rng):
    boxes, scores = make_head(rng, 1, 6000, 2, "scattered", "falling")
    scores[0, :5995, 1] = scores[0, 5995:, 0] = 0
    for agnostic in (False, True):
        check_detect(device, boxes, scores, max_per_class=2, max_detections=5, agnostic=agnostic)


@single_and_multi_label
@pytest.mark.parametrize("suppression", [{}, {"agnostic": True}, {"iou_threshold": None}], ids=str)
def test_the_three_limits_combine(device, rng, suppression, multi_label):
    boxes, scores = make_head(rng, 2, 60, 4, pattern="few_values")
    for before, each, after in itertools.product((None, 0, 1, 33, 2**40), (None, 0, 1, 4), (None, 0, 1, 9, 300)):
        limits = {"max_candidates": before, "max_per_class": each, "max_detections": after}
        check_detect(device, boxes, scores, multi_label=multi_label, **suppression, **limits)


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize("limit", [3, 70, 300])
def test_limits_hold_across_blocks(device, rng, limit, agnostic):
    boxes, scores = make_head(rng, 1, 1500, 5, "scattered")
    options = {"iou_threshold": 0.1, "multi_label": True, "score_threshold": 0.6, "agnostic": agnostic}
    check_detect(device, boxes, scores, max_per_class=limit, max_detections=1100, max_candidates=2500, **options)


def test_a_box_cut_by_max_per_class_has_already_suppressed_others(device):
    boxes = np.float32([[[0, 0, 1, 1], [5, 5, 6, 6], [5, 5, 6, 6], [8, 8, 9, 9]]])
    scores = np.float32([[[0.9, 0], [0.8, 0], [0, 0.7], [0, 0.6]]])
    found = device.run(sl.detect, boxes, scores, agnostic=True, max_per_class=1, max_detections=3)
    assert found.indices.tolist() == [[0, 3, -1]]


@single_and_multi_label
@pytest.mark.parametrize("classes", [1, 3, 16, 19, 80, 1203])
def test_per_class_thresholds_and_only_classes(device, rng, classes, multi_label):
    boxes, scores = make_head(rng, 2, 50, classes, pattern="sparse" if classes > 20 else "few_values")
    thresholds = rng.choice([0.25, 0.5, 0.9, 1, np.inf], classes)
    wanted = rng.integers(classes, size=classes // 2 + 1).tolist()
    for cut, only in ((thresholds.tolist(), None), (0.25, wanted), (thresholds, set(wanted)), (0.25, [])):
        check_detect(device, boxes, scores, score_threshold=cut, only_classes=only, multi_label=multi_label)


@pytest.mark.parametrize("dropping", [{"only_classes": [1]}, {"score_threshold": [0.95, 0.1]}], ids=str)
def test_an_anchor_whose_best_class_is_dropped_is_not_relabelled(device, dropping):
    boxes, scores = np.float32([[[0, 0, 1, 1]]]), np.float32([[[0.9, 0.8]]])
    assert device.run(sl.detect, boxes, scores, **dropping).counts.tolist() == [0]
    assert device.run(sl.detect, boxes, scores, multi_label=True, **dropping).classes[0, :2].tolist() == [1, -1]


@single_and_multi_label
@pytest.mark.parametrize("pattern", ["signed", "few_values", "specials"])
@pytest.mark.parametrize(
    ("activation", "weighted"), [(None, True), ("sigmoid", False), ("sigmoid", True), ("softmax", False)]
)
def test_activations_and_objectness(device, rng, activation, weighted, pattern, multi_label):
    for classes, cut in itertools.product((3, 21), (-1, 0, 0.04, 0.5)):
        boxes, scores = make_head(rng, 2, 45, classes, pattern=pattern)
        objectness = make_scores(rng, pattern, 2, 45) if weighted else None
        options = {"activation": activation, "score_threshold": cut, "multi_label": multi_label}
        check_detect(device, boxes, scores, objectness=objectness, background=1, **options)


@pytest.mark.parametrize("activation", [None, "sigmoid", "softmax"])
def test_a_sure_class_passes_on_the_least_objectness_among_anchors_that_have_none(device, rng, activation):
    boxes, scores = make_boxes(rng, "scattered", 1, 200), np.zeros((1, 200, 20), np.float32)
    objectness, lone = np.full((1, 200), -30, np.float32), [0, 47, 112, 199]
    scores[0, lone, 3] = 50
    objectness[0, lone] = [1e-5, 0, 1e-5, 1e-5] if activation else [0.0101, 0.0099, 0.0101, 0.0101]
    options = {"activation": activation, "score_threshold": 0.5, "iou_threshold": None, "max_detections": 4}
    found = device.run(sl.detect, boxes, scores, objectness=objectness, **options)
    assert found.indices.tolist() == [[0, 112, 199, -1]]


@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_huge_logits_saturate_without_overflow(device, rng, activation):
    boxes, scores = make_head(rng, 1, 200, 20, "scattered", "signed")
    scores *= np.float32(10) ** rng.integers(4, size=(1, 200, 1))
    for cut in (-1, 0, 0.999, 1):
        check_detect(device, boxes, scores, activation=activation, score_threshold=cut)


@pytest.mark.parametrize("activation", [None, "sigmoid", "softmax"])
def test_a_threshold_one_bit_under_a_score_lets_it_pass(device, rng, activation):
    boxes, scores = make_head(rng, 1, 30, 17, pattern="signed")
    options = {"activation": activation, "iou_threshold": None}
    reported = device.run(sl.detect, boxes, scores, score_threshold=-np.inf, **options).scores[0, :30]
    for score in reported:
        for cut in (score, np.nextafter(score, np.float32(-np.inf))):
            found = device.run(sl.detect, boxes, scores, score_threshold=cut, **options)
            assert found.counts[0] == (reported > cut).sum()


@pytest.mark.parametrize("box_format", BOX_FORMATS)
@pytest.mark.parametrize("scene", ["clustered", "degenerate"])
def test_box_formats_come_out_as_corners(device, rng, scene, box_format):
    boxes, scores = make_head(rng, 2, 100, 3, scene)
    check_detect(device, in_format(boxes, box_format), scores, box_format=box_format)


@single_and_multi_label
@pytest.mark.parametrize("agnostic", [False, True])
def test_each_class_may_have_its_own_box(device, rng, agnostic, multi_label):
    boxes = make_boxes(rng, "clustered", 2, 17, 60).swapaxes(1, 2)
    scores = make_scores(rng, "random", 2, 60, 17)
    check_detect(device, boxes, scores, background=0, agnostic=agnostic, multi_label=multi_label)


@pytest.mark.parametrize("box_format", BOX_FORMATS)
@pytest.mark.parametrize("coding", CODINGS)
def test_offsets_are_decoded_against_priors(device, rng, coding, box_format):
    priors = in_format(make_boxes(rng, "clustered", 80), box_format)
    scores = make_scores(rng, "random", 2, 80, 3)
    table = rng.uniform(0.05, 0.3, (80, 4)).astype(np.float32)
    for shape, variances in itertools.product(
        [(2, 80, 4), (2, 80, 3, 4)], [0.1, (0.1, 0.15, 0.2, 0.3), table[0], table]
    ):
        offsets = make_scores(rng, "signed", *shape)
        check_detect(device, offsets, scores, priors=sl.Priors(priors, variances, coding), box_format=box_format)


@pytest.mark.parametrize("coding", CODINGS)
def test_offsets_that_overflow_or_are_nan_are_reported_as_they_decode(device, rng, coding):
    priors, scores = make_head(rng, 1, 200, 2)
    offsets = with_specials(rng, rng.choice(np.float32([0, 0.5, -200, 200]), (1, 200, 4)), 0.05)
    check_detect(device, offsets, scores, priors=sl.Priors(priors[0], 1.0, coding))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("classes", [2, 20])
def test_views_are_read_in_logical_order(device, rng, classes, layout):
    priors, scores = make_head(rng, 2, 70, classes)
    offsets, objectness = make_scores(rng, "signed", 2, 70, 4), make_scores(rng, "random", 2, 70)
    arrays = offsets, scores, objectness, priors[0], make_scores(rng, "random", 70, 4)
    offsets, scores, objectness, *tables = (laid_out(array, layout) for array in arrays)
    check_detect(device, offsets, scores, objectness=objectness, priors=sl.Priors(*tables, "corner"))


@pytest.mark.parametrize("axis", range(3))
def test_broadcast_scores(device, rng, axis):
    boxes, scores = make_head(rng, 2, 70, 20)
    check_detect(device, boxes, np.broadcast_to(scores.take([0], axis), scores.shape), multi_label=axis < 2)


def check_dtype(device, rng, dtype, activation):
    heads = [(35, "fortran", True), (35, "padded", False), (3, "contiguous", True)]
    for classes, layout, multi_label in heads[:1] if device.name == "opencl" else heads:  # Each builds a kernel.
        boxes, scores = make_head(rng, 2, 75, classes, pattern="specials")
        boxes, scores = (laid_out(stored_as(array, dtype), layout) for array in (boxes, scores))
        check_detect(device, boxes, scores, activation=activation, multi_label=multi_label, score_threshold=0.1)


@pytest.mark.parametrize(
    ("dtype", "activation"), [("float16", None), (BFLOAT16, "sigmoid"), ("uint8", None), ("int8", "softmax")], ids=str
)
def test_narrow_inputs_give_what_their_float32_values_give(device, rng, dtype, activation):
    check_dtype(device, rng, dtype, activation)


def test_wider_inputs_give_what_their_float32_values_give(device, rng):
    # Each is several more kernels to build, which only CUDA does quickly.
    for dtype in {"opencl": ["float64"], "cpu": ["float64", "int16"], "cuda": ["float64", "int16", "int32"]}[
        device.name
    ]:
        check_dtype(device, rng, dtype, None)


def test_inputs_may_differ_in_dtype(device, rng):
    priors, scores = make_head(rng, 2, 75, 3)
    offsets = stored_as(make_scores(rng, "signed", 2, 75, 4), "int8")
    objectness = stored_as(make_scores(rng, "random", 2, 75), "uint8")
    priors = sl.Priors(priors[0].astype(np.int32), stored_as(make_scores(rng, "random", 75, 4) / 8, "uint8"))
    check_detect(device, offsets, scores.astype(np.float16), objectness=objectness, priors=priors)


def test_a_quantised_score_equal_to_the_threshold_is_dropped(device):
    boxes = sl.Quantized(np.zeros((1, 256, 4), np.uint8), 1.0, 0)
    scores = sl.Quantized(np.arange(256, dtype=np.uint8).reshape(1, 256, 1), 1 / 256, 64)
    found = device.run(sl.detect, boxes, scores, score_threshold=0.5, max_detections=64)
    assert_array_equal(found.indices[0], [*range(255, 192, -1), -1])


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (0, 0, 1)])
def test_empty_inputs_give_padding_of_the_usual_shape(device, rng, shape):
    for most in (4, None):
        check_detect(device, *make_head(rng, *shape), max_detections=most)


@pytest.mark.parametrize("activation", [None, "sigmoid", "softmax"])
def test_results_have_the_same_bits_from_run_to_run_and_as_on_the_cpu(device, rng, activation):
    priors, scores = make_head(rng, 3, 3000, 21, "degenerate", "specials")
    offsets = with_specials(rng, make_scores(rng, "signed", 3, 3000, 4), 0.02)
    options = {"priors": sl.Priors(priors[0], (0.1, 0.1, 0.2, 0.2)), "activation": activation, "multi_label": True}
    options |= {"score_threshold": -0.01, "max_detections": 2000}
    on_cpu = sl.detect(offsets, scores, **options)
    assert np.isnan(on_cpu.boxes).any()
    for layout in ("contiguous", "contiguous", "last_two_swapped"):
        found = device.run(sl.detect, offsets, laid_out(scores, layout), **options)
        for array, wanted in zip(found, on_cpu, strict=True):
            assert_array_equal(array.view(np.uint32), wanted.view(np.uint32))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_thread_count_does_not_change_the_result(rng, set_threads, threads):
    boxes, scores = make_head(rng, 3, 9001, 40, pattern="sparse")
    set_threads(threads)
    check_detect(backend("cpu"), boxes, scores, score_threshold=0.9, multi_label=True)
