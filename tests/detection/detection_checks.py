"""Runs a detection operator through each of its kernels and compares every result with the oracle's."""

import detection_oracles as oracles
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import shortlist as sl
from shortlist.ops.nms import Suppression
from shortlist.ops.pipeline import Detection
from shortlist.planning.registry import kernels_for


def kernel_names(device, op):
    return [kernel.name for kernel in kernels_for(Suppression if op is sl.nms else Detection, device.device)]


def results_by_kernel(device, op, *args, **options):
    """The result of the plain call, under None, and of each registered kernel that takes the problem."""
    args = [device.moved(value) for value in args]
    verdicts = sl.plan(op, *args, **{name: device.moved(value) for name, value in options.items()}).describe()
    declined = [name for name, verdict in verdicts["other_kernels"].items() if verdict.startswith("declined")]
    names = [name for name in kernel_names(device, op) if name not in declined]
    return {name: device.run(op, *args, kernel=name, **options) for name in [None, *names]}


def assert_same(result, expected, note=""):
    """Equal shapes, types and values, for an array or a Detections."""
    if not isinstance(result, sl.Detections):
        return assert_array_equal(result, expected, err_msg=note, strict=True)
    for name in ("counts", "indices", "classes", "scores", "boxes"):
        wanted = getattr(sl.Detections._make(expected), name)
        assert_array_equal(getattr(result, name), wanted, err_msg=f"{name}: {note}", strict=True)


def check(device, expected, op, *args, **options):
    """Returns the names of the kernels that ran."""
    results = results_by_kernel(device, op, *args, **options)
    shapes = [np.shape(getattr(value, "array", value)) for value in args]
    settings = {name: value for name, value in options.items() if not isinstance(value, np.ndarray | tuple)}
    for kernel, result in results.items():
        assert_same(result, expected, f"kernel {kernel}, shapes {shapes}, {settings}")
    return results.keys() - {None}


def check_nms(device, *args, **options):
    return check(device, oracles.nms(*args, **options), sl.nms, *args, **options)


def check_detection_output(device, *args, **options):
    return check(device, oracles.detection_output(*args, **options), sl.detection_output, *args, **options)


def check_detect(device, boxes, scores, **options):
    return check(device, expected_detections(boxes, scores, **options), sl.detect, boxes, scores, **options)


def _unfiltered(boxes, scores, **options):
    """Every box and score as the CPU computes it, in tables by image, anchor and class. NaN where none is reported."""
    everything = {"score_threshold": -np.inf, "iou_threshold": None, "multi_label": True, "max_detections": None}
    box_table, score_table = np.full((*scores.shape, 4), np.nan, np.float32), np.full(scores.shape, np.nan, np.float32)
    for image, found in enumerate(sl.detect(boxes, scores, **everything, **options).unpadded()):
        box_table[image, found.indices, found.classes] = found.boxes
        score_table[image, found.indices, found.classes] = found.scores
    return box_table, score_table


def expected_detections(boxes, scores, *, objectness=None, priors=None, box_format="xyxy", activation=None, **options):
    """What `detect` must return.

    The last bit of an `exp` can reorder two scores or move an IoU across its threshold. So where there is one, the
    CPU's unfiltered values are held to the oracle's within rounding, and then stand in for them. The comparison that
    follows is exact on every device.
    """
    boxes, scores = oracles.real(boxes), oracles.real(scores)
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    objectness = None if objectness is None else oracles.real(objectness)
    final = oracles.final_scores(scores, objectness, activation)
    if activation:
        _, computed = _unfiltered(boxes, scores, objectness=objectness, activation=activation)
        assert_allclose(computed, final, rtol=1e-6, atol=1e-38)
        final = computed
    if priors is None:
        return oracles.select(oracles.corners(boxes, box_format), final, **options)
    priors = sl.Priors(oracles.real(priors.boxes), oracles.real(priors.variances), priors.coding)
    variances = priors.variances[..., None, :] if priors.variances.ndim else priors.variances
    corners = oracles.decode(boxes, priors.boxes[..., None, :], variances, priors.coding, box_format)
    if priors.coding == "center_size":
        computed, _ = _unfiltered(boxes, np.ones(boxes.shape[:3], np.float32), priors=priors, box_format=box_format)
        reach = np.abs(np.nan_to_num(corners, posinf=0, neginf=0)).max(axis=-1, keepdims=True) + np.float32(1e-30)
        assert_allclose(computed / reach, corners / reach, rtol=0, atol=1e-6)
        corners = computed
    return oracles.select(corners, final, **options)
