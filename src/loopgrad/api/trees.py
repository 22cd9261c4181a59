"""The numbers and arrays within a staged value, and values of the same build that hold others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.library.pandas.series import Series
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Stager
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.layouts import Stack
from loopgrad.staging.values import host
from loopgrad.staging.values.objects import Choice, Dict, Instance, List, Range, is_number, tuple_like

# What a column of a list holds: the items' contents, whether each is an int held as a float, or how they are laid out.
Role = Literal["data", "widened", "layout"]
Replace = Callable[[Value], Any]


def leaves(stager: Stager, tree: Any) -> list[Value]:
    """Each number and array, in a fixed order. One that occurs twice counts twice."""
    found: list[Value] = []

    def note(leaf: Value) -> Value:
        found.append(leaf)
        return leaf

    _mapped(stager, tree, note, is_derivative=False)
    return found


def with_leaves(stager: Stager, tree: Any, others: Sequence[Any]) -> Any:
    """A copy with other leaves. One that is not an IR value is put in as it is."""
    each = iter(others)
    return _mapped(stager, tree, lambda leaf: next(each), is_derivative=False)


def derivative_like(stager: Stager, tree: Any, inexact: Sequence[Any]) -> Any:
    """A tangent or a cotangent of `tree`, given its inexact leaves. Integers get zero, and other objects None."""
    each = iter(inexact)
    return _mapped(
        stager, tree, lambda leaf: next(each) if is_inexact(leaf) else ops.zeros(leaf.shape, leaf.dtype), True
    )


def _mapped(stager: Stager, tree: Any, change: Replace, is_derivative: bool) -> Any:
    def of(part: Any) -> Any:
        return _mapped(stager, part, change, is_derivative)

    tree = stager.usable(tree)
    if type(tree) is Array or is_number(tree):
        return _leaf(tree, change, is_derivative)
    if isinstance(tree, tuple):
        return tuple_like(tree, list(map(of, tree)))
    if type(tree) is Choice:
        return Choice(tree.tag, tuple(map(of, tree.options)))
    if type(tree) is Series:
        return replace(tree, values=of(tree.values))
    if isinstance(tree, List):
        return List(of(tree.value))
    if isinstance(tree, Stack):
        pairs = zip(tree.columns, _roles(tree.layout), strict=True)
        columns = (of(column) if role == "data" else _kept(column, role, is_derivative) for column, role in pairs)
        return replace(tree, columns=tuple(columns), borrowed=False)
    if isinstance(tree, Dict):
        return Dict({key: of(part) for key, part in tree.value.items()}, None, tree.python_type, tree.factory)
    if isinstance(tree, Instance):
        names, parts = layouts.members(tree)
        return Instance.holding(tree.python_type, dict(zip(names or (), map(of, parts), strict=True)))
    return None if is_derivative and not isinstance(tree, str) else tree


def _leaf(old: Any, change: Replace, is_derivative: bool) -> Any:
    scalar = None if type(old) is Array else npa.as_scalar(old)
    new = change(old.read() if scalar is None else scalar.value)
    if not isinstance(new, Value):
        return new
    if scalar is None and new.ndim == old.ndim:
        return Array.new(new, old.order)
    if scalar is None or new.shape:
        return Array.new(new) if new.shape else npa.number(new, python=False)
    return npa.number(new, scalar.python, False if is_derivative else scalar.widened)


def _kept(column: Array, role: Role, is_derivative: bool) -> Array:
    return Array.new(ops.zeros(column.shape, ir.BOOL) if is_derivative and role == "widened" else column.read())


def _roles(layout: layouts.Layout) -> Iterator[Role]:
    if isinstance(layout, layouts.Groups):
        for part in layout.parts:
            yield from _roles(part)
    elif isinstance(layout, layouts.Lists):
        for role, part in zip(_roles(layout.inner), layout.columns.parts, strict=True):
            yield from (role if each == "data" else each for each in _roles(part))
    else:
        roles: list[Role] = ["layout"] * len(layout.types())
        if isinstance(layout, layouts.Numbers | layouts.Arrays):
            roles[isinstance(layout, layouts.Arrays) and layout.ragged] = "data"
        if isinstance(layout, layouts.Numbers) and layout.widened is None:
            roles[-1] = "widened"
        yield from roles


def regular(stager: Stager, tree: Any, transform: str) -> Any:
    """The tree with each list of numbers as an array, for a transform that adds or removes axes."""
    tree = stager.usable(tree)
    if isinstance(tree, Series | Range | range) or (
        isinstance(tree, List) and _holds_numbers(stager.usable(tree.value))
    ):
        return stager.call(np.array, tree)
    if type(tree) is Choice or isinstance(tree, Stack):
        stager.refuse(
            f"`{transform}` needs arguments and results of a fixed build, and this is a list or an optional value.",
            "Use a tuple or an array, and a number such as NaN in place of None.",
        )
    if isinstance(tree, tuple):
        return tuple_like(tree, [regular(stager, part, transform) for part in tree])
    if isinstance(tree, List):
        return List(regular(stager, tree.value, transform))
    if isinstance(tree, Dict | Instance):
        names, parts = layouts.members(tree)
        entries = {name: regular(stager, part, transform) for name, part in zip(names or (), parts, strict=True)}
        if isinstance(tree, Dict):
            return Dict(entries, None, tree.python_type, tree.factory)
        return Instance.holding(tree.python_type, entries)
    return tree


def _holds_numbers(contents: Any) -> bool:
    if isinstance(contents, Stack):
        layout = contents.layout
        return isinstance(layout.inner if isinstance(layout, layouts.Lists) else layout, layouts.Numbers)
    return isinstance(contents, tuple) and bool(contents) and all(map(is_number, contents))


def matching(stager: Stager, tree: Any, given: Any, what: str) -> list[Value]:
    """For each inexact leaf of `tree`, the part of `given` in its place, with its type. `None` stands for zeros."""
    tree, given = stager.usable(tree), stager.usable(given)
    own = [leaf for leaf in leaves(stager, tree) if is_inexact(leaf)]
    if given is None or not own:
        return [ops.zeros(leaf.shape, leaf.dtype) for leaf in own]
    if isinstance(tree, Array | Series) or is_number(tree):
        return [_conformed(stager, stager.call(np.asarray, given).read(), own[0], what)]
    contents = stager.usable(tree.value) if isinstance(tree, List) else tree
    if isinstance(contents, Stack):
        return _matching_columns(stager, contents, given, what)
    if not isinstance(contents, tuple | Dict | Instance):
        stager.refuse(f"The {what} belongs to a value whose type depends on the data.", "Give it one type.")
    names, parts = layouts.members(contents)
    if isinstance(contents, Instance):
        others = [stager.call(getattr, given, name) for name in names or ()]
    else:
        host.require(_same_length(stager, given, len(parts)), ValueError, f"the {what} should have {len(parts)} parts")
        others = [stager.call(operator.getitem, given, key) for key in names or range(len(parts))]
    return [leaf for part, other in zip(parts, others, strict=True) for leaf in matching(stager, part, other, what)]


def _same_length(stager: Stager, given: Any, length: int) -> Value:
    return ir.constant(False) if is_number(given) else ops.eq(npa.as_scalar(stager.call(len, given)).value, length)


def _matching_columns(stager: Stager, stack: Stack, given: Any, what: str) -> list[Value]:
    if type(given) is not Array:
        contents = stager.usable(given.value) if isinstance(given, List) else given
        given = contents if isinstance(contents, Stack) else layouts.stack_of(contents, stack.layout)
    own, others = leaves(stager, stack), leaves(stager, given)
    host.require(len(own) == len(others), ValueError, f"the {what} does not have the build of its value")
    return [_conformed(stager, other, leaf, what) for leaf, other in zip(own, others, strict=True) if is_inexact(leaf)]


def _conformed(stager: Stager, given: Value, like: Value, what: str) -> Value:
    if given.ndim != like.ndim:
        stager.throw(ValueError, (f"the {what} has {given.ndim} axes where its value has {like.ndim}",))
    if given.dtype.kind == "c" and like.dtype.kind != "c":
        stager.throw(TypeError, (f"the {what} is complex where its value is real",))
    for axis in range(like.ndim):
        require_length(given.shape[axis], like.shape[axis], f"the {what} and its value differ in axis {axis}")
    return ops.reshape(ops.convert(given, like.dtype), like.shape)


def require_length(length: ir.Dim, expected: ir.Dim, text: str) -> None:
    host.require(
        ops.eq(ir.as_value(length, ir.INDEX), expected), ValueError, f"{text}: ", length, " against ", expected
    )
