"""How much `shortlist.tune` gains over the untuned choice of kernel. The user's own cache is left alone."""

import argparse
import os
import statistics
import tempfile

import shortlist as sl

from . import cpu, cuda_timing, gpu
from .case import Case, Job
from .checking import Check, checker
from .results import Results, Row, isolated
from .timing import time_ours, verify_ours

_ALLOWANCE = 1.15
_ROUNDS = 3


def _choice(plan: sl.Plan) -> str:
    return f"{plan.kernel} {plan.describe()['kernel']['settings'] or ''}".strip()


def time_plan(case: Case, plan: sl.Plan, job: Job, check: Check, device: str) -> float:
    if device == "cpu":
        return time_ours(job.through(plan), check)
    runs = [copy.through(plan).run for copy in gpu.rotated(job)]
    verify_ours(runs[0](), check)
    wall = cuda_timing.wall_us(runs)
    return wall if case.waits_for_device else cuda_timing.graph_us(cuda_timing.rotation(runs, wall))[0]


def _compare(case: Case, untuned: sl.Plan, row: Row, device: str) -> None:
    job = case.build(device)
    check, tuned = checker(job), sl.tune(job.function, *job.arrays, **job.options)
    if _choice(tuned) == _choice(untuned):
        row.ours = row.peers["tuned"] = time_plan(case, untuned, job, check, device)
        row.notes.append(f"both {_choice(tuned)}")
    else:
        rounds = [[time_plan(case, plan, job, check, device) for plan in (untuned, tuned)] for _ in range(_ROUNDS)]
        row.ours, row.peers["tuned"] = map(statistics.median, zip(*rounds, strict=True))
        row.notes.append(f"{_choice(untuned)} -> {_choice(tuned)}")
    row.target = _ALLOWANCE * row.peers["tuned"]


def plain_cases(options: argparse.Namespace, results: Results) -> list[Case]:
    """The device's table without its rows of awkward data. It also takes the device into use."""
    if options.device == "cpu":
        cpu.use_threads(options.threads, results)
    else:
        gpu.use_device(options.device, results)
    return [case for case in (cpu if options.device == "cpu" else gpu).cases(options) if not case.baseline]


def run(options: argparse.Namespace, results: Results) -> None:
    cases = plain_cases(options, results)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SHORTLIST_CACHE_DIR"] = cache
        # Tuning one case also settles others of like size, so every untuned choice is made first.
        planned = []
        for case in cases:
            row = Row(case.name, case.group)
            with isolated(row):
                planned.append((case, case.build(options.device).plan(), row))
            if row.failed:
                results.add(row)
        for case, untuned, row in planned:
            with isolated(row):
                _compare(case, untuned, row, options.device)
            results.add(row)
