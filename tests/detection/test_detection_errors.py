"""Bad input is refused with an error that names the operator and the argument, however warm the cache of plans."""

import numpy as np
import pytest

import shortlist as sl

NAN, INF = float("nan"), float("inf")


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def to_image(boxes, scores, **options):
    return sl.detect(boxes, scores).to_image(**options)


def take(boxes, scores, extra):
    return sl.detect(boxes, scores).take(extra)


HEAD = {"boxes": ones(2, 6, 4), "scores": ones(2, 6, 3)}
GOOD = {
    sl.nms: {"boxes": ones(6, 4), "scores": ones(6), "iou_threshold": 0.5, "max_detections": 1},
    sl.detect: {**HEAD, "max_detections": 1, "background": 1, "multi_label": True},
    sl.heads.yolov5: {"head": ones(2, 6, 8), "num_classes": 1},
    sl.heads.yolov8: {"head": ones(2, 8, 6), "num_classes": 1},
    sl.heads.yolox: {"head": ones(2, 21, 8), "input_size": (32, 32)},
    sl.heads.detr: {"logits": ones(2, 6, 3), "boxes": ones(2, 6, 4)},
    sl.heads.tflite_ssd: {"encodings": ones(2, 6, 4), "scores": ones(2, 6, 3), "anchors": ones(6, 4)},
    sl.detection_output: {"loc": ones(2, 24), "conf": ones(2, 18), "priors": ones(1, 2, 24), "nms_threshold": 0.5},
    sl.prior_boxes: {"output_size": (2, 2), "image_size": (30, 30), "min_size": 10},
    to_image: {**HEAD, "input_size": (32, 32), "image_sizes": (20, 30)},
    take: {**HEAD, "extra": ones(2, 6, 5)},
}

BAD_FRACTIONS = {ValueError: [-1, -1e-9, 1.5, NAN, INF], TypeError: ["0.5", True, [0.5], 0.5j]}
BAD_LIMITS = {ValueError: [-1], TypeError: [1.0, True, "1", [1]]}
BAD_FLAGS = {TypeError: [1, None, "yes", [True]]}
BAD_ETAS = {ValueError: [0, -0.5, 1.01, NAN], TypeError: [None, "1"]}
BAD_FORMATS = {ValueError: ["XYXY", "xyhw", None, ["xyxy"]]}
BAD_NUMBERS = {ValueError: [NAN], TypeError: ["0.1", True]}
BAD_SIZES = {ValueError: [0, (32, -32), (32, 32, 3)], TypeError: [None]}
BAD_OPTIONS = {
    "activation": {ValueError: ["relu", "Sigmoid", True]},
    "background": {ValueError: [8, -9], TypeError: [1.0, True, "0"]},
    "score_threshold": {ValueError: [NAN, [0.5] * 7, [], ones(7)], TypeError: [None, "0.1", True]},
    "iou_threshold": BAD_FRACTIONS,
    "multi_label": BAD_FLAGS,
    "agnostic": BAD_FLAGS,
    "only_classes": {ValueError: [[3], [-1]], TypeError: [[0.0], ["cat"], [True], "cat", [[0]]]},
    "max_candidates": BAD_LIMITS,
    "max_per_class": BAD_LIMITS,
    "max_detections": BAD_LIMITS,
}
BAD = {
    sl.nms: {
        "boxes": {
            ValueError: [ones(6), ones(6, 5), ones(1, 6, 4), ones(4, 6), ones()],
            TypeError: [None, ones(6, 4, dtype=bool), ones(6, 4, dtype=complex)],
        },
        "scores": {
            ValueError: [ones(5), ones(7), ones(6, 1), ones()],
            TypeError: [None, ones(6, dtype=bool), ones(6, dtype=complex), ones(6, dtype=object)],
        },
        "classes": {ValueError: [ones(5, dtype=int), ones(6, 1, dtype=int)], TypeError: [ones(6, dtype=str)]},
        "iou_threshold": BAD_FRACTIONS | {TypeError: [None, "0.5", True]},
        "score_threshold": BAD_NUMBERS,
        "max_candidates": BAD_LIMITS,
        "max_detections": BAD_LIMITS,
        "box_format": BAD_FORMATS,
        "eta": BAD_ETAS,
    },
    sl.detect: {
        "boxes": {
            ValueError: [ones(6, 4), ones(2, 5, 4), ones(1, 6, 4), ones(2, 6, 5), ones(2, 6, 2, 4)],
            TypeError: [None, ones(2, 6, 4, dtype=bool), sl.Quantized(ones(2, 6, 4), 0.1, 0)],
        },
        "scores": {
            ValueError: [
                *(ones(6, 3), ones(2, 6), ones(2, 6, 3, 1), ones(2, 6, 0)),
                *(sl.Quantized(ones(2, 6, 3, dtype="uint8"), scale, 0) for scale in (0, -1, NAN, INF)),
                *(sl.Quantized(ones(2, 6, 3, dtype="uint8"), 1, zero_point) for zero_point in (0.5, NAN, INF)),
            ],
            TypeError: [None, ones(2, 6, 3, dtype="uint8"), sl.Quantized(ones(2, 6, 3, dtype="uint8"), ones(3), 0)],
        },
        "objectness": {ValueError: [ones(6), ones(2, 5), ones(2, 6, 2)], TypeError: [ones(2, 6, dtype=int)]},
        "priors": {
            ValueError: [sl.Priors(ones(5, 4)), sl.Priors(ones(24)), sl.Priors(ones(6, 4), 1, "centre")],
            TypeError: [ones(6, 4), (ones(6, 4), 1, "corner"), sl.Priors(None)],
        },
        "box_format": BAD_FORMATS,
        **BAD_OPTIONS,
    },
    **{
        op: {
            "head": {
                ValueError: [ones(6, 8), ones(2, 4, 4), ones(1, 2, 8, 8)],
                TypeError: [None, ones(2, 8, 8, dtype=int)],
            },
            "num_classes": {ValueError: [0, -1, 5], TypeError: [1.0, True]},
        }
        for op in (sl.heads.yolov5, sl.heads.yolov8)
    },
    sl.heads.yolox: {
        "head": {ValueError: [ones(2, 20, 8), ones(2, 21, 5), ones(21, 8)]},
        "input_size": {ValueError: [0, (32, 64), (33, 33), (32, 32, 3)], TypeError: [None, (32.0, 32.0)]},
        "strides": {ValueError: [(), (8, 16), (0, 8), (-8,), (5,)], TypeError: [8, (8.0, 16, 32)]},
        "box_format": {TypeError: ["xyxy"]},
        "objectness": {TypeError: [ones(2, 21)]},
        "confidence": {TypeError: [0.5]},
        **BAD_OPTIONS,
    },
    sl.heads.detr: {
        "logits": {ValueError: [ones(6, 3)], TypeError: [None, ones(2, 6, 3, dtype=int)]},
        "boxes": {ValueError: [ones(2, 5, 4), ones(2, 6, 3)], TypeError: [None]},
    },
    sl.heads.tflite_ssd: {
        "encodings": {
            ValueError: [ones(2, 6, 3), ones(2, 5, 4), ones(6, 4)],
            TypeError: [ones(2, 6, 4, dtype="uint8")],
        },
        "scores": {ValueError: [ones(6, 3)], TypeError: [None]},
        "anchors": {ValueError: [ones(5, 4), ones(24)], TypeError: [None]},
        "scales": {ValueError: [(10, 10, 5), (10, 10, 5, 0), (10, 10, 5, NAN), -1], TypeError: [None]},
        "score_threshold": {ValueError: [[0.5] * 3]},
        "only_classes": {ValueError: [[2]]},
        "box_format": {TypeError: ["yxyx"]},
    },
    sl.detection_output: {
        "loc": {
            ValueError: [ones(2, 20), ones(1, 24), ones(2, 72), ones(2, 4, 6)],
            TypeError: [ones(2, 24, dtype=int)],
        },
        "conf": {ValueError: [ones(2, 17), ones(18), ones(2, 0), ones(2, 3, 6)], TypeError: [None]},
        "priors": {ValueError: [ones(1, 1, 24), ones(3, 2, 24), ones(1, 2, 23), ones(24), ones(1, 2, 0)]},
        "arm_conf": {ValueError: [ones(2, 12)]},
        "arm_loc": {ValueError: [ones(2, 24)]},
        "nms_threshold": BAD_FRACTIONS,
        "confidence_threshold": BAD_NUMBERS,
        "objectness_score": BAD_NUMBERS,
        "eta": BAD_ETAS,
        "num_classes": {ValueError: [2, 0], TypeError: [3.0]},
        "background_label_id": {TypeError: [0.0, None, False]},
        "code_type": {ValueError: ["CENTRE", "caffe.CORNER", 1, None]},
        "top_k": {ValueError: [-2], TypeError: [-1.0, None, [1]]},
        "keep_top_k": {ValueError: [-2, [-2]], TypeError: [-1.0, None, []]},
        "input_width": {ValueError: [0, -1, NAN], TypeError: [True]},
        "input_height": {ValueError: [0, INF]},
        "share_location": BAD_FLAGS | {ValueError: [False]},
        "variance_encoded_in_target": BAD_FLAGS | {ValueError: [True]},
        "normalized": BAD_FLAGS | {ValueError: [False]},
        **dict.fromkeys(["clip_before_nms", "clip_after_nms", "decrease_label_id"], BAD_FLAGS),
    },
    sl.prior_boxes: {
        "output_size": BAD_SIZES,
        "image_size": BAD_SIZES,
        "min_size": {ValueError: [[], 0, [10, -1], NAN], TypeError: ["10"]},
        "max_size": {ValueError: [10, 5, [20, 30], INF]},
        "aspect_ratio": {ValueError: [0, [2, -2], NAN]},
        "variance": {ValueError: [[0.1, 0.2], 0, NAN]},
        "step": {ValueError: [-1, NAN, INF]},
        "offset": {ValueError: [NAN, INF]},
        **dict.fromkeys(["flip", "clip", "scale_all_sizes", "min_max_aspect_ratios_order"], BAD_FLAGS),
    },
    to_image: {
        "input_size": BAD_SIZES,
        "image_sizes": {ValueError: [(0, 5), (NAN, 5), (5, 5, 3), [(5, 5)] * 3, [(5, 5), (5,)]], TypeError: [None]},
        "fit": {ValueError: ["centre", None]},
    },
    take: {
        "extra": {
            ValueError: [ones(6, 5), ones(1, 6, 5), ones(2)],
            TypeError: [None, ones(2, 6, dtype=complex)],
        }
    },
}


@pytest.mark.parametrize(
    ("op", "name", "error", "value"),
    [
        pytest.param(op, name, error, value, id=f"{op.__name__}-{name}-{error.__name__}-{position}")
        for op, arguments in BAD.items()
        for name, values in arguments.items()
        for error in values
        for position, value in enumerate(values[error])
    ],
)
def test_a_bad_argument_is_named(op, name, error, value):
    op(**GOOD[op])
    with pytest.raises(error, match=rf"^{op.__name__}: .*\b{name}\b"):
        op(**GOOD[op] | {name: value})


@pytest.mark.parametrize(
    ("op", "arguments", "named"),
    [
        (sl.detect, {"score_threshold": [0.5, NAN, 0.5]}, "score_threshold"),
        (sl.detect, {"priors": sl.Priors(ones(6, 4), (1, 1, 1))}, "variances"),
        (sl.detect, {"priors": sl.Priors(ones(6, 4), NAN)}, "variances"),
        (sl.detect, {"priors": sl.Priors(ones(6, 4), ones(5, 4))}, "variances"),
        (sl.detection_output, {"decrease_label_id": True, "background_label_id": -1}, "background_label_id"),
        (sl.detection_output, {"arm_conf": ones(2, 6), "arm_loc": ones(2, 24)}, "arm_conf"),
        (sl.detection_output, {"arm_conf": ones(2, 12), "arm_loc": ones(2, 12)}, "arm_loc"),
        (sl.prior_boxes, {"scale_all_sizes": False, "max_size": 20}, "max_size"),
    ],
)
def test_arguments_that_do_not_go_together_are_named(op, arguments, named):
    with pytest.raises(ValueError, match=rf"^{op.__name__}: .*\b{named}\b"):
        op(**GOOD[op] | arguments)


@pytest.mark.parametrize("count", [5, 7, 16])
def test_nms_reports_the_true_shapes_when_lengths_disagree(device, count):
    with pytest.raises(ValueError, match=rf"scores must have shape \[6\].*got \({count},\)"):
        device.run(sl.nms, ones(6, 4), ones(count), 0.5)
    assert device.run(sl.nms, ones(6, 4), ones(6), 0.5).tolist() == [0, 1, 2, 3, 4, 5]


def test_take_refuses_too_few_rows_and_unpadded_detections():
    found = sl.detect(**HEAD)
    with pytest.raises(IndexError, match="take: extra must have a row for every anchor"):
        found.take(ones(2, 5, 3))
    with pytest.raises(ValueError, match=r"take: .*before `unpadded`"):
        found.unpadded()[0].take(ones(6, 3))


def test_more_candidates_than_an_index_can_name_are_refused_at_once():
    with pytest.raises(ValueError, match=r"nms: boxes may have up to \d+ rows, got 2147483648"):
        sl.nms(np.broadcast_to(ones(4), (2**31, 4)), np.broadcast_to(ones(), 2**31), 0.5)
    with pytest.raises(ValueError, match=r"detect: an image may have up to \d+ scores"):
        sl.detect(np.broadcast_to(ones(4), (1, 2**20, 4)), np.broadcast_to(ones(), (1, 2**20, 2**11)))
