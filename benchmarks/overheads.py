"""What a CPU call costs besides its work: the time of a tiny call, and memory beyond its result."""

import functools
import tracemalloc
from collections.abc import Callable, Iterator

import shortlist as sl

from . import synthetic
from .case import Job, Way, bytes_in, is_wanted, job_of
from .checking import Check, checker
from .convert import to_numpy
from .results import Results, Row, isolated
from .timing import time_ours, verify_ours

_SHARE_OF_INPUT = 0.25  # Well under any copy of the input, even one in a narrower type.


def _plan_with_out(job: Job) -> Way:
    job = job.converted(to_numpy)
    plan = job.plan()
    return Way("shortlist", functools.partial(plan, *job.arrays, out=plan(*job.arrays)))


_ENTRANCES = (
    ("NumPy", lambda job: job.converted(to_numpy).eager(), 3),
    ("torch", Job.eager, 6),
    ("plan with out", _plan_with_out, 1.5),
)


def tiny_calls(only: list[str] | None, results: Results) -> None:
    x = synthetic.scores((2, 16), "float32", "cpu")
    jobs = (
        job_of(sl.argmax, x, axis=1),
        job_of(sl.topk, x, k=3, axis=1),
        job_of(sl.index_select, x, synthetic.indices((3,), 16, "cpu"), axis=1),
        job_of(sl.flip, x, axis=1),
    )
    for job in jobs:
        for entrance, way_of, target in _ENTRANCES:
            row = Row(f"tiny {job.operator}, {entrance}", "tiny", target=target)
            if is_wanted(row.name, only):
                with isolated(row):
                    row.ours = time_ours(way_of(job), checker(job))
                results.add(row)


def _memory_jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    scores = functools.partial(synthetic.scores, (64, 151936), "float32", "cpu")
    yield "argmax", lambda: job_of(sl.argmax, scores(), axis=1)
    yield "argmax transposed", lambda: job_of(sl.argmax, scores().T, axis=1)
    yield "topk k=50", lambda: job_of(sl.topk, scores(), k=50, axis=1)
    yield "topk k=2048 sliced", lambda: job_of(sl.topk, scores()[:, 1:-1], k=2048, axis=1)
    yield "topk k=3 axis=0", lambda: job_of(sl.topk, scores(), k=3, axis=0)
    yield "flip sliced", lambda: job_of(sl.flip, scores()[:, ::2], axis=1)
    yield "yolov8 batch 32", lambda: synthetic.yolov8_job(32, 2100, "cpu")
    yield "ssd300 batch 32", lambda: synthetic.ssd300_job(32, 1700, "cpu")


def extra_bytes(job: Job, check: Check) -> int:
    """A warm call's peak allocation less its result, or the scratch that its plan declares if that is more."""
    on_numpy = job.converted(to_numpy)
    run = on_numpy.eager().run
    run()
    tracemalloc.start()
    try:
        result = run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    verify_ours(result, check)
    return max(peak - bytes_in(result), on_numpy.plan().describe()["kernel"]["scratch_bytes"])


def extra_memory(only: list[str] | None, results: Results) -> None:
    for name, build in _memory_jobs():
        row = Row(f"memory {name}", "memory", unit="kB")
        if not is_wanted(row.name, only):
            continue
        with isolated(row):
            job = build()
            row.ours = extra_bytes(job, checker(job)) / 1e3
            row.target = _SHARE_OF_INPUT * job.input_bytes / 1e3
        results.add(row)
