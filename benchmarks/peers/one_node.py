"""What the ONNX and OpenVINO operators have in common."""

import numpy as np


def reversing_slice(length: int) -> tuple[int, int, int]:
    return -1, -length - 1, -1


def nms_inputs(boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Boxes [1, N, 4], scores [1, C, N] with 0 outside a box's class, and the most boxes that a class has."""
    classes = np.zeros(len(boxes), int) if classes is None else classes
    by_class = np.zeros((1, classes.max() + 1, len(boxes)), np.float32)
    by_class[0, classes, np.arange(len(boxes))] = scores
    return boxes[None], by_class, int(np.bincount(classes).max())
