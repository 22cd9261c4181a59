"""The numbers and arrays within a staged value, and values of the same build that hold others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Context
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.protocol.snapshot import TreeMap
from loopgrad.staging.values import host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_scalar


def leaves(cx: Context, tree: Any) -> list[Value]:
    """Each number and array, in a fixed order. One that occurs twice counts twice."""
    found: list[Value] = []

    def note(leaf: Value) -> Value:
        found.append(leaf)
        return leaf

    TreeMap(cx, note, is_derivative=False)(tree)
    return found


def with_leaves(cx: Context, tree: Any, others: Sequence[Any]) -> Any:
    """A copy with other leaves. One that is not an IR value is put in as it is."""
    each = iter(others)
    return TreeMap(cx, lambda leaf: next(each), is_derivative=False)(tree)


def derivative_like(cx: Context, tree: Any, inexact: Sequence[Any]) -> Any:
    """A tangent or a cotangent of `tree`, given its inexact leaves. Integers get zero, and other objects None."""
    each = iter(inexact)
    return TreeMap(cx, lambda leaf: next(each) if is_inexact(leaf) else ops.zeros(leaf.shape, leaf.dtype), True)(tree)


def regular(cx: Context, tree: Any, transform: str) -> Any:
    """The tree with each list of numbers as an array, for a transform that adds or removes axes."""
    tree = cx.usable(tree)
    kind = kind_of(tree)
    if kind.is_array_like(cx, tree):
        return cx.call(np.array, tree)
    if (varying := kind.varying_build(tree)) is not None:
        cx.need(NeedsConstant(varying))
        cx.refuse(
            f"`{transform}` needs arguments and results of a fixed build, and this is a list or an optional value.",
            "Use a tuple or an array, and a number such as NaN in place of None.",
        )
    found = kind.members(tree)
    return found.tree.staged([regular(cx, part, transform) for part in found.parts]) if found else tree


def matching(cx: Context, tree: Any, given: Any, what: str) -> list[Value]:
    """For each inexact leaf of `tree`, the part of `given` in its place, with its type. `None` stands for zeros."""
    tree, given = cx.usable(tree), cx.usable(given)
    own = [leaf for leaf in leaves(cx, tree) if is_inexact(leaf)]
    if given is None or not own:
        return [ops.zeros(leaf.shape, leaf.dtype) for leaf in own]
    kind = kind_of(tree)
    if type(tree) is List and isinstance(tree.value, Stack):
        return _matching_columns(cx, tree, given, what)
    if (varying := kind.varying_build(tree)) is not None:
        cx.need(NeedsConstant(varying))
        cx.refuse(f"The {what} belongs to a value whose type depends on the data.", "Give it one type.")
    if (found := kind.members(tree)) is None:
        return [_conformed(cx, cx.call(np.asarray, given).read(), own[0], what)]
    names, parts = found.tree.names, found.parts
    if not issubclass(found.tree.python_type, (tuple, list, dict)):
        others = [cx.call(getattr, given, name) for name in names or ()]
    else:
        host.require(_same_length(cx, given, len(parts)), ValueError, f"the {what} should have {len(parts)} parts")
        others = [cx.call(operator.getitem, given, key) for key in names or range(len(parts))]
    return [leaf for part, other in zip(parts, others, strict=True) for leaf in matching(cx, part, other, what)]


def _same_length(cx: Context, given: Any, length: int) -> Value:
    return ir.constant(False) if is_number(given) else ops.eq(as_scalar(cx.call(len, given)).value, length)


def _matching_columns(cx: Context, items: List, given: Any, what: str) -> list[Value]:
    if type(given) is not Array:
        contents = cx.usable(given.value) if isinstance(given, List) else given
        given = List(contents if isinstance(contents, Stack) else layouts.stack_of(contents, items.value.layout))
    own, others = leaves(cx, items), leaves(cx, given)
    host.require(len(own) == len(others), ValueError, f"the {what} does not have the build of its value")
    return [_conformed(cx, other, leaf, what) for leaf, other in zip(own, others, strict=True) if is_inexact(leaf)]


def _conformed(cx: Context, given: Value, like: Value, what: str) -> Value:
    if given.ndim != like.ndim:
        cx.throw(ValueError, (f"the {what} has {given.ndim} axes where its value has {like.ndim}",))
    if given.dtype.kind == "c" and like.dtype.kind != "c":
        cx.throw(TypeError, (f"the {what} is complex where its value is real",))
    for axis in range(like.ndim):
        require_length(given.shape[axis], like.shape[axis], f"the {what} and its value differ in axis {axis}")
    return ops.reshape(ops.convert(given, like.dtype), like.shape)


def require_length(length: ir.Dim, expected: ir.Dim, text: str) -> None:
    host.require(
        ops.eq(ir.as_value(length, ir.INDEX), expected), ValueError, f"{text}: ", length, " against ", expected
    )
