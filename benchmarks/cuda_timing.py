"""Times on a CUDA device. `runs` are the same call on different copies of its input, so that L2 does not hold it."""

import itertools
import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from .timing import seconds_of

Runs = Sequence[Callable[[], Any]]
_LEAST_CALLS = 16  # Enough to hide what it costs to start a replay.
_SECONDS_PER_SAMPLE = 0.01
_SAMPLES = 5


def synchronize(result: Any = None) -> None:
    torch.cuda.synchronize()


def rotation(runs: Runs, call_us: float) -> list[Callable[[], Any]]:
    """The calls of one sample. Slow calls get fewer: L2 matters little to them."""
    count = min(max(len(runs), _LEAST_CALLS), max(1, int(_SECONDS_PER_SAMPLE * 1e6 / call_us)))
    return list(itertools.islice(itertools.cycle(runs), count))


def call_all(calls: Runs) -> Any:
    """Only the last result is kept, so that the allocator can reuse the others' memory."""
    for call in calls[:-1]:
        call()
    return calls[-1]()


def wall_us(runs: Runs, wait: Callable[[Any], Any] = synchronize) -> float:
    """The median time of an eager call among others back to back: the larger of the host's and the device's work."""
    once = seconds_of(runs[0], wait=wait)
    if once > 10 * _SECONDS_PER_SAMPLE:
        return once * 1e6
    calls = rotation(runs, once * 1e6)
    samples = [seconds_of(lambda: call_all(calls), wait=wait) for _ in range(_SAMPLES)]
    return statistics.median(samples) / len(calls) * 1e6


def graph_us(calls: Runs) -> tuple[float, Any]:
    """The median device time of a call in a replayed graph, and the replay's last result."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    synchronize()
    with torch.cuda.stream(stream):
        calls[0]()
        synchronize()
        graph.capture_begin(capture_error_mode="thread_local")  # JAX's threads may call CUDA at any time.
        try:
            result = call_all(calls)
        finally:
            graph.capture_end()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(_SAMPLES + 2)]
        graph.replay()
        for mark in marks:
            graph.replay()
            mark.record()
    synchronize()
    milliseconds = statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(marks))
    return milliseconds * 1e3 / len(calls), result


def profiled_launches(calls: Runs, wait: Callable[[Any], Any] = synchronize) -> list[tuple[str, float]]:
    """One call's kernels and copies with their median microseconds, whichever library launched them.

    Their sum leaves out the gaps between launches, which a graph's time includes. Overlaps count once.
    """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wait(call_all(calls))
        synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    events = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    if not events:
        raise RuntimeError("the profiler saw no work on the device")
    events.sort(key=lambda event: event["ts"])
    busy_until = 0.0
    for event in events:
        end = max(busy_until, event["ts"] + event["dur"])
        event["dur"], busy_until = end - max(busy_until, event["ts"]), end
    each, extra = divmod(len(events), len(calls))
    if extra:
        return [(f"mean of {len(events)} launches in {len(calls)} calls", sum(e["dur"] for e in events) / len(calls))]
    return [(events[i]["name"][:80], statistics.median(e["dur"] for e in events[i::each])) for i in range(each)]


def measure_limits(device: str) -> tuple[float, float]:
    """The bytes that a plain sum reads in a microsecond, and the microseconds of a launch that does next to nothing."""
    big = torch.ones(2**28, device=device)
    one = big[:1]
    return big.nbytes / graph_us([big.sum] * _LEAST_CALLS)[0], graph_us([one.zero_] * 256)[0]
