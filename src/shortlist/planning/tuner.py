"""The tuner: time every kernel that fits, and remember the fastest."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Library, signature
from .devices import backend_of, family_of
from .dispatch import describe, first_detour, forget_runners, inspect_inputs
from .operator import Request
from .plan import Plan, bind_arguments, request_of
from .registry import Choice, choose, kernels_for, remember
from .runner import make_runner
from .schedule import Schedule

_ROUNDS = 7
_SECONDS_PER_TIMING = 0.004
_MOST_QUEUED = 40
_HOPELESS = 3  # A candidate this many times slower than the best is not timed again.
_MARGIN = 0.97  # The untuned choice stays unless it is beaten by more than noise.


def tune(op: Callable[..., Any], /, *args: Any, **options: Any) -> Plan:
    """Time the kernels that fit `op(*args, **options)` on this data, store the winner, and return its plan.

    Later calls and processes use the winner for problems of like size on this model of device.
    Speed depends on the data, so pass realistic data. The choice never changes a result.
    """
    arguments = bind_arguments("tune", op, args, options)
    _tune(request_of(op, arguments))
    forget_runners()
    return Plan(op, arguments, None)


def _tune(request: Request) -> None:
    operator = request.operator
    operands = inspect_inputs(operator, [signature(array) for array in request.arrays])
    if detour := first_detour(operands):
        if detour.readable is None:
            raise TypeError("tune: needs arrays whose data is in memory, not Specs or lazy arrays")
        return _tune(detour.readable(request, operands))
    description = describe(operator, operands, request.options)
    problem, library = description.problem, operands[0].library
    if problem is None:
        return None
    device = backend_of(library.device).find_device(library.device)
    candidates = [choose(operator.name, problem, device)]
    for kernel in kernels_for(type(problem), device.name):
        for variant in kernel.variants():
            schedule = kernel.build(problem, device, **variant)
            if isinstance(schedule, Schedule) and all(schedule != known.schedule for known in candidates):
                candidates.append(Choice(kernel.name, variant, schedule, "tuned"))

    from tqdm import tqdm  # It takes longer to import than the rest of the package.

    calls = []
    for choice in tqdm(candidates, desc=f"tuning {operator.name}", unit="kernel", disable=None, leave=False):
        runner = make_runner(operator, description, choice.schedule, operands)
        calls.append(lambda runner=runner: runner(request.arrays, request.scalars))
        calls[-1]()
    # A small GPU call takes the host longer than the device, which would hide the difference between kernels.
    queues_up = family_of(device.name) == "gpu" and description.finish is None
    seconds = median_seconds(calls, library, _delay_on(library) if queues_up else None)
    seconds[0] *= _MARGIN
    return remember(problem, device, candidates[seconds.index(min(seconds))])


def _delay_on(library: Library) -> Callable[[], Any]:
    from ..gpu.delay import delay

    return backend_of(library.device).bind(delay(), 0, "", library)


def _elapsed(calls: list[Any], library: Library) -> float:
    library.synchronize()
    start = time.perf_counter()
    for call in calls:
        call()
    library.synchronize()
    return time.perf_counter() - start


def _seconds(run: Callable[[], Any], library: Library, estimate: float, delay: Callable[[], Any] | None) -> float:
    repeats = max(1, int(_SECONDS_PER_TIMING / estimate))
    if delay is None or repeats < _MOST_QUEUED:
        return _elapsed([run] * repeats, library) / repeats
    return (_elapsed([delay, *[run] * _MOST_QUEUED], library) - _elapsed([delay], library)) / _MOST_QUEUED


def median_seconds(calls: list[Any], library: Library, delay: Callable[[], Any] | None = None) -> list[float]:
    """Times the calls in turn, round after round, so that a change in the machine's load hits them alike."""
    estimates = [min(_elapsed([run], library) for _ in range(2)) for run in calls]
    timings: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for run, estimate, times in zip(calls, estimates, timings, strict=True):
            if not times or estimate < _HOPELESS * min(estimates):
                times.append(_seconds(run, library, estimate, delay))
    return [float(np.median(times)) for times in timings]
