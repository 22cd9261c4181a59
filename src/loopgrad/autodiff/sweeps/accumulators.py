"""Cotangents under construction. Each linear value has at most one array, to which every use adds in place."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.autodiff.linearize import Linearization
from loopgrad.autodiff.sweeps.products import Plain
from loopgrad.ir import Op, Value
from loopgrad.ops.indexing import full_index
from loopgrad.ops.shapes import inverse_order


class Factors(NamedTuple):
    """The key of a stack of columns, or of rows, whose outer products have yet to be added to a matrix."""

    matrix: Value
    axis: int


class Cotangents:
    """`state` is all that the reverse sweep threads through regions: the sums so far, by tangent, and its cursors."""

    def __init__(self, linearization: Linearization, products: Plain) -> None:
        self.linearization, self.products = linearization, products
        self.state: dict[Any, Value] = {}
        # The sums that loops carry.
        self.carried: set[Hashable] = set()

    def owner(self, tangent: Value) -> Value:
        """Whose array takes what is added to a tangent. A view with none of its own uses its base's, if it has one."""
        base = tangent
        while base not in self.state and base.op is not None and _is_one_to_one_view(base.op):
            base = base.op.args[0]
        return base if base in self.state else tangent


def _is_one_to_one_view(op: Op) -> bool:
    return op.primitive.view and op.primitive is not ops.broadcast


class Slot:
    """The `ops.Accumulator` of a tangent. `lookup` gives the program's values, and `watch` sees what is added."""

    def __init__(
        self, cotangents: Cotangents, tangent: Value, lookup: Callable[[Any], Any], watch: Callable[[Value], None]
    ) -> None:
        self.cotangents, self.state, self.tangent = cotangents, cotangents.state, tangent
        self.lookup, self.watch = lookup, watch

    @property
    def dtype(self) -> np.dtype:
        return self.tangent.dtype

    @property
    def ndim(self) -> int:
        return self.tangent.ndim

    @property
    def shape(self) -> ir.Shape:
        return tuple(map(ir.as_dim, self.lookup(self.cotangents.linearization.shape(self.tangent))))

    @property
    def is_wanted(self) -> bool:
        return self.tangent in self.cotangents.linearization.wanted

    def total(self) -> Value:
        """The sum so far."""
        return self.state[self.tangent] if self.tangent in self.state else ops.zeros(self.shape, self.dtype)

    def take(self) -> Value:
        """The finished sum."""
        total = self.total()
        self.state.pop(self.tangent, None)
        return total

    def add(self, cotangent: Value) -> None:
        if not self.is_wanted:
            return
        self.watch(cotangent)
        if cotangent.ndim > self.ndim:
            cotangent = ops.reduce(cotangent, "sum")
        elif cotangent.ndim < self.ndim:
            cotangent = ops.broadcast(cotangent, self.shape)
        if view := self._view():
            self.pass_on(view, cotangent)
        elif self.tangent not in self.state:
            is_static = ir.static_size(self.tangent.shape) is not None
            self.state[self.tangent] = ops.reshape(cotangent, self.tangent.shape) if is_static else cotangent
        elif self.tangent in self.cotangents.carried:
            self.state[self.tangent] = ops.accumulate(self.total(), (), cotangent)
        else:
            self.state[self.tangent] = self.total() + cotangent

    def pass_on(self, view: Op, cotangent: Value) -> None:
        """Add all of a view's cotangent to its base."""
        if self.cotangents.linearization.is_retyping(view):
            self._base(view).add(cotangent)
        else:
            primitive: Any = view.primitive
            primitive.transpose(cotangent, self._base(view), self.lookup(view.args[1]))

    def add_summed(self, cotangent: Value, axes: Sequence[int]) -> None:
        self.add(ops.reduce(cotangent, "sum", axes))

    def add_at(self, index: Sequence[Any], cotangent: Value) -> None:
        if not self.is_wanted:
            return
        self.watch(cotangent)
        view = self._view()
        if view is not None and view.primitive is ops.read:
            self._base(view).add_at(_within(self.lookup(view.args[1]), index), cotangent)
        elif view is not None and view.primitive is ops.transpose:
            self._base(view).add_at(*_untransposed(view.args[1], index, cotangent))
        else:
            self._change(lambda total: _accumulated(total, full_index(total, index), cotangent))

    def add_scattered(self, positions: Sequence[Value], cotangent: Value) -> None:
        if self.is_wanted:
            self.watch(cotangent)
            self._change(lambda total: ops.scatter_add(total, positions, cotangent))

    def add_scaled(self, cotangent: Value, slope: Value) -> None:
        self.add(self.cotangents.products.scaled(cotangent, slope))

    def add_matmul(self, a: Value, b: Value) -> None:
        self.add(self.cotangents.products.matmul(a, b))

    def add_image(self, cotangent: Value, image: Value) -> None:
        self.add(self.cotangents.products.image(cotangent, image))

    def add_outer(self, column: Value, row: Value) -> None:
        view = self._view()
        if view is not None and view.primitive is ops.transpose:
            self._base(view).add_outer(row, column)
        elif Factors(self.tangent, 0) in self.state:
            for axis, factor in enumerate((column, row)):
                self.watch(factor)
                key = Factors(self.tangent, axis)
                self.state[key] = ops.append(self.state[key], factor)
        else:
            self.add(self.cotangents.products.outer(column, row))

    def _change(self, change: Callable[[Value], Value]) -> None:
        view = self._view()
        if view is not None and self.cotangents.linearization.is_retyping(view):
            self._base(view)._change(change)
        elif view is not None and view.primitive is ops.reshape:
            self._base(view)._change(lambda total: ops.reshape(change(ops.reshape(total, self.shape)), total.shape))
        elif view is not None:
            self.pass_on(view, change(ops.zeros(self.shape, self.dtype)))
        else:
            self.state[self.tangent] = change(self.total())

    def _view(self) -> Op | None:
        """The op that makes this tangent a view, if what is added goes to its base."""
        return None if self.cotangents.owner(self.tangent) is self.tangent else self.tangent.op

    def _base(self, view: Op) -> Slot:
        return Slot(self.cotangents, view.args[0], self.lookup, lambda cotangent: None)


def _accumulated(total: Value, index: ops.Index, cotangent: Value) -> Value:
    """`total[index] += cotangent`. Where that part has just been cleared, as for `a[i] += x`, one write will do."""
    cleared = total.made_by(ops.update)
    if cleared and total.region is ir.current_region() and cleared[1:] == (index, ir.constant(0, total.dtype)):
        before = cleared[0]
        return before if cotangent.made_by(ops.read) == (before, index) else ops.update(before, index, cotangent)
    return ops.accumulate(total, index, cotangent)


def _within(outer: ops.Index, inner: Sequence[Any]) -> list[Any]:
    """The index into an array of the part `inner` of its part `outer`."""
    entries = iter(inner)

    def compose(start: Any, step: Any, entry: Any) -> Any:
        if isinstance(entry, ops.Span):
            return ops.Span(start + step * entry.start, step * entry.step, entry.length)
        return start + step * entry

    return [compose(*each[:2], next(entries)) if isinstance(each, ops.Span) else each for each in outer]


def _untransposed(order: Sequence[int], index: Sequence[Any], part: Value) -> tuple[list[Any], Value]:
    """An index into a transposed array and the part there, as they are in the array itself."""
    spans = [axis for axis, entry in zip(order, index, strict=True) if isinstance(entry, ops.Span)]
    return [index[at] for at in inverse_order(order)], ops.transpose(part, inverse_order(spans)) if part.shape else part
