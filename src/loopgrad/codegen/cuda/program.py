"""A compiled program as a function: it takes arrays from either side, and gives its results on the same side."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.codegen import runtime
from loopgrad.codegen.cuda.conductor import Conductor, Kernel
from loopgrad.codegen.cuda.host import Main
from loopgrad.codegen.cuda.memory import Device, Mirror, Mirrors, device
from loopgrad.codegen.cuda.threads import kernel_name, write_kernels
from loopgrad.codegen.dlpack import DeviceArray, is_on_device


class Program:
    def __init__(self, device: Device, main: Main, graph: ir.Graph, donated: Collection[int]) -> None:
        self.device, self.donated, self.bound = device, set(donated), main.bound
        self.inputs, self.outputs = ([(x.dtype, x.ndim) for x in values] for values in (graph.inputs, graph.outputs))
        names = list(map(kernel_name, range(len(main.signatures))))
        with device.in_use() as driver:
            module, functions = driver.load(functools.partial(write_kernels, main.signatures), names)
        weakref.finalize(self, device.released.append, functools.partial(driver.unload, module)).atexit = False
        kernels = list(map(Kernel, main.signatures, functions))

        def conductor(*args: Any) -> Conductor:
            self.conductor = Conductor(device, kernels, *args)
            return self.conductor

        words = [each for dtype, rank in self.outputs for each in [(ir.INDEX if rank else dtype, 0)] * (1 + rank)]
        code = runtime.object_code(main.module)
        self.main = runtime.link(code, self.inputs, words, main.sites, self.bound, host=conductor)

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        like = next((arg for arg in args if isinstance(arg, DeviceArray)), None)
        with self.device.in_use() as driver:
            # A call out to Python may call this same program.
            outer, mirrors = self.conductor.mirrors, Mirrors(self.device)
            self.conductor.mirrors = mirrors
            given: dict[Mirror, np.ndarray] = {}
            try:
                for constant in self.bound:
                    mirrors.add(Mirror(constant.ctypes.data, constant.nbytes, True, True))
                taken = [self._taken(mirrors, given, *each) for each in enumerate(args)]
                words = iter(self.main(*taken))
                return tuple(self._given(mirrors, given, words, *kind, like) for kind in self.outputs)
            finally:
                self.conductor.mirrors = outer
                for mirror in list(mirrors.by_address.values()):
                    mirrors.drop(mirror)
                if like is not None:
                    # The results are then ready on any stream, and the arguments free to be changed.
                    driver.synchronize()

    def _taken(self, mirrors: Mirrors, given: dict[Mirror, np.ndarray], position: int, arg: Any) -> Any:
        """What native code is passed: for an array on the device, memory into which it can be fetched."""
        dtype, rank = self.inputs[position]
        if isinstance(arg, DeviceArray):
            mirror = mirrors.new(arg.nbytes, False)
            mirror.device, mirror.host_is_stale, mirror.is_fixed = arg.address, True, True
            array = self._on_host(mirror, dtype, arg.shape)
            if rank:
                return array
            mirrors.to_host(mirror, False)
            return array[()]
        if not rank:
            return arg
        array = np.require(arg, dtype, ["C", "ALIGNED", "ENSUREARRAY"])
        # Each address has to belong to one buffer.
        if not array.size or any(np.may_share_memory(array, other) for other in given.values()):
            array = array.copy()
        given[mirrors.add(Mirror(array.ctypes.data, array.nbytes, True, position not in self.donated))] = array
        return array

    def _on_host(self, mirror: Mirror, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
        return np.ndarray(shape, dtype, self.device.blocks[mirror.host])

    def _given(
        self,
        mirrors: Mirrors,
        given: dict[Mirror, np.ndarray],
        words: Iterator[Any],
        dtype: np.dtype,
        rank: int,
        like: DeviceArray | None,
    ) -> Any:
        if not rank:
            return next(words)
        mirror, shape = mirrors.by_address[int(next(words))], tuple(int(next(words)) for _ in range(rank))
        mirror.bytes = math.prod(shape) * dtype.itemsize
        if like is not None and mirror not in given:
            array = DeviceArray(mirrors.on_device(mirror.host, False), dtype, shape, like.library)
            mirror.owns_device = False
            release = functools.partial(self.device.memory.give, mirror.device, mirror.capacity)
            weakref.finalize(array, self.device.released.append, release).atexit = False
            return array
        mirrors.to_host(mirror, False)
        if (argument := given.get(mirror)) is not None:
            is_same = (argument.dtype, argument.shape) == (dtype, shape)
            return argument if is_same else np.ndarray(shape, dtype, argument).copy()
        result, mirror.owns_host = self._on_host(mirror, dtype, shape), False
        del self.device.blocks[mirror.host]
        return result


def fetched(array: DeviceArray) -> np.ndarray:
    result = np.empty(array.shape, array.dtype)
    with device().in_use() as driver:
        if array.nbytes:
            driver.download(result.ctypes.data, array.address, array.nbytes)
    return result


def assign(target: DeviceArray, source: Any) -> None:
    """Give an array the elements of one like it, on either side."""
    with device().in_use() as driver:
        if target.nbytes and is_on_device(source):
            driver.copy(target.address, DeviceArray.of(source).address, target.nbytes)
        elif target.nbytes:
            source = np.ascontiguousarray(source)
            driver.upload(target.address, source.ctypes.data, target.nbytes)
        driver.synchronize()
