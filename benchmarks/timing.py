"""Checked calls and wall-clock medians."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from .case import Way
from .checking import Check
from .results import Row

_PAUSE_SECONDS = 0.03  # A library's idle threads spin for a while, and would slow the next contender.
_SAMPLE_SECONDS = 200e-6  # Quicker calls are timed in batches, so that the clock's own cost vanishes.
_SLOW_SECONDS = 0.5  # A call this slow is timed once.
CLIFF = 2  # Awkward data may take this many times as long as random data.


def pause() -> None:
    time.sleep(_PAUSE_SECONDS)


def seconds_of(run: Callable[[], Any], repeats: int = 1, wait: Callable[[Any], Any] = id) -> float:
    start = time.perf_counter()
    for _ in range(repeats - 1):
        run()
    wait(run())
    return (time.perf_counter() - start) / repeats


def median_us(run: Callable[[], Any], budget: float = 0.08) -> float:
    """The median time of a warm call, from five samples or more unless a call takes a good part of a second."""
    samples = [seconds_of(run)]
    repeats = max(1, int(_SAMPLE_SECONDS / samples[0]))
    least = 5 if samples[0] < budget else 3 if samples[0] < _SLOW_SECONDS else 1
    deadline = time.perf_counter() + budget
    while len(samples) < least or (least > 1 and time.perf_counter() < deadline):
        samples.append(seconds_of(run, repeats))
    return statistics.median(samples) * 1e6


def verify_ours(result: Any, check: Check) -> None:
    if not check(result, True):
        raise AssertionError("WRONG RESULT")


def verify_peer(row: Row, way: Way, result: Any, check: Check) -> None:
    """A peer that differs, as some do where an IoU is at the threshold, is noted. It still sets the bar."""
    if not check(way.read(result), False):
        row.notes.append(f"{way.name}'s result differs")


def time_ours(way: Way, check: Check) -> float:
    way.run()
    pause()
    us = median_us(way.run, budget=0.15)
    verify_ours(way.run(), check)
    return us


def time_peer(row: Row, way: Way, check: Check) -> float:
    pause()
    results: list[Any] = []
    first = seconds_of(way.run, wait=results.append)
    us = first * 1e6 if first > _SLOW_SECONDS else median_us(way.run)
    verify_peer(row, way, results[0] if first > _SLOW_SECONDS else way.run(), check)
    return us
