"""How a call of `vmap` is staged: as a counted loop whose trips are independent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import autodiff, ir, ops
from loopgrad.api import trees
from loopgrad.api.copies import call_on_copies
from loopgrad.api.tracing import staged_region
from loopgrad.ir import Value
from loopgrad.staging import Context, Intrinsic
from loopgrad.staging.protocol.kinds import members
from loopgrad.staging.values.requests import NeedsConstant


@dataclass(frozen=True)
class Vmap(Intrinsic):
    in_axes: Any

    @staticmethod
    def over(in_axes: Any) -> Vmap:
        def checked(axes: Any) -> Any:
            if isinstance(axes, dict):
                return {key: checked(each) for key, each in axes.items()}
            if isinstance(axes, tuple | list):
                return tuple(map(checked, axes))
            if axes is not None and not isinstance(axes, int | np.integer):
                raise TypeError(f"in_axes holds axes and None, in tuples and dicts, not {axes!r}")
            return axes if axes is None else int(axes)

        return Vmap(checked(in_axes))

    def stage(self, cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        whole_axes = self.in_axes if isinstance(self.in_axes, tuple) else (self.in_axes,) * len(args)
        pairs = zip(args, (*whole_axes, *[None] * len(args)), strict=False)
        args = tuple(arg if axes is None else trees.regular(cx, arg, "vmap") for arg, axes in pairs)
        leaves, axes = trees.leaves(cx, args), _axes_of_leaves(cx, args, self.in_axes)
        count = _batch_size(cx, leaves, axes)

        def call(index: Value) -> Any:
            rows = [leaf if axis is None else _row(leaf, axis, index) for leaf, axis in zip(leaves, axes, strict=True)]
            given = trees.with_leaves(cx, args, rows), cx.copy(tuple(kwargs.values()))
            keywords = dict(zip(kwargs, given[1], strict=True))
            originals = args, tuple(kwargs.values())
            result = call_on_copies(cx, function, originals, given, lambda: cx.call(function, *given[0], **keywords))
            return trees.regular(cx, result, "vmap")

        element, result = staged_region(cx, lambda params: call(*params), [ir.constant(0)])
        with ir.inside(element):
            element.results = tuple(trees.leaves(cx, result))
            if inner := [n for each in element.results for n in ir.values_in(each.shape) if element.encloses(n)]:
                cx.need(NeedsConstant(tuple(inner)))
                cx.refuse(
                    "The shape of this function's result may differ from one element to the next, so `vmap` cannot "
                    "stack the results.",
                    "Return an array of a fixed shape, or reduce it inside the function.",
                )
            tables = [ops.zeros((count, *each.shape), each.dtype) for each in element.results]
            _, structure = cx.flatten(trees.with_leaves(cx, result, tables))
        types = [each.type for each in element.results]
        return cx.unflatten(structure, autodiff.stacked(count, lambda at: ir.Copier().inline(element, [at]), types))


def _row(array: Value, axis: int, index: Value) -> Value:
    return ops.read(array, (*(ops.Span(0, 1, length) for length in array.shape[:axis]), index))


def _axes_of_leaves(cx: Context, tree: Any, axes: Any) -> list[int | None]:
    """`axes` is an int or `None` for the whole tree, or a tuple or a dict with an entry for each of its parts."""
    if axes is None or isinstance(axes, int):
        leaves = trees.leaves(cx, tree)
        for leaf in leaves:
            if axes is not None and not -leaf.ndim <= axes < leaf.ndim:
                text = f"vmap cannot map axis {axes} of an argument with {leaf.ndim} axes; give None for it in in_axes"
                cx.throw(ValueError, (text,))
        return [None if axes is None else axes % leaf.ndim for leaf in leaves]
    found = members(tree)
    names, parts = (found.tree.names, found.parts) if found else (None, ())
    if len(axes) != len(parts) or (set(axes) != set(names or ()) if isinstance(axes, dict) else names is not None):
        cx.throw(ValueError, (f"in_axes has {axes!r} where the arguments have {len(parts)} parts",))
    keys = names or range(len(parts))
    return [axis for part, key in zip(parts, keys, strict=True) for axis in _axes_of_leaves(cx, part, axes[key])]


def _batch_size(cx: Context, leaves: Sequence[Value], axes: Sequence[int | None]) -> ir.Dim:
    sizes = [leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None]
    if not sizes:
        cx.throw(ValueError, ("vmap needs at least one array to map over",))
    for size in sizes[1:]:
        trees.require_length(size, sizes[0], "the axes that vmap maps over differ in length")
    return sizes[0]
