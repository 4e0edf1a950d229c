"""Turns a schedule into a table that the pool's native loop runs in one call."""

import array
import ctypes
import functools
import inspect
import platform
import struct
from collections.abc import Callable
from typing import Any

from ..language import Pointer, Table
from ..planning.devices import Device
from ..planning.schedule import (
    OUT_OF_MEMORY,
    SCRATCH,
    WORD_FORMATS,
    Launch,
    Scalar,
    Schedule,
    round_up,
    split_arguments,
)
from ..threads import get_num_threads
from . import pool
from .loader import kernel_address


@functools.cache
def _model() -> str:
    from llvmlite import binding

    return f"{platform.machine()} {binding.get_host_cpu_name()}"


def find_device(name: str) -> Device:
    return Device("cpu", _model(), get_num_threads())


def list_devices() -> list[Device]:
    return [find_device("cpu")]


def source(launch: Launch) -> str:
    return inspect.getsource(launch.kernel)


def _source_of(kind: Any, value: Any, arrays: int) -> tuple[int, int]:
    if kind is Pointer:
        return pool.FROM_SCRATCH if value.array == SCRATCH else value.array, value.offset
    if type(value) is Scalar:
        return arrays + value.index, 0
    if kind is not Table and kind.kind == "f":
        value = int.from_bytes(struct.pack(WORD_FORMATS[kind.name], value), "little", signed=True)
    return pool.FROM_NOTHING, value


def program_of(schedule: Schedule, arrays: int, threads: int) -> "array.array[int]":
    steps: list[int] = []
    sources: list[int] = []
    for launch in schedule.launches:
        leaves: list[tuple[Any, Any]] = []
        function = kernel_address(launch.kernel, split_arguments(launch.kernel, launch.arguments, leaves))
        first = len(sources) // 2
        steps += function, launch.groups, first
        tables: list[int] = []  # Each follows the arguments, behind its length.
        for kind, value in leaves:
            if kind is Table:
                tables += pool.FROM_NOTHING, len(value)
                sources += pool.FROM_ARGUMENTS, 8 * (first + len(leaves) + len(tables) // 2)
                for entry in value:
                    tables += _source_of(Table, entry, arrays)
            else:
                sources += _source_of(kind, value, arrays)
        sources += tables
    workspace = round_up(max((launch.workspace_bytes for launch in schedule.launches), default=0), 64)
    header = (
        pool.STATE_ADDRESS,
        len(schedule.launches),
        len(sources) // 2,
        schedule.scratch_bytes or 64,
        workspace,
        threads,
    )
    return array.array("q", [*header, *steps, *sources])


def bind(schedule: Schedule, arrays: int, scalar_format: str, library: Any) -> Callable[..., int]:
    threads = min(get_num_threads(), max((launch.groups for launch in schedule.launches), default=1))
    program = program_of(schedule, arrays, threads)
    address = (ctypes.c_int64 * len(program)).from_buffer(program)
    run_program = native_function(pool.run_program)
    pack = struct.Struct("Q" * arrays + scalar_format).pack

    def launch(*values: Any) -> int:
        if threads > 1 and not pool.has_workers(threads):  # At first, and again after a fork.
            pool.start_workers(threads)
        report = run_program(address, pack(*values))
        if report == OUT_OF_MEMORY:
            raise MemoryError("shortlist: there is not enough memory for this call's temporary arrays")
        return report

    return launch


@functools.cache
def native_function(kernel: Callable[..., int]) -> Any:
    """A kernel with no launch arguments, to be called with two pointers. It runs without the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64)(kernel_address(kernel))
