"""Forward mode: records a region again, with a tangent beside each active value.

Run as it is, the result is a Jacobian-vector product. Its tangent ops are linear, so reverse mode transposes them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from loopgrad import ir, ops
from loopgrad.analysis.liveness import Liveness
from loopgrad.autodiff.activity import Flow, deferrals
from loopgrad.autodiff.closures import quiet
from loopgrad.autodiff.squares import Dual, Squares
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops.bases import Parts, WithBases, no_derivative
from loopgrad.ops.derivatives import is_inexact, or_zeros
from loopgrad.ops.given import Rule, Values, attach, slope_size
from loopgrad.passes.calls import without_calls

MIXERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)
MOST_PULLS = 16


class Linearizer(ir.Copier):
    """A branch gives, and a loop carries, the tangents of its active values after the values themselves."""

    def __init__(self, region: Region, wrt: Sequence[int], of: Sequence[int], inner: Sequence[Value] = ()) -> None:
        """The values within the region that are `inner` get tangents too."""
        super().__init__()
        self.original, flow = region, Flow(region)
        self.inputs, self.outputs = [region.params[at] for at in wrt], [region.results[at] for at in of]
        self.active = flow.varied(filter(is_inexact, self.inputs)) & flow.useful([*self.outputs, *inner])
        self.tangents: dict[Value, Value] = {}
        self._squares = Squares(region, self.active, lambda old: Dual(self.value(old), self.tangents.get(old)))
        self._deferred_to = deferrals(region, self.active)
        self._deferred = {op for each in self._deferred_to.values() for op in each}

    def record(self) -> Region:
        """A region that also takes the inputs' tangents, and also gives the outputs'.

        It has parameters of its own because one value passed twice, or also captured, has a tangent for each role.
        """
        with ir.inside(ir.new_region()) as new:
            params = [self.parameter(param) for param in self.original.params]
            self.tangents.update({param: ir.parameter(*self.value(param).type) for param in self.inputs})
            new.results = (*self.inline(self.original, params), *map(self.tangent, self.outputs))
        return new

    def tangent(self, old: Value) -> Value:
        return or_zeros(self.tangents.get(old), self.value(old))

    def set_tangent(self, old: Value, primal: Value, tangent: Value) -> None:
        if tangent.ndim < primal.ndim:
            tangent = ops.broadcast(tangent, primal.shape)
        self.tangents[old] = self.retyped(tangent, primal)

    def retyped(self, tangent: Value, primal: Value) -> Value:
        return tangent if ir.static_size(primal.shape) is None else ops.reshape(tangent, primal.shape)

    def emit(self, op: Op) -> Sequence[Value]:
        results = super().emit(op)
        if not (op.regions or op in self._deferred or self.active.isdisjoint(op.results)):
            self._add_tangents(op, results)
        return results

    def _add_tangents(self, op: Op, results: Sequence[Value]) -> None:
        assert isinstance(op.primitive, ops.Differentiable)
        operands = op.primitive.derivative_operands(*op.args)
        known = {self.value(old): self.tangents[old] for old in operands if old in self.tangents}
        if known and (smooth := self._squares.tangent(op)) is not None:
            self.set_tangent(op.result, results[0], smooth)
        elif known:
            for old, primal, tangent in zip(op.results, results, self.differentiate(op, results, known), strict=True):
                if tangent is not None and old in self.active:
                    self.set_tangent(old, primal, tangent)

    def differentiate(self, op: Op, results: Sequence[Value], known: dict[Value, Value]) -> Sequence[Value | None]:
        primitive: Any = op.primitive
        if isinstance(primitive, WithBases):
            wanted, a = [at for at, old in enumerate(op.results) if old in self.active], self.value(op.args[0])
            return self.through_bases(primitive, wanted, a, known[a], results)
        if primitive.multiple:
            return primitive.jvp(known.get, tuple(results), *self.values(op.args))
        return (primitive.jvp(known.get, results[0], *self.values(op.args)),)

    def through_bases(self, primitive: WithBases, wanted: Sequence[int], *args: Any) -> Parts:
        return primitive.to_transpose(wanted, *args)

    def emit_cond(self, op: Op) -> Sequence[Value]:
        pred, then, otherwise = self.values(op.args)
        active = [position for position, result in enumerate(op.results) if result in self.active]

        def branch(region: Region) -> list[Value]:
            for earlier in self._deferred_to.get(region, ()):
                with ir.located(earlier.source), ir.placed(earlier.placement):
                    self._add_tangents(earlier, self.values(earlier.results))
            return [*self.inline(region), *(self.tangent(region.results[position]) for position in active)]

        results = ir.cond(pred, lambda: branch(then), lambda: branch(otherwise))
        self._set_tangents(op.results, results, active)
        return results[: len(op.results)]

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)
        active = [position for position, carried in enumerate(old.carry) if carried in self.active]

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            for before, after in zip(old.carry, carry, strict=False):
                after.name, after.bounds = before.name, before.bounds
            self._set_tangents(old.carry, carry, active)
            go, *following = self.inline(old.body, (index, *carry[: len(old.carry)]))
            return go, [*following, *(self.tangent(old.next[position]) for position in active)]

        init = [*self.values(old.init), *(self.tangent(old.init[position]) for position in active)]
        varying = [*old.varying, *(old.carry[position].free_axes for position in active)]
        count, go = self.values((old.count, old.go))
        trips, final = ir.loop(body, init, count=count, go=go, varying=varying, options=old.options)
        if active:
            self.note_loop(op, final[-1].op, active)
        self._set_tangents(old.final, final, active)
        return (trips, *final[: len(old.final)])

    def note_loop(self, old: Op, new: Any, active: Sequence[int]) -> None:
        """Told of each loop that has tangents, with the positions of the carries that they belong to."""

    def _set_tangents(self, olds: Sequence[Value], news: Sequence[Value], active: Sequence[int]) -> None:
        for position, tangent in zip(active, news[len(olds) :], strict=True):
            self.set_tangent(olds[position], news[position], tangent)


class _Evaluator(Linearizer):
    """Tangents that are to be run, so a given rule is applied at once."""

    # What a NaN among the tangents of the results means, once a factorisation may have put it there.
    on_nan: ops.Failure | None = None

    def through_bases(self, primitive: WithBases, wanted: Sequence[int], *args: Any) -> Parts:
        if primitive.uses_vectors(wanted):
            self.on_nan = no_derivative(primitive.name)
        return primitive.to_run(wanted, *args)

    def differentiate(self, op: Op, results: Sequence[Value], known: dict[Value, Value]) -> Sequence[Value | None]:
        if op.primitive is not attach:
            return super().differentiate(op, results, known)
        rule, *arguments = attach.linear_arguments(known.get, tuple(results), *self.values(op.args))
        return rule.push(*arguments)


class _SlopeFinder(_Evaluator):
    """Takes tangents only as far as the ops that ask for their sizes. Nobody asked for them, so it refuses nothing."""

    def __init__(self, region: Region, wrt: Sequence[int], asked: Sequence[Value]) -> None:
        super().__init__(region, wrt, (), asked)
        self._deferred_to, self._deferred = {}, set()

    def emit(self, op: Op) -> Sequence[Value]:
        results = super().emit(op)
        if op.primitive is not slope_size or op.args[0] not in self.tangents:
            return results
        tangent = self.tangents[op.args[0]]
        return (results[0] + ops.convert(abs(ops.stop_gradient(tangent)), ir.FLOAT) + slope_size(tangent),)

    def through_bases(self, primitive: WithBases, wanted: Sequence[int], *args: Any) -> Parts:
        a, change, results = args
        return primitive.tangents(a, change, results, ops.matmul)

    def differentiate(self, op: Op, results: Sequence[Value], known: dict[Value, Value]) -> Sequence[Value | None]:
        if op.primitive is ops.mul and not any(tangent.made_by(ops.scale) for tangent in known.values()):
            # Plain products are quicker. The careful ones are kept for a slope that may be infinite, as a root's is.
            a, b = self.values(op.args)
            return (reduce(ops.add, [known[x] * y for x, y in ((a, b), (b, a)) if x in known]),)
        if op.primitive is not attach:
            with contextlib.suppress(UnsupportedError):
                return super().differentiate(op, results, known)
        for way in (_pushed, _pushed_by_pulls) if op.primitive is attach else ():
            with contextlib.suppress(UnsupportedError):
                given = attach.linear_arguments(known.get, tuple(results), *self.values(op.args))
                return ir.Copier().inline(quiet(ir.trace(partial(way, *given))))
        return [_direction(result) if is_inexact(result) else None for result in results]


def _pushed(rule: Rule, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
    return rule.push(outputs, residuals, tangents)


def _pushed_by_pulls(rule: Rule, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
    """For a rule that cannot be transposed, such as one that calls Python. It takes a pull for each element."""
    if len(outputs) > 1 or (size := ir.static_size(outputs[0].shape)) is None or size > MOST_PULLS:
        raise UnsupportedError("too many pulls")
    (output,) = outputs

    def element(k: Value, carry: Values) -> tuple[bool, list[Value]]:
        unit = ops.reshape(ops.convert(ops.eq(ops.iota(size), k), output.dtype), output.shape)
        pairs = zip(rule.pull(outputs, residuals, (unit,)), tangents, strict=True)
        terms = [ops.convert(ops.reduce(ops.scale(a, b), "sum"), output.dtype) for a, b in pairs]
        return True, [carry[0] + unit * reduce(ops.add, terms)]

    return ir.loop(element, [ops.zeros(output.shape, output.dtype)], count=size, varying=[()]).final


def with_slopes_found(region: Region, wrt: Sequence[int]) -> Region:
    """The region, in which each `slope_size` also counts an irregular change of those arguments."""
    if not any(op.primitive in (slope_size, ir.call_op) for op in region.walk()):
        return region
    flat = without_calls(region)
    if not (asked := [op.args[0] for op in flat.walk() if op.primitive is slope_size]):
        return region
    both = _SlopeFinder(flat, wrt, asked).record()
    with ir.inside(ir.new_region()) as found:
        copier = ir.Copier()
        params = [copier.parameter(param) for param in flat.params]
        directions = [_direction(params[at], at) for at in wrt]
        found.results = ir.Copier().inline(both, [*params, *directions])
    return found


def _direction(x: Value, seed: int = 0) -> Value:
    """A change of about one, or of about the element's size if that is more."""
    size = abs(ops.stop_gradient(x))
    return irregular(x.shape, x.dtype, seed) * ops.convert(
        ops.select(ops.isfinite(size) & (size > 1), size, 1), x.dtype
    )


def irregular(shape: ir.Shape, dtype: Any, seed: int = 0) -> Value:
    """Numbers between one and two, with no simple relation among them."""
    bits = (ops.iota(ops.size(shape)) + ((seed << 40) + 1)) * MIXERS[0]
    bits = ops.shift_right((bits ^ ops.shift_right(bits, 29)) * MIXERS[1], 33) & 2**30 - 1
    x = ops.reshape(1 + ops.convert(ops.convert(bits, "i4"), ir.FLOAT) * 2.0**-30, shape)
    return ops.convert(ops.make_complex(x, x * x) if dtype.kind == "c" else x, dtype)


def jvp(
    region: Region, args: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """Record `region(*args)` and its results' tangents in the open region. A tangent of `None` is zero."""
    wrt = [position for position, tangent in enumerate(tangents) if tangent is not None]
    evaluator = _Evaluator(without_calls(with_slopes_found(region, wrt)), wrt, range(len(region.results)))
    both = ir.verified(evaluator.record(), "forward mode")
    outputs = ir.Copier().inline(both, [*args, *(tangent for tangent in tangents if tangent is not None)])
    results, changes = outputs[: len(region.results)], outputs[len(region.results) :]
    for result, change in zip(results, changes, strict=True):
        if evaluator.on_nan and is_inexact(change):
            ops.check(
                ops.reduce(ops.eq(change, change), "min") | ops.reduce(ops.ne(result, result), "max"), evaluator.on_nan
            )
    return results, tuple(ops.reshape(change, result.shape) for change, result in zip(changes, results, strict=True))


class _PlainProducts(ir.Copier):
    def __init__(self, tangents: set[Value]) -> None:
        super().__init__()
        self.tangents = tangents

    def emit(self, op: Op) -> Sequence[Value]:
        is_careful = op.primitive is ops.scale and op.result in self.tangents
        return (ops.mul(*self.values(op.args)),) if is_careful else super().emit(op)


def with_plain_products(region: Region, args: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, ...]:
    """Record a linearized region, with ordinary products for its tangents. Its own values keep their careful ones."""
    return _PlainProducts(Flow(region).varied(region.params[len(args) :])).inline(region, [*args, *tangents])


def hasty_jvps(region: Region, x: Value, tangents: Sequence[Value]) -> tuple[Value, ...]:
    """Several tangents of the one result of a function of one argument, which share their run of it.

    They use plain products, so where one has a NaN, `jvp` may have none.
    """
    region = without_calls(with_slopes_found(region, [0]))
    for _ in tangents:
        region = ir.verified(_Evaluator(region, [0], [0]).record(), "forward mode")
    result, *changes = with_plain_products(region, [x], tangents)
    return tuple(ops.reshape(change, result.shape) for change in changes)


@dataclass
class Linearization:
    """A region with its tangents, which is never run."""

    region: Region
    results: tuple[Value, ...]
    # The tangents among the region's parameters, and among its results.
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    # The tangents that a cotangent can reach.
    wanted: set[Value]
    # The values that depend on a tangent, and so do not exist at run time.
    linear: set[Value]
    # What the results and the effects need, as opposed to slopes.
    program: Liveness
    # For a tangent with lengths of its own, the shape of its value.
    shapes: dict[Value, ir.Shape]
    # For a loop with tangents, the loop that it came from, and the positions there of the carries that have them.
    origins: dict[Op, tuple[Op, Sequence[int]]]

    def shape(self, value: Value) -> ir.Shape:
        return self.shapes.get(value, value.shape)

    def lengths(self, value: Value) -> list[Value]:
        return ir.values_in(self.shape(value))

    def is_wanted(self, op: Op) -> bool:
        return not self.wanted.isdisjoint(op.results)

    def is_outermost(self, loop: Op) -> bool:
        return not self.is_in_a_loop(loop.regions[0].parent)

    def is_in_a_loop(self, region: Region | None) -> bool:
        """Of the regions within the whole, only a loop's body has parameters."""
        while region is not None and not region.params:
            region = region.parent
        return region is not None and region.depth > self.region.depth

    def is_retyping(self, op: Op) -> bool:
        return op.primitive is ops.reshape and self.shape(op.args[0]) == op.args[1]


class Transposable(Linearizer):
    """Tangents whose lengths are their values', so that no tangent is needed to tell a shape."""

    def __init__(self, region: Region, wrt: Sequence[int], of: Sequence[int]) -> None:
        super().__init__(region, wrt, of)
        self.shapes: dict[Value, ir.Shape] = {}
        self.origins: dict[Op, tuple[Op, Sequence[int]]] = {}

    def retyped(self, tangent: Value, primal: Value) -> Value:
        if tangent.free_axes:
            self.shapes.setdefault(tangent, primal.shape)
        return ops.reshape(tangent, primal.shape)

    def note_loop(self, old: Op, new: Any, active: Sequence[int]) -> None:
        self.origins[new] = old, active


def linearize(
    region: Region, wrt: Sequence[int], of: Sequence[int], kind: type[Transposable] = Transposable
) -> Linearization:
    """The linearization, within the open region, of the results at the positions `of` in the parameters at `wrt`."""
    linearizer = kind(region, wrt, of)
    both = ir.verified(linearizer.record(), "linearization")
    inputs, flow = both.params[len(region.params) :], Flow(both)
    results, outputs = both.results[: len(region.results)], both.results[len(region.results) :]
    linear = flow.varied(inputs)
    wanted = linear & flow.useful(outputs)
    program = Liveness(both, results)
    return Linearization(both, results, inputs, outputs, wanted, linear, program, linearizer.shapes, linearizer.origins)
