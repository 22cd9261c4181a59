"""Stages a call as a region whose parameters are the leaves of some of its arguments, for a transform to work on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.api import trees
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Stager, Structure
from loopgrad.staging.control.paths import PathEnded

# Given a function's result, the part to differentiate and all that is to be kept.
Split = Callable[[Any], tuple[Any, Any]]


def whole(result: Any) -> tuple[Any, Any]:
    return result, result


@dataclass(frozen=True)
class Traced:
    """The region's first `count` results are the inexact leaves of the function's result, or of its differentiated
    part. The rest make the whole result again."""

    region: Region
    inputs: Sequence[Value]
    count: int
    structure: Structure

    @property
    def outputs(self) -> range:
        return range(self.count)

    def differentiated(self) -> Region:
        """The region with only those first results."""
        types = [param.type for param in self.region.params]
        return ir.trace(lambda *args: ir.Copier().inline(self.region, args)[: self.count], types)

    def model(self, stager: Stager) -> Any:
        """Something with the build of the result, for `trees` to fill."""
        return self.result(stager, [ops.zeros((1,) * each.ndim, each.dtype) for each in self.region.results])

    def result(self, stager: Stager, results: Sequence[Value]) -> Any:
        return stager.unflatten(self.structure, list(results[self.count :]))


def inexact_leaves(stager: Stager, tree: Any) -> list[Value]:
    return [leaf for leaf in trees.leaves(stager, tree) if is_inexact(leaf)]


def with_inexact_leaves(stager: Stager, tree: Any, inexact: Sequence[Value]) -> Any:
    each = iter(inexact)
    return trees.with_leaves(
        stager, tree, [next(each) if is_inexact(leaf) else leaf for leaf in trees.leaves(stager, tree)]
    )


def staged_region(stager: Stager, code: Callable[[Sequence[Value]], Any], like: Sequence[Value]) -> tuple[Region, Any]:
    """A region, still without results, that holds `code(parameters)`, and what that gave."""
    with contextlib.suppress(PathEnded), ir.inside(ir.new_region()) as region:
        params = [ir.parameter(each.dtype, each.shape, each.name) for each in like]
        return region, stager.isolated(lambda: code(params))
    # It always raises, so there is nothing to transform. Staged in place, it raises as the plain function would.
    code(like)
    raise AssertionError("code that always raised has returned")


def trace_call(
    stager: Stager,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    positions: Sequence[int],
    split: Split = whole,
) -> Traced:
    """The region's parameters stand for the arguments at `positions`. The function gets copies of all of them."""
    chosen = tuple(args[position] for position in positions)
    inputs = inexact_leaves(stager, chosen)

    def call(params: Sequence[Value]) -> Any:
        given = dict(zip(positions, with_inexact_leaves(stager, chosen, params), strict=True))
        copies = [given[position] if position in given else stager.copy(arg) for position, arg in enumerate(args)]
        return split(stager.call(function, *copies, **{name: stager.copy(arg) for name, arg in kwargs.items()}))

    region, (part, kept) = staged_region(stager, call, inputs)
    with ir.inside(region):
        outputs = inexact_leaves(stager, part)
        rest, structure = stager.flatten(kept)
        region.results = (*outputs, *rest)
    return Traced(region, inputs, len(outputs), structure)


def require_inexact(stager: Stager, tree: Any, what: str) -> None:
    if not inexact_leaves(stager, tree):
        holds = "only integers" if trees.leaves(stager, tree) else "no number"
        stager.throw(TypeError, (f"{what} holds {holds}, so it has no derivative: pass floats",))


def chosen_positions(stager: Stager, argnums: int | Sequence[int], args: Sequence[Any]) -> list[int]:
    """The positions that `argnums` names, each of an argument that has a derivative."""
    positions = []
    for number in (argnums,) if isinstance(argnums, int) else argnums:
        if not -len(args) <= number < len(args):
            stager.throw(TypeError, (f"argnums has {number}, but the call has {len(args)} positional arguments",))
        if number % len(args) in positions:
            stager.throw(TypeError, (f"argnums names argument {number} twice",))
        require_inexact(stager, args[number], f"argument {number}")
        positions.append(number % len(args))
    return positions
