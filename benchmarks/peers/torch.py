"""torch and torchvision, eagerly, on the CPU or a GPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from .. import postprocess
from ..case import Job, Way


def _detection(job: Job) -> Way:
    from torchvision.ops import batched_nms, nms  # Slow to import, and only these jobs need it.

    def suppress(boxes: Any, scores: Any, classes: Any, threshold: float, limit: int | None = None) -> torch.Tensor:
        return nms(boxes, scores, threshold) if classes is None else batched_nms(boxes, scores, classes, threshold)

    if job.operator == "nms":
        return Way("torchvision", partial(suppress, *job.arrays, job.options["classes"], job.options["iou_threshold"]))
    return Way("torchvision", postprocess.pipeline(torch, job, suppress))


def ways(job: Job) -> Iterator[Way]:
    x, axis = job.arrays[0], job.options.get("axis")
    match job.operator:
        case "argmax" | "argmin":
            yield Way("torch", partial(getattr(torch, job.operator), x, axis))
            if x.is_cpu:  # There, `max` has a kernel of its own, which is often the quicker.
                name = job.operator.removeprefix("arg")
                yield Way(f"torch.{name}", partial(getattr(torch, name), x, axis), lambda result: result.indices)
        case "topk":
            yield Way("torch", partial(torch.topk, x, job.options["k"], axis))
        case "index_select":
            yield Way("torch", partial(torch.index_select, x, axis, job.arrays[1]))
        case "take_along_axis":
            yield Way("torch", partial(torch.gather, x, axis, job.arrays[1]))
        case "flip":
            yield Way("torch", partial(torch.flip, x, (axis,)))
        case _:
            yield _detection(job)
