"""Arrays as the code generator holds them: expressions that give an element for a position, and cost nothing yet.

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
from loopgrad.codegen.cpu.code import Code, Int
from loopgrad.codegen.cpu.memory import Block
from loopgrad.codegen.cpu.overlap import Part
from loopgrad.codegen.llvm import scalars

# Rough cycles for a vector of elements.
STREAMED, REPEATED, GATHERED = 2.0, 0.25, 6.0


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
    def blocks(self) -> tuple[Block, ...]:
        return tuple(dict.fromkeys(block for leaf in self.leaves for block in leaf.block.pins))

    @cached_property
    def cost(self) -> float:
        return sum(node.own_cost for node in self.nodes)

    def varies_along(self, axis: int) -> bool:
        return any(isinstance(node, Stored | Ramp) and node.strides[axis] != 0 for node in self.nodes)


@dataclass(frozen=True, eq=False)
class Splat(Node):
    """One scalar at every position."""

    operand: str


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
    """A strided view of memory. If it is `whole` it starts where its block does, in C order."""

    block: Block
    pointer: str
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

    name: str
    operands: tuple[Node, ...]
    contract: bool = False

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    @property
    def own_cost(self) -> float:
        return scalars.cost(self.name)

    def with_children(self, children: tuple[Node, ...]) -> Node:
        return replace(self, operands=children)


def distinct_nodes(roots: Iterable[Node]) -> dict[Node, None]:
    return dict.fromkeys(node for root in roots for node in root.nodes)


def cost_of(roots: Iterable[Node]) -> float:
    return sum(node.own_cost for node in distinct_nodes(roots))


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


def element_type(dtype: np.dtype) -> str:
    return "i8" if dtype == ir.BOOL else scalars.llvm_type(dtype)


def splat(number: object, dtype: np.dtype) -> Splat:
    return Splat(dtype, scalars.literal(dtype.type(number), dtype))


def identity(kind: str, dtype: np.dtype) -> Splat:
    return splat(ops.reduction_identity(kind, dtype), dtype)


def combined(kind: str, a: Node, b: Node) -> Applied:
    """One step of a reduction. It may be reordered, so a product that it adds may be fused."""
    if kind == "sum" and isinstance(b, Applied) and b.name == "mul":
        b = replace(b, contract=True)
    name = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}[kind]
    return Applied(a.dtype, name, (a, b), contract=True)


def c_strides(code: Code, shape: Sequence[Int]) -> tuple[Int, ...]:
    strides: list[Int] = [1] if shape else []
    for length in reversed(shape[1:]):
        strides.append(code.mul(strides[-1], length))
    return tuple(reversed(strides))


def whole(code: Code, block: Block, dtype: np.dtype, shape: Sequence[Int]) -> Stored:
    return Stored(dtype, block, block.pointer, c_strides(code, shape), whole=True)


def is_whole(node: Node) -> bool:
    return isinstance(node, Stored) and node.whole


def is_contiguous(code: Code, leaf: Stored | Ramp, shape: Sequence[Int]) -> bool:
    axes = [(stride, length) for stride, length in zip(leaf.strides, shape, strict=True) if length != 1]
    inner = [*axes[1:], (1, 1)]
    return is_whole(leaf) or all(code.is_product(outer[0], *within) for outer, within in zip(axes, inner, strict=False))


class Axis(NamedTuple):
    """Where a new axis comes from: an old one, taken in steps, or none."""

    source: int | None
    step: Int = 1


def reindex(
    code: Code, roots: Sequence[Node], axes: Sequence[Axis], starts: Mapping[int, Int] | None = None
) -> list[Node]:
    """The expressions over new axes. An old axis begins at its start, and stays there if no new axis follows it."""

    def moved(leaf: Node) -> Node | None:
        if not isinstance(leaf, Stored | Ramp):
            return None if leaf.children else replace(leaf)
        shift: Int = 0
        for axis, start in (starts or {}).items():
            shift = code.add(shift, code.mul(start, leaf.strides[axis]))
        strides = tuple(0 if source is None else code.mul(leaf.strides[source], step) for source, step in axes)
        if isinstance(leaf, Ramp):
            return Ramp(leaf.dtype, code.add(leaf.start, shift), strides)
        pointer = code.offset(leaf.pointer, element_type(leaf.dtype), shift)
        return Stored(leaf.dtype, leaf.block, pointer, strides, part=leaf.part and leaf.part.rearranged())

    return rewrite(roots, moved)


def at(code: Code, roots: Sequence[Node], rank: int, positions: Mapping[int, Int]) -> list[Node]:
    """The expressions with some of their axes fixed."""
    return reindex(code, roots, [Axis(axis) for axis in range(rank) if axis not in positions], positions)


def spread(code: Code, root: Node, axes: Sequence[int], rank: int) -> Node:
    """The expression with its own axes at `axes`, repeated along the others."""
    return reindex(code, [root], [Axis(axes.index(axis) if axis in axes else None) for axis in range(rank)])[0]
