"""Devices, and the back ends that drive them."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from .schedule import Launch, Schedule

# For each kind of device: the module that drives it, and the family of kernels that it runs.
_BACKENDS = {"cpu": ("cpu.runtime", "cpu"), "cuda": ("gpu.cuda", "gpu"), "opencl": ("gpu.opencl", "gpu")}


class Device(NamedTuple):
    """A device and the limits that kernels plan for."""

    name: str
    model: str
    units: int  # Threads on the CPU, multiprocessors on a GPU.
    local_bytes: int = 0
    max_group_size: int = 1
    has_float64: bool = True
    exact_division: bool = True


class UnavailableError(RuntimeError):
    """A back end cannot be used; the message says what to install."""


class Backend(Protocol):
    def list_devices(self) -> list[Device]:
        """Raises UnavailableError if there are none."""

    def find_device(self, name: str) -> Device:
        """The named device or, so that plans can be made without it, a typical one of its kind."""

    def bind(self, schedule: Schedule, arrays: int, scalar_format: str, library: Any) -> Callable[..., int]:
        """Compile. The result takes the arrays' pointers and then the scalars, and returns the report."""

    def source(self, launch: Launch) -> str: ...


def backend_of(device: str) -> Backend:
    return cast(Backend, importlib.import_module(f"shortlist.{_BACKENDS[device.partition(':')[0]][0]}"))


def family_of(device: str) -> str:
    return _BACKENDS[device.partition(":")[0]][1]


def _survey() -> tuple[list[Device], dict[str, str]]:
    """The usable devices, and for each kind that has none, the reason."""
    found, reasons = [], {}
    for kind in _BACKENDS:
        try:
            found += backend_of(kind).list_devices()
        except UnavailableError as error:
            reasons[kind] = str(error)
    return found, reasons


def devices() -> list[Device]:
    """The devices that can be used, the CPU first. A device's `name` is what `Spec` takes.

    >>> devices()[0].name
    'cpu'
    """
    return _survey()[0]


def unavailable_backends() -> dict[str, str]:
    """For "cuda" and "opencl", if they have no device: why, and what to install."""
    return _survey()[1]
