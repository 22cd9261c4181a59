"""The calls of NVIDIA's driver and of cuBLAS, against fakes that take what `cuda.h` and `cublas_api.h` declare."""

import ctypes
import enum
import functools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from simulated import Simulated

import loopgrad as lg
from loopgrad.codegen.cuda import driver, memory

Status = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_NO_DEVICE": 100})
OK = Status.CUDA_SUCCESS
A = np.random.default_rng(0).uniform(1, 2, (40, 50))


def in_context(method):
    @functools.wraps(method)
    def call(self, *args):
        assert self.contexts == ["primary"]
        return method(self, *args)

    return call


class Bindings:
    """As `cuda.bindings.driver`: each function gives its status, and then what C gives through pointers."""

    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=76
    )

    def __init__(self):
        self.version, self.capability, self.status, self.contexts = 13_000, (9, 0), OK, []
        self.gpu, self.writers = Simulated(), []
        self.gpu.depth = 1

    def cuDriverGetVersion(self):
        if self.version is None:
            raise RuntimeError("libcuda.so.1 was not found")
        return OK, self.version

    def cuInit(self, flags):
        assert flags == 0
        return (self.status,)

    def cuDeviceGet(self, ordinal):
        return OK, f"device {ordinal}"

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {"device 0": self.capability}[device][attribute - 75]

    def cuDeviceTotalMem(self, device):
        return OK, self.gpu.memory_bytes

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, "primary"

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    @in_context
    def cuMemAlloc(self, count):
        assert count > 0
        try:
            return OK, self.gpu.allocate(count)
        except MemoryError:
            return Status.CUDA_ERROR_OUT_OF_MEMORY, None

    @in_context
    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0") and b".target sm_75" in image
        return OK, (image, self.writers[-1])

    @in_context
    def cuModuleGetFunction(self, module, name):
        assert b".entry " + name + b"(" in module[0]
        loaded, (kernel,) = self.gpu.load(module[1], [name.decode()])
        return OK, (kernel, loaded)

    @in_context
    def cuLaunchKernel(self, kernel, *sizes_and_more):
        x, y, z, block_x, block_y, block_z, shared, stream, parameters, extra = sizes_and_more
        assert (y, z, block_y, block_z, shared, stream, extra) == (1, 1, 1, 1, 0, 0, 0)
        self.gpu.launch(kernel[0], x, block_x, ctypes.c_void_p.from_address(parameters).value)
        return (OK,)

    def __getattr__(self, name):
        """These take their arguments in the order of the simulated device's methods."""
        methods = {"cuMemFree": "free", "cuMemcpyHtoD": "upload", "cuMemcpyDtoH": "download", "cuMemcpyDtoD": "copy"}
        methods |= {"cuCtxSynchronize": "synchronize", "cuModuleUnload": "unload"}
        if name not in methods:
            raise AttributeError(name)
        return functools.partial(in_context(lambda _, *args: (getattr(self.gpu, methods[name])(*args) or OK,)), self)


class Blas:
    def __init__(self, gpu):
        pointer, long = ctypes.c_void_p, ctypes.c_int64
        types = pointer, ctypes.c_int, ctypes.c_int, long, long, long, *(pointer, pointer, long, pointer, long), pointer
        for letter, dtype in zip("SDCZ", "fdFD", strict=True):
            gemm = ctypes.CFUNCTYPE(ctypes.c_int, *types, pointer, long)(functools.partial(self.gemm, gpu, dtype))
            setattr(self, f"cublas{letter}gemm_v2_64", gemm)

    def cublasCreate_v2(self, handle):
        handle._obj.value = 77
        return 0

    def gemm(self, gpu, dtype, handle, turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        def matrix(address, rows, columns, step, turned):
            rows, columns = (columns, rows) if turned else (rows, columns)
            by_columns = gpu.view(address, dtype, (columns, step)).T[:rows]
            return by_columns.T if turned else by_columns

        factors = [np.frombuffer(ctypes.string_at(each, np.dtype(dtype).itemsize), dtype)[0] for each in (alpha, beta)]
        if handle != 77 or factors != [1, 0]:
            return 7
        matrix(c, m, n, ldc, False)[:] = matrix(a, m, k, lda, turn_a) @ matrix(b, k, n, ldb, turn_b)
        return 0


@pytest.fixture
def bindings(monkeypatch):
    fake, load = Bindings(), driver.Nvidia.load
    finder = SimpleNamespace(load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=f"/{name}"))
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", fake)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
    monkeypatch.setattr(ctypes, "CDLL", {"/cublas": Blas(fake.gpu)}.__getitem__)
    # The fake cannot run PTX, so it compiles the same kernels for the CPU.
    monkeypatch.setattr(driver.Nvidia, "load", lambda *args: fake.writers.append(args[1]) or load(*args))
    monkeypatch.setattr(memory, "_opened", [])
    return fake


def test_a_program_runs_through_the_bindings(bindings):
    def f(a, b):
        return a @ b.T + 1, a.T @ b[:, :30], a[:, :40].T @ b[:30, :40].T.copy()

    compiled = lg.jit(f, backend="cuda")
    for dtype in (np.float32, np.float64, np.complex128):
        a, b = A.astype(dtype), A[::-1].astype(dtype)
        for ours, theirs in zip(compiled(a, b), f(a, b), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert bindings.gpu.launches and not bindings.contexts
    bindings.gpu.limit = 0
    memory.device().memory.trim = lambda most: None
    memory.device().memory._idle.clear()
    with pytest.raises(MemoryError, match="the GPU has no room"):
        compiled(A, A.copy())
    assert not bindings.contexts


def test_a_machine_that_cannot_run_it_says_why_and_the_next_call_works(bindings, monkeypatch):
    compiled = lg.jit(lambda a: a * 2, backend="cuda")
    for name, value, message in (
        ("version", None, "no NVIDIA driver"),
        ("version", 12_040, "this one is for 12.4"),
        ("status", Status.CUDA_ERROR_NO_DEVICE, "no GPU.*cuInit gave CUDA_ERROR_NO_DEVICE"),
        ("capability", (6, 1), "this GPU has 6.1"),
    ):
        with monkeypatch.context() as patch, pytest.raises(lg.LoopgradError, match=message):
            patch.setattr(bindings, name, value)
            compiled(A)
    with monkeypatch.context() as patch, pytest.raises(ImportError, match='the "cuda" extra'):
        patch.setitem(sys.modules, "cuda.bindings.driver", None)
        compiled(A)
    np.testing.assert_array_equal(compiled(A), A * 2)
