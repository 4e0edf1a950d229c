"""Times every GPU kernel for argmax and top-k on random jobs: how good the selector's choice is, and new weights."""

import argparse
import itertools
import math
import random
import statistics
import time

import numpy as np
import torch
from scipy.optimize import nnls

import shortlist as sl
from shortlist.gpu.kernels.estimates import WEIGHTS, amounts
from shortlist.planning.devices import backend_of

from . import cuda_timing, gpu, sweep, workloads
from .case import Case, Job, is_wanted, job_of
from .results import Results, Row, figure, isolated

_MOST_CALLS = 24
_SAMPLE_US = 1000
_ALLOWANCE = 1.15
_FORGIVEN = 0.7  # This much of an error that all of a job's kernels share is ignored, since it changes no choice.

Sample = tuple[np.ndarray, float]  # A kernel's amounts, laid out like WEIGHTS, and its time.


def draw(rng: random.Random) -> tuple[sl.Spec, str, int]:
    """An array of (outer, n) or (outer, n, inner), its view, and k, which is 0 for argmax."""
    elements = sweep.log_uniform(rng, *((1e3, 1e5) if rng.random() < 0.12 else (1e5, 1e8)))
    n = sweep.log_uniform(rng, 2, elements if rng.random() < 0.45 else min(elements, 8000))
    inner = 1 if rng.random() < 0.5 else sweep.log_uniform(rng, 1, elements // n)
    n, inner = (2 ** int(math.log2(size)) if rng.random() < 0.3 else size for size in (n, inner))
    shape = (elements // n // inner, n, inner)[: 2 + (inner > 1)]
    k = 0 if rng.random() < 0.25 else sweep.log_uniform(rng, 1, min(n, rng.choice((32, 5000))))
    view = rng.choice([*["contiguous"] * 8, "padded", "unaligned", "stepped"])
    return sl.Spec(shape, rng.choice(sweep.DTYPES)), view, k


def _case(number: int, spec: sl.Spec, view: str, k: int) -> Case:
    function, options = (sl.topk, {"k": k}) if k else (sl.argmax, {})
    name = workloads.label(function, spec.shape, spec.dtype, 1, *[f"k={k}"] * bool(k), view)

    def build(device: str) -> Job:
        return job_of(function, sweep.array(spec.shape, spec.dtype, view, device), axis=1, **options)

    return Case(f"#{number}: {name}", function.__name__, build)


def _plans(job: Job) -> dict[str, sl.Plan]:
    """One for each kernel that the selector weighed, and its own choice first."""
    chosen = job.plan()
    rivals = [name for name, verdict in chosen.describe()["other_kernels"].items() if "estimated" in verdict]
    plans = (sl.plan(job.function, *job.arrays, **job.options, kernel=name) for name in rivals)
    return {plan.kernel: plan for plan in (chosen, *plans)}


def _amounts_of(plan: sl.Plan, device: str) -> np.ndarray:
    totals = {name: np.zeros(len(weights)) for name, weights in WEIGHTS.items()}
    for launch in plan._launches():
        totals[launch.kernel.__name__] += amounts(launch, backend_of(device).find_device(device))
    return np.concatenate(list(totals.values()))


def _measure(job: Job, row: Row, device: str) -> list[Sample]:
    copies, expected, samples = gpu.rotated(job, _MOST_CALLS), job.eager().run(), []
    for name, plan in _plans(job).items():
        runs = [copy.through(plan).run for copy in copies]
        torch.testing.assert_close(runs[0](), expected, rtol=0, atol=0)
        # One stall here would leave a single call in the graph, and the start of its replay in the time.
        once = min(cuda_timing.seconds_of(runs[0], wait=cuda_timing.synchronize) for _ in range(3)) * 1e6
        calls = itertools.islice(itertools.cycle(runs), min(_MOST_CALLS, math.ceil(_SAMPLE_US / once)))
        row.peers[name] = once if once > 3 * _SAMPLE_US else cuda_timing.graph_us(list(calls))[0]
        samples.append((_amounts_of(plan, device), row.peers[name]))
    row.ours, row.target = samples[0][1], _ALLOWANCE * min(row.peers.values())
    row.notes.append(", ".join(f"{name} {figure(us)}" for name, us in row.peers.items()))
    return samples


def fit(jobs: list[list[Sample]]) -> np.ndarray:
    """Least squares of the relative errors, in which a kernel counts for less the further it is from the fastest."""
    equations, targets = [], []
    for samples in jobs:
        relative = np.array([amount / us for amount, us in samples])
        times = np.array([us for _, us in samples])
        importance = times.min() / times
        equations.append(importance[:, None] * (relative - _FORGIVEN * np.average(relative, 0, importance**2)))
        targets.append(importance * (1 - _FORGIVEN))
    return nnls(np.vstack(equations), np.concatenate(targets))[0].reshape(len(WEIGHTS), -1)


def run(options: argparse.Namespace, results: Results) -> None:
    gpu.use_device(options.device, results)
    rng, deadline, jobs = random.Random(options.seed), time.monotonic() + options.seconds, []
    for number in itertools.takewhile(lambda _: time.monotonic() < deadline, range(sweep.MOST_DRAWS)):
        case = _case(number, *draw(rng))
        if is_wanted(case.name, options.only):
            row = Row(case.name, case.group)
            with isolated(row):
                jobs.append(_measure(case.build(options.device), row, options.device))
            results.add(row)
    if len(jobs) > 1:
        losses = [samples[0][1] / min(us for _, us in samples) for samples in jobs]
        mean, cuts = statistics.geometric_mean(losses), statistics.quantiles(losses, n=100, method="inclusive")
        print(f"\nThe chosen kernel's time over the fastest one's, on {len(jobs)} jobs:")
        print(f"  mean {mean:.3f}, 90% within {cuts[89]:.2f}, 99% within {cuts[98]:.2f}, worst {max(losses):.2f}")
        print("The weights that fit these jobs best:")
        for name, weights in zip(WEIGHTS, fit(jobs), strict=True):
            print(f'    "{name}": ({", ".join(f"{weight:.2g}" for weight in weights)}),')
