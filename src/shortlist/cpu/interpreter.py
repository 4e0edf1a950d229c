"""Python's C interface, so that a kernel can be a built-in function. A call through ctypes costs ten times as much."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..language import Value, float64, int8, int64, rule
from .emitter import Address, Register, call, llvm_type
from .loader import keep_for_ever, kernel_address
from .system import address_of, pointer_to

FIRST_FIELD = object.__basicsize__ // 8  # In words from the start of an object.
TYPE_FIELD = FIRST_FIELD - 1
_OBJECT = ir.IntType(8).as_pointer()
_FASTCALL = 0x80
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@functools.cache
def _definition(kernel: Callable[..., int]) -> int:
    method = _MethodDefinition(kernel.__name__.encode(), kernel_address(kernel), _FASTCALL, None)
    return ctypes.addressof(keep_for_ever(method))


def built_in(kernel: Callable[..., int], table: bytes, keep_alive: Any = None) -> Callable[..., int]:
    """A function that calls `kernel(table, its arguments)`, all as objects. The kernel is not told how many there are.

    It returns a new object, or 0 after setting an error.
    """
    return _new_function(_definition(kernel), table, keep_alive)


def _objects(*addresses: Value) -> list[ir.Value]:
    return [pointer_to(address, int8).value for address in addresses]


def _address_from(name: str, *arguments: ir.Value) -> Value:
    return address_of(Address(call(name, _OBJECT, *arguments), int8))


@rule
def words_in(table: Value) -> Value:
    return pointer_to(_address_from("PyBytes_AsString", *_objects(table)))


@rule
def integer_in(thing: Value) -> Value:
    return Register(call("PyLong_AsUnsignedLongLongMask", llvm_type(int64), *_objects(thing)), int64)


@rule
def float_in(thing: Value) -> Value:
    return Register(call("PyFloat_AsDouble", llvm_type(float64), *_objects(thing)), float64)


@rule
def new_integer(value: Value) -> Value:
    return _address_from("PyLong_FromLongLong", int64(value).value)


@rule
def has_error() -> Value:
    return _address_from("PyErr_Occurred") != 0


@rule
def set_error(kind: Value, message: Value) -> None:
    call("PyErr_SetObject", ir.VoidType(), *_objects(kind, message))


@rule
def release_gil() -> Value:
    return _address_from("PyEval_SaveThread")


@rule
def acquire_gil(thread_state: Value) -> None:
    call("PyEval_RestoreThread", ir.VoidType(), *_objects(thread_state))
