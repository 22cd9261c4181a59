"""NumPy's compiled helper classes, as plain Python that is staged."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from loopgrad.library.numpy.recipes import only_if
from loopgrad.library.numpy.registry import recipe


class Broadcast:
    def __init__(self, operands: tuple[Any, ...]) -> None:
        self.operands, self.shape = operands, np.broadcast_shapes(*[np.shape(each) for each in operands])
        self.ndim = self.nd = len(self.shape)
        self.size, self.numiter = math.prod(self.shape), len(operands)

    def __iter__(self) -> Any:
        return zip(*[each.flat for each in np.broadcast_arrays(*self.operands)], strict=True)


@recipe("broadcast")
def broadcast(*arrays: Any) -> Broadcast:
    return Broadcast(arrays)


class Elements:
    """Goes through one array in C order. Each item is a view of rank 0."""

    def __init__(self, array: Any) -> None:
        self.array, self.index = array, 0

    @property
    def finished(self) -> bool:
        return self.index >= self.array.size

    @property
    def multi_index(self) -> tuple[int, ...]:
        return tuple([int(k) for k in np.unravel_index(self.index, self.array.shape)])

    def iternext(self) -> bool:
        self.index += 1
        return not self.finished

    def __getitem__(self, operand: int) -> Any:
        return (self.array,)[operand][(*self.multi_index, ...)]

    def __iter__(self) -> Iterator[Any]:
        while not self.finished:
            yield self[0]
            self.index += 1


@recipe("nditer")
def nditer(op: Any, flags: Any = (), op_flags: Any = ()) -> Elements:
    is_plain = isinstance(op, np.ndarray) and all(flag in ("multi_index", "c_index") for flag in tuple(flags))
    why = "`np.nditer` takes one array in C order that is not empty, and the flags `multi_index` and `c_index`."
    only_if(is_plain and op.flags.c_contiguous and op.size > 0, why)
    return Elements(op)


class Converter:
    """What NumPy's own Python takes its arguments through, to give back a subclass if it was given one."""

    def __init__(self, arrays: tuple[Any, ...]) -> None:
        self.arrays = arrays

    def __getitem__(self, position: int) -> Any:
        return self.arrays[position]

    def __iter__(self) -> Any:
        return iter(self.arrays)

    def as_arrays(self, subok: bool = True) -> tuple[Any, ...]:
        return self.arrays

    def wrap(self, array: Any, to_scalar: bool = False) -> Any:
        return array[()] if to_scalar and array.ndim == 0 else array


@recipe("numpy._core._multiarray_umath._array_converter")
def converter(*arrays: Any) -> Converter:
    return Converter(tuple([np.asarray(each) for each in arrays]))
