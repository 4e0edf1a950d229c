"""The thread pool, and the native loop that runs a program's steps on it.

Workers are Python threads that never return from `serve`, so they never need the GIL. After a job they spin for about
a tenth of a millisecond, since waking from sleep takes longer than a mid-sized job. One caller at a time has their
help; callers that arrive meanwhile do their own work alone, so the pool never multiplies a server's threads.
"""

import ctypes
import os
import threading

from ..language import Pointer, inlined, int64, kernel, routine
from ..threads import MAX_THREADS
from .loader import keep_for_ever, kernel_address
from .system import (
    address_of,
    atomic_add,
    atomic_read,
    atomic_swap,
    call_kernel,
    compare_and_swap,
    pause,
    pointer_to,
    release_lock,
    wait_for_lock,
)

# The pool's words. Those that threads contend for have a cache line each.
CALLERS, UNCLAIMED, FINISHED = 0, 16, 32
FUNCTION, ARGUMENTS, WORKSPACES, WORKSPACE_BYTES = range(17, 21)
WORKERS, THREAD_LIMIT, NAP_LOCK = range(48, 51)
ASLEEP = 64
LOCKS = ASLEEP + MAX_THREADS
# UNCLAIMED packs the first and the last task not yet taken with the job's thread count, so one swap claims a task.
_TASK_BITS = 24
_TASK_MASK = (1 << _TASK_BITS) - 1
_SPINS = 5000
STEP_WORDS = 3  # A step is (function, tasks, first argument).


@routine
def _work(pool: Pointer, thread: int64) -> int64:
    """Run tasks until none is left, and count them. The caller takes the first and workers the last, so that from
    one call to the next each tends to meet the data that its own cache holds."""
    done = 0
    while True:
        unclaimed = atomic_read(pool, UNCLAIMED)
        first, stop = unclaimed & _TASK_MASK, unclaimed >> _TASK_BITS & _TASK_MASK
        if first == stop or thread >= unclaimed >> 2 * _TASK_BITS:
            return done
        if compare_and_swap(pool, UNCLAIMED, unclaimed, unclaimed + (1 if thread == 0 else -1 << _TASK_BITS)):
            workspace = pool[WORKSPACES] + thread * pool[WORKSPACE_BYTES]
            call_kernel(pool[FUNCTION], first if thread == 0 else stop - 1, workspace, pool[ARGUMENTS])
            done += 1
            if thread != 0:
                atomic_add(pool, FINISHED, 1)


@kernel
def serve(thread: int64, state: Pointer) -> None:
    pool = pointer_to(address_of(state))
    idle = 0
    while thread > 0:
        idle = 0 if _work(pool, thread) > 0 else idle + 1
        pause()
        if idle > _SPINS:
            # A wake-up missed here costs only speed: the caller does whatever no worker claims.
            atomic_swap(pool, ASLEEP + thread, 1)
            wait_for_lock(pool[LOCKS + thread], -1)
            idle = 0


@inlined
def usable_threads(pool: Pointer, wanted: int64) -> int64:
    return min(wanted, pool[THREAD_LIMIT], pool[WORKERS] + 1)


@inlined
def run_steps(
    pool: Pointer, threads: int64, steps: Pointer, count: int64, arguments: int64, workspaces: int64, stride: int64
) -> None:
    """Run each step's tasks, and finish them before the next step's. Threads' workspaces are `stride` bytes apart."""
    has_help = threads > 1 and compare_and_swap(pool, CALLERS, 0, 1)
    for at in range(0, STEP_WORDS * count, STEP_WORDS):
        function, tasks, step_arguments = steps[at], steps[at + 1], arguments + 8 * steps[at + 2]
        if not has_help or not 1 < tasks <= _TASK_MASK:
            for task in range(tasks):
                call_kernel(function, task, workspaces, step_arguments)
            continue
        pool[FUNCTION], pool[ARGUMENTS] = function, step_arguments
        pool[WORKSPACES], pool[WORKSPACE_BYTES], pool[FINISHED] = workspaces, stride, 0
        atomic_swap(pool, UNCLAIMED, (min(threads, tasks) << _TASK_BITS | tasks) << _TASK_BITS)
        for thread in range(1, min(threads, tasks)):
            if atomic_read(pool, ASLEEP + thread) != 0 and atomic_swap(pool, ASLEEP + thread, 0) != 0:
                release_lock(pool[LOCKS + thread])
        helped, spins = tasks - _work(pool, int64(0)), 0
        while atomic_read(pool, FINISHED) < helped:
            pause()
            spins += 1
            if spins > 4 * _SPINS:
                wait_for_lock(pool[NAP_LOCK], 20)  # A worker may be waiting for this very core.
    if has_help:
        atomic_swap(pool, CALLERS, 0)


_state = keep_for_ever((ctypes.c_int64 * (LOCKS + MAX_THREADS))())
_state[THREAD_LIMIT] = MAX_THREADS
STATE_ADDRESS = ctypes.addressof(_state)
_starting = threading.Lock()
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


def _held_lock() -> int:
    lock = _new_lock()
    _acquire(lock, 0)
    return lock


def limit_to(threads: int) -> None:
    """Bind plans that were made for more threads, too."""
    _state[THREAD_LIMIT] = threads


def has_workers(threads: int) -> bool:
    return _state[WORKERS] + 1 >= threads


def start_workers(threads: int) -> None:
    with _starting:
        while not has_workers(threads):
            thread = _state[WORKERS] + 1
            _state[LOCKS + thread] = _held_lock()
            _state[NAP_LOCK] = _state[NAP_LOCK] or _held_lock()
            loop = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(kernel_address(serve))
            # Counted first: after a Ctrl-C here, a missing worker is harmless, but twins would share memory.
            _state[WORKERS] = thread
            threading.Thread(target=loop, args=(thread, STATE_ADDRESS), name=f"shortlist-{thread}", daemon=True).start()


def _forget_workers() -> None:
    global _starting
    limit = _state[THREAD_LIMIT]
    ctypes.memset(_state, 0, ctypes.sizeof(_state))
    _state[THREAD_LIMIT], _starting = limit, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
