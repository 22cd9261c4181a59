"""The two ops that hold regions: the branch and the loop."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopgrad.ir.builder import as_dim, as_value, bounds, inside, new_region, parameter, trace
from loopgrad.ir.graph import BOOL, INDEX, Dim, Op, Region, Type, Value, values_in
from loopgrad.ir.primitive import Join, Primitive

# A loop would take years to get here, so arithmetic on its index cannot overflow.
MOST_TRIPS = 2**56


@dataclass(frozen=True)
class LoopOptions:
    """A loop's settings. `maximum_iterations` is only a record: the loop's count already enforces it."""

    parallel_iterations: int = 10
    back_prop: bool = True
    swap_memory: bool = False
    maximum_iterations: int | None = None
    name: str | None = None
    # The program gave these settings itself, even if they equal the defaults.
    stated: bool = False
    # A gradient's forward loop has a `tag`, and the loop that runs it backwards names that in `reverses`.
    tag: int | None = None
    reverses: int | None = None
    # Each trip is a group of independent trips in SIMD lanes, which gather from a carry only what is their own.
    grouped: bool = False


class Cond(Primitive):
    """`cond_op(pred, then, otherwise)` runs one of two regions with no parameters, which agree in dtype and rank."""

    multiple = has_regions = True

    def prepare(self, pred: Any, then: Region, otherwise: Region) -> tuple[Any, ...]:
        return as_value(pred, BOOL), then, otherwise

    def result_type(self, pred: Value, then: Region, otherwise: Region) -> tuple[Type, ...]:
        types = []
        for a, b in zip(then.results, otherwise.results, strict=True):
            if a.dtype != b.dtype or a.ndim != b.ndim:
                raise TypeError(f"one branch gives {a!r} and the other {b!r}")
            types.append(Type(a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))))
        return tuple(types)

    def result_bounds(self, result: Value, pred: Value, then: Region, otherwise: Region) -> tuple[int, int]:
        assert result.op is not None
        position = result.op.results.index(result)
        ends = (*bounds(then.results[position]), *bounds(otherwise.results[position]))
        return min(ends), max(ends)

    def joins(self, op: Op) -> Iterable[Join]:
        return zip(op.results, zip(*(region.results for region in op.regions), strict=True), strict=True)


class While(Primitive):
    """`loop_op(count, go, init, body, options)` runs `body` while `go` holds and the index is below `count`.

    `count` may be `None`, or negative for no trips. The body takes the index and the carry, and gives the next `go` and
    carry. The results are the number of trips and the last carry. An axis of the carry is steady, a promise that its
    length stays the initial one, or varying, in which case the body's parameter has it among its `free_axes`.
    """

    multiple = has_regions = repeats = True

    def __call__(self, *args: Any, **named: Any) -> LoopResult:
        trips, *final = super().__call__(*args, **named)
        made = Loop.of(trips.op)
        if made.count is not None and made.is_counted and bounds(made.count)[0] >= 0:
            trips = as_value(made.count, INDEX)
        return LoopResult(trips, tuple(final))

    def prepare(
        self, count: Any, go: Any, init: Sequence[Any], body: Region, options: LoopOptions | None = None
    ) -> tuple[Any, ...]:
        count = None if count is None else as_dim(count)
        return count, as_value(go, BOOL), tuple(map(as_value, init)), body, options or LoopOptions()

    def result_type(
        self, count: Dim | None, go: Value, init: tuple[Value, ...], body: Region, options: LoopOptions
    ) -> tuple[Type, ...]:
        types = [Type(INDEX)]
        for first, carried, following in zip(init, body.params[1:], body.results[1:], strict=True):
            if not (first.dtype == carried.dtype == following.dtype and first.ndim == carried.ndim == following.ndim):
                raise TypeError(f"a loop starts with {first!r}, carries {carried!r} and yields {following!r}")
            types.append(Type(first.dtype, _with_free_axes(carried, carried.free_axes)))
        return tuple(types)

    def result_bounds(self, result: Value, count: Dim | None, *rest: Any) -> tuple[int, int] | None:
        assert result.op is not None
        return (0, _most_trips(count)) if result is result.op.results[0] else None

    def joins(self, op: Op) -> Iterable[Join]:
        loop = Loop.of(op)
        for first, carried, following, final in zip(loop.init, loop.carry, loop.next, loop.final, strict=True):
            yield carried, (first, following)
            yield final, (carried,)

    def needs(self, op: Op) -> Iterable[Value]:
        count, go, _, body, _ = op.args
        return values_in((count, go, body.results[0]))

    def may_not_end(self, op: Op) -> bool:
        return op.args[0] is None


cond_op, loop_op = Cond("cond"), While("while")


class LoopResult(NamedTuple):
    trips: Value
    final: tuple[Value, ...]


@dataclass(frozen=True)
class Loop:
    """The parts of a loop op, by name."""

    count: Dim | None
    go: Value
    init: tuple[Value, ...]
    body: Region
    options: LoopOptions
    index: Value
    carry: tuple[Value, ...]
    next_go: Value
    next: tuple[Value, ...]
    trips: Value
    final: tuple[Value, ...]

    @staticmethod
    def of(op: Op) -> Loop:
        count, go, init, body, options = op.args
        (index, *carry), (next_go, *following), (trips, *final) = body.params, body.results, op.results
        return Loop(count, go, init, body, options, index, tuple(carry), next_go, tuple(following), trips, tuple(final))

    @property
    def varying(self) -> tuple[tuple[int, ...], ...]:
        return tuple(value.free_axes for value in self.carry)

    @property
    def is_counted(self) -> bool:
        """Whether it makes all of `count` trips."""
        return self.count is not None and bool(self.go.const) and bool(self.next_go.const)


def _most_trips(count: Dim | None) -> int:
    return MOST_TRIPS if count is None else min(max(bounds(count)[1], 0), MOST_TRIPS)


def _with_free_axes(value: Value, axes: Collection[int]) -> tuple[Dim | None, ...]:
    return tuple(None if axis in axes else length for axis, length in enumerate(value.shape))


def loop_parameters(
    count: Dim | None, init: Sequence[Value], varying: Sequence[Collection[int]]
) -> tuple[Value, tuple[Value, ...]]:
    """Give the open region the parameters of a loop's body: the index and the carry."""
    index = parameter(INDEX)
    index.bounds = (0, max(_most_trips(count) - 1, 0))
    pairs = zip(init, varying, strict=True)
    return index, tuple(parameter(first.dtype, _with_free_axes(first, axes), first.name) for first, axes in pairs)


def cond(pred: Any, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]) -> tuple[Value, ...]:
    """Record a branch from two functions that each give a sequence of values."""
    pred = as_value(pred, BOOL)
    if pred.is_const:
        return tuple(map(as_value, then() if pred.const else otherwise()))
    return cond_op(pred, trace(then), trace(otherwise))


def loop(
    body: Callable[[Value, tuple[Value, ...]], tuple[Any, Sequence[Any]]],
    init: Sequence[Any],
    *,
    count: Dim | None = None,
    go: Any = True,
    varying: Sequence[Collection[int]] | None = None,
    options: LoopOptions | None = None,
) -> LoopResult:
    """Record a loop from `body(index, carry) -> (go, carry)`.

    `varying` lists each carried value's varying axes. Without it, the body is recorded again until they are all found.
    """
    first = tuple(map(as_value, init))
    axes = [set(each) for each in varying or [()] * len(first)]
    while True:
        with inside(new_region()) as region:
            index, carry = loop_parameters(count, first, axes)
            again, following = body(index, carry)
            region.results = (as_value(again, BOOL), *map(as_value, following, (value.dtype for value in first)))
        changed = [
            {axis for axis, (m, n) in enumerate(zip(before.shape, after.shape, strict=False)) if m != n} - known
            for before, after, known in zip(carry, region.results[1:], axes, strict=True)
        ]
        if varying is not None or not any(changed):
            return loop_op(count, go, first, region, options)
        axes = [known | more for known, more in zip(axes, changed, strict=True)]
