"""Arrays as a plan holds them: expressions that give an element for a position, and cost nothing yet.

Slicing, transposing and broadcasting rewrite the strides at the leaves, so they are free. A node does not know its
shape, but is only ever shared between expressions of one shape.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis.costs import GATHERED, REPEATED, STREAMED
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Int, Scalar, is_product
from loopgrad.codegen.plan.overlap import Part

# A larger expression would run out of registers, and keep too many arrays alive.
MOST_NODES, MOST_STREAMS = 96, 16
# Offsets that cost no more than this, as when negative positions are wrapped, are computed lane by lane.
PLAIN_OFFSETS = 12


@dataclass(frozen=True, eq=False)
class Node:
    dtype: np.dtype

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @property
    def own_cost(self) -> float:
        return 0

    def with_children(self, children: tuple[Node, ...]) -> Node:
        return self

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each node of the expression once, children first."""
        return (*distinct_nodes(self.children), self)

    @cached_property
    def leaves(self) -> tuple[Stored, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Stored))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for leaf in self.leaves for buffer in leaf.buffer.pins))

    @cached_property
    def cost(self) -> float:
        return sum(node.own_cost for node in self.nodes)

    def varies_along(self, axis: int) -> bool:
        return any(isinstance(node, Stored | Ramp) and node.strides[axis] != 0 for node in self.nodes)


@dataclass(frozen=True, eq=False)
class Splat(Node):
    """One scalar at every position."""

    scalar: Scalar


@dataclass(frozen=True, eq=False)
class Ramp(Node):
    """The int64 `start + sum(position * strides)`."""

    start: Int
    strides: tuple[Int, ...]

    @property
    def own_cost(self) -> float:
        return REPEATED


@dataclass(frozen=True, eq=False)
class Stored(Node):
    """A strided view of a buffer, counted in elements. If it is `whole` it starts where its buffer does, in C order."""

    buffer: Buffer
    offset: Int
    strides: tuple[Int, ...]
    whole: bool = False
    part: Part | None = None

    @property
    def own_cost(self) -> float:
        return REPEATED if 0 in self.strides else STREAMED


@dataclass(frozen=True, eq=False)
class Gathered(Node):
    """The elements that lie `offsets` further on than those of `base`."""

    base: Stored
    offsets: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return self.base, self.offsets

    @property
    def own_cost(self) -> float:
        return GATHERED

    def with_children(self, children: tuple[Node, ...]) -> Node:
        base, offsets = children
        assert isinstance(base, Stored)
        return Gathered(self.dtype, base, offsets)


@dataclass(frozen=True, eq=False)
class Applied(Node):
    """An elementwise primitive. If it may `contract`, a product and a sum can share one rounding."""

    primitive: ir.Primitive
    operands: tuple[Node, ...]
    contract: bool = False

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    @property
    def own_cost(self) -> float:
        return self.primitive.cycles

    def with_children(self, children: tuple[Node, ...]) -> Node:
        return replace(self, operands=children)


def distinct_nodes(roots: Iterable[Node]) -> dict[Node, None]:
    return dict.fromkeys(node for root in roots for node in root.nodes)


def scalars_in(roots: Iterable[Node]) -> list[Scalar]:
    found: list[Scalar] = []
    for node in distinct_nodes(roots):
        if isinstance(node, Stored | Ramp):
            found += [node.offset if isinstance(node, Stored) else node.start, *node.strides]
        elif isinstance(node, Splat):
            found.append(node.scalar)
    return found


def frontier(root: Node, stops: Collection[Node]) -> list[Node]:
    """The nodes that are among `stops` or are leaves, and lie below no other of `stops`."""
    reached, found = {root}, []
    for node in reversed(root.nodes):
        if node in reached and (node in stops or not node.children):
            found.append(node)
        elif node in reached:
            reached.update(node.children)
    return found


def rewrite(roots: Sequence[Node], replacement: Callable[[Node], Node | None]) -> list[Node]:
    """The expressions with some nodes replaced. What they shared stays shared."""
    new: dict[Node, Node] = {}
    for node in distinct_nodes(roots):
        children = tuple(new[child] for child in node.children)
        new[node] = replacement(node) or (node if children == node.children else node.with_children(children))
    return [new[root] for root in roots]


def identity(kind: str, dtype: np.dtype) -> Splat:
    return Splat(dtype, ops.reduction_identity(kind, dtype))


def contracted(term: Node) -> Node:
    """A term of a sum that may be reordered. If it is a product, it may share the sum's rounding."""
    return replace(term, contract=True) if isinstance(term, Applied) and term.primitive is ops.mul else term


def combined(kind: str, a: Node, b: Node) -> Applied:
    """One step of a reduction that may be reordered."""
    return Applied(a.dtype, ops.combiner(kind, a.dtype), (a, contracted(b) if kind == "sum" else b), contract=True)


def c_strides(shape: Sequence[Int]) -> tuple[Int, ...]:
    strides: list[Int] = [1] if shape else []
    for length in reversed(shape[1:]):
        strides.append(strides[-1] * length)
    return tuple(reversed(strides))


def whole(buffer: Buffer, dtype: np.dtype, shape: Sequence[Int]) -> Stored:
    return Stored(dtype, buffer, 0, c_strides(shape), whole=True)


def direction(node: Stored | Gathered, axis: int = 0) -> int:
    """1 or -1 if neighbours along the axis are neighbours in memory, forwards or backwards, and otherwise 0."""
    if isinstance(node, Gathered):
        return 0 if node.offsets.varies_along(axis) else direction(node.base, axis)
    stride = node.strides[axis]
    return stride if isinstance(stride, int) and abs(stride) == 1 else 0


def has_costly_offsets(node: Gathered) -> bool:
    return node.offsets.cost > PLAIN_OFFSETS


def is_whole(node: Node) -> bool:
    return isinstance(node, Stored) and node.whole


def is_contiguous(leaf: Stored | Ramp, shape: Sequence[Int]) -> bool:
    axes = [(stride, length) for stride, length in zip(leaf.strides, shape, strict=True) if length != 1]
    inner = [*axes[1:], (1, 1)]
    return is_whole(leaf) or all(is_product(outer[0], *within) for outer, within in zip(axes, inner, strict=False))


class Axis(NamedTuple):
    """Where a new axis comes from: an old one, taken in steps, or none."""

    source: int | None
    step: Int = 1


def reindex(roots: Sequence[Node], axes: Sequence[Axis], starts: Mapping[int, Int] | None = None) -> list[Node]:
    """The expressions over new axes. An old axis begins at its start, and stays there if no new axis follows it."""

    def moved(leaf: Node) -> Node | None:
        if not isinstance(leaf, Stored | Ramp):
            return None if leaf.children else replace(leaf)
        shift = sum(start * leaf.strides[axis] for axis, start in (starts or {}).items())
        strides = tuple(0 if source is None else leaf.strides[source] * step for source, step in axes)
        if isinstance(leaf, Ramp):
            return Ramp(leaf.dtype, leaf.start + shift, strides)
        return Stored(leaf.dtype, leaf.buffer, leaf.offset + shift, strides, part=leaf.part and leaf.part.rearranged())

    return rewrite(roots, moved)


def at(roots: Sequence[Node], rank: int, positions: Mapping[int, Int]) -> list[Node]:
    """The expressions with some of their axes fixed."""
    return reindex(roots, [Axis(axis) for axis in range(rank) if axis not in positions], positions)


def spread(root: Node, axes: Sequence[int], rank: int) -> Node:
    """The expression with its own axes at `axes`, repeated along the others."""
    return reindex([root], [Axis(axes.index(axis) if axis in axes else None) for axis in range(rank)])[0]
