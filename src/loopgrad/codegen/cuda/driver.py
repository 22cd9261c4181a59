"""All that the backend asks of a GPU, and how NVIDIA's driver and cuBLAS do it.

Everything goes in order on the default stream of the first GPU's primary context, which other libraries share.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import llvmlite
import numpy as np

from loopgrad.codegen.llvm import cache, toolchain
from loopgrad.codegen.llvm.writer import Module
from loopgrad.errors import LoopgradError, import_extra
from loopgrad.target import Target, nvidia

# The oldest GPU that CUDA 13 serves. The driver compiles its PTX for any later one, and nothing here needs more.
OLDEST_CAPABILITY, OLDEST_DRIVER = 75, 13_000
TARGET = nvidia(OLDEST_CAPABILITY)
OUT_OF_MEMORY, BLAS_OUT_OF_MEMORY = 2, 3
WAY_OUT = 'Without a GPU, use backend="native".'


class Matrix(NamedTuple):
    """It lies without gaps: by rows, or if it is `turned`, by columns."""

    address: int
    turned: bool


class Driver(Protocol):
    """Addresses are ints. A copy to or from the host has finished with the host's memory when it returns."""

    memory_bytes: int

    def current(self) -> AbstractContextManager[None]:
        """All the other methods are called within this."""

    def allocate(self, count: int) -> int:
        """It may raise `MemoryError`."""

    def free(self, address: int) -> None: ...

    def upload(self, device: int, host: int, count: int) -> None: ...

    def download(self, host: int, device: int, count: int) -> None: ...

    def copy(self, target: int, source: int, count: int) -> None: ...

    def load(self, write: Callable[[Target], Module], names: Sequence[str]) -> tuple[Any, list[Any]]:
        """The module that `write` gives for this device, and its kernels."""

    def unload(self, module: Any) -> None: ...

    def launch(self, kernel: Any, blocks: int, block_size: int, words: int) -> None:
        """The words at this address of the host's are copied at once."""

    def multiply(self, dtype: np.dtype, out: int, left: Matrix, right: Matrix, lengths: Sequence[int]) -> None:
        """The lengths are the rows, the columns and the terms, none of which is zero."""

    def synchronize(self) -> None:
        """Wait for all work on the device, other libraries' too."""


def ptx(module: Module) -> bytes:
    key = cache.key_of(module.text(), repr(module.target), llvmlite.__version__, "ptx")
    text = cache.fetch(key)
    if text is None:
        cache.store(key, text := toolchain.assembly(module, toolchain.Effort(vectorize=False)).encode())
    return text


class Nvidia:
    def __init__(self) -> None:
        self._api = api = import_extra("cuda.bindings.driver", "cuda")
        try:
            version = self._call(api.cuDriverGetVersion)
        except RuntimeError as error:
            raise LoopgradError(f'backend="cuda" found no NVIDIA driver on this machine. {WAY_OUT}') from error
        if version < OLDEST_DRIVER:
            found = f"{version // 1000}.{version % 1000 // 10}"
            raise LoopgradError(f'backend="cuda" needs a driver for CUDA 13, but this one is for {found}. Update it.')
        try:
            self._call(api.cuInit, 0)
            device = self._call(api.cuDeviceGet, 0)
        except LoopgradError as error:
            raise LoopgradError(f'backend="cuda" found no GPU that it can use: {error}. {WAY_OUT}') from None
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (self._call(api.cuDeviceGetAttribute, getattr(api.CUdevice_attribute, n), device) for n in names)
        if 10 * major + minor < OLDEST_CAPABILITY:
            raise LoopgradError(f'backend="cuda" needs compute capability 7.5, but this GPU has {major}.{minor}.')
        self.memory_bytes = self._call(api.cuDeviceTotalMem, device)
        self._context = self._call(api.cuDevicePrimaryCtxRetain, device)
        # A kernel's list of parameters, which has one.
        self._parameters = ctypes.c_void_p()

    def _call(self, function: Any, *args: Any) -> Any:
        status, *results = function(*args)
        if status == OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory")
        if status:
            raise LoopgradError(f"{function.__name__} gave {status.name}")
        return results[0] if results else None

    @contextmanager
    def current(self) -> Iterator[None]:
        self._call(self._api.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def allocate(self, count: int) -> int:
        return int(self._call(self._api.cuMemAlloc, count))

    def free(self, address: int) -> None:
        self._call(self._api.cuMemFree, address)

    def upload(self, device: int, host: int, count: int) -> None:
        self._call(self._api.cuMemcpyHtoD, device, host, count)

    def download(self, host: int, device: int, count: int) -> None:
        self._call(self._api.cuMemcpyDtoH, host, device, count)

    def copy(self, target: int, source: int, count: int) -> None:
        self._call(self._api.cuMemcpyDtoD, target, source, count)

    def load(self, write: Callable[[Target], Module], names: Sequence[str]) -> tuple[Any, list[Any]]:
        module = self._call(self._api.cuModuleLoadData, ptx(write(TARGET)) + b"\0")
        return module, [self._call(self._api.cuModuleGetFunction, module, name.encode()) for name in names]

    def unload(self, module: Any) -> None:
        self._call(self._api.cuModuleUnload, module)

    def launch(self, kernel: Any, blocks: int, block_size: int, words: int) -> None:
        self._parameters.value = words
        listed = ctypes.addressof(self._parameters)
        self._call(self._api.cuLaunchKernel, kernel, blocks, 1, 1, block_size, 1, 1, 0, 0, listed, 0)

    def synchronize(self) -> None:
        self._call(self._api.cuCtxSynchronize)

    @functools.cached_property
    def _blas(self) -> tuple[Any, ctypes.c_void_p]:
        finder = import_extra("cuda.pathfinder", "cuda")
        try:
            library = ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
        except (RuntimeError, OSError) as error:
            raise LoopgradError(f'a matrix product on the GPU needs cuBLAS, from the "cuda" extra: {error}') from None
        handle = ctypes.c_void_p()
        _check_blas(library.cublasCreate_v2(ctypes.byref(handle)))
        return library, handle

    def multiply(self, dtype: np.dtype, out: int, left: Matrix, right: Matrix, lengths: Sequence[int]) -> None:
        """To cuBLAS, which goes by columns, each matrix is its transpose. So it is given the factors in reverse."""
        (library, handle), (rows, columns, terms), factors = self._blas, lengths, np.array([1, 0], dtype)
        pointer, long = ctypes.c_void_p, ctypes.c_int64
        gemm = getattr(library, f"cublas{'SDCZ'['fdFD'.index(dtype.char)]}gemm_v2_64")
        status = gemm(
            *(handle, ctypes.c_int(right.turned), ctypes.c_int(left.turned), long(columns), long(rows), long(terms)),
            pointer(factors.ctypes.data),
            *(pointer(right.address), long(terms if right.turned else columns)),
            *(pointer(left.address), long(rows if left.turned else terms)),
            *(pointer(factors[1:].ctypes.data), pointer(out), long(columns)),
        )
        _check_blas(status)


def _check_blas(status: int) -> None:
    if status == BLAS_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        raise LoopgradError(f"cuBLAS failed with the status {status}")
