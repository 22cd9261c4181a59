"""Arrays on a GPU, as they cross to and from other libraries through DLPack, with no copy."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.capsules import capsule_pointer
from loopgrad.errors import UnsupportedError

CUDA, CUDA_MANAGED = 2, 13
# How DLPack names CUDA's default stream, on which all our work goes.
DEFAULT_STREAM = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which a capsule's contents start."""

    _fields_ = (
        ("data", ctypes.c_void_p),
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


def is_on_device(thing: Any) -> bool:
    if isinstance(thing, np.ndarray) or not hasattr(type(thing), "__dlpack_device__"):
        return False
    try:
        return thing.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)
    except (BufferError, TypeError, ValueError, RuntimeError):
        # It is on no one device that DLPack knows.
        return False


class DeviceArray:
    """Elements in C order on the first GPU. `library` makes of one an array of the kind that the caller uses."""

    def __init__(
        self, address: int, dtype: np.dtype, shape: tuple[int, ...], library: Callable[[Any], Any], owner: Any = None
    ) -> None:
        self.address, self.dtype, self.shape, self.library, self.owner = address, dtype, shape, library, owner
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.flags = SimpleNamespace(c_contiguous=True, writeable=True)

    @staticmethod
    def of(thing: Any) -> DeviceArray:
        """Its library makes our stream wait for the work that is under way on it."""
        capsule = thing.__dlpack__(stream=DEFAULT_STREAM)
        tensor, name = _Tensor.from_address(capsule_pointer(capsule)), f"a {type(thing).__name__}"
        if tensor.device_type not in (CUDA, CUDA_MANAGED) or tensor.device_id != 0:
            raise UnsupportedError(f"{name} is not on the first GPU. Choose which that is with CUDA_VISIBLE_DEVICES")
        if tensor.code not in _KINDS or tensor.lanes != 1 or (tensor.code, tensor.bits) in ((2, 16), (5, 32)):
            raise UnsupportedError(f"{name} has a dtype that is not supported. Convert it to float32 or float64")
        shape, step = tuple(tensor.shape[: tensor.ndim]), 1
        for axis in reversed(range(tensor.ndim) if tensor.strides and all(shape) else ()):
            if shape[axis] > 1 and tensor.strides[axis] != step:
                raise UnsupportedError(f"{name} on the GPU is not contiguous in C order. Pass a copy that is")
            step *= shape[axis]
        dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
        # A capsule that nobody has consumed keeps the memory for as long as it lives.
        array = DeviceArray((tensor.data or 0) + tensor.byte_offset, dtype, shape, _library_of(thing), capsule)
        # DLPack's older capsules, which every library gives, do not say that an array is immutable.
        array.flags.writeable = not type(thing).__module__.startswith("jax")
        return array

    def layout(self) -> np.ndarray:
        """A NumPy array at the same address, which keeps this one alive. Its elements must never be touched."""
        data = self.address or 1, not self.flags.writeable
        interface = {"data": data, "typestr": self.dtype.str, "shape": self.shape, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self))

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, 0

    def __dlpack__(self, **options: Any) -> Any:
        """NumPy makes the capsule and sees to its end. The elements are ready, so no stream has to wait."""
        capsule = self.layout().__dlpack__()
        _Tensor.from_address(capsule_pointer(capsule)).device_type = CUDA
        return capsule

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError('an array on the GPU was passed to a function that runs on the CPU. Give it backend="cuda"')


def _library_of(thing: Any) -> Callable[[Any], Any]:
    modules = (sys.modules.get(each.__module__.partition(".")[0]) for each in type(thing).__mro__)
    module = next((each for each in modules if hasattr(each, "from_dlpack")), None)
    if module is None and hasattr(thing, "__array_namespace__"):
        module = thing.__array_namespace__()
    return getattr(module, "from_dlpack", lambda array: array)
