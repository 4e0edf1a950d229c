"""Turns a schedule into a program, which runs in one native call."""

import array
import functools
import inspect
import itertools
import platform
import struct
from collections.abc import Callable
from typing import Any

from ..language import Pointer, Table
from ..planning.devices import Device
from ..planning.schedule import (
    SCRATCH,
    WORD_FORMATS,
    Launch,
    Scalar,
    Schedule,
    round_up,
    split_arguments,
)
from ..threads import get_num_threads
from . import pool, program
from .interpreter import built_in
from .loader import keep_for_ever, kernel_address

_SCALAR_SOURCES = {"q": program.INTEGER, "f": program.FLOAT32, "d": program.FLOAT64}
_NO_MEMORY = keep_for_ever("shortlist: there is not enough memory for this call's temporary arrays")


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


def _argument(kind: Any, value: Any, arrays: int, scalar_sources: list[int]) -> tuple[int, int, int]:
    if kind is Pointer:
        return program.SCRATCH_START if value.array == SCRATCH else program.ARRAY, value.array, value.offset
    if type(value) is Scalar:
        return scalar_sources[value.index], arrays + value.index, 0
    if kind is not Table and kind.kind == "f":
        value = int.from_bytes(struct.pack(WORD_FORMATS[kind.name], value), "little", signed=True)
    return program.NOTHING, 0, value


def program_of(schedule: Schedule, arrays: int, scalar_format: str, threads: int) -> bytes:
    scalar_sources = [_SCALAR_SOURCES[code] for code in scalar_format if code in _SCALAR_SOURCES]
    steps: list[int] = []
    arguments: list[tuple[int, int, int]] = []
    for launch in schedule.launches:
        leaves: list[tuple[Any, Any]] = []
        function = kernel_address(launch.kernel, split_arguments(launch.kernel, launch.arguments, leaves))
        first = len(arguments)
        steps += function, launch.groups, first
        tables = []  # Each follows the arguments, behind its length.
        for kind, value in leaves:
            if kind is Table:
                tables.append((program.NOTHING, 0, len(value)))
                arguments.append((program.ARGUMENTS_START, 0, 8 * (first + len(leaves) + len(tables))))
                tables += [_argument(Table, entry, arrays, scalar_sources) for entry in value]
            else:
                arguments.append(_argument(kind, value, arrays, scalar_sources))
        arguments += tables
    workspace = round_up(max((launch.workspace_bytes for launch in schedule.launches), default=0), 64)
    sizes = len(schedule.launches), len(arguments), schedule.scratch_bytes or 64, workspace, threads
    header = pool.STATE_ADDRESS, *sizes, id(int), id(MemoryError), id(_NO_MEMORY)
    return array.array("q", [*header, *steps, *itertools.chain.from_iterable(arguments)]).tobytes()


def bind(schedule: Schedule, arrays: int, scalar_format: str, library: Any) -> Callable[..., int]:
    threads = min(get_num_threads(), max((launch.groups for launch in schedule.launches), default=1))
    run = built_in(program.run_program, program_of(schedule, arrays, scalar_format, threads))

    def run_with_workers(*values: Any) -> int:
        if not pool.has_workers(threads):  # At first, and again after a fork.
            pool.start_workers(threads)
        return run(*values)

    return run_with_workers if threads > 1 else run
