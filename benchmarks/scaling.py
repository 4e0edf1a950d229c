"""How time and extra memory grow when each row's job is made ten times as big."""

import argparse

import torch

import shortlist as sl

from . import cpu, overheads, postprocess, synthetic, tuning
from .case import GATHERS, Case, Job, bytes_in
from .checking import checker
from .convert import to_numpy
from .results import Results, Row, figure, isolated

_FACTOR = 10
_TIME_ALLOWANCE, _MEMORY_ALLOWANCE = 1.5, 1.25  # Sorting needs a logarithm more, and sizes are rounded up.
_MEMORY_SLACK_BYTES = 1 << 20  # A bigger job may take another kernel, or more threads, each with a fixed workspace.


def _repeated(array: torch.Tensor | sl.Quantized) -> torch.Tensor | sl.Quantized:
    if isinstance(array, sl.Quantized):
        return array._replace(array=_repeated(array.array))
    return torch.cat([array] * _FACTOR)


def _enlarged(case: Case, job: Job, device: str) -> Job:
    """More boxes at the same density, or else a first axis that is so much longer."""
    if case.scaled:
        return case.scaled(_FACTOR, device)
    x, *others = job.arrays
    if job.operator == "index_select":
        if job.options["axis"] == 0:
            others = [synthetic.indices((_FACTOR * len(others[0]),), _FACTOR * len(x), device)]
    else:
        others[:1] = map(_repeated, others[:1])  # Any third array holds priors, which all images share.
    images = postprocess.batch_size(job) if job.operator in postprocess.OPERATORS else None
    return job._replace(arrays=(_repeated(x), *others), distinct_images=job.distinct_images or images)


def _measure(case: Case, job: Job, device: str) -> tuple[float, float, int]:
    """Our time, the floor's, and our extra bytes. A GPU's floor grows as the input does."""
    check, plan = checker(job), job.plan()
    time = tuning.time_plan(case, plan, job, check, device)
    if device != "cpu":
        return time, job.input_bytes, plan.describe()["kernel"]["scratch_bytes"]
    written = bytes_in(job.converted(to_numpy).eager().run())
    floor = cpu.floor_us(written, True) + (0 if job.operator in GATHERS else cpu.floor_us(job.input_bytes, False))
    return time, floor, overheads.extra_bytes(job, check)


def run(options: argparse.Namespace, results: Results) -> None:
    for case in tuning.plain_cases(options, results):
        time, memory = Row(f"time {case.name}", "time", unit="x"), Row(f"memory {case.name}", "memory", unit="kB")
        with isolated(time):
            job = case.build(options.device)
            small, big = (_measure(case, one, options.device) for one in (job, _enlarged(case, job, options.device)))
            time.ours = big[0] / small[0]
            # A floor of under a microsecond is mostly noise. One that grows faster than the job has left a cache.
            time.floor = max(_FACTOR, big[1] / max(small[1], 1))
            time.target = _TIME_ALLOWANCE * time.floor
            time.notes.append(f"{figure(small[0])} -> {figure(big[0])} us")
            memory.ours = big[2] / 1e3
            memory.target = (_MEMORY_ALLOWANCE * _FACTOR * small[2] + _MEMORY_SLACK_BYTES) / 1e3
        results.add(time)
        results.add(memory)
