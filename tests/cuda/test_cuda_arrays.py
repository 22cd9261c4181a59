"""Arrays of other libraries that are on the GPU already."""

import gc
import sys

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.codegen import dlpack
from loopgrad.codegen.cuda import memory
from loopgrad.codegen.llvm.capsules import capsule_pointer

X = np.random.default_rng(0).uniform(1, 2, (20, 30))


class Foreign:
    """An array of a library whose GPU is the simulated one. This module is the library."""

    def __init__(self, array, device=0):
        self.layout, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return dlpack.CUDA, self.device

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        capsule = self.layout.__dlpack__()
        tensor = dlpack._Tensor.from_address(capsule_pointer(capsule))
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def get(self):
        return memory.device().driver.view(self.layout.ctypes.data, self.layout.dtype, self.layout.shape)

    def __repr__(self):
        return "Foreign"


def from_dlpack(array):
    """NumPy reads the capsule, once that says that it is the CPU's."""

    class OnHost:
        def __dlpack__(self, **options):
            capsule = array.__dlpack__(stream=None)
            tensor = dlpack._Tensor.from_address(capsule_pointer(capsule))
            assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__() == (dlpack.CUDA, 0)
            tensor.device_type = 1
            return capsule

    result = Foreign(np.from_dlpack(OnHost()))
    result.layout = dlpack.DeviceArray(
        result.layout.ctypes.data, array.dtype, array.shape, None, result.layout
    ).layout()
    return result


def put(driver, array):
    address = driver.allocate(array.nbytes)
    driver.upload(address, array.ctypes.data, array.nbytes)
    return Foreign(dlpack.DeviceArray(address, array.dtype, array.shape, None).layout())


def test_arrays_come_and_go_with_no_copy(simulated):
    assert sys.modules[Foreign.__module__].from_dlpack is from_dlpack
    gradient, x = lg.grad(lambda p, scale: (np.sin(p["x"]) * scale).sum(), backend="cuda"), put(simulated, X)
    before = simulated.uploaded + simulated.downloaded
    slopes = [gradient({"x": x}, scale)["x"] for scale in (2.0, 3.0)]
    assert simulated.uploaded + simulated.downloaded - before < X.nbytes and set(x.streams) == {1}
    for slope, scale in zip(slopes, (2, 3), strict=True):
        np.testing.assert_allclose(slope.get(), scale * np.cos(X))
    addresses = {slope.layout.ctypes.data for slope in slopes}
    del slopes, slope
    gc.collect()
    assert gradient({"x": x}, 1.0)["x"].layout.ctypes.data in addresses


def test_changes_reach_either_side(simulated):
    def f(x, on_host, scale):
        x[1:] = x[:-1] * scale
        on_host += x[0, 0] * x
        if scale < 0:
            raise ValueError("negative")
        return x, list(x[:, 0] * on_host[:, 1])

    compiled, ours, theirs = lg.jit(f, backend="cuda"), (put(simulated, X), X.copy()), (X.copy(), X.copy())
    same, items = compiled(*ours, put(simulated, np.array(2.0)))
    assert same is ours[0] and items == pytest.approx(f(*theirs, 2.0)[1])
    for function, args in ((compiled, ours), (f, theirs)):
        with pytest.raises(ValueError, match="negative"):
            function(*args, -1.0)
    np.testing.assert_allclose([ours[0].get(), ours[1]], theirs)


def test_what_cannot_be_taken_is_refused(simulated):
    def shift(a, b):
        a += b

    x, compiled = put(simulated, X), lg.jit(lambda x: x * 2, backend="cuda")
    with pytest.raises(lg.UnsupportedError, match="not contiguous"):
        compiled(Foreign(x.layout.T))
    with pytest.raises(lg.UnsupportedError, match="first GPU"):
        compiled(Foreign(x.layout, device=1))
    with pytest.raises(lg.UnsupportedError, match="overlaps"):
        lg.jit(shift, backend="cuda")(Foreign(x.layout[1:]), Foreign(x.layout[:-1]))
    with pytest.raises(TypeError, match='Give it backend="cuda"'):
        lg.jit(lambda x: x * 2)(x)


def test_to_torch(gpu):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True, device="cuda" if torch.cuda.is_available() else "cpu")
    y = lg.to_torch(lg.jit(lambda x: np.sin(x) * x, backend="cuda"))(x)
    y.sum().backward()
    assert y.device == x.device
    np.testing.assert_allclose(x.grad.cpu(), np.sin(X) + X * np.cos(X))
