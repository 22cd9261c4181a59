"""Replays a graph's ops on JAX's tracers. An array is padded, with anything, to the rooms of its lengths."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from loopgrad import ir
from loopgrad.codegen.xla.sizes import Sizes
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Dim, Op, Value

# A length gets all that it could need if that is no more than the first, and otherwise starts with the second.
MODEST_ROOM, FIRST_ROOM = 1024, 32
# XLA ends the process, rather than raising, on a size that overflows. No device holds this many elements.
LARGEST_SIZE = 2**38

Rule = Callable[..., Any]
RULES: dict[ir.Primitive, Rule] = {}


def rule(*primitives: ir.Primitive) -> Callable[[Rule], Rule]:
    """Register `rule(tracer, op, *op.args)`, which gives the results. They are then cut or padded to their rooms."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


class Progress(NamedTuple):
    """What a run carries through every loop and branch."""

    # The number of the first check that failed, from 1, or else 0.
    failure: Any
    # The greatest length so far in each family.
    needs: Any
    # The trips that loops have made since a room was first too small.
    trips_in_vain: Any


class UnreachableError(Exception):
    """A check is sure to fail, so the rest of its region, whose shapes may be nonsense, is not traced."""


def fit(array: Any, shape: Sequence[int]) -> Any:
    """The array, cut or padded at the end of each axis. A scalar stays as it is."""
    if not array.ndim or array.shape == tuple(shape):
        return array
    padding = [(0, wanted - length, 0) for wanted, length in zip(shape, array.shape, strict=True)]
    return lax.pad(jnp.asarray(array), array.dtype.type(0), padding)


def is_static(length: Any) -> bool:
    return isinstance(length, int)


class Tracer:
    """`rooms` gains each family that it lacks. `reported` is the check whose details are wanted, if any."""

    def __init__(self, sizes: Sizes, rooms: dict[int, int], call: Any, reported: Op | None) -> None:
        self.sizes, self.rooms, self.call, self.reported = sizes, rooms, call, reported
        self.values: dict[Value, Any] = {}
        # The true lengths of the axes that only the array itself knows.
        self.free_lengths: dict[tuple[Value, int], Any] = {}
        self.sites: list[Op] = []
        self.progress = Progress(np.int32(0), np.zeros(sizes.family_count, np.int64), np.int64(0))
        # What a run compares its needs with. It is an argument, because the rooms are known only after the trace.
        self.limits: Any = None
        self._noted: set[Value] = set()

    def get(self, value: Value) -> Any:
        return self.values.get(value, value.const)

    def length(self, dim: Dim) -> Any:
        """A length or a position: an int if it is static."""
        if not isinstance(dim, Value):
            return dim
        if dim.is_const or dim in self.sizes.static:
            return int(self.get(dim))
        measured = dim.made_by(ir.dim_op)
        return self.free_lengths[measured] if measured else self.get(dim)

    def lengths(self, value: Value) -> list[Any]:
        return [self.length(dim) for dim in value.shape]

    def room(self, dim: Dim, suggestion: int | None = None) -> int:
        if dim not in self.sizes.family:
            return max(self.length(dim), 0)
        most = ir.bounds(dim)[1]
        first = suggestion if suggestion is not None else most if most <= MODEST_ROOM else FIRST_ROOM
        return self.rooms.setdefault(self.sizes.family[dim], max(first, 1))

    def shape(self, value: Value) -> tuple[int, ...]:
        rooms = tuple(map(self.room, value.shape))
        if math.prod(rooms) > LARGEST_SIZE:
            raise MemoryError(f"there is no memory for an array of the shape {rooms}")
        return rooms

    def like(self, value: Value, model: Value) -> Any:
        """A value in the rooms of another that has the same lengths."""
        return fit(self.get(value), self.shape(model))

    def within(self, value: Value, axes: Sequence[int] | None = None) -> Any:
        """A mask of the elements that are not padding along these axes, or `None` if all are."""
        mask, shape = None, self.shape(value)
        for axis, length in enumerate(self.lengths(value)):
            if not is_static(length) and (axes is None or axis in axes):
                inside = lax.broadcasted_iota(np.int64, shape, axis) < length
                mask = inside if mask is None else mask & inside
        return mask

    def filled(self, value: Value, filler: Any, axes: Sequence[int] | None = None) -> Any:
        mask = self.within(value, axes)
        return self.get(value) if mask is None else jnp.where(mask, self.get(value), jnp.asarray(filler, value.dtype))

    def require_static(self, op: Op, dims: Sequence[Dim]) -> None:
        if not all(is_static(self.length(dim)) for dim in dims):
            raise UnsupportedError(
                f"{op.source or 'the graph'}: XLA needs shapes in advance. The size of this {op.primitive.name} "
                'depends on the data, and padding would change its answer. Use backend="native", or a fixed size.'
            )

    def is_measuring(self) -> Any:
        """Whether a room has been too small, after which only the needs mean anything."""
        return jnp.any(self.progress.needs > self.limits) if self.sizes.family_count else np.False_

    def need(self, dim: Dim, length: Any) -> None:
        if dim in self.sizes.family:
            self.room(dim)
            honest = jnp.where(self.progress.failure == 0, length, 0)
            chosen = np.arange(self.sizes.family_count) == self.sizes.family[dim]
            self.progress = self.progress._replace(needs=jnp.maximum(self.progress.needs, jnp.where(chosen, honest, 0)))

    def run(self, region: ir.Region) -> None:
        outer, self._noted = self._noted, set(self._noted)
        try:
            for op in region.ops:
                self._apply(op)
        finally:
            self._noted = outer

    def _apply(self, op: Op) -> None:
        if op.primitive is ir.dim_op:
            length = self.free_lengths[op.args]
            self.values[op.result] = np.int64(length) if is_static(length) else length
            return
        if op.results and op.results[0] in self.sizes.static:
            with np.errstate(all="ignore"):
                self.values[op.result] = op.primitive.evaluate(*ir.substitute(op.args, self.get))
            return
        if op.primitive not in RULES:
            raise UnsupportedError(f"{op.source}: XLA cannot compute {op.primitive.name}. Use the native backend.")
        outcome = RULES[op.primitive](self, op, *op.args)
        for result, array in zip(op.results, outcome if op.primitive.multiple else (outcome,), strict=True):
            self.values[result] = fit(jnp.asarray(array, result.dtype), self.shape(result))
            self.note(result.shape)

    def note(self, shape: ir.Shape) -> None:
        """Record that the run needs room for this shape."""
        for dim in ir.values_in(shape):
            if dim not in self._noted:
                self._noted.add(dim)
                self.need(dim, self.length(dim))
