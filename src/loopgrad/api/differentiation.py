"""How a call of each derivative is staged. The function to differentiate is the first argument of each."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import autodiff, ir, ops, passes
from loopgrad.api import trees
from loopgrad.api.tracing import Traced, chosen_positions, inexact_leaves, require_inexact, trace_call, whole
from loopgrad.autodiff.closures import closed, quiet
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Context, Intrinsic
from loopgrad.staging.objects.derived import plain
from loopgrad.staging.program import parameter_names
from loopgrad.staging.protocol.kinds import kind_of, members
from loopgrad.staging.values import host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial, TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import number

Argnums = int | tuple[int, ...]
# A larger function takes seconds to compile, so it gets the products in which zero beats NaN from the start.
MOST_OPS_TO_RETRY = 2000


def _traced(cx: Context, function: Any, *call: Any, may_change: bool = True) -> Traced:
    with autodiff.pending():
        return trace_call(cx, function, *call, may_change=may_change)  # type: ignore[misc]


def _selected(argnums: Argnums, parts: tuple[Any, ...]) -> Any:
    return parts[0] if isinstance(argnums, int) else parts


@dataclass(frozen=True)
class Gradient(Intrinsic):
    argnums: Argnums
    has_aux: bool
    with_value: bool
    memory_limit: int | None
    debug_nans: bool
    on_nan: ops.Failure | None = None

    def stage(self, cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        positions = chosen_positions(cx, self.argnums, args)
        traced = _traced(cx, function, args, kwargs, positions, lambda result: self._split(cx, result))
        _warn_of_conditions(cx, function, args, positions, traced)
        results, pullback = autodiff.vjp(
            traced.region,
            traced.inputs,
            of=traced.outputs,
            memory_limit=self.memory_limit,
            debug_nans=self.debug_nans,
            on_nan=self.on_nan if sum(1 for _ in traced.region.walk()) < MOST_OPS_TO_RETRY else None,
        )
        slopes = pullback([ir.constant(1, results[position].dtype) for position in traced.outputs])
        gradient = _selected(self.argnums, trees.derivative_like(cx, tuple(args[at] for at in positions), slopes))
        result = traced.result(cx, results)
        traced.make_changes(results)
        if self.with_value:
            return result, gradient
        return (gradient, result[1]) if self.has_aux else gradient

    def _split(self, cx: Context, result: Any) -> tuple[Any, Any]:
        value = result = cx.usable(result)
        if self.has_aux:
            if not (isinstance(result, tuple) and len(result) == 2):
                cx.throw(TypeError, ("with has_aux=True, the function has to return a pair: (value, aux)",))
            value = cx.usable(result[0])
        return _real_number(cx, value), result


def _warn_of_conditions(cx: Context, function: Any, args: Sequence[Any], positions: list[int], traced: Traced) -> None:
    """An argument that only decides which way the program goes, as in a bisection, has a slope of zero everywhere."""
    ends = list(itertools.accumulate((len(inexact_leaves(cx, args[at])) for at in positions), initial=0))
    groups = list(itertools.starmap(range, itertools.pairwise(ends)))
    names = parameter_names(kind_of(function).real_function(function))
    for group, source in autodiff.seen_only_by_conditions(traced.region, groups, traced.outputs).items():
        at = positions[group]
        name = f"`{names[at]}`" if at < len(names) else f"argument {at}"
        why = f"{name} reaches the result only through conditions or rounding, as here, so its slope is zero"
        way_out = "Keep it in floats. For a root or a limit, end with a Newton step, or use `fixed_point`"
        cx.warn(source, f"{source}: {why}. {way_out}.")


def _real_number(cx: Context, value: Any) -> Any:
    """What to differentiate. Where its type depends on the path, that is the number on the path that was taken."""
    if type(value) is TaggedUnion:
        return cx.split(value, lambda option: cx.call(float, _real_number(cx, option)))
    value = plain(cx, value)
    if not (is_number(value) or (type(value) is Array and not value.ndim)):
        what = "an array" if type(value) is Array else "something else"
        hint = "Sum it, use has_aux=True for further results, or use `jacobian` or `vjp`"
        cx.throw(TypeError, (f"a gradient is that of one number, but the function returns {what}. {hint}",))
    if trees.leaves(cx, value)[0].dtype.kind == "c":
        cx.throw(TypeError, ("a gradient is that of a real number, but the function returns a complex one",))
    return value


@dataclass(frozen=True)
class Jvp(Intrinsic):
    def stage(self, cx: Context, /, f: Any, primals: Any, tangents: Any) -> Any:
        args = _arguments(cx, primals)
        changes = trees.matching(cx, args, tangents, "tangent")
        _forbid_moving_integers(cx, args, _arguments(cx, tangents))
        traced = _traced(cx, f, args, {}, range(len(args)))
        results, outputs = autodiff.jvp(traced.region, traced.inputs, changes)
        value = traced.result(cx, results)
        traced.make_changes(results)
        return value, trees.derivative_like(cx, value, outputs[: traced.count])


def _forbid_moving_integers(cx: Context, args: Sequence[Any], tangents: Sequence[Any]) -> None:
    for position, (arg, tangent) in enumerate(zip(args, tangents, strict=True)):
        for leaf in () if inexact_leaves(cx, arg) else trees.leaves(cx, tangent):
            text = f"argument {position} holds only integers, so its tangent has to be zero or None: pass floats"
            host.require(ops.reduce(ops.eq(leaf, 0), "min"), TypeError, text)


def _arguments(cx: Context, primals: Any) -> tuple[Any, ...]:
    found = members(primals)
    if found is None or found.tree.names is not None:
        cx.need(NeedsConstant(kind_of(primals).varying_build(primals)))
        cx.throw(TypeError, ("primals and tangents are tuples, with an entry for each argument",))
    return tuple(found.parts)


@dataclass(frozen=True, eq=False)
class Pullback(Intrinsic):
    """`region` takes the cotangents and then the residuals. The arguments and the value tell only their builds."""

    region: Region

    def stage(self, cx: Context, residuals: Any, args: Any, value: Any, cotangent: Any, /) -> Any:
        given = (*trees.matching(cx, value, cotangent, "cotangent"), *trees.leaves(cx, residuals))
        return trees.derivative_like(cx, args, ir.Copier().inline(self.region, given))


@dataclass(frozen=True)
class Vjp(Intrinsic):
    """Gives the value, a `Pullback`, and all of that one's arguments but the cotangent."""

    def stage(self, cx: Context, function: Any, /, *args: Any) -> Any:
        require_inexact(cx, args, "the call")
        traced = _traced(cx, function, args, {}, range(len(args)))
        results, pullback = autodiff.vjp(traced.region, traced.inputs, of=traced.outputs)
        types = [results[position].type for position in traced.outputs]
        region, residuals = closed(passes.prepare(ir.trace(lambda *cotangents: pullback(cotangents), types)))
        traced.make_changes(results)
        held = tuple(Array.new(each) if each.shape else number(each, python=False) for each in residuals)
        return (
            traced.result(cx, results),
            Pullback(region),
            (held, cx.copy(args), traced.result(cx, results)),
        )


@dataclass(frozen=True)
class Pulled(Intrinsic):
    """The cotangents of the arguments at `positions`, from that of the result. It runs the function again, silently."""

    positions: tuple[int, ...]

    def stage(self, cx: Context, function: Any, cotangent: Any, /, *args: Any) -> Any:
        traced = _traced(cx, function, args, {}, self.positions, may_change=False)
        results, pullback = autodiff.vjp(quiet(traced.region), traced.inputs, of=traced.outputs)
        slopes = pullback(trees.matching(cx, traced.result(cx, results), cotangent, "cotangent"))
        return trees.derivative_like(cx, tuple(args[position] for position in self.positions), slopes)


@dataclass(frozen=True)
class Jacobian(Intrinsic):
    argnums: Argnums
    # The slopes of a function that is linear piece by piece depend on its argument only through conditions.
    is_of_slopes: bool = False

    def stage(self, cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        positions = chosen_positions(cx, self.argnums, args)
        args = tuple(trees.regular(cx, arg, "jacobian") if at in positions else arg for at, arg in enumerate(args))
        traced = _traced(cx, function, args, kwargs, positions, lambda each: whole(trees.regular(cx, each, "jacobian")))
        with autodiff.pending():
            region = traced.differentiated()
        if not self.is_of_slopes:
            _warn_of_conditions(cx, function, args, positions, traced)
        if any(value.dtype.kind == "c" for value in (*region.params, *region.results)):
            cx.throw(TypeError, ("a Jacobian is that of real results in real arguments: use `jvp` or `vjp`",))
        chosen = tuple(args[position] for position in positions)
        rows = [_filled(cx, chosen, blocks) for blocks in autodiff.jacobian(region, traced.inputs)]
        traced.make_changes(ir.Copier().inline(quiet(traced.region), traced.inputs) if traced.escapes.values else ())
        return _filled(cx, traced.model(cx), [_selected(self.argnums, row) for row in rows])


@dataclass(frozen=True)
class Hessian(Intrinsic):
    argnums: Argnums

    def stage(self, cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        slopes = Partial(Jacobian(self.argnums), (function,))
        return Jacobian(self.argnums, is_of_slopes=True).stage(cx, slopes, *args, **kwargs)


def _filled(cx: Context, tree: Any, blocks: Sequence[Value | Any]) -> Any:
    """The tree with a block for each inexact leaf, and `None` for each other."""
    each = iter(blocks)
    return trees.with_leaves(cx, tree, [next(each) if is_inexact(x) else None for x in trees.leaves(cx, tree)])
