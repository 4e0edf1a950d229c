"""OpenCL: compile, and launch on the input's queue. `cuda.py` is its mirror image."""

import contextlib
import functools
import re
import struct
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..language import Pointer
from ..planning.devices import Device, UnavailableError
from ..planning.schedule import SCRATCH, WORD_FORMATS, Launch, Ref, Scalar, Schedule
from .lowering import Lowered, lower_launch

# The most that kernels plan for, whatever a device offers.
MAX_LOCAL_BYTES = 48 << 10
MAX_GROUP_SIZE = 1024
_SAFE_GROUP_SIZE = 256  # Other drivers than NVIDIA's may refuse a large group to a kernel with many registers.
_KEPT_SCRATCH_SHARE = 64  # A queue keeps its scratch if that is under this part of the device's memory.
_TYPICAL = "not present", 32, 32 << 10, _SAFE_GROUP_SIZE


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise UnavailableError("OpenCL needs PyOpenCL: pip install pyopencl") from None
    return pyopencl


def _divides_exactly(device: Any) -> bool:
    return bool(device.single_fp_config & _pyopencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def refusal_of(platform_version: str) -> str | None:
    """Why a driver cannot be trusted with our kernels, if it cannot."""
    pocl = re.search(r"pocl (\d+)", platform_version, re.IGNORECASE)
    if pocl and int(pocl[1]) < 7:
        # Turning its optimiser off is no way out: PoCL 3.1 then takes over a minute to build top-k.
        return f"PoCL {pocl[1]} miscompiles shortlist's kernels: install PoCL 7 or later (conda-forge's pocl)"
    return None


def _described(index: int, device: Any) -> Device:
    most = MAX_GROUP_SIZE if "NVIDIA" in device.vendor else min(MAX_GROUP_SIZE, _SAFE_GROUP_SIZE)
    most = min(device.max_work_group_size, most)
    limits = min(device.local_mem_size, MAX_LOCAL_BYTES), 1 << most.bit_length() - 1  # Kernels halve their groups.
    abilities = bool(device.double_fp_config), _divides_exactly(device)
    return Device(f"opencl:{index}", device.name.strip(), device.max_compute_units, *limits, *abilities)


def list_devices() -> list[Device]:
    cl = _pyopencl()
    from ..arrays.pyopencl import all_devices

    try:
        found = all_devices()
    except cl.Error:
        found = []
    if not found:
        raise UnavailableError("OpenCL needs a driver: install your GPU's, or PoCL 7 (conda-forge's pocl) for the CPU")
    refusals = [refusal_of(device.platform.version) for device in found]
    if all(refusals):
        raise UnavailableError(refusals[0])
    return [_described(index, device) for index, device in enumerate(found) if not refusals[index]]


def find_device(name: str) -> Device:
    with contextlib.suppress(UnavailableError):
        for device in list_devices():
            if device.name == name:
                return device
    return Device(name, *_TYPICAL)


def source(launch: Launch) -> str:
    return lower_launch(launch, "opencl")[0].source


@functools.lru_cache(maxsize=512)
def _program(lowered: Lowered, context: Any, device: Any) -> Any:
    """PyOpenCL or the driver keeps the binary on disk, keyed by the source."""
    cl = _pyopencl()
    options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * _divides_exactly(device)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return cl.Program(context, lowered.source).build(options, [device])


def _number_setter(kernel: Any) -> Callable[[int, bytes], None]:
    """Sets only what has changed, because PyOpenCL takes many times as long over bytes as over a buffer."""
    held: dict[int, bytes] = {}

    def set_number(at: int, packed: bytes) -> None:
        if held.get(at) != packed:
            held.pop(at, None)  # Ctrl-C between the next two lines must not leave the old value on record.
            kernel.set_arg(at, packed)
            held[at] = packed

    return set_number


def _bound_kernel(step: Launch, library: Any, device: Device) -> tuple[Any, Any, list[Any], list[Any]]:
    """A kernel with its fixed arguments set, its `_number_setter`, and the buffers and scalars that a call must set."""
    lowered, words = lower_launch(step, "opencl")
    if lowered.local_bytes > device.local_bytes or step.group_size > device.max_group_size:
        raise ValueError(
            f"shortlist: {lowered.name} needs {lowered.local_bytes} bytes of local memory and groups of "
            f"{step.group_size}; {device.name} has {device.local_bytes} and {device.max_group_size}"
        )
    kernel = _pyopencl().Kernel(_program(lowered, library.queue.context, library.queue.device), lowered.name)
    buffers, scalars = [], []
    for at, (kind, value) in enumerate(words):
        if kind is Pointer:
            buffers.append((at, value.array, value.offset))  # Its offset is the next argument.
        elif type(value) is Scalar:
            scalars.append((at, slice(8 * value.index, 8 * value.index + kind.bytes)))
        elif type(value) is not Ref:
            kernel.set_arg(at, struct.pack(WORD_FORMATS[kind.name], value)[: kind.bytes])
    return kernel, _number_setter(kernel), buffers, scalars


class _Lane:
    """The scratch that calls on one queue take turns with, each waiting for the events of the last.

    It does not come from the user's allocator, because a pool would hand it out again while kernels still use it.
    """

    def __init__(self, queue: Any) -> None:
        self.lock, self.events = threading.Lock(), list[Any]()
        self._context, self._most_kept = queue.context, queue.device.global_mem_size // _KEPT_SCRATCH_SHARE
        self._kept: Any = None

    def scratch(self, size: int) -> Any:
        if size == 0 or (self._kept is not None and size <= self._kept.size):
            return self._kept
        cl = _pyopencl()
        buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)  # Once dropped, it outlives its last kernel.
        if size <= self._most_kept:
            self._kept = buffer
        return buffer


_lane = functools.lru_cache(maxsize=16)(_Lane)


def bind(schedule: Schedule, arrays: int, scalar_format: str, library: Any) -> Callable[..., int]:
    cl, queue, device = _pyopencl(), library.queue, find_device(library.device)
    if refusal := refusal_of(queue.device.platform.version):
        raise ValueError(f"shortlist: cannot run on {library.device}, because {refusal}")
    steps = [
        (*_bound_kernel(step, library, device), (step.groups * step.group_size,), (step.group_size,))
        for step in schedule.launches
    ]
    scratch_bytes = schedule.scratch_bytes or 8 * schedule.reports
    pack_scalars, pack_offset = struct.Struct(scalar_format).pack, struct.Struct("q").pack
    lock = threading.Lock()  # A Kernel object holds its arguments.

    def launch(*words: Any) -> int:
        lane = _lane(queue)
        touched = [array for array in words[:arrays] if not isinstance(array, int)]
        places = [(None, 0) if isinstance(array, int) else (array.base_data, array.offset) for array in words[:arrays]]
        packed = pack_scalars(*words[arrays:])
        events = [event for array in touched for event in array.events]
        with lock, lane.lock:
            places.append((lane.scratch(scratch_bytes), 0))  # At index SCRATCH.
            events += lane.events
            try:
                for kernel, set_number, buffers, scalars, global_size, local_size in steps:
                    for at, array, offset in buffers:
                        kernel.set_arg(at, places[array][0])
                        set_number(at + 1, pack_offset(places[array][1] + offset))
                    for at, span in scalars:
                        set_number(at, packed[span])
                    events = [cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size, None, events)]
            finally:
                lane.events = events
            for array in touched:
                # Our event follows all of an array's own, so it replaces them, and a later write waits for our read.
                array.events[:] = events
            if not schedule.reports:
                return 0
            report = np.empty(1, np.int64)
            cl.enqueue_copy(queue, report, places[SCRATCH][0], wait_for=events)
            return int(report[0])

    def launch_or_explain(*words: Any) -> int:
        try:
            return launch(*words)
        except cl.MemoryError as error:  # Some drivers allocate a buffer only when a kernel first uses it.
            raise MemoryError(f"shortlist: {device.model} has too little memory for this call") from error
        except cl.LogicError as error:  # A kernel's own limit can be under the device's.
            if error.code != cl.status_code.INVALID_WORK_GROUP_SIZE:
                raise
            raise ValueError(f"shortlist: {device.model} cannot run this call's kernels in groups so large") from error

    return launch_or_explain
