"""`external`: a function that CPython runs, with no derivative or with one by finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from loopgrad import autodiff, ir, ops
from loopgrad.api.given import Wrapper
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach
from loopgrad.staging import Context, origins
from loopgrad.staging.calls_out.performing import (
    Answering,
    Expected,
    Invocation,
    UnexpectedResultError,
    described,
    perform,
)
from loopgrad.staging.objects import stacks
from loopgrad.staging.protocol.kinds import class_of, kind_of, members, type_name
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import is_number
from loopgrad.staging.values.scalars import as_scalar, number

# A central difference is most accurate with a step of the rounding error to this power.
STEP_POWER = 1 / 3
_RANDOM_STATES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)


@dataclass(frozen=True)
class _Container:
    tree: TreeDef
    parts: tuple[Any, ...]


def _template(cx: Context, like: Any, leaves: list[Any]) -> Any:
    """The containers in what `like` gave, with None in place of its numbers and arrays, which go into `leaves`."""
    like = cx.usable(like)
    if is_number(like) or type(like) is Array:
        leaves.append(like)
        return None
    if like is None:
        return ...
    found = members(like) if issubclass(class_of(like), (tuple, list, dict)) else None
    if found is None:
        cx.refuse(
            f"`like` gives a {type_name(like)} whose build is not known, or that is not made of numbers and arrays.",
            "Have it give a number, an array, None, or a tuple or a dict of those.",
        )
    return _Container(found.tree, tuple(_template(cx, part, leaves) for part in found.parts))


def _leaves(template: Any, result: Any) -> Iterator[Any]:
    if template is None:
        yield result
    elif template is not ...:
        names = template.tree.names
        is_alike = isinstance(result, (tuple, list) if names is None else dict) and len(result) == len(template.parts)
        if not is_alike or (names is not None and set(result) != set(names)):
            wanted = f"a sequence of {len(template.parts)}" if names is None else f"a dict with the keys {list(names)}"
            raise UnexpectedResultError(TypeError, f"gave {described(result)} where `like` has {wanted}")
        for part, key in zip(template.parts, names or range(len(result)), strict=True):
            yield from _leaves(part, result[key])


def _filled(template: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(template, _Container):
        return template.tree.staged([_filled(part, leaves) for part in template.parts])
    return next(leaves) if template is None else None


@dataclass(frozen=True)
class _Like(Expected):
    template: Any
    types: tuple[tuple[np.dtype, int], ...]

    def kinds(self) -> Sequence[tuple[np.dtype, int]]:
        return self.types

    def split(self, result: Any, session: int) -> Sequence[Any]:
        return [_conformed(leaf, *kind) for leaf, kind in zip(_leaves(self.template, result), self.types, strict=True)]


def _conformed(result: Any, dtype: np.dtype, rank: int) -> np.ndarray:
    """One of Python's own numbers takes the dtype that it would in NumPy's arithmetic."""
    is_weak = type(result) in (int, float, complex) and np.result_type(dtype, result) == dtype
    array = np.array(result, dtype if is_weak else None, order="C")
    if array.dtype == dtype and array.ndim == rank:
        return array
    wanted = f"an array of {dtype} with {rank} axes" if rank else f"one {dtype}"
    problem = f"gave {described(result)} where {wanted} was expected. `like` says what it gives"
    raise UnexpectedResultError(ValueError if array.dtype == dtype else TypeError, problem)


def _with_shape(name: str, result: Value, shape: ir.Shape) -> Value:
    message = (*dims.shown(result.shape, ", "), " where `like` has ", *dims.shown(shape, ", "))
    prefix = f"{ir.current_source()}: `{name}` gave an array of the shape "
    host.require(dims.same_shape(result.shape, shape), ValueError, prefix, *message)
    return ops.reshape(result, shape)


@dataclass(frozen=True, eq=False, repr=False)
class _NoRule:
    name: str
    source: ir.Source | None

    def __repr__(self) -> str:
        return "none"

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> NoReturn:
        raise UnsupportedError(
            f"{self.source}: `{self.name}` is external, so its derivative is not known.\n"
            "Give it one with `lg.custom_jvp` or `lg.custom_vjp`, pass `finite_differences=True`, "
            "or put `lg.stop_gradient` around the call."
        )

    pull = push


@dataclass(frozen=True, eq=False, repr=False)
class _Differences:
    """The residuals are the values of the call. Each element of those that are floats is moved in turn."""

    answering: Answering
    power: float = STEP_POWER

    def __repr__(self) -> str:
        return "differences"

    def marked(self, results: Sequence[Value], values: Sequence[Value]) -> Values:
        return attach(self, tuple(filter(is_inexact, results)), tuple(filter(is_inexact, values)), tuple(values), ())

    def _column(self, outputs: Values, values: Values, position: int, element: Value) -> list[Value]:
        """The slopes of the outputs in one element of a value."""
        moved = values[position]
        flat = ops.reshape(moved, (ops.size(moved.shape),))
        centre = ops.stop_gradient(ops.read(flat, [element]))
        step = float(np.finfo(moved.dtype).eps) ** self.power * ops.maximum(abs(centre), 1)
        step = (centre + step) - centre

        def at(offset: Value) -> Values:
            changed = ops.reshape(ops.update(flat, [element], ops.read(flat, [element]) + offset), moved.shape)
            given, shapes = dims.replaced(values, position, changed), (each.shape for each in outputs)
            kinds = self.answering.expected.kinds()
            types = [ir.Type(dtype, next(shapes) if dtype.kind in "fc" else (None,) * rank) for dtype, rank in kinds]
            # A difference of differences has their error to overcome.
            return replace(self, power=self.power * 2 / 3).marked(ops.call_host(self.answering, given, types), given)

        return [(up - down) / ops.convert(2 * step, up.dtype) for up, down in zip(at(step), at(-step), strict=True)]

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        totals: Sequence[Value] = [ops.zeros(each.shape, each.dtype) for each in outputs]
        for position, tangent in zip(_positions_of_floats(residuals), tangents, strict=True):
            totals = self._pushed(
                outputs, residuals, position, ops.reshape(tangent, (ops.size(tangent.shape),)), totals
            )
        return totals

    def _pushed(self, outputs: Values, values: Values, position: int, tangent: Value, start: Sequence[Value]) -> Values:
        def add(element: Value, totals: Values) -> tuple[bool, Values]:
            def more() -> list[Value]:
                slopes = self._column(outputs, values, position, element)
                return [
                    total + ops.scale(slope, ops.convert(weight, slope.dtype))
                    for total, slope in zip(totals, slopes, strict=True)
                ]

            weight = ops.read(tangent, [element])
            # A weight that is zero may yet have a derivative.
            return True, ir.cond(autodiff.is_pending() or ops.ne(weight, 0), more, lambda: totals)

        return ir.loop(add, start, count=tangent.shape[0]).final

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        def slopes(position: int) -> Value:
            def slope(element: Value) -> list[Value]:
                pairs = zip(cotangents, self._column(outputs, residuals, position, element), strict=True)
                terms = (ops.convert(ops.reduce(ops.scale(a, b), "sum"), moved.dtype) for a, b in pairs)
                return [functools.reduce(ops.add, terms)]

            moved = residuals[position]
            return ops.reshape(autodiff.stacked(ops.size(moved.shape), slope, [ir.Type(moved.dtype)])[0], moved.shape)

        return list(map(slopes, _positions_of_floats(residuals)))


def _positions_of_floats(values: Values) -> list[int]:
    return [position for position, value in enumerate(values) if is_inexact(value)]


class External(Wrapper):
    """Called from Python, it is just the function."""

    def __init__(self, function: Callable[..., Any], like: Any = None, finite_differences: bool = False) -> None:
        super().__init__(function)
        self.like, self.finite_differences = like, finite_differences

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        name, examples = origins.qualified_name(self.function).removeprefix("__main__."), list[Any]()
        for part in stacks.mutable_parts((args, tuple(kwargs.values()))):
            if issubclass(kind_of(part).seen_class(cx, part), _RANDOM_STATES):
                cx.refuse(
                    f"`{name}` would draw from a copy of this generator.", "Pass it a seed, drawn with `integers`."
                )
        like = 0.0 if self.like is None else cx.call(self.like, *args, **kwargs)
        template = _template(cx, like, examples)
        types: list[Any] = [
            ir.Type(each.dtype, each.shape) if type(each) is Array else as_scalar(each).value.type for each in examples
        ]
        invocation, values = Invocation.of(cx, name, self.function, args, kwargs)
        answering = Answering(invocation, _Like(template, tuple((each.dtype, len(each.shape)) for each in types)))
        pairs = zip(perform(cx, answering, values), types, strict=True)
        results = [_with_shape(name, result, each.shape) for result, each in pairs]
        floats = iter(self._marked(cx, answering, results, (cx.session(), *values)))
        results = [next(floats) if is_inexact(result) else result for result in results]
        leaves = (
            Array.new(result) if type(example) is Array else number(result, as_scalar(example).python)
            for result, example in zip(results, examples, strict=True)
        )
        return _filled(template, leaves)

    def _marked(self, cx: Context, answering: Answering, results: Sequence[Value], values: Values) -> Values:
        """The inexact results, with their derivative."""
        outputs, inputs = tuple(filter(is_inexact, results)), tuple(filter(is_inexact, values))
        if not (outputs and inputs):
            return outputs
        if not self.finite_differences:
            return attach(_NoRule(str(answering), ir.current_source()), outputs, inputs, (), ())
        if any(each.dtype.kind == "c" for each in (*inputs, *outputs)):
            cx.refuse("Finite differences are taken only of real numbers.", "Give it a rule with `lg.custom_jvp`.")
        return _Differences(answering).marked(results, values)
