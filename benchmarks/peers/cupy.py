"""CuPy, through NumPy's interface."""

from collections.abc import Iterator

import cupy
import torch

from ..case import GATHERS, Job, Way
from .numpy import ways_of


def ways(job: Job) -> Iterator[Way]:
    # Its `argpartition` is a full sort, which is far behind `torch.topk` and would take up much of the run.
    if job.operator in ("argmax", "argmin", *GATHERS) and job.arrays[0].dtype != torch.bfloat16:
        yield from ways_of(cupy, job.converted(cupy.from_dlpack))
