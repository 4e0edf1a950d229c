"""NumPy, and any library with its interface."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..case import Job, Way
from ..convert import to_numpy


def _topk(xp: Any, x: Any, k: int, axis: int) -> tuple[Any, Any]:
    x = x.swapaxes(axis, -1)
    best = xp.argpartition(x, x.shape[-1] - k, axis=-1)[..., -k:]
    values = xp.take_along_axis(x, best, -1)
    order = xp.argsort(values, axis=-1)[..., ::-1]
    return tuple(xp.take_along_axis(part, order, -1).swapaxes(axis, -1) for part in (values, best))


def ways_of(xp: Any, job: Job) -> Iterator[Way]:
    name, x, axis = xp.__name__, job.arrays[0], job.options.get("axis")
    match job.operator:
        case "argmax" | "argmin":
            yield Way(name, partial(getattr(x, job.operator), axis))
        case "topk":
            yield Way(name, partial(_topk, xp, x, job.options["k"], axis))
        case "index_select":
            yield Way(name, partial(x.take, job.arrays[1], axis))
        case "take_along_axis":
            yield Way(name, partial(xp.take_along_axis, *job.arrays, axis))
        case "flip":
            yield Way(name, xp.flip(x, axis).copy)


def ways(job: Job) -> Iterator[Way]:
    return ways_of(np, job.converted(to_numpy))
