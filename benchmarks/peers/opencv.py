"""OpenCV. It takes an array's third dimension for channels, so only jobs that fit that form are given to it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

import shortlist as sl

from .. import postprocess
from ..case import Job, Way
from ..convert import to_numpy

_TYPES = ("uint8", "int16", "int32", "float32", "float64")


def _as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dtype=np.float64)


def _nms(rectangles: np.ndarray, scores: np.ndarray, classes: Any, threshold: float) -> np.ndarray:
    if classes is None:
        return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, 0, threshold), int)
    return np.asarray(cv2.dnn.NMSBoxesBatched(rectangles, scores, classes.astype(np.int32), 0, threshold), int)


def _suppress(boxes: np.ndarray, scores: np.ndarray, classes: Any, threshold: float, limit: int) -> np.ndarray:
    return _nms(_as_xywh(boxes), scores, classes, threshold)


def _along_axis(operator: str, x: np.ndarray, axis: int) -> Iterator[Way]:
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    flat = (x.reshape(outer, length), 1) if inner == 1 else (x.reshape(length, inner), 0) if outer == 1 else None
    if operator != "flip":
        if flat:
            yield Way("opencv", partial(cv2.reduceArgMax if operator == "argmax" else cv2.reduceArgMin, *flat))
        return
    if (length, inner) == (3, 1) and x.dtype.name in ("uint8", "float32"):
        run = partial(cv2.cvtColor, x.reshape(-1, x.shape[-2] if x.ndim > 1 else 1, 3), cv2.COLOR_BGR2RGB)
    elif flat:
        run = partial(cv2.flip, *flat)
    elif inner <= 4:
        run = partial(cv2.flip, x.reshape(outer, length, inner), 1)
    else:
        return
    yield Way("opencv", run, lambda result: result.reshape(x.shape))


def ways(job: Job) -> Iterator[Way]:
    cv2.setNumThreads(sl.get_num_threads())
    job = job.converted(to_numpy)
    x = job.arrays[0]
    if job.operator in postprocess.OPERATORS:
        yield Way("opencv", postprocess.pipeline(np, job, _suppress))
    elif job.operator == "nms":
        settings = job.options["classes"], job.options["iou_threshold"]
        yield Way("opencv", partial(_nms, _as_xywh(x), job.arrays[1], *settings))
    elif job.operator in ("argmax", "argmin", "flip") and x.dtype.name in _TYPES and x.flags.c_contiguous:
        yield from _along_axis(job.operator, x, job.options["axis"] % x.ndim)
