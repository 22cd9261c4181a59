"""Stages a call as a region whose parameters are the leaves of some of its arguments, for a transform to work on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.api import trees
from loopgrad.api.copies import call_on_copies
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Context, Structure
from loopgrad.staging.control.escapes import Escapes
from loopgrad.staging.control.paths import PathEnded

# Given a function's result, the part to differentiate and all that is to be kept.
Split = Callable[[Any], tuple[Any, Any]]


def whole(result: Any) -> tuple[Any, Any]:
    return result, result


@dataclass(frozen=True)
class Traced:
    """The region's first `count` results are the inexact leaves of the function's result, or of its differentiated
    part. The rest make the whole result again, and then the changes to older objects."""

    region: Region
    inputs: Sequence[Value]
    count: int
    structure: Structure
    escapes: Escapes

    @property
    def outputs(self) -> range:
        return range(self.count)

    def differentiated(self) -> Region:
        """The region with only those first results."""
        types = [param.type for param in self.region.params]
        return ir.trace(lambda *args: ir.Copier().inline(self.region, args)[: self.count], types)

    def model(self, cx: Context) -> Any:
        """Something with the build of the result, for `trees` to fill."""
        return self.result(cx, [ops.zeros((1,) * each.ndim, each.dtype) for each in self.region.results])

    def result(self, cx: Context, results: Sequence[Value]) -> Any:
        return cx.unflatten(self.structure, list(results[self.count :]))

    def make_changes(self, results: Sequence[Value]) -> None:
        self.escapes.make(results[len(results) - len(self.escapes.values) :])


def inexact_leaves(cx: Context, tree: Any) -> list[Value]:
    return [leaf for leaf in trees.leaves(cx, tree) if is_inexact(leaf)]


def with_inexact_leaves(cx: Context, tree: Any, inexact: Sequence[Value]) -> Any:
    each = iter(inexact)
    return trees.with_leaves(cx, tree, [next(each) if is_inexact(leaf) else leaf for leaf in trees.leaves(cx, tree)])


def staged_region(cx: Context, code: Callable[[Sequence[Value]], Any], like: Sequence[Value]) -> tuple[Region, Any]:
    """A region, still without results, that holds `code(parameters)`, and what that gave."""
    region, result, escapes = _with_escapes(cx, code, like)
    escapes.forbid()
    return region, result


def _with_escapes(
    cx: Context, code: Callable[[Sequence[Value]], Any], like: Sequence[Value]
) -> tuple[Region, Any, Escapes]:
    with contextlib.suppress(PathEnded), ir.inside(ir.new_region()) as region:
        params = [ir.parameter(each.dtype, each.shape, each.name) for each in like]
        return region, *cx.isolated(lambda: code(params))
    # It always raises, so there is nothing to transform. Staged in place, it raises as the plain function would.
    code(like)
    raise AssertionError("code that always raised has returned")


def trace_call(
    cx: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    positions: Sequence[int],
    split: Split = whole,
    may_change: bool = False,
) -> Traced:
    """The region's parameters stand for the arguments at `positions`. The function gets copies of all of them.

    If it `may_change` older objects, the caller has to `make_changes`.
    """
    chosen = tuple(args[position] for position in positions)
    inputs = inexact_leaves(cx, chosen)

    def call(params: Sequence[Value]) -> Any:
        others = {position: arg for position, arg in enumerate(args) if position not in positions}
        moved = with_inexact_leaves(cx, chosen, params)
        fixed, keywords = cx.copy((tuple(others.values()), tuple(kwargs.values())))
        given = dict(zip((*positions, *others), (*moved, *fixed), strict=True))
        result = call_on_copies(
            cx,
            function,
            (chosen, tuple(others.values()), tuple(kwargs.values())),
            (moved, fixed, keywords),
            lambda: cx.call(function, *map(given.get, range(len(args))), **dict(zip(kwargs, keywords, strict=True))),
            may_change,
        )
        return split(result)

    region, (part, kept), escapes = _with_escapes(cx, call, inputs)
    if not may_change:
        escapes.forbid()
    with ir.inside(region):
        outputs = inexact_leaves(cx, part)
        rest, structure = cx.flatten(kept)
        region.results = (*outputs, *rest, *escapes.values)
    return Traced(region, inputs, len(outputs), structure, escapes)


def require_inexact(cx: Context, tree: Any, what: str) -> None:
    if not inexact_leaves(cx, tree):
        holds = "only integers" if trees.leaves(cx, tree) else "no number"
        cx.throw(TypeError, (f"{what} holds {holds}, so it has no derivative: pass floats",))


def chosen_positions(cx: Context, argnums: int | Sequence[int], args: Sequence[Any]) -> list[int]:
    """The positions that `argnums` names, each of an argument that has a derivative."""
    positions = []
    for number in (argnums,) if isinstance(argnums, int) else argnums:
        if not -len(args) <= number < len(args):
            cx.throw(TypeError, (f"argnums has {number}, but the call has {len(args)} positional arguments",))
        if number % len(args) in positions:
            cx.throw(TypeError, (f"argnums names argument {number} twice",))
        require_inexact(cx, args[number], f"argument {number}")
        positions.append(number % len(args))
    return positions
