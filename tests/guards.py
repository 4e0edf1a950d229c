"""Makes stray reads and writes visible. Kernels check no bounds, and a vector load escapes every checker."""

import ctypes
import math
import mmap

import numpy as np

_PROT_NONE = 0
_GUARD_ELEMENTS = 64
_GUARD_BYTE = 1  # Also a valid bool.
_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def between_guard_pages(array, at_end=True, slack=0):
    """A view like `array` whose memory ends (or starts) `slack` bytes from a page that kills the process if touched."""
    if not array.size:
        return array
    low, high = np.lib.array_utils.byte_bounds(array)
    page = mmap.PAGESIZE
    room = -(-(high - low + slack) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (0, page + room):
        if _mprotect(memory.ctypes.data + guard, page, _PROT_NONE):
            raise OSError("mprotect failed")
    start = page + (room - (high - low) - slack if at_end else slack)
    ctypes.memmove(memory.ctypes.data + start, low, high - low)  # The gaps of a view too.
    guarded = np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)
    guarded.flags.writeable = array.flags.writeable
    return guarded


def guarded_input(device, array, at_end=True):
    return between_guard_pages(array, at_end) if device.name == "cpu" else device.put(array)


class GuardedOutput:
    """An array for `out=`: beside a guard page on the CPU, and between guard bytes on a GPU."""

    def __init__(self, device, like, at_end=True, shift=0):
        self._device, self._shape = device, like.shape
        self._inside = slice(_GUARD_ELEMENTS + shift, _GUARD_ELEMENTS + shift + math.prod(like.shape))
        before, after = self._inside.start, _GUARD_ELEMENTS
        if device.name == "cpu":
            before, after = (before, 0) if at_end else (0, after)
            self._inside = slice(before, before + like.size)
        filled = np.full((before + like.size + after) * like.itemsize, _GUARD_BYTE, np.uint8).view(like.dtype)
        self._memory = guarded_input(device, filled, at_end)
        self.array = self._memory[self._inside].reshape(like.shape) if like.size else device.put(like.copy())

    def contents(self, context=""):
        memory = self._device.get(self._memory)
        for guard in (memory[: self._inside.start], memory[self._inside.stop :]):
            assert (guard.view(np.uint8) == _GUARD_BYTE).all(), f"wrote outside out: {context}"
        return memory[self._inside].reshape(self._shape)


def run_guarded(device, call, arrays, expected, context="", at_end=True, shift=0):
    """What `call(*arrays, out=...)` writes into guarded arrays like `expected`, which is an array or a pair."""
    is_pair = isinstance(expected, tuple)
    outputs = [GuardedOutput(device, like, at_end, shift) for like in (expected if is_pair else [expected])]
    call(*arrays, out=tuple(output.array for output in outputs) if is_pair else outputs[0].array)
    contents = tuple(output.contents(context) for output in outputs)
    return contents if is_pair else contents[0]
