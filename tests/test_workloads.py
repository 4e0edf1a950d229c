"""Outputs of real models, against the results that established libraries gave for them. Needs `--workloads FOLDER`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from array_oracles import assert_same_bits
from numpy.testing import assert_allclose, assert_array_equal

import shortlist as sl

ssd_files = pytest.mark.parametrize("name", ["ssd_mobilenet_v1_coco_f32", "ssd_ultraface_640"])
deploy_and_eval = pytest.mark.parametrize("preset", ["deploy", "eval"])


@pytest.fixture(scope="module")
def load(request):
    folder = request.config.getoption("workloads")
    if folder is None:
        pytest.skip("pass --workloads FOLDER to run the tests on real model outputs")

    def load(name):
        with np.load(Path(folder) / f"{name}.npz") as store:
            return {**store, "params": json.loads(str(store["params"]))}

    return load


def flattened(found):
    """Rows of (image, class, anchor), and the scores and boxes that go with them."""
    used = found.indices >= 0
    assert_array_equal(used.sum(axis=1), found.counts)
    index = np.column_stack([np.nonzero(used)[0], found.classes[used], found.indices[used]])
    return index, found.scores[used], found.boxes[used]


def assert_found(rows, data, preset):
    index, scores, boxes = rows
    assert_array_equal(index, data[f"{preset}_index"])
    assert_allclose(scores, data[f"{preset}_scores"], rtol=1e-5)
    assert_allclose(boxes, data[f"{preset}_boxes"], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "array"), [("lm_distilgpt2", "logits"), ("retrieval_minilm", "scores"), ("classify_resnet18", "logits")]
)
def test_top_k_and_argmax_of_real_scores(device, load, name, array):
    data = load(name)
    for k in np.ravel(data["params"]["k"]).tolist():
        values, indices = device.run(sl.topk, data[array], k)
        assert_array_equal(indices, data["topk_indices"][:, :k])
        assert_array_equal(values, data["topk_values"][:, :k])
    assert_array_equal(device.run(sl.argmax, data[array], axis=-1), data["topk_indices"][:, 0])


def test_ties_among_bfloat16_logits_go_to_the_lower_token(device, load):
    logits = load("lm_distilgpt2")["logits"].astype(ml_dtypes.bfloat16)
    expected = np.argsort(-logits.astype(np.float32), kind="stable")[:, :50]
    assert_array_equal(device.run(sl.topk, logits, 50).indices, expected)


def test_top_k_holds_the_nucleus_of_a_language_model(device, load):
    data = load("lm_distilgpt2")
    values = device.run(sl.topk, data["logits"], int(data["top_p_count"].max())).values
    shares = np.exp(values.astype(np.float64)) / np.exp(data["logits"].astype(np.float64)).sum(axis=1, keepdims=True)
    assert_array_equal((shares.cumsum(axis=1) < data["params"]["top_p"]).sum(axis=1) + 1, data["top_p_count"])


def test_class_probabilities_follow_their_indices(device, load):
    data = load("classify_resnet18")
    odds = np.exp(data["logits"])
    indices = device.run(sl.topk, data["logits"], 5).indices
    best = device.run(sl.take_along_axis, odds / odds.sum(axis=1, keepdims=True), indices)
    assert_allclose(best, data["topk_probs"], rtol=1e-5)


def test_a_quantised_label_map_takes_the_first_of_equal_classes(device, load):
    data = load("deeplabv3_voc")
    labels = device.run(sl.argmax, data["upsampled_u8_nhwc"], axis="C", layout="NHWC", index_dtype="uint8")
    assert_array_equal(labels, data["labels_u8"], strict=True)
    assert_array_equal(
        device.run(sl.argmax, data["logits_u8_nhwc"], axis=-1), device.run(sl.argmax, data["logits_nchw"], axis=1)
    )


def test_an_upsampled_label_map(device, load):
    data = load("deeplabv3_voc")
    side, logits = data["params"]["size"][0], data["logits_nchw"]
    cells = np.arange(logits.shape[-1])
    # Bilinear interpolation with aligned corners, as one matrix for both directions.
    weights = np.float32(1 - np.abs(np.linspace(0, cells[-1], side)[:, None] - cells)).clip(0)
    labels = device.run(sl.argmax, weights @ logits @ weights.T, axis=1, index_dtype="uint8")
    assert_array_equal(labels[~data["near_tie"]], data["labels_f32"][~data["near_tie"]])


@ssd_files
@deploy_and_eval
def test_ssd_through_detection_output(device, load, name, preset):
    data = load(name)
    inputs = data["loc"], data["conf"], np.stack([data["priors"].ravel(), data["variances"].ravel()])[None]
    attributes = {"code_type": "CENTER_SIZE", **data["params"][preset]}
    rows, expected = device.run(sl.detection_output, *inputs, **attributes), data[f"{preset}_openvino"]
    assert_same_bits(rows, sl.detection_output(*inputs, **attributes))
    real, unused = np.split(rows[0, 0], [len(expected)])
    assert_array_equal(real[:, :3], expected[:, :3])
    assert_allclose(real[:, 3:], expected[:, 3:], rtol=0, atol=1e-5)
    assert (unused == [-1, 0, 0, 0, 0, 0, 0]).all()


@ssd_files
@deploy_and_eval
def test_ssd_through_detect_names_the_prior_behind_each_row(device, load, name, preset):
    data = load(name)
    settings, conf = data["params"][preset], data["conf"].copy()
    # `detect` has no limit on each class's candidates, so the scores that `top_k` cuts are removed here.
    np.put_along_axis(conf, np.argsort(-conf, axis=1, kind="stable")[:, settings["top_k"] :], 0, axis=1)
    found = device.run(
        sl.detect,
        data["loc"],
        conf,
        priors=sl.Priors(data["priors"], data["variances"], "center_size"),
        background=0,
        multi_label=True,
        score_threshold=settings["confidence_threshold"],
        iou_threshold=settings["nms_threshold"],
        max_detections=settings["keep_top_k"],
    )
    index, scores, boxes = flattened(found)
    by_class = np.lexsort((index[:, 1], index[:, 0]))
    assert_array_equal(index[by_class, 2], data[f"{preset}_prior_index"])
    rows = np.column_stack([index[:, :2], scores, boxes])[by_class]
    assert_allclose(rows, data[f"{preset}_openvino"], rtol=0, atol=1e-5)


def test_a_quantised_ssd_gives_what_tflite_gave(device, load):
    data = load("ssd_mobilenet_v1_coco_u8")
    settings = data["params"]["tflite"]
    found = device.run(
        sl.heads.tflite_ssd,
        *(sl.Quantized(data[name], *data[f"{name}_quant"]) for name in ("loc", "conf", "anchors")),
        scales=[settings[f"{axis}_scale"] for axis in "yxhw"],
        score_threshold=settings["nms_score_threshold"],
        iou_threshold=settings["nms_iou_threshold"],
        max_detections=settings["max_detections"],
    )
    assert_array_equal(found.counts, data["tflite_count"])
    assert_array_equal(found.classes, data["tflite_classes"])
    assert_array_equal(found.scores, data["tflite_scores"])
    assert_allclose(found.boxes[..., [1, 0, 3, 2]], data["tflite_boxes"], rtol=0, atol=1e-5)


def yolox_decoded(data):
    head, (cells, strides) = data["head"].copy(), np.split(data["grid"], [2], axis=1)
    head[..., :2], head[..., 2:4] = (head[..., :2] + cells) * strides, np.exp(head[..., 2:4]) * strides
    return head


def as_yolox(data):
    return sl.heads.yolox, [data["head"], (int((data["grid"][:, 0].max() + 1) * data["grid"][0, 2]),) * 2], {}


def as_yolov5(data):
    return sl.heads.yolov5, [yolox_decoded(data)], {}


def as_yolov8(data):
    head = yolox_decoded(data)
    return sl.heads.yolov8, [np.concatenate([head[..., :4], head[..., 4:5] * head[..., 5:]], axis=-1).mT.copy()], {}


def as_decoded_views(data):
    head = yolox_decoded(data)
    return sl.detect, [head[..., :4], head[..., 5:]], {"objectness": head[..., 4], "box_format": "cxcywh"}


@pytest.mark.parametrize("name", ["yolox_nano_416", "yolox_nano_640"])
@pytest.mark.parametrize("preset", ["deploy", "agnostic", "eval"])
@pytest.mark.parametrize("form", [as_yolox, as_yolov5, as_yolov8, as_decoded_views])
def test_yolox_in_each_layout(device, load, form, preset, name):
    data = load(name)
    op, args, options = form(data)
    options |= data["params"][preset]
    options["max_detections"] = options.pop("max_det")
    found = device.run(op, *args, **options)
    assert_found(flattened(found), data, preset)
    assert_same_bits(found, op(*args, **options))


@pytest.mark.parametrize("preset", ["deploy", "agnostic", "eval"])
def test_yolox_candidates_through_nms(device, load, preset):
    data = load("yolox_nano_640")
    settings, (head,) = data["params"][preset], yolox_decoded(data)
    scores = head[:, 4:5] * head[:, 5:]
    offered = settings["multi_label"] | (scores == scores.max(axis=1, keepdims=True))
    anchors, classes = np.nonzero(offered & (scores > settings["score_threshold"]))
    options = {"classes": None if settings["agnostic"] else classes, "max_detections": settings["max_det"]}
    kept = device.run(
        sl.nms, head[anchors, :4], scores[anchors, classes], settings["iou_threshold"], box_format="cxcywh", **options
    )
    assert_array_equal(np.column_stack([classes[kept], anchors[kept]]), data[f"{preset}_index"][:, 1:])


def test_a_top_left_letterbox_is_undone(device, load):
    data = load("yolox_nano_416")
    found = sl.heads.yolox(device.put(data["head"]), (416, 416)).to_image((416, 416), data["image_hw"], fit="top_left")
    images = data["deploy_index"][:, 0]
    expected = data["deploy_boxes"] / data["letterbox_scale"][images, None]
    expected = expected.clip(0, data["image_hw"][images][:, [1, 0, 1, 0]])
    assert_allclose(flattened(device.fetch(found))[2], expected, rtol=0, atol=1e-3)


def test_keypoints_follow_the_faces(device, load):
    data = load("blazeface_keypoints")
    pairs = data["regressors"].reshape(2, -1, 8, 2).copy()
    pairs[:, :, [0, *range(2, 8)]] += data["anchors"][:, None]
    boxes, logits = device.put(pairs.reshape(2, -1, 16)[..., :4]), device.put(data["logits"])
    found = sl.detect(boxes, logits, box_format="cxcywh", activation="sigmoid", **data["params"]["deploy"])
    assert_found(flattened(device.fetch(found)), data, "deploy")
    keypoints = device.get(found.take(device.put(pairs[:, :, 2:])))
    assert_allclose(keypoints[device.get(found.indices) >= 0], data["deploy_keypoints"], rtol=0, atol=1e-4)

    images = data["deploy_index"][:, 0]
    scale, padding = np.split(data["letterbox"][images], [1], axis=1)
    expected = ((data["deploy_boxes"] - np.tile(padding, 2)) / scale).clip(0, data["image_hw"][images][:, [1, 0, 1, 0]])
    in_photo = device.fetch(found.to_image((192, 192), data["image_hw"]))
    assert_allclose(flattened(in_photo)[2], expected, rtol=0, atol=1e-3)


@deploy_and_eval
def test_detr(device, load, preset):
    data = load("detr_resnet50")
    cut = data["params"][preset]["threshold"]
    found = device.run(sl.heads.detr, data["logits"], data["boxes"], score_threshold=cut)
    spelled_out = {"box_format": "cxcywh", "activation": "softmax", "background": 91, "iou_threshold": None}
    assert_same_bits(found, device.run(sl.detect, data["boxes"], data["logits"], score_threshold=cut, **spelled_out))
    assert_same_bits(found, sl.heads.detr(data["logits"], data["boxes"], score_threshold=cut))
    index, scores, boxes = flattened(found)
    boxes = boxes * data["image_hw"][index[:, 0]][:, [1, 0, 1, 0]]
    by_query = np.lexsort((index[:, 2], index[:, 0]))
    assert_found((index[by_query], scores[by_query], boxes[by_query]), data, preset)
