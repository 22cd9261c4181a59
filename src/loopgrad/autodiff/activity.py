"""Which values a derivative passes through: those that vary with the inputs and that the outputs depend on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from loopgrad import ir, ops
from loopgrad.analysis.flow import reachable
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.passes.calls import without_calls


class Flow:
    """The paths that a tangent can take through a region, at any depth."""

    def __init__(self, region: Region) -> None:
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._targets: dict[Value, list[Value]] = defaultdict(list)
        for op in region.walk():
            self._add(op)

    def varied(self, inputs: Iterable[Value]) -> set[Value]:
        return reachable(inputs, self._targets)

    def useful(self, outputs: Iterable[Value]) -> set[Value]:
        return reachable(outputs, self._sources)

    def _add(self, op: Op) -> None:
        if op.regions and (not op.primitive.repeats or Loop.of(op).options.back_prop):
            for value, sources in op.primitive.joins(op):
                self._connect(sources, value)
        elif isinstance(op.primitive, ops.Differentiable):
            for result in filter(is_inexact, op.results):
                self._connect(op.primitive.derivative_operands(*op.args), result)

    def _connect(self, sources: Sequence[Value], target: Value) -> None:
        if is_inexact(target):
            for source in sources:
                self._sources[target].append(source)
                self._targets[source].append(target)


def seen_only_by_conditions(
    region: Region, arguments: Sequence[Sequence[int]], of: Sequence[int]
) -> dict[int, ir.Source | None]:
    """The arguments that sway the results at `of`, but give them no slope, each with the line that first loses it.

    An argument is a group of the region's parameters, given by their positions.
    """
    region = without_calls(region)
    flow, results = Flow(region), [region.results[at] for at in of]
    useful, found = flow.useful(results), {}
    groups = [[region.params[at] for at in group] for group in arguments]
    for number, params in enumerate(groups):
        if useful.isdisjoint(params):
            varied, live = flow.varied(filter(is_inexact, params)), Liveness(region, results, effects=False)
            tests = (op for op in region.walk() if op in live and _loses_slope(op, varied))
            if test := next(tests, None):
                found[number] = test.source
    return found


def _loses_slope(op: Op, varied: set[Value]) -> bool:
    """As a comparison, `int`, `floor` and `argmax` do. `stop_gradient` is meant to."""
    if op.regions or op.primitive in (ir.dim_op, ops.stop_gradient):
        return False
    return varied.isdisjoint(op.results) and not varied.isdisjoint(op.operands)


def deferrals(region: Region, active: set[Value], inherited: Sequence[Op] = ()) -> dict[Region, list[Op]]:
    """For each branch at any depth, the ops before it whose tangents only it uses, and so only it has to compute."""
    deferred: dict[Region, list[Op]] = defaultdict(list)
    users: dict[Value, set[Region]] = defaultdict(set, {result: {region} for result in region.results})
    # An array's tangent is not read after it may have been overwritten.
    before_any_write: set[Region] = set()
    for op in reversed([op for op in (*inherited, *region.ops) if not active.isdisjoint(op.results)]):
        if op.regions or op.primitive.in_place:
            if any(result.shape for result in op.results):
                before_any_write.clear()
            before_any_write.update(op.regions)
            for inner in op.regions:
                for value in inner.captures:
                    users[value].add(region if op.primitive.repeats else inner)
            place = region
        else:
            place, *others = set().union(*(users[result] for result in op.results)) or {region}
            if others or (place not in before_any_write and any(operand.shape for operand in op.operands)):
                place = region
        deferred[place].append(op)
        for operand in op.operands:
            users[operand].add(place)
    staying = set(deferred[region])
    found = {region: [op for op in inherited if op in staying]}
    for op in region.ops:
        for inner in op.regions if not active.isdisjoint(op.results) else ():
            found |= deferrals(inner, active, deferred[inner][::-1])
    return found
