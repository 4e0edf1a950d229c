"""Memory, atomics and locks for code that runs without the GIL. Python's own portable C functions serve for these."""

import mmap
import platform

from llvmlite import ir

from ..language import Pointer, Value, inlined, int8, int32, int64, rule
from .emitter import Address, Register, builder, call, llvm_type

_WORD = llvm_type(int64)
_HUGE_PAGE_BYTES = 2 << 20


@rule
def pointer_to(address: Value, ELEMENT: Value = int64) -> Pointer:
    return Address(builder().inttoptr(int64(address).value, llvm_type(ELEMENT).as_pointer()), ELEMENT)


@rule
def address_of(pointer: Pointer) -> Value:
    return Register(builder().ptrtoint(pointer.value, _WORD), int64)


@rule
def reallocate(address: Value, size: Value) -> Value:
    """The address of `size` bytes that start with those at `address`, which may be 0. Gives 0 on failure."""
    block = pointer_to(address, int8).value
    return address_of(Address(call("PyMem_RawRealloc", block.type, block, int64(size).value), int8))


@rule
def _ask_for_huge_pages(address: Value, size: Value) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        call("madvise", llvm_type(int32), pointer_to(address, int8).value, size.value, int32(mmap.MADV_HUGEPAGE).value)


@inlined
def allocate(size: int64) -> int64:
    """The address of `size` bytes, or 0. A big block comes fresh from the system, with a fault for each page."""
    address = reallocate(0, size)
    if size >= 2 * _HUGE_PAGE_BYTES and address != 0:
        first = address + _HUGE_PAGE_BYTES - 1 & -_HUGE_PAGE_BYTES
        _ask_for_huge_pages(first, address + size - first & -_HUGE_PAGE_BYTES)
    return address


@rule
def free(address: Value) -> None:
    call("PyMem_RawFree", ir.VoidType(), pointer_to(address, int8).value)


@rule
def atomic_read(words: Pointer, at: Value) -> Value:
    return Register(builder().load_atomic(words.at(at), "seq_cst", 8), int64)


@rule
def atomic_swap(words: Pointer, at: Value, value: Value) -> Value:
    return Register(builder().atomic_rmw("xchg", words.at(at), int64(value).value, "seq_cst"), int64)


@rule
def atomic_add(words: Pointer, at: Value, value: Value) -> Value:
    return Register(builder().atomic_rmw("add", words.at(at), int64(value).value, "seq_cst"), int64)


@rule
def compare_and_swap(words: Pointer, at: Value, expected: Value, value: Value) -> Value:
    """Whether the word held `expected`, and so now holds `value`."""
    outcome = builder().cmpxchg(words.at(at), int64(expected).value, int64(value).value, "seq_cst")
    return Register(builder().extract_value(outcome, 0), int64) == expected


@rule
def pause() -> None:
    """Tell the core that this is a spin loop."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif machine in ("aarch64", "arm64"):
        call("llvm.aarch64.isb", ir.VoidType(), int32(15).value)


@rule
def wait_for_lock(lock: Value, microseconds: Value) -> None:
    """Sleep until the lock is released or the time is up; -1 is for ever."""
    arguments = pointer_to(lock, int8).value, int64(microseconds).value, int32(0).value
    call("PyThread_acquire_lock_timed", llvm_type(int32), *arguments)


@rule
def release_lock(lock: Value) -> None:
    call("PyThread_release_lock", ir.VoidType(), pointer_to(lock, int8).value)


@rule
def call_kernel(function: Value, task: Value, workspace: Value, arguments: Value) -> Value:
    signature = ir.FunctionType(_WORD, [_WORD] * 3)
    target = builder().inttoptr(function.value, signature.as_pointer())
    return Register(builder().call(target, [int64(word).value for word in (task, workspace, arguments)]), int64)
