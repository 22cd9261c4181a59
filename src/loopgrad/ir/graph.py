"""The data of the IR: values, ops, regions and graphs.

Two dimensions, or two shapes, are sure to be equal if they compare equal.
An op's arguments are a tuple that may nest tuples, with values, regions and static data at the leaves. A region uses
the values of the regions around it without declaring them. The dimensions in a value's shape are in scope wherever the
value is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from loopgrad.ir.primitive import Primitive

BOOL, INDEX, FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float64)

Dim: TypeAlias = "int | Value"
Shape: TypeAlias = "tuple[Dim, ...]"

PRIMITIVES: dict[str, Primitive] = {}
next_serial = itertools.count().__next__


class Type(NamedTuple):
    """What a type rule gives. A dimension of `None` is known only once the array exists."""

    dtype: np.dtype
    shape: tuple[Dim | None, ...] = ()


class Source(NamedTuple):
    """The user's line that an op came from, and the call that led there."""

    file: str
    line: int
    function: str
    caller: Source | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Placement(NamedTuple):
    """Where the dataflow backend runs an op. Other backends ignore it."""

    device: str | None = None
    xla_scope: str | None = None


def _operator(name: str) -> Callable[..., Value]:
    return lambda *operands: PRIMITIVES[name](*operands)


def _reflected(name: str) -> Callable[[Value, Any], Value]:
    return lambda right, left: PRIMITIVES[name](left, right)


class Value:
    """An immutable array: a constant, a region's parameter or an op's result. `==` is identity."""

    __slots__ = ("__weakref__", "bounds", "const", "dtype", "name", "op", "region", "serial", "shape")
    __array_ufunc__ = None

    def __init__(self, dtype: np.dtype, shape: Shape, region: Region | None = None, op: Op | None = None) -> None:
        self.dtype, self.shape, self.region, self.op = dtype, shape, region, op
        self.const: Any = None
        self.name: str | None = None
        # An integer scalar's least and greatest value, true on every path.
        self.bounds: tuple[int, int] | None = None
        self.serial = next_serial()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def is_const(self) -> bool:
        return self.const is not None

    @property
    def free_axes(self) -> tuple[int, ...]:
        """The axes whose length is known only from this array: for a loop's carry, the varying ones."""
        axes: tuple[int, ...] = ()
        for axis, length in enumerate(self.shape):
            if type(length) is Value and length.made_by(PRIMITIVES["dim"]) == (self, axis):
                axes += (axis,)
        return axes

    def made_by(self, primitive: Primitive) -> tuple[Any, ...] | None:
        """The arguments of the op that gave this value, if it is one of that primitive."""
        return self.op.args if self.op is not None and self.op.primitive is primitive else None

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value while the graph is built")

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __and__, __rand__ = _operator("and"), _reflected("and")
    __or__, __ror__ = _operator("or"), _reflected("or")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("not"), _operator("abs")
    __matmul__ = _operator("matmul")


class Op:
    """One use of a primitive. `operands` and `regions` list what is found in `args`."""

    __slots__ = ("args", "operands", "placement", "primitive", "regions", "results", "source")

    def __init__(
        self,
        primitive: Primitive,
        args: tuple[Any, ...],
        operands: Sequence[Value],
        source: Source | None,
        placement: Placement,
    ) -> None:
        self.primitive, self.args, self.operands = primitive, args, tuple(operands)
        self.source, self.placement = source, placement
        self.regions = tuple(arg for arg in args if type(arg) is Region) if primitive.has_regions else ()
        self.results: tuple[Value, ...] = ()

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def uses(self) -> tuple[Value, ...]:
        """The operands, and what the op's regions capture."""
        if not self.regions:
            return self.operands
        return (*self.operands, *(value for region in self.regions for value in region.captures))

    @property
    def has_effect(self) -> bool:
        return self.primitive.effect or any(region.has_effect for region in self.regions)

    def walk(self) -> Iterator[Op]:
        """This op, and then those of its regions at any depth."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<{self.primitive.name} at {self.source}>"


class Region:
    """Parameters, ops in program order, and results. It does not change once an op holds it."""

    def __init__(self, parent: Region | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.results: tuple[Value, ...] = ()
        # What the builder has recorded here, by structure, so that nothing pure is recorded twice.
        self.known: dict[Any, Any] = {}
        self._summary: tuple[int, tuple[Value, ...], tuple[Value, ...], bool] | None = None

    @property
    def captures(self) -> tuple[Value, ...]:
        """The values from outside that are used at any depth, in order of first use. Constants are not among them."""
        return self._summarise()[2]

    @property
    def has_effect(self) -> bool:
        return self._summarise()[3]

    def _summarise(self) -> tuple[int, tuple[Value, ...], tuple[Value, ...], bool]:
        summary = self._summary
        if summary is None or summary[0] != len(self.ops) or summary[1] is not self.results:
            used = itertools.chain((value for op in self.ops for value in op.uses), self.results)
            captures = dict.fromkeys(value for value in used if value.region is not self and value.region is not None)
            effect = any(op.has_effect for op in self.ops)
            summary = self._summary = (len(self.ops), self.results, tuple(captures), effect)
        return summary

    def walk(self) -> Iterator[Op]:
        """Every op at any depth, each before the ops of its regions."""
        pending = [iter(self.ops)]
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions:
                    pending += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                pending.pop()

    def encloses(self, value: Value) -> bool:
        """Whether the value is defined in this region or in one within it."""
        region = value.region
        while region is not None and region.depth > self.depth:
            region = region.parent
        return region is self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"known": {}, "_summary": None}


@dataclass(eq=False)
class Graph:
    """A whole function: a region that captures nothing. `str()` prints it."""

    name: str
    body: Region

    @property
    def inputs(self) -> list[Value]:
        return self.body.params

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.body.results


def values_in(tree: Any) -> list[Value]:
    """The values in nested tuples, from left to right."""
    if type(tree) is Value:
        return [tree]
    found = []
    if isinstance(tree, tuple):
        for item in tree:
            if type(item) is Value:
                found.append(item)
            elif isinstance(item, tuple):
                found += values_in(item)
    return found


def substitute(tree: Any, replace: Callable[[Value], Any]) -> Any:
    """The same nested tuples, named ones too, with each value replaced."""
    if type(tree) is Value:
        return replace(tree)
    if isinstance(tree, tuple):
        items = [replace(item) if type(item) is Value else substitute(item, replace) for item in tree]
        return tuple(items) if type(tree) is tuple else tuple.__new__(type(tree), items)
    return tree


def static_size(shape: Sequence[Dim | None]) -> int | None:
    """The number of elements, if every dimension is a constant."""
    lengths = [length for length in shape if isinstance(length, int)]
    return math.prod(lengths) if len(lengths) == len(shape) else None
