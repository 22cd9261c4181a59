"""The statements that work on whole arrays. They say what is computed at each position, and not in which order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Axis, Gathered, Node, Stored
from loopgrad.codegen.plan.indices import Int, Scalar, Symbol
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.statements import Statement


class Store(NamedTuple):
    """`target[p] = source[p]`, or with a `kind` of reduction, `source[p]` combined into `target[p]`.

    A reduction is a target with a stride of zero. One that is `fresh` starts from the identity, not from what it holds.
    """

    target: Stored | Gathered
    source: Node
    kind: str | None = None
    fresh: bool = False
    rounding: Rounding = Rounding.AS_WRITTEN

    @staticmethod
    def of(
        target: Node,
        source: Node,
        kind: str | None = None,
        fresh: bool = False,
        rounding: Rounding = Rounding.AS_WRITTEN,
    ) -> Store:
        assert isinstance(target, Stored | Gathered)
        return Store(target, source, kind, fresh, rounding)

    def reduces(self, axis: int) -> bool:
        return not self.target.varies_along(axis)

    @property
    def may_reorder(self) -> bool:
        """Whether it is a reduction whose terms can be taken in any order."""
        is_exact = self.source.dtype.kind not in "fc" or self.kind in ("max", "min")
        return self.kind is not None and (is_exact or self.rounding is not Rounding.AS_WRITTEN)


@dataclass(eq=False)
class Kernel(Statement):
    """Stores over one shape, fused. At each position every source is read before any target is written.

    If it is `ordered`, a target may reach one element from several positions, which then have to go in C order.
    Otherwise every axis is parallel, but for the reductions along it.
    """

    shape: tuple[Int, ...]
    stores: tuple[Store, ...]
    ordered: bool = False
    # It copies a whole array, because one of the two is about to change.
    is_copy: bool = False

    @property
    def axes(self) -> range:
        return range(len(self.shape))

    @cached_property
    def roots(self) -> list[Node]:
        return [node for store in self.stores for node in (store.target, store.source)]

    @cached_property
    def nodes(self) -> list[Node]:
        return list(arrays.distinct_nodes(self.roots))

    @cached_property
    def views(self) -> list[Stored]:
        return [node for node in self.nodes if isinstance(node, Stored)]

    @cached_property
    def cost(self) -> float:
        """Rough cycles for a vector of positions."""
        return sum(node.own_cost for node in self.nodes)

    @property
    def scalars(self) -> list[Scalar]:
        """All that it needs to be told, besides where its buffers are."""
        return [*self.shape, *arrays.scalars_in(self.roots)]

    def reduces(self, axis: int) -> bool:
        return any(store.reduces(axis) for store in self.stores)

    def over(self, shape: Sequence[Int], roots: Sequence[Node]) -> Kernel:
        pairs = zip(self.stores, roots[::2], roots[1::2], strict=True)
        stores = tuple(Store.of(target, source, old.kind, old.fresh, old.rounding) for old, target, source in pairs)
        return Kernel(tuple(shape), stores, self.ordered)

    def along(self, axes: Sequence[int]) -> Kernel:
        return self.over([self.shape[axis] for axis in axes], arrays.reindex(self.roots, list(map(Axis, axes))))

    def at(self, positions: Mapping[int, Int]) -> Kernel:
        shape = [length for axis, length in enumerate(self.shape) if axis not in positions]
        return self.over(shape, arrays.at(self.roots, len(self.shape), positions))

    def stretch(self, axis: int, start: Int, length: Int) -> Kernel:
        roots = arrays.reindex(self.roots, list(map(Axis, self.axes)), {axis: start})
        return self.over((*self.shape[:axis], length, *self.shape[axis + 1 :]), roots)

    def with_stores(self, stores: Sequence[Store]) -> Kernel:
        return replace(self, stores=tuple(stores))


@dataclass(eq=False)
class RowWise(Statement):
    """Kernels that walk their common first axis together, so that what they share is still in the cache.

    Rows that are more than `reach` apart do not write to the same place. For one row, kernels with the same number in
    `walks` write to different places, so they can go as one.
    """

    kernels: tuple[Kernel, ...]
    reach: int
    walks: Sequence[int] = ()


@dataclass(eq=False)
class Scan(Statement):
    """Goes along the last axis of `lines`, from the source of its one store to the target, and keeps a state.

    Its `kind` is "cumsum", "argmax", "argmin", or "nonzero", which also gives a `count`.
    """

    kind: str
    lines: Kernel
    count: Symbol | None = None
    # Once it is scheduled: the axis whose loop looks for Ctrl-C.
    polled: int | None = None
