import itertools

import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import check, check_detection_output, kernel_names, results_by_kernel
from detection_scenes import BFLOAT16, LAYOUTS, SCORE_PATTERNS, SIZES, laid_out, make_ssd
from numpy.testing import assert_allclose, assert_array_equal

import shortlist as sl

IN_PIXELS = {"normalized": False, "input_width": 300, "input_height": 200}
both_modes = pytest.mark.parametrize("decrease_label_id", [False, True], ids=["caffe", "mxnet"])


def ssd(images, count, classes, pattern="random", **attributes):
    return make_ssd(np.random.default_rng(count), images, count, classes, pattern, **attributes)


def test_every_kernel_agrees_with_the_oracle_across_block_sizes(device):
    ran = set()
    for count in SIZES:
        ran |= check_detection_output(device, *ssd(1, count, 2), nms_threshold=0.45)
        ran |= check_detection_output(device, *ssd(2, count, 17), nms_threshold=0.45, confidence_threshold=0.99)
    assert ran == set(kernel_names(device, sl.detection_output))


@both_modes
@pytest.mark.parametrize("pattern", SCORE_PATTERNS)
def test_ties_and_special_scores_at_both_limits(device, pattern, decrease_label_id):
    for classes, cut in itertools.product((3, 18), (0.5, -np.inf)):
        options = {"confidence_threshold": cut, "decrease_label_id": decrease_label_id, "top_k": 20, "keep_top_k": 25}
        check_detection_output(device, *ssd(2, 90, classes, pattern), nms_threshold=0.45, **options)


@both_modes
def test_limits_combine_and_set_the_number_of_rows(device, decrease_label_id):
    for top_k, keep_top_k in itertools.product((-1, 0, 1, 7, 500), repeat=2):
        options = {"top_k": top_k, "keep_top_k": keep_top_k, "decrease_label_id": decrease_label_id}
        check_detection_output(device, *ssd(3, 40, 4, "few_values"), nms_threshold=0.45, **options)


@pytest.mark.parametrize(("top_k", "keep_top_k"), [(100, 200), (400, 1500), (1100, -1)])
def test_top_k_cuts_each_class_among_thousands_of_candidates(device, top_k, keep_top_k):
    loc, conf, priors = ssd(1, 1900, 5)
    conf = conf.reshape(1, 1900, 5) * np.float32([1, 1, 0.5, 0.1, 0.02])
    check_detection_output(device, loc, conf, priors, nms_threshold=0.45, top_k=top_k, keep_top_k=keep_top_k)


@both_modes
@pytest.mark.parametrize(("threshold", "eta"), [(0.9, 0.9), (1, 0.998), (0.7, 0.1), (0.5, 0.5), (0, 1), (1, 1)])
def test_eta_tightens_the_threshold_of_each_class_separately(device, threshold, eta, decrease_label_id):
    for shape, most in (((2, 40, 20), 100), ((1, 700, 3), -1)):
        options = {"eta": eta, "decrease_label_id": decrease_label_id, "keep_top_k": most}
        check_detection_output(device, *ssd(*shape), nms_threshold=threshold, **options)


@pytest.mark.parametrize("code_type", ["CORNER", "CENTER_SIZE", "CORNER_SIZE"])
@pytest.mark.parametrize("units", [{}, IN_PIXELS], ids=["normalized", "pixels"])
@pytest.mark.parametrize("refined", [False, True], ids=["plain", "refined"])
def test_every_combination_of_decoding_attributes(device, refined, units, code_type):
    names = "share_location", "variance_encoded_in_target", "clip_before_nms", "clip_after_nms"
    for prior_sets, *flags in itertools.product((1, 2), *[(False, True)] * 4):
        attributes = {"code_type": code_type, **units, **dict(zip(names, flags, strict=True))}
        inputs = ssd(2, 20, 3, prior_sets=prior_sets, refined=refined, **attributes)
        check_detection_output(device, *inputs, nms_threshold=0.3, objectness_score=0.5, **attributes)


def test_center_size_resizes_by_the_exponential_without_a_cap(device):
    loc, conf, priors = ssd(2, 50, 3)
    loc[:, 2::20] = 1e4
    options = {"nms_threshold": 0.45, "code_type": "CENTER_SIZE"}
    expected = oracles.detection_output(loc * 20, conf, priors, **options)
    assert np.isinf(expected).any()
    for rows in results_by_kernel(device, sl.detection_output, loc * 20, conf, priors, **options).values():
        assert_allclose(rows, expected, rtol=0, atol=1e-6)
        assert rows.tobytes() == sl.detection_output(loc * 20, conf, priors, **options).tobytes()


@pytest.mark.parametrize("background", [-1, -5, 0, 1, 16, 17, 99])
def test_a_background_that_is_no_class_means_none(device, background):
    check_detection_output(device, *ssd(2, 20, 17), nms_threshold=0.45, background_label_id=background)


@both_modes
def test_a_head_with_only_a_background_finds_nothing(device, decrease_label_id):
    expected = oracles.padded_rows([], 40)
    check(device, expected, sl.detection_output, *ssd(2, 20, 1), nms_threshold=0.5, decrease_label_id=decrease_label_id)


@both_modes
@pytest.mark.parametrize("cut", [-1, 0, 0.3])
@pytest.mark.parametrize("classes", [3, 21])
def test_priors_under_the_objectness_gate_score_zero(device, classes, cut, decrease_label_id):
    inputs = ssd(2, 50, classes, "specials", refined=True)
    inputs[3][:, 1::14] = np.nan
    inputs[3][0, 32:64] = 0  # A whole vector of priors.
    options = {"confidence_threshold": cut, "objectness_score": 0.5, "decrease_label_id": decrease_label_id}
    check_detection_output(device, *inputs, nms_threshold=0.45, **options)


@pytest.mark.parametrize("ends", [(0, 5), (16, 1), (299, 17), (257, 256)])
def test_the_first_tag_of_minus_one_ends_the_priors_of_its_image(device, ends):
    loc, conf, priors = ssd(2, 300, 3, prior_sets=2, **IN_PIXELS)
    priors[:, 0, ::5] = 7
    for image, end in enumerate(ends):
        priors[image, 0, 5 * end :: 50] = -1
    check_detection_output(device, loc, conf, priors, nms_threshold=0.45, **IN_PIXELS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_read_in_logical_order_flat_or_not(device, layout):
    attributes = {"share_location": False, "nms_threshold": 0.45, "objectness_score": 0.5}
    flat = loc, conf, priors, arm_conf, arm_loc = ssd(2, 30, 17, refined=True, **attributes)
    shaped = loc.reshape(2, 30, 17, 4), conf.reshape(2, 30, 17), priors, arm_conf.reshape(2, 30, 2), arm_loc
    expected = oracles.detection_output(*flat, **attributes)
    for inputs in (flat, shaped):
        check(device, expected, sl.detection_output, *(laid_out(array, layout) for array in inputs), **attributes)


def test_conf_may_sit_in_padded_tiles(device):
    loc, conf, priors = ssd(2, 30, 4)
    tiles = np.full((*conf.shape, 3, 5), 100, np.float32)
    tiles[:, :, 1, 2] = conf
    expected = oracles.detection_output(loc, conf, priors, nms_threshold=0.45)
    for view in (tiles[:, :, 1, 2], tiles[:, :, 1:2, 2:3]):
        check(device, expected, sl.detection_output, loc, view, priors, nms_threshold=0.45)


def test_16_bit_floats_give_what_their_float32_values_give(device):
    for dtype in [np.float16] if device.name == "opencl" else [np.float16, BFLOAT16]:
        inputs = [array.astype(dtype) for array in ssd(2, 100, 5)]
        check_detection_output(device, *inputs, nms_threshold=0.45, confidence_threshold=0.3, keep_top_k=30)


@pytest.mark.parametrize("spelling", ["corner_size", "Corner_Size", "caffe.PriorBoxParameter.CORNER_SIZE"])
def test_attributes_may_be_spelled_as_in_openvino(spelling):
    inputs = ssd(1, 20, 3)
    rows = sl.detection_output(*inputs, nms_threshold=0.45, code_type=spelling, keep_top_k=[7, 2], num_classes=3)
    assert_array_equal(
        rows, oracles.detection_output(*inputs, nms_threshold=0.45, code_type="CORNER_SIZE", keep_top_k=7)
    )


def test_prior_boxes_of_several_maps_feed_detection_output(device):
    maps = [sl.prior_boxes((side, side), (60, 60), min_size=60 / side, aspect_ratio=2) for side in (3, 1)]
    priors = np.concatenate(maps, axis=-1)[None]
    loc, conf, _ = ssd(1, 20, 3)
    check_detection_output(device, loc, conf, priors, nms_threshold=0.45)


def test_the_rows_of_more_images_than_a_work_group_holds_are_packed_from_the_top(device):
    check_detection_output(device, *ssd(1030, 3, 3), nms_threshold=0.45, confidence_threshold=0.7, keep_top_k=2)


def test_an_empty_batch_has_no_rows(device):
    loc, conf, priors = ssd(1, 20, 3)
    check(device, oracles.padded_rows([], 0), sl.detection_output, loc[:0], conf[:0], priors, nms_threshold=0.5)
