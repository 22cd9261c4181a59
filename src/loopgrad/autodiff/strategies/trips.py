"""Reverses a loop whose trips are independent one trip at a time, each straight after its forward sweep.

What a trip stores then stays in cache, and the new loop's trips are independent too. If the loop has one result with a
derivative, and that is a number or is only summed, its gradient does not depend on what follows but for one factor. It
is then computed with the loop itself. Otherwise the trips run a second time, in the reverse sweep.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from loopgrad import ir, ops
from loopgrad.analysis.dependence import Appended, Partition, Reduction, Role, follow_carries
from loopgrad.analysis.flow import Flow
from loopgrad.autodiff.linearize import Linearization
from loopgrad.autodiff.sweeps import storage
from loopgrad.autodiff.sweeps.accumulators import Cotangents
from loopgrad.autodiff.sweeps.backward import Backward, Strategy
from loopgrad.autodiff.sweeps.carrying import carrying_loop, gathering
from loopgrad.autodiff.sweeps.forward import Forward, Sweep, bind_trip
from loopgrad.autodiff.sweeps.plan import Plan
from loopgrad.autodiff.sweeps.products import Plain
from loopgrad.ir import Loop, Op, Value
from loopgrad.ops.given import apply_rule
from loopgrad.passes.pruning import replaced

SUM = Reduction("sum")
# So many are worth threads, vectors or a launch on a GPU.
MANY_TRIPS = 32


@dataclasses.dataclass(frozen=True)
class Output:
    """A carry with a derivative, by the positions of its value and of its tangent."""

    primal: int
    tangent: int
    role: Role


@dataclasses.dataclass
class Site:
    """A loop that is to be reversed. `enclosing` is the loop around it, if that is reversed trip by trip."""

    linearization: Linearization
    products: Plain
    op: Op
    enclosing: _TripByTrip | None

    @functools.cached_property
    def outputs(self) -> list[Output] | None:
        return _outputs(self.linearization, self.op)

    @property
    def of_the_program(self) -> list[int]:
        """The positions of the carries that the results and the effects need."""
        return [at for at, carried in enumerate(Loop.of(self.op).carry) if carried in self.linearization.program]


def choose(
    linearization: Linearization, products: Plain, op: Op, enclosing: _TripByTrip | None = None
) -> Strategy | None:
    """The first of the `STRATEGIES` that suits a loop."""
    site = Site(linearization, products, op, enclosing)
    return next((strategy(site) for strategy in STRATEGIES if strategy.suits(site)), None)


def _outputs(linearization: Linearization, op: Op) -> list[Output] | None:
    """A loop's carries with derivatives, if its trips are independent and can be reversed in any order."""
    loops = (each for each in op.walk() if each.primitive is ir.loop_op)
    original, active = linearization.origins[op]
    loop = Loop.of(original)
    if not loop.is_counted or any(Loop.of(each).options.swap_memory for each in loops):
        return None
    if (chains := follow_carries(loop, Flow(loop.body))) is None:
        return None
    roles = [chain.role for chain in chains if chain.role]
    pairs, carry = enumerate(active, len(roles)), Loop.of(op).carry
    outputs = [Output(at, tangent, roles[at]) for tangent, at in pairs if carry[tangent] in linearization.wanted]
    is_simple = all(each.role == SUM or isinstance(each.role, Partition | Appended) for each in outputs)
    return outputs if is_simple else None


def _has_uniform_cotangent(linearization: Linearization, tangent: Value) -> bool:
    """Whether every element is sure to get the same real cotangent, as when an array is only scaled and summed."""
    flow = Flow(linearization.region) if tangent.shape else None
    pending, seen = [tangent], set()
    while pending:
        value = pending.pop()
        if value.dtype.kind == "c" or (value.shape and value in linearization.outputs):
            return False
        if flow is not None and value.shape and value not in seen:
            seen.add(value)
            users = list(filter(linearization.is_wanted, flow.users.get(value, ())))
            if not all(map(_spreads_evenly, users)):
                return False
            pending += [*(op.result for op in users), *linearization.wanted.intersection(flow.becomes.get(value, ()))]
    return True


def _spreads_evenly(op: Op) -> bool:
    """Whether a linear op's transpose makes a uniform cotangent from a uniform one."""
    if op.primitive in (ops.mul, ops.scale):
        return sum(bool(operand.shape) for operand in op.operands) == 1
    return op.primitive in (ops.reshape, ops.transpose, ops.reduce)


class _TripByTrip:
    def __init__(self, site: Site, needed: Sequence[int], effects: bool) -> None:
        """The forward sweep of a trip gives the next values of at least the carries at the positions `needed`."""
        assert site.outputs is not None
        self.op, self.outputs, self.effects = site.op, site.outputs, effects
        loop = self.loop = Loop.of(site.op)
        self.lists = [each.primal for each in self.outputs if isinstance(each.role, Appended)]
        results = [loop.next[position] for position in (*needed, *self.lists)]
        choose_inner = functools.partial(choose, site.linearization, site.products, enclosing=self)
        self.sweep = Sweep(Plan(site.linearization, loop.body, choose_inner), results, effects)
        self.sweep.carry_on(loop)
        self.kept = [
            position
            for position, carried in enumerate(loop.carry)
            if position in needed or (carried in self.sweep.live and position not in self.lists)
        ]
        self.varying = [loop.carry[position].free_axes for position in self.kept]
        self.options = dataclasses.replace(loop.options, tag=None, reverses=None)
        rows = ir.values_in(tuple(loop.carry[position].shape[1:] for position in self.lists))
        init = (loop.init[position] for position in self.kept)
        self.inputs = [*self.sweep.borrowed, *init, *rows, *ir.values_in(loop.count)]

    def run_forwards(self, outside: Callable[[Value], Value], index: Value, carry: Sequence[Value]) -> Forward:
        """Record one trip. To it, a list with a derivative starts empty."""
        loop, forward = self.loop, Forward(self.sweep, outside)
        bind_trip(forward, loop, index, self.kept, carry)
        for carried in (loop.carry[position] for position in self.lists):
            forward.bind(carried, ops.zeros((0, *forward.values(carried.shape[1:])), carried.dtype))
        forward.run(loop.body)
        return forward

    def next_carry(self, forward: Forward, carry: Sequence[Value]) -> list[Value]:
        following = [forward.value(self.loop.next[position]) for position in self.kept]
        triples = zip(self.kept, carry, following, strict=True)
        return [ops.append(before, after) if at in self.lists else after for at, before, after in triples]

    def run_backwards(self, forward: Forward, cotangents: Cotangents, seeds: Sequence[Value]) -> list[Value]:
        """Pull back a cotangent for each output's next value, and give those of the carry."""
        backward, loop = Backward(forward, cotangents), self.loop
        pairs = zip(self.outputs, seeds, strict=True)
        backward.reverse(loop.body, [(loop.next[output.tangent], seed) for output, seed in pairs])
        return [backward.slot(loop.carry[output.tangent]).take() for output in self.outputs]


class Fused(_TripByTrip):
    """The gradient is computed with the loop itself, and the reverse sweep only scales it."""

    @staticmethod
    def suits(site: Site) -> bool:
        if not site.linearization.is_outermost(site.op) or not site.outputs or len(site.outputs) > 1:
            return False
        loop = Loop.of(site.op)
        # A given rule need not be linear, so it has to see the true cotangent.
        is_linear = not any(each.primitive is apply_rule for each in loop.body.walk())
        return is_linear and _has_uniform_cotangent(site.linearization, loop.final[site.outputs[0].tangent])

    def __init__(self, site: Site) -> None:
        super().__init__(site, site.of_the_program, effects=True)
        loop, linearization = self.loop, site.linearization
        (self.output,), self.linearization, self.products = self.outputs, linearization, site.products
        self.first = loop.init[self.output.tangent]
        self.captured = [value for value in loop.body.captures if value in linearization.wanted]
        # The gradient of the output's sum in each captured value, and then in its own initial value. These stand for
        # values of the program, so that the plan keeps them as it would any other.
        self.needs = [
            Value(tangent.dtype, linearization.shape(tangent), loop.trips.region)
            for tangent in (*self.captured, self.first)
        ]
        self.uses = [*self.inputs, loop.trips, *ir.values_in(tuple(value.shape for value in self.needs))]

    def forward(self, sweep: Forward) -> Sequence[Value]:
        loop, role = self.loop, self.output.role
        cotangents = Cotangents(self.linearization, self.products)
        for tangent, gradient in zip(self.captured, self.needs, strict=False):
            cotangents.state[tangent] = ops.zeros(sweep.values(gradient.shape), gradient.dtype)
        ones = ops.full(sweep.values(self.needs[-1].shape), 1, self.first.dtype)
        # Each trip clears the positions that it overwrites.
        seed = [ones] if isinstance(role, Partition) else []

        def trip(index: Value, carry: Sequence[Value]) -> tuple[bool, Sequence[Value]]:
            forward = self.run_forwards(sweep.value, index, carry[len(seed) :])
            shape = forward.value(loop.next[self.output.primal]).shape if self.lists else ones.shape
            left = self.run_backwards(forward, cotangents, carry[: len(seed)] or [ops.full(shape, 1, ones.dtype)])
            return True, [*left[: len(seed)], *self.next_carry(forward, carry[len(seed) :])]

        init = [*seed, *(sweep.value(loop.init[position]) for position in self.kept)]
        count = sweep.values(loop.count)
        with gathering(cotangents, self.op) as factors:
            varying, keys = [*[()] * len(seed), *self.varying], [*self.captured, *factors]
            final = carrying_loop(cotangents, trip, init, varying, keys, count=count, options=self.options)
        gradients = [*(cotangents.state[tangent] for tangent in self.captured), final[0] if seed else ones]
        sweep.mapping.update(zip(self.needs, gradients, strict=True))
        return ops.maximum(ir.as_value(count, ir.INDEX), 0), *replaced(loop.final, self.kept, final[len(seed) :])

    def backward(self, sweep: Backward) -> None:
        uniform = sweep.slot(self.loop.final[self.output.tangent]).take()
        is_empty = ops.eq(ir.as_value(ops.size(uniform.shape), ir.INDEX), 0)
        zero = ir.constant(0, uniform.dtype)
        (factor,) = ir.cond(is_empty, lambda: [zero], lambda: [ops.read(uniform, (0,) * uniform.ndim)])
        for tangent, gradient in zip((*self.captured, self.first), self.needs, strict=True):
            if sweep.slot(tangent).is_wanted:
                sweep.slot(tangent).add_scaled(ops.convert(factor, gradient.dtype), sweep.primal.value(gradient))


class Replayed(_TripByTrip):
    """The trips run a second time, in the reverse sweep."""

    @staticmethod
    def suits(site: Site) -> bool:
        if site.linearization.is_outermost(site.op):
            return site.outputs is not None
        # Within another loop, one tape would put the trips in order. To replay them, their arrays are stored instead.
        loop, linearization = Loop.of(site.op), site.linearization
        is_wide = site.enclosing is None and loop.count is not None and ir.bounds(loop.count)[1] >= MANY_TRIPS

        def is_renewed(array: Value) -> bool:
            return array not in linearization.linear and linearization.is_in_a_loop(array.region)

        return is_wide and storage.sweeps_its_arrays(loop, is_renewed) and site.outputs is not None

    def __init__(self, site: Site, needed: Sequence[int] = (), effects: bool = False) -> None:
        super().__init__(site, needed, effects)

    @property
    def needs(self) -> list[Value]:
        return [*self.inputs, *ir.values_in(tuple(self.loop.init[at].shape for at in self.lists))]

    def backward(self, sweep: Backward) -> None:
        self.replay(sweep)

    def replay(self, sweep: Backward) -> Sequence[Value]:
        """Gives the last values of the kept carries."""
        loop, lookup = self.loop, sweep.primal.values
        totals = sweep.final_cotangents(loop)
        starts = [self._start(output, total, lookup) for output, total in zip(self.outputs, totals, strict=True)]

        def trip(index: Value, carry: Sequence[Value]) -> tuple[bool, Sequence[Value]]:
            forward = self.run_forwards(sweep.primal.value, index, carry[len(starts) :])
            seeds, ends = [], {}
            for output, total, carried in zip(self.outputs, totals, carry, strict=False):
                if output.primal in self.lists:
                    added = forward.value(loop.next[output.primal]).shape[0]
                    seeds.append(ops.read(total, (ops.Span(carried, 1, added),)))
                    ends[output] = carried + added
                elif output.role == SUM:
                    seeds.append(total)
                    ends[output] = carried
                else:
                    seeds.append(carried)
            left = self.run_backwards(forward, sweep.cotangents, seeds)
            following = self.next_carry(forward, carry[len(starts) :])
            return True, [*(ends.get(*pair) for pair in zip(self.outputs, left, strict=True)), *following]

        init = [*starts, *(lookup(loop.init[position]) for position in self.kept)]
        varying, owners = [*[()] * len(starts), *self.varying], sweep.open_sums(self.op)
        with gathering(sweep.cotangents, self.op) as factors:
            settings = {"count": lookup(loop.count), "options": self.options}
            final = carrying_loop(sweep.cotangents, trip, init, varying, [*owners, *factors], **settings)
        for output, total, start, last in zip(self.outputs, totals, starts, final, strict=False):
            first = ops.read(total, (ops.Span(0, 1, start),)) if output.primal in self.lists else last
            sweep.slot(loop.init[output.tangent]).add(total if output.role == SUM else first)
        return final[len(starts) :]

    def _start(self, output: Output, total: Value, lookup: Callable[[ir.Dim], ir.Dim]) -> Value:
        """What the loop carries for an output: a list's position, or else the cotangent that is left."""
        if output.primal in self.lists:
            return ir.as_value(lookup(self.loop.init[output.primal].shape[0]), ir.INDEX)
        return total


class Postponed(Replayed):
    """A loop that ends the trip of another has its cotangents before anything uses its results, so it runs once."""

    uses = ()

    @staticmethod
    def suits(site: Site) -> bool:
        outer = site.enclosing
        is_last = outer is not None and not outer.lists and site.op is outer.loop.body.ops[-1]
        return is_last and site.outputs is not None

    def __init__(self, site: Site) -> None:
        assert site.enclosing is not None
        super().__init__(site, site.of_the_program, site.enclosing.effects)

    def forward(self, sweep: Forward) -> Sequence[Value]:
        return self.op.results

    def backward(self, sweep: Backward) -> None:
        finals = (self.loop.final[position] for position in self.kept)
        sweep.forward.mapping.update(zip(finals, self.replay(sweep), strict=True))
        count = ir.as_value(sweep.primal.values(self.loop.count), ir.INDEX)
        sweep.forward.mapping[self.loop.trips] = ops.maximum(count, 0)


STRATEGIES: tuple[type[Fused | Replayed], ...] = (Postponed, Fused, Replayed)
