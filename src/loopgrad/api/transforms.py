"""The public transforms. Each works alike when it is called from Python and within compiled code."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loopgrad import autodiff, ops
from loopgrad.api import differentiation, given
from loopgrad.api.compiled import Compiled, jit
from loopgrad.api.external import External
from loopgrad.api.mapping import Vmap
from loopgrad.api.sparse_derivatives import SparseJacobian
from loopgrad.staging import Context, Intrinsic
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.protocol.models import Model, model
from loopgrad.staging.values.objects import Partial

Function = Callable[..., Any]
# So many recent transforms are remembered, so that `grad(f)(x)` in a Python loop compiles once.
REMEMBERED = 32


@dataclass(frozen=True)
class Applied(Intrinsic):
    """A transform with its function."""

    transform: Any
    function: Any

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        return self.transform.stage(cx, self.function, *args, **kwargs)


class _NeedsCare(Exception):
    """A gradient that was made with plain products has a NaN, or has met a rare case that it has no code for."""


class CompiledGradient(Compiled):
    """Called from Python, it uses plain products until they give a NaN, and from then on those in which zero wins."""

    def __init__(self, function: Applied, backend: str, *rest: Any) -> None:
        super().__init__(function, backend, *rest)
        hasty = replace(function, transform=replace(function.transform, on_nan=ops.Retry(_NeedsCare, "")))
        self._hasty = Compiled(hasty, backend, *rest) if backend in ("native", "cuda") else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        hasty = self._hasty
        if hasty is not None:
            try:
                return hasty(*args, **kwargs)
            except _NeedsCare:
                pass
        result = super().__call__(*args, **kwargs)
        # An error of the program's own is no reason to give up the plain products.
        self._hasty = None
        return result

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return (self._hasty or self)._explanation(args, kwargs, is_gradient=True)


def _remembered(make: Function, *key: Any) -> Any:
    try:
        hash(key)
    except TypeError:
        return make(*key)
    return _made(make, *key)


@functools.lru_cache(REMEMBERED)
def _made(make: Function, *key: Any) -> Any:
    return make(*key)


def _compile(transform: Intrinsic, f: Function, backend: str) -> Compiled:
    kind = CompiledGradient if isinstance(transform, differentiation.Gradient) else Compiled
    return kind(Applied(transform, f), backend, getattr(f, "static_argnums", ()), f)


def backend_of(f: Any) -> str:
    return f.backend if isinstance(f, Compiled) else "native"


def transformed(transform: Intrinsic, f: Function, backend: str | None = None) -> Compiled:
    if not callable(f):
        raise TypeError(f"only a function can be transformed, not {type(f).__name__} {f!r}")
    is_by_identity = inspect.isfunction(f) or isinstance(f, Compiled)
    key = transform, f, backend or backend_of(f)
    return _remembered(_compile, *key) if is_by_identity else _compile(*key)


def _run(transform: Intrinsic, f: Function, *args: Any) -> Any:
    """Call a transform that takes its function as an argument, where a lambda made anew is not compiled anew."""
    return _remembered(_runner, transform, backend_of(f), getattr(f, "__code__", f))(f, *args)


def _runner(transform: Intrinsic, backend: str, owner: Any) -> Compiled:
    return Compiled(transform, backend)


def _positions(argnums: int | Sequence[int]) -> differentiation.Argnums:
    try:
        return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums is the position of an argument, or a tuple of positions, not {argnums!r}") from None


def _gradient(argnums: Any, has_aux: bool, with_value: bool, limit: Any, debug_nans: bool) -> Intrinsic:
    if limit is not None and (isinstance(limit, bool | str) or not 1 <= limit < float("inf")):
        raise ValueError(f"memory_limit is a positive number of bytes, not {limit!r}")
    return differentiation.Gradient(_positions(argnums), has_aux, with_value, limit and int(limit), debug_nans)


def grad(
    f: Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    backend: str = "native",
    memory_limit: int | None = None,
    debug_nans: bool = False,
) -> Compiled:
    """A compiled function that gives the gradient of `f`, which returns a real number, in the arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`. `f` gets copies of the arguments.
    `memory_limit` bounds, in bytes, what loops store, by running them again. With `debug_nans`, the first NaN or
    infinity raises a `FloatingPointError` that names its line and its iteration.
    """
    return transformed(_gradient(argnums, has_aux, False, memory_limit, debug_nans), f, backend)


def value_and_grad(
    f: Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    backend: str = "native",
    memory_limit: int | None = None,
    debug_nans: bool = False,
) -> Compiled:
    """As `grad`, but the result is `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return transformed(_gradient(argnums, has_aux, True, memory_limit, debug_nans), f, backend)


def jacobian(f: Function, argnums: int | Sequence[int] = 0, *, sparse: bool = False) -> Compiled:
    """A compiled function that gives the slope of each element of `f`'s result in each of the arguments at `argnums`.

    The result's axes come first. It runs forwards if the result has at least as many elements, and otherwise backwards.
    With `sparse` it gives a SciPy `csr_array`, with a row for each element of the result, in a few passes.
    """
    return transformed((SparseJacobian if sparse else differentiation.Jacobian)(_positions(argnums)), f)


def hessian(f: Function, argnums: int | Sequence[int] = 0, *, sparse: bool = False) -> Compiled:
    """A compiled function that gives the second derivatives of `f` in the arguments at `argnums`.

    With `sparse` it gives a SciPy `csr_array`.
    """
    positions = _positions(argnums)
    return transformed(SparseJacobian(positions, True) if sparse else differentiation.Hessian(positions), f)


def vmap(f: Function, in_axes: Any = 0) -> Compiled:
    """A compiled function that applies `f` to each element of a batch, on threads, and stacks the results.

    `in_axes` is the axis to map over, or a tuple with an axis or `None` for each argument. Keywords are shared.
    """
    return transformed(Vmap.over(in_axes), f)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`, which has an entry like each argument, or `None` for zero."""
    pairs = (tuple(each) if isinstance(each, list) else each for each in (primals, tangents))
    return _run(differentiation.Jvp(), f, *pairs)


def vjp(f: Function, /, *args: Any) -> tuple[Any, Function]:
    """`f(*args)`, and a function from a cotangent like that value to a tuple of cotangents like the arguments."""
    value, pullback, held = _run(differentiation.Vjp(), f, *args)
    return value, functools.partial(_remembered(_runner, pullback, backend_of(f), None), *held)


def fixed_point(
    step: Function, x0: Any, /, *params: Any, tolerance: float | None = None, max_iterations: int = 100_000
) -> Any:
    """The `x` with `x = step(x, *params)`, by iteration from `x0`. Its derivatives are implicit, and store no trips.

    It stops when no element changes by more than `tolerance` times the largest, by default a few digits short of the
    dtype's precision. If that takes more than `max_iterations`, it raises a `RuntimeError`.
    """
    return _run(_fixed_point(tolerance, max_iterations), step, x0, *params)


def _fixed_point(tolerance: float | None = None, max_iterations: int = 100_000) -> Intrinsic:
    if operator.index(max_iterations) < 1 or not (tolerance is None or tolerance >= 0):
        raise ValueError("fixed_point needs at least one iteration, and a tolerance that is not negative")
    return given.FixedPoint(autodiff.Convergence(tolerance, max_iterations))


def custom_vjp(f: Function) -> given.CustomVjp:
    """`f` with a derivative of your own, which `.defvjp(forward, backward)` gives.

    `forward(*args)` returns the value and residuals, and `backward(residuals, cotangent)` returns a tuple with a
    cotangent, or `None`, for each argument.
    """
    return given.CustomVjp(f)


def custom_jvp(f: Function) -> given.CustomJvp:
    """`f` with a derivative of your own, which `.defjvp(rule)` gives.

    `rule(primals, tangents)` returns the value and its tangent, which has to be linear in `tangents`. It serves reverse
    mode and higher derivatives too.
    """
    return given.CustomJvp(f)


def external(f: Function, like: Function | None = None, *, finite_differences: bool = False) -> External:
    """`f`, which compiled code has CPython run, on copies of the arguments.

    `like(*args)` is compiled, and gives something with the shape and dtype of the result. Without it the result is a
    float. It has a derivative by `finite_differences`, or once it is wrapped in `custom_jvp` or `custom_vjp`.
    """
    if like is not None and not callable(like):
        raise TypeError(f"`like` has to be a function of the arguments, such as `lambda x: x`, not {like!r}")
    return External(f, like, finite_differences)


def _settings(cx: Context, make: Function, *args: Any, **kwargs: Any) -> Any:
    unknown = "The settings of a transform have to be known when it is compiled."
    operations.known(cx, (*args, *kwargs.values()), unknown, "Use constants and tuples.")
    return cx.evaluated(make, *args, **kwargs)


def _stage_making(make: Function, cx: Context, /, f: Any, *args: Any, **kwargs: Any) -> Partial:
    # Any callable will do to have the settings checked and read.
    return Partial(_settings(cx, make, abs, *args, **kwargs).function.transform, (f,))


@model(vjp, settles=False)
def _stage_vjp(cx: Context, f: Any, /, *args: Any) -> tuple[Any, Partial]:
    value, pullback, held = differentiation.Vjp().stage(cx, f, *args)
    return value, Partial(pullback, held)


@model(fixed_point, settles=False)
def _stage_fixed_point(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    return _settings(cx, _fixed_point, **kwargs).stage(cx, *args)


@model(jit, settles=False)
def _stage_jit(cx: Context, /, f: Any = None, **settings: Any) -> Any:
    """What compiled code calls is compiled with it."""
    return Model(_stage_jit) if f is None else f


@model(external, settles=False)
def _stage_external(cx: Context, f: Any, like: Any = None, *, finite_differences: Any = False) -> External:
    real = kind_of(f).real_function(f)
    if real is None:
        cx.refuse("CPython cannot run a function that was made in compiled code.", "Define it outside.")
    return External(real, like, _settings(cx, bool, finite_differences))


model(jvp, settles=False)(differentiation.Jvp().stage)
model(custom_vjp, settles=False)(lambda cx, f: given.StagedCustom(given.CustomVjp, f))
model(custom_jvp, settles=False)(lambda cx, f: given.StagedCustom(given.CustomJvp, f))
for _make in (grad, value_and_grad, jacobian, hessian, vmap):
    model(_make, settles=False)(functools.partial(_stage_making, _make))
