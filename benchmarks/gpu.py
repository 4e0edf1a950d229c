"""The GPU tables: device and wall times on torch tensors, and device times through OpenCL on the same card."""

import argparse
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from . import cuda_timing, models, peers, workloads
from .case import GATHERS, Case, Job, Way, bytes_in, selected
from .checking import Check, checker
from .convert import duplicate
from .results import Results, Row, isolated
from .timing import CLIFF, verify_ours, verify_peer

_ROTATED_BYTES = 150e6  # Three times an H100's L2.
_MOST_COPIES = 256
_SECTOR_BYTES = 32
_BIG_BYTES = 30e6
_OPENCL_ALLOWANCE = 1.5
_OPENCL_SLACK_US = 10  # For inputs that are not big, where what a launch costs is most of the time.


def rotated(job: Job, most: int = _MOST_COPIES) -> list[Job]:
    count = min(most, math.ceil(_ROTATED_BYTES / job.input_bytes))
    return [job, *(job.converted(duplicate) for _ in range(count - 1))]


def _time_in_graph(copies: list[Job], check: Check) -> tuple[float, float]:
    """Our device time and wall time."""
    runs = [copy.eager().run for copy in copies]
    verify_ours(runs[0](), check)
    wall = cuda_timing.wall_us(runs)
    device, replayed = cuda_timing.graph_us(cuda_timing.rotation(runs, wall))
    verify_ours(replayed, check)
    return device, wall


class Bench:
    """Measures in two passes. Once the profiler has run, every launch costs the host more, so it goes last."""

    def __init__(self, options: argparse.Namespace, results: Results, opencl_least_bytes: float = _BIG_BYTES) -> None:
        self._device, self._show_kernels = options.device, options.kernels
        self._opencl_least_bytes = opencl_least_bytes if options.opencl else math.inf
        self._peers, self._results = options.peers, results
        self._unprofiled: list[tuple[Case, Row]] = []
        use_device(self._device, results)
        self._bytes_per_us, self._launch_us = cuda_timing.measure_limits(self._device)
        limits = {"read GB/s": round(self._bytes_per_us / 1e3), "empty launch us": round(self._launch_us, 2)}
        results.hardware |= limits
        print(results.hardware, flush=True)

    def measure(self, case: Case) -> Row:
        row = Row(case.name, case.group, target=case.target_us, wall_ratio_target=case.wall_ratio)
        row.quoted = dict(case.quoted) if self._peers else {}
        job = None
        with isolated(row):
            torch.cuda.empty_cache()
            job = case.build(self._device)
            check, copies = checker(job), rotated(job)
            with isolated(row):
                self._time_ours(case, row, copies, check)
            for peer in self._peers_of(case):
                with isolated(row, peer):
                    self._time_peer(case, row, peer, copies, check)
        self._judge(case, row)
        complete = not (case.waits_for_device or self._show_kernels or row.peer_walls.keys() - row.peers.keys())
        if not complete:
            self._unprofiled.append((case, row))
        self._results.add(row, show=complete)
        if job and row.wall and not case.baseline and job.input_bytes > self._opencl_least_bytes:
            self._measure_opencl(row, job, check)
        return row

    def _peers_of(self, case: Case) -> list[str]:
        return [] if case.baseline else self._peers

    def _judge(self, case: Case, row: Row) -> None:
        if case.baseline and (usual := self._results.rows[case.baseline].ours):
            row.target = CLIFF * usual
        elif case.ratio and row.peers and row.floor:
            row.target = max(min(row.peers.values()) / case.ratio, 1.1 * row.floor + 2 * self._launch_us)

    def _time_ours(self, case: Case, row: Row, copies: list[Job], check: Check) -> None:
        job = copies[0]
        result = job.eager().run()
        row.floor = max(self._launch_us, _least_traffic(job, result) / self._bytes_per_us)
        if case.waits_for_device:
            verify_ours(result, check)
            row.wall = cuda_timing.wall_us([copy.eager().run for copy in copies])
        else:
            row.ours, row.wall = _time_in_graph(copies, check)

    def _time_peer(self, case: Case, row: Row, peer: str, copies: list[Job], check: Check) -> None:
        for way, runs, wait in _peer_runs(peer, copies):
            result = way.run()
            wait(result)
            verify_peer(row, way, result, check)
            wall = row.peer_walls[way.name] = cuda_timing.wall_us(runs, wait)
            if way.name == "torch":  # The others use streams of their own, or wait for the device.
                row.peers[way.name] = cuda_timing.graph_us(cuda_timing.rotation(runs, wall))[0]

    @functools.cached_property
    def _opencl(self) -> Any:
        from .opencl_timing import OpenCL

        return OpenCL(self._results.hardware["GPU"])

    def _measure_opencl(self, cuda: Row, job: Job, check: Check) -> None:
        row = Row(f"{cuda.name} [OpenCL]", "opencl", floor=cuda.floor)
        row.target = _OPENCL_ALLOWANCE * (cuda.ours or cuda.wall) + _OPENCL_SLACK_US * (job.input_bytes <= _BIG_BYTES)
        with isolated(row):
            copies = self._opencl.copies(job, math.ceil(_ROTATED_BYTES / job.input_bytes))
            row.ours, result = self._opencl.device_us([copy.eager().run for copy in copies])
            verify_ours(result, check)
        self._results.add(row)

    def profile_the_rest(self) -> None:
        for case, row in self._unprofiled:
            with isolated(row):
                copies = rotated(case.build(self._device))
                if row.wall and (case.waits_for_device or self._show_kernels):
                    calls = cuda_timing.rotation([copy.eager().run for copy in copies], row.wall)
                    launches = cuda_timing.profiled_launches(calls)
                    row.ours = row.ours or sum(us for _, us in launches)
                    row.launches = launches if self._show_kernels else []
                for peer in self._peers_of(case):
                    with isolated(row, peer):
                        _profile_peer(row, peer, copies)
            self._judge(case, row)
            self._results.add(row)


def _least_traffic(job: Job, result: Any) -> int:
    """The bytes read and written. A gather reads only what it takes, but memory comes in whole sectors."""
    read = job.input_bytes
    if job.operator in GATHERS:
        x = job.arrays[0]
        is_last_axis = job.options["axis"] % x.ndim == x.ndim - 1
        read = min(read, result.numel() * (_SECTOR_BYTES if is_last_axis else x.itemsize))
    return read + bytes_in(result)


def _peer_runs(peer: str, copies: list[Job]) -> Iterator[tuple[Way, cuda_timing.Runs, Any]]:
    """Each of a peer's ways, its calls on all the copies, and how to wait for its result."""
    module = peers.load(peer)
    for ways in zip(*map(module.ways, copies), strict=True):
        cuda_timing.synchronize()
        yield ways[0], [way.run for way in ways], getattr(module, "wait", cuda_timing.synchronize)


def _profile_peer(row: Row, peer: str, copies: list[Job]) -> None:
    for way, runs, wait in _peer_runs(peer, copies):
        if way.name in row.peer_walls and way.name not in row.peers:
            launches = cuda_timing.profiled_launches(cuda_timing.rotation(runs, row.peer_walls[way.name]), wait)
            row.peers[way.name] = sum(us for _, us in launches)


def use_device(device: str, results: Results) -> None:
    torch.cuda.set_device(device)
    results.hardware["GPU"] = torch.cuda.get_device_name(device)


def cases(options: argparse.Namespace) -> list[Case]:
    real = (case._replace(ratio=None) for case in models.cases(options.workloads))
    return selected(itertools.chain(workloads.gpu_cases(), real), options.only)


def run(options: argparse.Namespace, results: Results) -> None:
    bench = Bench(options, results)
    for case in cases(options):
        bench.measure(case)
    bench.profile_the_rest()
