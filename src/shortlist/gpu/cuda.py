"""CUDA: load kernels, and launch them on the caller's stream. `opencl.py` is its mirror image."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..language import Pointer
from ..planning.devices import Device, UnavailableError
from ..planning.schedule import SCRATCH, WORD_FORMATS, Launch, Ref, Scalar, Schedule
from .lowering import Lowered, lower_launch
from .nvrtc import compile_together

_LOCAL_BYTES = 48 << 10  # More needs an opt-in.
_MAX_GROUP_SIZE = 1024
_MAX_GROUPS = 2**31 - 1
_TYPICAL = "not present", 108

_functions: dict[tuple[Lowered, int], int] = {}


@functools.cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise UnavailableError("CUDA needs cuda.bindings: pip install 'cuda-bindings[all]'") from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise UnavailableError("CUDA needs an NVIDIA GPU and its driver, and no driver is installed") from None
    if status:
        raise UnavailableError(f"CUDA needs an NVIDIA GPU, and its driver answered {status.name}")
    return driver


def _check(status: Any, value: Any = None) -> Any:
    if status:
        error = MemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else RuntimeError
        raise error(f"shortlist: the CUDA driver answered {status.name}")
    return value


@functools.cache
def _attribute(index: int, name: str) -> int:
    driver = _driver()
    return _check(
        *driver.cuDeviceGetAttribute(getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), index)
    )


@functools.cache
def list_devices() -> list[Device]:
    driver, devices = _driver(), []
    for index in range(_check(*driver.cuDeviceGetCount())):
        model = _check(*driver.cuDeviceGetName(128, index)).partition(b"\0")[0].decode()
        devices.append(
            Device(f"cuda:{index}", model, _attribute(index, "MULTIPROCESSOR_COUNT"), _LOCAL_BYTES, _MAX_GROUP_SIZE)
        )
    return devices


def find_device(name: str) -> Device:
    try:
        return list_devices()[int(name.partition(":")[2])]
    except (UnavailableError, IndexError):
        return Device(name, *_TYPICAL, _LOCAL_BYTES, _MAX_GROUP_SIZE)


def source(launch: Launch) -> str:
    return lower_launch(launch, "cuda")[0].source


@functools.cache
def _context(index: int) -> Any:
    """The primary context, which the array libraries use too."""
    return _check(*_driver().cuDevicePrimaryCtxRetain(index))


def _load(kernels: Sequence[Lowered], index: int) -> list[int]:
    """The kernels' handles on a device."""
    if missing := [kernel for kernel in dict.fromkeys(kernels) if (kernel, index) not in _functions]:
        driver = _driver()
        version = (_attribute(index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        cubins = compile_together([kernel.source for kernel in missing], "sm_{}{}".format(*version))
        _check(*driver.cuCtxPushCurrent(_context(index)))
        try:
            for kernel, cubin in zip(missing, cubins, strict=True):
                module = _check(*driver.cuModuleLoadData(cubin))
                _functions[kernel, index] = int(_check(*driver.cuModuleGetFunction(module, kernel.name.encode())))
        finally:
            driver.cuCtxPopCurrent()
    return [_functions[kernel, index] for kernel in kernels]


def _parameter_table(words: list[tuple[Any, Any]], values_address: int, arrays: int) -> Any:
    """The addresses of a launch's parameters, then the values of those that are the same at every call.

    The others point into the one buffer that each call fills: the scratch pointer, the arrays', then the scalars.
    """
    table = (ctypes.c_uint64 * (2 * len(words)))()
    for at, (kind, value) in enumerate(words):
        if kind is Pointer:
            table[at] = values_address + 8 * (0 if value.array == SCRATCH else 1 + value.array)
        elif type(value) is Scalar:
            table[at] = values_address + 8 * (1 + arrays + value.index)
        else:
            fixed = value.offset if type(value) is Ref else value
            struct.pack_into(WORD_FORMATS[kind.name], table, 8 * (len(words) + at), fixed)
            table[at] = ctypes.addressof(table) + 8 * (len(words) + at)
    return table


@functools.cache
def _launcher() -> Callable[..., int]:
    """cuLaunchKernelEx as a plain function of four addresses. The bindings convert each argument at every call."""
    address = _check(*_driver().cuGetProcAddress(b"cuLaunchKernelEx", 12000, 0)[:2])
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


def _configuration(launch: Launch, index: int) -> Any:
    """From sm_90, a kernel may be set up while the one before still runs. It begins by waiting for that one."""
    if launch.groups > _MAX_GROUPS:
        raise ValueError(
            f"shortlist: this call needs {launch.groups} work-groups, and CUDA takes at most {_MAX_GROUPS}; split it"
        )
    driver = _driver()
    configuration, early_start = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    configuration.gridDimX, configuration.blockDimX = launch.groups, launch.group_size
    configuration.gridDimY = configuration.gridDimZ = configuration.blockDimY = configuration.blockDimZ = 1
    early_start.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early_start.value.programmaticStreamSerializationAllowed = 1
    configuration.attrs = [early_start]
    configuration.numAttrs = int(_attribute(index, "COMPUTE_CAPABILITY_MAJOR") >= 9)
    return configuration


def bind(schedule: Schedule, arrays: int, scalar_format: str, library: Any) -> Callable[..., int]:
    driver, index = _driver(), int(library.device.partition(":")[2])
    context = _context(index)
    context_handle = int(context)
    layout = struct.Struct("Q" * (1 + arrays) + scalar_format)
    values = ctypes.create_string_buffer(layout.size)
    steps, configurations = [], [_configuration(step, index) for step in schedule.launches]
    lowered = [lower_launch(step, "cuda") for step in schedule.launches]
    functions = _load([kernel for kernel, _ in lowered], index)
    for configuration, function, (_, words) in zip(configurations, functions, lowered, strict=True):
        table = _parameter_table(words, ctypes.addressof(values), arrays)
        steps.append((ctypes.c_void_p(configuration.getPtr()), ctypes.c_void_p(function), table))
    scratch_shape = (schedule.scratch_bytes or 8 * schedule.reports,)
    allocate = library.allocator("uint8") if scratch_shape[0] else None
    current_stream, pointer, reports = library.stream, library.pointer, schedule.reports
    current_context, launch_kernel, fill = driver.cuCtxGetCurrent, _launcher(), layout.pack_into
    lock = threading.Lock()  # The driver reads `values` without the GIL.
    last_stream = 0

    def launch(*words: Any) -> int:
        nonlocal last_stream
        if int(current_context()[1]) != context_handle:
            _check(*driver.cuCtxPushCurrent(context))
            try:
                return launch(*words)
            finally:
                driver.cuCtxPopCurrent()
        # The library's allocator reuses memory in stream order, so the scratch may be let go right after the launch.
        scratch = allocate(scratch_shape) if allocate else None
        scratch_address = pointer(scratch) if allocate else 0
        stream = current_stream()
        with lock:
            if stream != last_stream:
                for configuration in configurations:
                    configuration.hStream = stream
                last_stream = stream
            fill(values, 0, scratch_address, *words)
            for shape, function, parameters in steps:
                if status := launch_kernel(shape, function, parameters, None):
                    _check(driver.CUresult(status))
        if not reports:
            return 0
        report = ctypes.c_int64()
        _check(*driver.cuMemcpyDtoHAsync(ctypes.addressof(report), scratch_address, 8, stream))
        _check(*driver.cuStreamSynchronize(stream))
        return report.value

    return launch
