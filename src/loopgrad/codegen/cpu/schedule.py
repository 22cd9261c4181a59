"""What a kernel writes, and the order, grouping and vector width in which it walks its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Axis, Gathered, Node, Ramp, Stored
from loopgrad.codegen.cpu.code import Code, Int
from loopgrad.codegen.cpu.lanes import is_unit_stride

VECTOR_BYTES, MOST_LANES = 32, 16
# What an axis of unknown length is taken to have, and the rough cycles that starting a row costs.
USUAL_LENGTH, ROW_COST = 64, 3


class Sink(NamedTuple):
    """`target[p] = source[p]`, or with a `kind` of reduction, `source[p]` combined into `target[p]`.

    A reduction is a target with a stride of zero. One that is `fresh` starts from the identity, not from what it holds.
    """

    target: Stored | Gathered
    source: Node
    kind: str | None = None
    fresh: bool = False

    @staticmethod
    def of(target: Node, source: Node, kind: str | None = None, fresh: bool = False) -> Sink:
        assert isinstance(target, Stored | Gathered)
        return Sink(target, source, kind, fresh)

    def reduces(self, axis: int) -> bool:
        return not self.target.varies_along(axis)


@dataclass(frozen=True)
class Kernel:
    """Sinks over one shape. At each position every source is read before any target is written.

    If it is `ordered`, a target may reach one element from several positions, which then have to go in C order.
    """

    shape: tuple[Int, ...]
    sinks: tuple[Sink, ...]
    ordered: bool = False

    @cached_property
    def roots(self) -> list[Node]:
        return [node for sink in self.sinks for node in (sink.target, sink.source)]

    @cached_property
    def nodes(self) -> list[Node]:
        return list(arrays.distinct_nodes(self.roots))

    @cached_property
    def cost(self) -> float:
        """Rough cycles for a vector of positions."""
        return arrays.cost_of(self.roots)

    def over(self, shape: Sequence[Int], roots: Sequence[Node]) -> Kernel:
        pairs = zip(self.sinks, roots[::2], roots[1::2], strict=True)
        sinks = tuple(Sink.of(target, source, sink.kind, sink.fresh) for sink, target, source in pairs)
        return Kernel(tuple(shape), sinks, self.ordered)

    def along(self, code: Code, axes: Sequence[int]) -> Kernel:
        roots = arrays.reindex(code, self.roots, [Axis(axis) for axis in axes])
        return self.over([self.shape[axis] for axis in axes], roots)

    def at(self, code: Code, positions: Mapping[int, Int]) -> Kernel:
        shape = [length for axis, length in enumerate(self.shape) if axis not in positions]
        return self.over(shape, arrays.at(code, self.roots, len(self.shape), positions))

    def stretch(self, code: Code, axis: int, start: Int, length: Int) -> Kernel:
        roots = arrays.reindex(code, self.roots, [Axis(each) for each in range(len(self.shape))], {axis: start})
        return self.over((*self.shape[:axis], length, *self.shape[axis + 1 :]), roots)

    def lanes(self, axis: int) -> int:
        """How many positions along an axis go in one vector."""
        if any(node.dtype.kind == "c" for node in self.nodes):
            return 1
        if not all(is_unit_stride(sink.target, axis) or (sink.kind and sink.reduces(axis)) for sink in self.sinks):
            return 1
        return min(VECTOR_BYTES // max(node.dtype.itemsize for node in self.nodes), MOST_LANES)


def scheduled(code: Code, kernel: Kernel) -> Kernel:
    """The same work with as few axes as will do, and the best of them last."""
    kernel = _merged(code, _with_own_strides(code, kernel))
    axes = range(len(kernel.shape))
    if len(axes) < 2 or kernel.ordered:
        return kernel
    inner = min(reversed(axes), key=lambda axis: _cost_per_element(code, kernel, axis))
    return _merged(code, kernel.along(code, [*(axis for axis in axes if axis != inner), inner]))


def _with_own_strides(code: Code, kernel: Kernel) -> Kernel:
    """Whole arrays get strides in terms of the kernel's lengths, which equal theirs but may have other names."""
    if len(kernel.shape) < 2 or not any(map(arrays.is_whole, kernel.nodes)):
        return kernel
    strides = arrays.c_strides(code, kernel.shape)

    def restrided(node: Node) -> Node | None:
        return replace(node, strides=strides) if isinstance(node, Stored) and node.whole else None

    return kernel.over(kernel.shape, arrays.rewrite(kernel.roots, restrided))


def _merged(code: Code, kernel: Kernel) -> Kernel:
    leaves = [node for node in kernel.nodes if isinstance(node, Stored | Ramp)]
    axes: list[int] = []
    shape: list[Int] = []
    for axis, length in enumerate(kernel.shape):
        if length == 1:
            continue
        if axes and all(code.is_product(leaf.strides[axes[-1]], leaf.strides[axis], length) for leaf in leaves):
            axes[-1], shape[-1] = axis, code.size([shape[-1], length])
        else:
            axes.append(axis)
            shape.append(length)
    return kernel if len(axes) == len(kernel.shape) else replace(kernel.along(code, axes), shape=tuple(shape))


def _cost_per_element(code: Code, kernel: Kernel, axis: int) -> float:
    length = kernel.shape[axis]
    length = max(length if isinstance(length, int) else min(code.limit(length), USUAL_LENGTH), 1)
    lanes = kernel.lanes(axis)
    strided = sum(
        1 if isinstance(stride := node.strides[axis], int) and abs(stride) <= lanes else 3
        for node in kernel.nodes
        if isinstance(node, Stored) and node.strides[axis] not in (0, 1)
    )
    gathered = sum(isinstance(node, Gathered) and node.offsets.varies_along(axis) for node in kernel.nodes)
    vectors = -(-length // lanes)
    folds = sum(sink.reduces(axis) for sink in kernel.sinks)
    return (kernel.cost * vectors + ROW_COST * (1 + folds)) / length + strided + gathered
