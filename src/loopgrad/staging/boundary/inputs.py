"""The numbers and arrays that exist before the call: which are inputs of the graph, and which constants.

Numbers among the arguments are inputs. Those among the globals are constants, and so are small arrays, until a call
shows one to change. An array's lengths are constants until a call shows one to vary.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir.builder import SMALL_CONSTANT
from loopgrad.staging.boundary.changes import ArrayWriter
from loopgrad.staging.boundary.guards import Guards, Place, are_same
from loopgrad.staging.hints import Hints
from loopgrad.staging.policy import Policy
from loopgrad.staging.values.arrays import Array, Buffer, Scalar
from loopgrad.staging.values.heap import OUTSIDE, Heap
from loopgrad.staging.values.requests import ItemsApart, Specialized

PYTHON_NUMBERS = {bool: ir.BOOL, int: ir.INDEX, float: ir.FLOAT, complex: np.dtype(complex)}
# An int argument is taken to stay between zero and this until a call shows otherwise, which spares many checks.
LARGEST_SIZE = 2**31
# An axis of this length is long. An int argument within so many ghost cells of one is probably its size.
LONG, GHOST_CELLS = 8, 2


def is_supported(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or dtype.char in "fdFD"


def number_dtype(kind: type) -> np.dtype | None:
    if issubclass(kind, np.generic):
        return np.dtype(kind) if is_supported(np.dtype(kind)) else None
    return PYTHON_NUMBERS.get(kind)


class Inputs:
    def __init__(self, graph: ir.Graph, heap: Heap, guards: Guards, hints: Hints, policy: Policy, bake: bool) -> None:
        self.graph, self.heap, self.guards = graph, heap, guards
        self.hints, self.policy, self.bake = hints, policy, bake
        self.argument_lengths: set[int] = set()
        self.positions: dict[Buffer, int] = {}
        # For each length that varies and has been met, its value and an expression for it.
        self._lengths: dict[tuple[int, int | None], tuple[ir.Dim | None, str]] = {}

    def parameter(self, code: str, dtype: np.dtype, shape: Any, label: str) -> ir.Value:
        self.guards.inputs.append(code)
        with ir.inside(self.graph.body), ir.placed(ir.Placement()):
            return ir.parameter(dtype, shape, label)

    def opaque(self, code: str, label: str) -> ir.Value:
        """An int that means something only to Python, and so is of no use to an export."""
        return ir.constant(0) if self.bake else self.parameter(code, ir.INDEX, (), label)

    def number(self, number: Any, place: Place) -> Any:
        kind, guards = type(number), self.guards
        code, own = guards.let(place.code), guards.name(number)
        fixed = Specialized(place.key, place.label)
        is_constant = place.is_constant and (self.bake or place.is_static or self.stays(repr(number), place))
        is_constant = is_constant or (kind is int and self._is_a_length(number) and self.stays(repr(number), place))
        if is_constant or fixed in self.policy.granted or (kind is int and abs(number) >= 2**63):
            guards.require(f"({code} is {own} or {guards.name(are_same)}({code}, {own}))")
            return number
        value = self.parameter(code, number_dtype(kind), (), place.label)  # type: ignore[arg-type]
        guards.require(f"type({code}) is {guards.name(kind)}")
        if (value.dtype.kind in "biu" or place.is_constant) and not self.bake:
            self.policy.offer_input(value, fixed)
        if value.dtype == ir.INDEX:
            is_size = self.hints.sizes_are_small and self.stays(0 <= number < LARGEST_SIZE, place.within(code, "size"))
            value.bounds = (0, LARGEST_SIZE) if is_size and 0 <= number < LARGEST_SIZE else None
            guards.require("{} <= {code} <= {}".format(*ir.bounds(value), code=code))
        return Scalar(value, kind in PYTHON_NUMBERS)

    def _is_a_length(self, number: int) -> bool:
        """Such an argument is fixed at first, as the length is, so that `u[1 : n - 1]` has a known shape."""
        near = range(number - GHOST_CELLS, number + GHOST_CELLS + 1)
        return self.hints.sizes_are_small and number >= LONG and not self.argument_lengths.isdisjoint(near)

    def buffer(self, array: np.ndarray, place: Place) -> Buffer:
        guards, code, flags = self.guards, place.code, array.flags
        order: Any = "C" if flags.c_contiguous else "F" if flags.f_contiguous else None
        guards.require(f"{code}.dtype == {guards.name(array.dtype)}", f"{code}.flags.c_contiguous is {order == 'C'}")
        if order != "C":
            guards.require(f"{code}.flags.f_contiguous is {order == 'F'}")
        dtype = array.dtype.newbyteorder("=")
        is_small = array.size <= SMALL_CONSTANT
        if place.is_constant and (self.bake or (is_small and not self.hints.varies(place.key, array.tobytes()))):
            guards.require(f"{code}.shape == {array.shape}", f"{code}.tobytes() == {guards.name(array.tobytes())}")
            buffer = Buffer(ir.constant(array.astype(dtype, order="C")), order, flags.writeable)
        else:
            usable = (
                code if order == "C" and dtype == array.dtype else f"ascontiguousarray({code}, {guards.name(dtype)})"
            )
            shape = self._shape(array.shape, place)
            buffer = Buffer(self.parameter(usable, dtype, shape, place.label), order, flags.writeable)
            self._name_lengths(array.shape, buffer.value, place)
            self.positions[buffer] = len(guards.inputs) - 1
        if not flags.writeable:
            guards.require(f"not {code}.flags.writeable")
        self.heap.register(buffer, OUTSIDE)
        return buffer

    def copies(self, buffer: Buffer, writer: ArrayWriter, place: Place) -> str:
        """Code for the copies that the writing back of an array needs. If there are any, one of them is the input."""
        guards, own = self.guards, self.guards.name(writer)
        code = guards.let(f"None if {own}.is_in_place else {own}.copies({place.code})")
        if (position := self.positions.get(buffer)) is not None:
            guards.inputs[position] = f"({code}[1] if {code} else {guards.inputs[position]})"
        return code

    def _shape(self, shape: tuple[int, ...], place: Place) -> list[ir.Dim | None]:
        """Lengths that vary and are equal now are taken to stay equal, but one of 0 or 1 to stay as it is."""
        varying = [self.hints.varies((place.key, len(shape), axis), n) and n > 1 for axis, n in enumerate(shape)]
        varying = [each and _fixed_length(place, axis) not in self.policy.granted for axis, each in enumerate(varying)]
        if not any(varying):
            self.guards.require(f"{place.code}.shape == {shape}")
            return list(shape)
        self.guards.require(f"{place.code}.ndim == {len(shape)}")
        lengths: list[ir.Dim | None] = []
        for axis, (length, varies) in enumerate(zip(shape, varying, strict=True)):
            equal = self._lengths.get((length, axis)) or self._lengths.get((length, None), (None, ""))
            known, code = equal if varies else (length, str(length))
            test = f">= {self._least(length)}" if known is None else f"== {code}"
            self.guards.require(f"{place.code}.shape[{axis}] {test}")
            lengths.append(known)
        return lengths

    def _least(self, length: int) -> int:
        """What a varying length is taken not to go below. A stencil's slices of a long axis then cannot broadcast."""
        return LONG if length >= LONG and self.hints.sizes_are_small else 2

    def _name_lengths(self, shape: tuple[int, ...], value: ir.Value, place: Place) -> None:
        for axis in value.free_axes:
            length = ir.dim(value, axis)
            length.bounds = (self._least(shape[axis]), ir.dim_op.LONGEST)
            if not self.bake:
                self.policy.offer_input(length, _fixed_length(place, axis))
            for key in ((shape[axis], axis), (shape[axis], None)):
                self._lengths.setdefault(key, (length, f"{place.code}.shape[{axis}]"))

    def stays(self, now: Any, place: Place) -> bool:
        return not self.hints.varies(place.key, now)

    def column(self, column: np.ndarray, place: Place, apart: ItemsApart) -> Array:
        """A column of a list. Its lengths would be known if the items were `apart`."""
        rows = [None if self.hints.varies((place.key, axis), n) else n for axis, n in enumerate(column.shape[1:])]
        for axis, length in enumerate(rows, 1):
            if length is not None:
                self.guards.require(f"{place.code}.shape[{axis}] == {length}")
        buffer = Buffer(self.parameter(place.code, column.dtype, (None, *rows), place.label))
        self.heap.register(buffer, OUTSIDE)
        for axis in buffer.value.free_axes:
            self.policy.offer_input(ir.dim(buffer.value, axis), apart)
        return Array(buffer)


def _fixed_length(place: Place, axis: int) -> Specialized:
    return Specialized((place.key, axis), f"{place.label}.shape[{axis}]")
