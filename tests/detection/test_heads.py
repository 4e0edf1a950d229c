import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import check, expected_detections
from detection_scenes import BFLOAT16, LAYOUTS, in_format, laid_out, make_head, make_scores, stored_as

import shortlist as sl

each_setting = pytest.mark.parametrize(
    "options",
    [
        {},
        {"score_threshold": 0.6, "iou_threshold": 0.2, "multi_label": True, "max_detections": 9},
        {"agnostic": True, "only_classes": [0, 2], "max_candidates": 11, "max_detections": None},
        {"activation": "sigmoid", "background": 1},
    ],
    ids=["defaults", "multi_label", "agnostic", "sigmoid"],
)
few_and_many_classes = pytest.mark.parametrize("classes", [3, 20])


def centred_head(anchors, columns):
    """[2, anchors, 4 + columns]: centres and sizes, then numbers from 0 to 1."""
    boxes, scores = make_head(np.random.default_rng(columns), 2, anchors, columns)
    return np.concatenate([in_format(boxes, "cxcywh"), scores], axis=-1)


def expected_of(head, first_class, classes, **options):
    head = oracles.real(head)
    objectness = head[..., 4] if first_class == 5 else None
    scores = head[..., first_class : first_class + classes]
    return expected_detections(head[..., :4], scores, objectness=objectness, **{"box_format": "cxcywh"} | options)


@each_setting
@few_and_many_classes
def test_yolov5_reads_box_objectness_and_classes_from_a_row(device, classes, options):
    head = centred_head(100, 1 + classes)
    check(device, expected_of(head, 5, classes, **options), sl.heads.yolov5, head, **options)


@each_setting
@few_and_many_classes
def test_yolov8_reads_box_and_classes_from_a_column(device, classes, options):
    head = centred_head(100, classes)
    check(device, expected_of(head, 4, classes, **options), sl.heads.yolov8, head.mT.copy(), **options)


@few_and_many_classes
def test_columns_after_num_classes_are_not_scores(device, classes):
    head = centred_head(100, classes + 33)
    options = {"score_threshold": np.linspace(0.2, 0.6, classes).tolist()}
    check(device, expected_of(head, 5, classes, **options), sl.heads.yolov5, head, num_classes=classes, **options)
    check(device, expected_of(head, 4, classes, **options), sl.heads.yolov8, head.mT, num_classes=classes, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_head_may_be_any_view(device, layout):
    head = centred_head(50, 18)
    check(device, expected_of(head, 5, 17), sl.heads.yolov5, laid_out(head, layout))
    check(device, expected_of(head, 4, 18), sl.heads.yolov8, laid_out(head.mT, layout))


@pytest.mark.parametrize(("dtype", "activation"), [("float16", None), (BFLOAT16, "sigmoid"), ("uint8", None)], ids=str)
def test_a_head_may_be_narrow_or_quantised(device, dtype, activation):
    head = stored_as(centred_head(100, 20).mT / np.float32([640] * 4 + [1] * 20)[:, None], dtype)
    expected = expected_of(oracles.real(head).mT, 4, 20, activation=activation)
    check(device, expected, sl.heads.yolov8, head, activation=activation)


def test_a_yolo_head_may_hold_corners(device):
    head = np.concatenate(make_head(np.random.default_rng(0), 2, 50, 3), axis=-1)
    check(device, expected_of(head, 4, 3, box_format="xyxy"), sl.heads.yolov8, head.mT, box_format="xyxy")


@each_setting
@pytest.mark.parametrize(
    ("size", "strides"), [((64, 96), (8, 16, 32)), ((128, 64), (8, 16, 32, 64)), ((24, 12), (4, 6, 12))]
)
def test_yolox_decodes_against_the_grid_of_each_stride(device, size, strides, options):
    cells = np.float32(
        [[x, y, step, step] for step in strides for y in range(0, size[0], step) for x in range(0, size[1], step)]
    )
    head = centred_head(len(cells), 4)
    head[..., :4] = np.random.default_rng(0).normal(0.7, 0.5, head[..., :4].shape)
    expected = expected_of(head, 5, 3, priors=sl.Priors(cells), **options)
    check(device, expected, sl.heads.yolox, head, size, strides=strides, **options)


@pytest.mark.parametrize(
    "options", [{}, {"iou_threshold": 0.3}, {"score_threshold": 0, "max_detections": None}], ids=str
)
@pytest.mark.parametrize("classes", [4, 92])
def test_detr_takes_a_softmax_without_the_last_class_and_suppresses_only_if_asked(device, classes, options):
    boxes, logits = make_head(np.random.default_rng(0), 2, 100, classes, "crowded", "signed")
    boxes = in_format(boxes, "cxcywh")
    rules = {"box_format": "cxcywh", "activation": "softmax", "background": classes - 1, "iou_threshold": None}
    check(device, expected_detections(boxes, logits, **rules | options), sl.heads.detr, logits, boxes, **options)


def tflite_inputs(columns):
    rng = np.random.default_rng(columns)
    anchors, scores = make_head(rng, 2, 120, 5, pattern="few_values")
    return make_scores(rng, "signed", 2, 120, columns), scores, in_format(anchors[0], "cxcywh") / 640


def expected_of_tflite(encodings, scores, anchors, scales=(10, 10, 5, 5), score_threshold=0.25, **options):
    encodings, scores, anchors = map(oracles.real, (encodings, scores, anchors))
    x_first = [1, 0, 3, 2]
    priors = sl.Priors(anchors[:, x_first], (1 / np.array(scales))[x_first])
    inclusive = np.nextafter(np.float32(score_threshold), np.float32(-1))
    rules = {"priors": priors, "box_format": "cxcywh", "agnostic": True, "score_threshold": inclusive}
    return expected_detections(encodings[..., x_first], scores, **rules, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scales": (8, 9, 4, 3), "score_threshold": 1},
        {"score_threshold": [1, 0.75, 2, 0.5], "only_classes": [0, 3]},
    ],
    ids=["defaults", "scales", "per_class"],
)
@pytest.mark.parametrize("columns", [4, 10])
def test_tflite_ssd_is_y_first_inclusive_and_counts_classes_without_the_background(device, columns, options):
    encodings, scores, anchors = tflite_inputs(columns)
    expected = expected_of_tflite(encodings, scores[..., 1:], anchors, **options)
    check(device, expected, sl.heads.tflite_ssd, encodings, scores, anchors, **options)
    check(device, expected, sl.heads.tflite_ssd, encodings, scores[..., 1:], anchors, background=None, **options)


def test_tflite_ssd_reads_quantised_tensors(device):
    encodings, scores, anchors = (stored_as(array, "uint8") for array in tflite_inputs(4))
    expected = expected_of_tflite(encodings, oracles.real(scores)[..., 1:], anchors, max_detections=10)
    check(device, expected, sl.heads.tflite_ssd, encodings, scores, anchors, max_detections=10)
