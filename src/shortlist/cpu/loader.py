"""Loads a kernel's machine code from the disk cache, compiling it first if need be."""

import ctypes
import functools
import importlib.metadata
import os
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
from llvmlite import binding

from .. import cache
from ..language import Table
from ..planning.schedule import Parameter
from .vectors import HOST_FEATURES

_SYMBOL = "shortlist_kernel"
# Python's functions that kernels call. A process need not export them, as when it embeds Python.
_IMPORTED = """
    PyBytes_AsString PyErr_Occurred PyErr_SetObject PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble
    PyLong_AsUnsignedLongLongMask PyLong_FromLongLong PyMem_RawFree PyMem_RawRealloc PyThread_acquire_lock_timed
    PyThread_release_lock
""".split()
_lock = threading.RLock()
_addresses: dict[Any, int] = {}
# A child must not inherit the lock, or Numba's, from a thread that it does not have.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def keep_for_ever(thing: Any) -> Any:
    """Workers may still be spinning in our code and on our memory while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@functools.cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return keep_for_ever(binding.create_lljit_compiler())


@functools.cache
def _toolchain() -> tuple[Any, ...]:
    """All that decides the machine code, besides the kernel's variant."""
    numba = importlib.metadata.version("numba")  # Importing it would take a third of a second.
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    processor = binding.get_process_triple(), binding.get_host_cpu_name(), HOST_FEATURES
    return cache.source_digest("cpu"), numba, llvmlite.__version__, settings, processor


def _without_table_lengths(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    return tuple(
        parameter._replace(detail=None if parameter.kind is Table else _without_table_lengths(parameter.detail))
        if parameter.kind is Table or isinstance(parameter.kind, type)
        else parameter
        for parameter in parameters
    )


def kernel_address(kernel: Callable[..., Any], parameters: tuple[Parameter, ...] = ()) -> int:
    address = _addresses.get((kernel, parameters))
    if address is None:
        with _lock:
            address = _addresses[kernel, parameters] = _load(kernel, _without_table_lengths(parameters))
    return address


@functools.cache
def _load(kernel: Callable[..., Any], parameters: tuple[Parameter, ...]) -> int:
    def build() -> bytes:
        from .compiler import compile_kernel

        return compile_kernel(kernel, parameters, _SYMBOL)

    linker = _linker()
    is_ours = kernel.__module__.startswith("shortlist.")  # The key's digest covers no other source.
    key = repr((_toolchain(), kernel.__module__, kernel.__qualname__, parameters))
    library = binding.JITLibraryBuilder().add_object_img(cache.fetch("cpu", key, build) if is_ours else build())
    for name in _IMPORTED:
        library.import_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    library.add_current_process().export_symbol(_SYMBOL)
    return keep_for_ever(library.link(linker, f"kernel{id(keep_for_ever(library))}"))[_SYMBOL]
