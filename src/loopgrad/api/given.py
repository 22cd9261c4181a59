"""How `custom_vjp`, `custom_jvp` and `fixed_point` are staged: with a derivative that is given, not derived."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import autodiff, ir, ops
from loopgrad.api import trees
from loopgrad.api.decorated import Decorated
from loopgrad.api.tracing import inexact_leaves, staged_region, trace_call, with_inexact_leaves
from loopgrad.ops.derivatives import is_inexact
from loopgrad.staging import Context, Intrinsic, origins
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.arrays import Array


class Wrapper(Decorated):
    """Called from Python, it is just its function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not (callable(function) or isinstance(function, Intrinsic)):
            raise TypeError(f"expected a function, not {type(function).__name__} {function!r}")
        self.take_place_of(function)
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def by_value(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        return object.__new__, (type(self),), {name: each for name, each in vars(self).items() if name != "_carriers"}


class Custom(Wrapper):
    """A function with a derivative of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._rule: dict[str, Any] = {}

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        if not autodiff.is_pending():
            return cx.call(self.function, *args, **kwargs)
        try:
            signature = origins.signature(self.function)
        except ValueError:
            return _stage_rule(cx, type(self), cx.held(self._rule).value, args, kwargs)
        bound = cx.evaluated(signature.bind, *args, **kwargs)
        for name, each in () if isinstance(inspect.unwrap(self.function), np.ufunc) else signature.parameters.items():
            if name not in bound.arguments and each.default is not each.empty and each.kind is not each.KEYWORD_ONLY:
                bound.arguments[name] = cx.held(each.default)
        return _stage_rule(cx, type(self), cx.held(self._rule).value, bound.args, bound.kwargs)


class CustomVjp(Custom):
    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        self._rule.update(forward=forward, backward=backward)


class CustomJvp(Custom):
    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """It gives the rule back, so that it can be a decorator."""
        self._rule.update(rule=rule)
        return rule


class StagedCustom(Intrinsic):
    """The same for a function that is given its rule within compiled code."""

    def __init__(self, kind: Any, function: Any) -> None:
        self.kind, self.function = kind, function
        self._rule: dict[str, Any] = {}
        setter = "defvjp" if kind is CustomVjp else "defjvp"
        setattr(self, setter, Model(lambda cx, *args, **kwargs: getattr(kind, setter)(self, *args, **kwargs)))

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        if not autodiff.is_pending():
            return cx.call(self.function, *args, **kwargs)
        return _stage_rule(cx, self.kind, self._rule, args, kwargs)


def _stage_rule(
    cx: Context, kind: type, rule: Mapping[str, Any], args: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Any:
    name, setter = ("custom_vjp", "defvjp(forward, backward)") if kind is CustomVjp else ("custom_jvp", "defjvp(rule)")
    if not rule:
        cx.refuse(f"This {name} function has no rule.", f"Give it one with `.{setter}`.")
    if keywords:
        cx.refuse(f"The rule of a {name} function has no place for these keywords.", "Pass them by position.")
    if kind is CustomVjp:
        return _with_pullback(cx, rule["forward"], rule["backward"], args)
    return _with_pushforward(cx, rule["rule"], args)


def _with_pushforward(cx: Context, rule: Any, args: tuple[Any, ...]) -> Any:
    """The value that `rule` gives, with its tangent as the derivative."""

    def run(cx: Context, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
        before = trees.leaves(cx, primals)
        pair = cx.usable(cx.call(rule, primals, trees.derivative_like(cx, primals, inexact_leaves(cx, tangents))))
        if not (isinstance(pair, tuple) and len(pair) == 2):
            cx.throw(TypeError, ("the rule of a custom_jvp has to return a pair: (value, tangent)",))
        if trees.leaves(cx, primals) != before:
            cx.refuse("The rule of a custom_jvp changes an argument, which it cannot tell.", "Change a copy.")
        changes = trees.matching(cx, pair[0], pair[1], "tangent from the rule of a custom_jvp")
        return tuple(map(Array.new, changes)), pair[0]

    with autodiff.pending(-1):
        traced = trace_call(cx, Model(run), (args, args), {}, (0, 1), lambda pair: (pair, pair[1]))
        count = traced.count // 2
        results = autodiff.with_pushforward(traced.region, traced.inputs[: len(traced.inputs) // 2], count)
    value = cx.unflatten(traced.structure, list(results[count:]))
    return with_inexact_leaves(cx, value, results[:count])


def _with_pullback(cx: Context, forward: Any, backward: Any, args: tuple[Any, ...]) -> Any:
    """The result of `forward`, with `backward` as its pullback."""

    def run(cx: Context, *copies: Any) -> Any:
        before = trees.leaves(cx, copies)
        pair = cx.usable(cx.call(forward, *copies))
        if not (isinstance(pair, tuple) and len(pair) == 2):
            cx.throw(TypeError, ("the forward function of a custom_vjp has to return a pair: (value, residuals)",))
        if trees.leaves(cx, copies) != before:
            cx.refuse("A custom_vjp function changes an argument, which its rule cannot tell.", "Change a copy.")
        return pair

    def pull(cotangents: Sequence[ir.Value]) -> tuple[Any, ...]:
        cotangent = trees.derivative_like(cx, value, cotangents)
        slopes = cx.usable(cx.call(backward, cx.copy(residuals), cotangent))
        if not isinstance(slopes, tuple) or len(slopes) != len(args):
            text = f"the backward function of a custom_vjp has to return a tuple of {len(args)}, one for each argument"
            cx.throw(TypeError, (text,))
        return tuple(trees.matching(cx, args, slopes, "cotangent from a custom_vjp's backward function"))

    # The rule serves one derivative. A call of the function within it is plain, unless another derivative is to come.
    with autodiff.pending(-1):
        traced = trace_call(cx, Model(run), args, {}, range(len(args)))
        value, residuals = traced.result(cx, ir.Copier().inline(traced.region, traced.inputs))
        outputs = inexact_leaves(cx, value)
        pullback, slopes = staged_region(cx, pull, outputs)
        pullback.results = slopes
    marked = autodiff.with_pullback(outputs, traced.inputs, pullback, traced.region.captures)
    return with_inexact_leaves(cx, value, marked)


@dataclass(frozen=True)
class FixedPoint(Intrinsic):
    convergence: autodiff.Convergence

    def stage(self, cx: Context, step: Any, x0: Any, /, *params: Any) -> Any:
        leaves = trees.leaves(cx, x0)
        if not leaves:
            cx.throw(TypeError, ("fixed_point starts from a number, an array, or a tuple or dict of them",))
        floats = [leaf if is_inexact(leaf) else ops.convert(leaf, ir.FLOAT) for leaf in leaves]
        start = trees.derivative_like(cx, trees.with_leaves(cx, x0, floats), floats)

        def like_start(result: Any) -> tuple[Any, Any]:
            if result is None:
                cx.throw(TypeError, ("the step of fixed_point has to return the next iterate",))
            return trees.with_leaves(cx, start, trees.matching(cx, start, result, "next iterate")), ()

        traced = trace_call(cx, step, (start, *params), {}, [0], like_start)
        return trees.with_leaves(cx, start, autodiff.fixed_point(traced.region, floats, self.convergence))
