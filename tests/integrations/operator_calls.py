"""One small call of every operator, for any kind of array."""

import numpy as np

import shortlist as sl


def make_inputs(images=2, anchors=21, seed=0):
    """A YOLOv5-like head with three classes, and a valid index for each of its anchors."""
    rng = np.random.default_rng(seed)
    head = rng.random((images, anchors, 8), np.float32)
    return head, rng.integers(-anchors, anchors, (images, 5, 8))


def _detect(head, **options):
    return sl.detect(head[..., :4], head[..., 5:], objectness=head[..., 4], box_format="cxcywh", **options)


def _detection_output(head, **options):
    priors = head[:1, :, :4].reshape(1, 1, -1)
    return sl.detection_output(
        head[..., :4], head[..., 5:], priors, nms_threshold=0.4, variance_encoded_in_target=True, **options
    )


CALLS = {
    "argmax": lambda head, picks: sl.argmax(head, "nc", layout="bnc", keepdims=True),
    "argmin": lambda head, picks: sl.argmin(head, ties="last", index_dtype="int32"),
    "topk": lambda head, picks: sl.topk(head, 3, axis=(2, 1), largest=False),
    "index_select": lambda head, picks: sl.index_select(head, picks[0], 1),
    "take_along_axis": lambda head, picks: sl.take_along_axis(head, picks[:1], 1, mode="wrap"),
    "flip": lambda head, picks: sl.flip(head, (0, -1)),
    "nms": lambda head, picks: sl.nms(head[0, :, :4], head[0, :, 4], 0.3, box_format="cxcywh", score_threshold=0.2),
    "detect": lambda head, picks: _detect(head, score_threshold=[0.1, 0.2, 0.3], max_detections=9),
    "yolov5": lambda head, picks: sl.heads.yolov5(head, max_detections=None),
    "yolov8": lambda head, picks: sl.heads.yolov8(head.mT, num_classes=3, only_classes=range(2)),
    "yolox": lambda head, picks: sl.heads.yolox(head[:, :21], (32, 32)),
    "detr": lambda head, picks: sl.heads.detr(head[..., 4:], head[..., :4]),
    "tflite_ssd": lambda head, picks: sl.heads.tflite_ssd(head[..., :4], head[..., 4:], head[0, :, :4]),
    "detection_output": lambda head, picks: _detection_output(head, top_k=4),
    "take": lambda head, picks: _detect(head, max_detections=30).take(head),
    "to_image": lambda head, picks: _detect(head).to_image((1, 1), (480, 640)),
}


def arrays_in(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_same(result, expected, to_numpy=np.asarray):
    assert isinstance(result, tuple) == isinstance(expected, tuple)
    assert not isinstance(result, tuple) or type(result) is type(expected)
    for got, wanted in zip(arrays_in(result), arrays_in(expected), strict=True):
        assert tuple(got.shape) == tuple(wanted.shape)
        np.testing.assert_array_equal(to_numpy(got), wanted)
