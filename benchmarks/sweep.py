"""Seeded random jobs, to find the cliffs that the tables miss. A row's number and the seed bring it back."""

import argparse
import itertools
import math
import random
import time

import torch

import shortlist as sl

from . import cpu, gpu, synthetic, workloads
from .case import Case, Job, Way, is_wanted, job_of
from .convert import to_numpy
from .results import Results

_FUNCTIONS = (sl.argmax, sl.argmax, sl.argmin, *[sl.topk] * 4, sl.index_select, sl.take_along_axis, sl.flip, sl.nms)
DTYPES = (*["float32"] * 4, "float16", "bfloat16", "float64", "uint8", "int8", "int32", "int64")
_VIEWS = (*["contiguous"] * 4, "permuted", "padded", "unaligned", "stepped")
_MOST_BOXES = 20_000  # The peers' time is quadratic.
_MOST_K = 4096
MOST_DRAWS = 10_000
_WORST = 15


def _through_plan(job: Job) -> Way:
    job = job.converted(to_numpy)
    return job.through(job.plan())


_ENTRANCES = {"numpy": cpu.on_numpy, "torch": Job.eager, "plan": _through_plan}


def log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _shape(rng: random.Random, elements: int) -> tuple[int, ...]:
    sizes = []
    for _ in range(rng.randrange(4)):
        size = log_uniform(rng, 1, elements)
        if rng.random() < 0.3:  # Powers of two are common in models, and alias in caches.
            size = 2 ** int(math.log2(size))
        sizes.append(size)
        elements //= size
    return tuple(rng.sample([*sizes, elements], len(sizes) + 1))


def array(shape: tuple[int, ...], dtype: str, view: str, device: str) -> torch.Tensor:
    *leading, last = shape
    match view:
        case "permuted":  # Channels-last at four dimensions, transposed at two.
            moved = 1 if len(shape) > 2 else 0
            stored = (*shape[:moved], *shape[moved + 1 :], shape[moved])
            return synthetic.scores(stored, dtype, device).movedim(-1, moved)
        case "padded":
            return synthetic.scores((*leading, last + 3), dtype, device)[..., :last]
        case "stepped":
            return synthetic.scores((*leading, 2 * last), dtype, device)[..., ::2]
        case "unaligned":
            return synthetic.scores((math.prod(shape) + 1,), dtype, device)[1:].view(shape)
    return synthetic.scores(shape, dtype, device)


def draw(rng: random.Random, max_bytes: float) -> Case:
    function = rng.choice(_FUNCTIONS)
    if function is sl.nms:
        count = log_uniform(rng, 25, min(_MOST_BOXES, max_bytes / 20))
        return workloads.nms(count, rng.choice(synthetic.BOX_PATTERNS), rng.choice((1, 3, 80)))._replace(series=None)
    dtype, view = rng.choice(DTYPES), rng.choice(_VIEWS)
    spread = {"stepped": 2, "padded": 4}.get(view, 1)  # The most memory that a view spans for each element.
    shape = _shape(rng, log_uniform(rng, 100, max(100, max_bytes // (getattr(torch, dtype).itemsize * spread))))
    axis = rng.choice([axis for axis, size in enumerate(shape) if size > 1])
    count = log_uniform(rng, 1, min(shape[axis], _MOST_K) if function is sl.topk else shape[axis])

    def build(device: str) -> Job:
        x = array(shape, dtype, view, device)
        if function is sl.topk:
            return job_of(function, x, k=count, axis=axis)
        if function in (sl.index_select, sl.take_along_axis):
            size = (count,) if function is sl.index_select else (*shape[:axis], count, *shape[axis + 1 :])
            chosen = synthetic.indices(size, shape[axis], device)
            return job_of(function, x, chosen, axis=axis, mode="raise" if device == "cpu" else "clip")
        return job_of(function, x, axis=axis)

    amount = {sl.topk: [f"k={count}"], sl.index_select: [f"take {count}"], sl.take_along_axis: [f"take {count}"]}
    name = workloads.label(function, shape, dtype, axis, *amount.get(function, []), view)
    return Case(name, workloads.group_of(function), build, ratio=2)


def run(options: argparse.Namespace, results: Results) -> None:
    on_cpu = options.device == "cpu"
    bench = cpu.Bench(options, results) if on_cpu else gpu.Bench(options, results, opencl_least_bytes=0)
    rng = random.Random(options.seed)
    deadline = time.monotonic() + options.seconds
    for number in itertools.takewhile(lambda _: time.monotonic() < deadline, range(MOST_DRAWS)):
        case, entrance = draw(rng, options.max_bytes), rng.choice(list(_ENTRANCES))
        case = case._replace(name=f"#{number}: {case.name}" + (f" [{entrance}]" if on_cpu else ""))
        if not is_wanted(case.name, options.only):
            continue
        if on_cpu:
            bench.measure(case, _ENTRANCES[entrance])
        else:
            bench.measure(case)
    if not on_cpu:
        bench.profile_the_rest()
    timed = [row for row in results.rows.values() if row.ours and row.floor]
    # Without a peer there is no target. The slack keeps the tiniest rows from filling the list.
    timed.sort(key=lambda row: row.shortfall or row.ours / (row.floor + 5), reverse=True)
    print(f"\nThe worst of {len(timed)} rows, seed {options.seed}", *(row.line() for row in timed[:_WORST]), sep="\n  ")
