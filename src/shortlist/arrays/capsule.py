"""DLPack's C structures, and `View`: memory that came from a capsule or can leave in one."""

import ctypes
import types
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dtypes import DTYPES
from ..spec import c_strides
from .base import UnsupportedError

LEGACY_STREAM = 1  # DLPack's number for CUDA's default stream, whose handle is 0.
_CPU, _CUDA = 1, 2
_DEVICE_KINDS = {_CPU: "cpu", _CUDA: "cuda", 3: "cpu", 13: "cuda"}  # 3 is pinned host memory and 13 managed memory.
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODE_OF = {name: code for code, name in _TYPE_CODES.items()}
_VERSIONED_HEADER_BYTES = 32


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_pointer_in(capsule, name) + _VERSIONED_HEADER_BYTES * (name == b"dltensor_versioned"))


@dataclass(frozen=True, eq=False)
class View:
    """Strided memory that `owner` keeps alive. As a DLPack producer it orders no stream: its data must be ready."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    dtype: str
    device: str
    owner: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | slice) -> "View":
        """Along the first axis, which is all that trimming a result needs."""
        taken: int | range = range(len(self))[key]
        start, shape, strides = taken if isinstance(taken, int) else taken.start, self.shape[1:], self.strides[1:]
        if isinstance(taken, range):
            shape, strides = (len(taken), *shape), (taken.step * self.strides[0], *strides)
        pointer = self.pointer + start * self.strides[0] * DTYPES[self.dtype].itemsize
        return replace(self, pointer=pointer, shape=shape, strides=strides)

    def bits(self) -> np.ndarray:
        """The memory as unsigned integers. On a GPU this may be exported but never read."""
        itemsize = DTYPES[self.dtype].itemsize
        interface = {
            "version": 3,
            "data": (self.pointer, False),
            "shape": self.shape,
            "strides": tuple(stride * itemsize for stride in self.strides),
            "typestr": np.dtype(f"u{itemsize}").str,
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=self.owner))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self.device == "cpu" else (_CUDA, int(self.device.partition(":")[2]))

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"this array can only be exported in place, on {self.device}")
        # NumPy writes the capsule, because a deleter must be C code: it may run on any thread, at any time.
        capsule = self.bits().__dlpack__(max_version=max_version) if max_version else self.bits().__dlpack__()
        tensor = _tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = _CODE_OF[self.dtype.rstrip("0123456789")]
        return capsule


def _export(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(stream=stream)


def view_of(array: Any) -> View:
    """A producer's memory. On CUDA the producer makes the default stream wait until the data is written."""
    try:
        device_type, index = array.__dlpack_device__()
        kind = _DEVICE_KINDS.get(device_type)
        capsule = kind and _export(array, LEGACY_STREAM if kind == "cuda" else None)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise UnsupportedError(f"must be one block of memory that DLPack can export, but: {error}") from error
    if kind is None:
        raise UnsupportedError(f"must be on the CPU or an NVIDIA GPU, got DLPack device type {int(device_type)}")
    tensor = _tensor_in(capsule)
    dtype = _TYPE_CODES.get(tensor.code) if tensor.lanes == 1 else None
    dtype = "bool" if (dtype, tensor.bits) == ("bool", 8) else f"{dtype}{tensor.bits}"
    if dtype not in DTYPES:
        got = getattr(array, "dtype", f"DLPack type code {tensor.code} of {tensor.bits} bits")
        raise UnsupportedError(f"must have one of the dtypes {', '.join(DTYPES)}, got {got}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else c_strides(shape)
    # The capsule is left unconsumed, so that its own destructor calls the producer's deleter.
    device = f"cuda:{index}" if kind == "cuda" else "cpu"
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, device, capsule)
