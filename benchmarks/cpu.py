"""The CPU table."""

import argparse
import functools
import itertools
from collections.abc import Callable

import numpy as np
import torch

import shortlist as sl

from . import models, overheads, peers, workloads
from .case import GATHERS, Case, Job, Way, bytes_in, selected
from .checking import Check, checker
from .convert import to_numpy
from .results import Results, Row, isolated
from .timing import CLIFF, median_us, pause, time_ours, time_peer

_FLOOR_FACTOR, _FLOOR_SLACK_US = 1.3, 5
# A peer this far behind the fastest, and this slow, is left out of the bigger sizes of a series.
_HOPELESS_FACTOR, _HOPELESS_US = 2, 15e3


def on_numpy(job: Job) -> Way:
    return job.converted(to_numpy).eager()


@functools.cache
def floor_us(size: int, copy: bool) -> float:
    """The least time that NumPy or torch takes to read `size` bytes, or to copy them, less the cost of the call."""

    def calls(words: int) -> list[Callable[[], object]]:
        array = np.ones(words, np.float32)
        tensor = torch.from_numpy(array)
        return [array.copy, tensor.clone] if copy else [array.view(np.int32).max, tensor.sum]

    pause()
    pairs = zip(calls(-(-size // 4)), calls(1), strict=True)
    return max(0.01, min(median_us(full, 0.03) - median_us(empty, 0.002) for full, empty in pairs))


class Bench:
    def __init__(self, options: argparse.Namespace, results: Results) -> None:
        self._peers, self._results = options.peers, results
        self._dropped: set[tuple[str, str]] = set()
        use_threads(options.threads, results)

    def measure(self, case: Case, ours: Callable[[Job], Way] = on_numpy) -> Row:
        row = Row(case.name, case.group)
        with isolated(row):
            job = case.build("cpu")
            check = checker(job)
            with isolated(row):
                way = ours(job)
                row.ours = time_ours(way, check)
                is_gather = job.operator in GATHERS
                row.floor = floor_us(bytes_in(way.run()) if is_gather else job.input_bytes, is_gather)
            if case.baseline:
                usual = self._results.rows[case.baseline].ours
                row.target = usual and CLIFF * usual
            else:
                self._time_peers(case, row, job, check)
            if row.peers and row.floor:
                row.target = max(min(row.peers.values()) / case.ratio, _FLOOR_FACTOR * row.floor + _FLOOR_SLACK_US)
        self._results.add(row)
        return row

    def _time_peers(self, case: Case, row: Row, job: Job, check: Check) -> None:
        for peer in self._peers:
            with isolated(row, peer):
                for way in peers.load(peer).ways(job):
                    if (case.series, way.name) not in self._dropped:
                        row.peers[way.name] = time_peer(row, way, check)
        if case.series and row.peers:
            bar = max(_HOPELESS_US, _HOPELESS_FACTOR * min(row.peers.values()))
            self._dropped |= {(case.series, name) for name, us in row.peers.items() if us > bar}


def use_threads(threads: int | None, results: Results) -> None:
    """The peers that take a thread count for each model ask shortlist for it."""
    if threads is not None:
        sl.set_num_threads(threads)
    torch.set_num_threads(sl.get_num_threads())
    results.hardware["threads"] = sl.get_num_threads()


def cases(options: argparse.Namespace) -> list[Case]:
    return selected(itertools.chain(workloads.cpu_cases(), models.cases(options.workloads)), options.only)


def run(options: argparse.Namespace, results: Results) -> None:
    bench = Bench(options, results)
    overheads.tiny_calls(options.only, results)
    overheads.extra_memory(options.only, results)
    for case in cases(options):
        bench.measure(case)
