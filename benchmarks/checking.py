"""Is a timed result right? Peers may break ties as they like; we may not."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import shortlist as sl

from . import postprocess
from .case import Job
from .convert import to_numpy, to_tensor

# Takes a result, and whether ties must go to the lower index.
Check = Callable[[Any, bool], bool]


def checker(job: Job) -> Check:
    """Works out the answer once, on the job's own device where torch can."""
    if job.operator in postprocess.OPERATORS:
        return _detections(job)
    if job.operator == "nms":
        return _nms(job.converted(to_numpy))
    x, axis = job.arrays[0], job.options["axis"]
    match job.operator:
        case "argmax" | "argmin":
            return _best(x, getattr(x, job.operator)(axis, keepdim=True), axis)
        case "topk":
            return _topk(x, job.options["k"], axis)
        case "flip":
            expected = x.flip(axis)
        case "index_select":
            expected = x.index_select(axis, job.arrays[1])
        case _:
            expected = x.gather(axis, job.arrays[1])
    return lambda result, exact: torch.equal(to_tensor(result).to(x.device), expected)


def _best(x: torch.Tensor, expected: torch.Tensor, axis: int) -> Check:
    def check(result: Any, exact: bool) -> bool:
        found = to_tensor(result).to(x.device).long().reshape(expected.shape)
        return torch.equal(found, expected) if exact else torch.equal(x.gather(axis, found), x.gather(axis, expected))

    return check


def _topk(x: torch.Tensor, k: int, axis: int) -> Check:
    """A stable sort of the whole input would take longer than the benchmark, so the order of ties is checked apart."""
    x = x.movedim(axis, -1)
    expected = x.topk(k).values

    def check(result: Any, exact: bool) -> bool:
        values, indices = (to_tensor(part).to(x.device).movedim(axis, -1) for part in result)
        indices = indices.long()
        # On a GPU, a gather out of range would ruin the context for every later row.
        if indices.shape != expected.shape or indices.min() < 0 or indices.max() >= x.shape[-1]:
            return False
        if not (torch.equal(values, expected) and torch.equal(x.gather(-1, indices), expected)):
            return False
        if not exact:
            return bool(indices.sort().values.diff().all())
        ties_ascend = (values[..., 1:] != values[..., :-1]) | (indices.diff() > 0)
        last, positions = values[..., -1:], torch.arange(x.shape[-1], device=x.device)
        due = ((x == last) & (positions <= indices[..., -1:])).sum(-1)
        return bool(ties_ascend.all()) and torch.equal(due, (values == last).sum(-1))

    return check


def greedy_nms(boxes: np.ndarray, scores: np.ndarray, classes: Any, threshold: float, limit: int) -> np.ndarray:
    """The textbook loop, except that a kept box is compared only with those near it in x."""
    by_x = np.argsort(boxes[:, 0])
    left, top, right, bottom = np.ascontiguousarray(boxes[by_x].T)
    areas = (right - left) * (bottom - top)
    labels = np.zeros(len(boxes)) if classes is None else classes[by_x]
    starts, stops = np.searchsorted(left, left - (right - left).max()), np.searchsorted(left, right)
    suppressed = np.zeros(len(boxes), bool)
    kept: list[int] = []
    for i in np.argsort(by_x)[np.argsort(-scores, stable=True)].tolist():
        if suppressed[i]:
            continue
        kept.append(i)
        if len(kept) == limit:
            break
        near = slice(starts[i], stops[i])
        width = np.maximum(np.minimum(right[near], right[i]) - np.maximum(left[near], left[i]), 0)
        shared = width * np.maximum(np.minimum(bottom[near], bottom[i]) - np.maximum(top[near], top[i]), 0)
        suppressed[near] |= (shared / (areas[near] + areas[i] - shared) > threshold) & (labels[near] == labels[i])
    return by_x[kept]


def _nms(job: Job) -> Check:
    boxes, scores = job.arrays
    expected = greedy_nms(boxes, scores, job.options["classes"], job.options["iou_threshold"], len(boxes))

    def check(result: Any, exact: bool) -> bool:
        found = _on_host(result)
        return np.array_equal(found, expected) if exact else np.array_equal(np.sort(found), np.sort(expected))

    return check


def _on_host(array: Any) -> np.ndarray:
    return to_numpy(to_tensor(array))


def _tables(result: Any, images: int) -> list[np.ndarray]:
    """Each image's rows of class, score and corners, from any of the three forms that detections come in."""
    if isinstance(result, list):
        return [np.column_stack([_on_host(part) for part in image]) for image in result]
    if isinstance(result, sl.Detections):
        rows = np.dstack([_on_host(part) for part in (result.classes, result.scores, result.boxes)])
        return [image[:count] for image, count in zip(rows, _on_host(result.counts), strict=True)]
    rows = _on_host(result).reshape(-1, 7)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return [rows[rows[:, 0] == image, 1:] for image in range(images)]


def _same_rows(found: np.ndarray, expected: np.ndarray) -> bool:
    """In any order, and to a tolerance, because each library has its own `exp`."""
    close = np.isclose(found[:, None], expected, rtol=1e-4, atol=1e-4).all(2)
    return len(found) == len(expected) and bool(close.any(0).all() and close.any(1).all())


def _detections(job: Job) -> Check:
    images = postprocess.batch_size(job)
    expected = _tables(postprocess.pipeline(np, job.converted(to_numpy), greedy_nms, job.distinct_images)(), images)

    def check(result: Any, exact: bool) -> bool:
        found = _tables(result, images)
        return len(found) == images and all(map(_same_rows, found, itertools.cycle(expected)))

    return check
