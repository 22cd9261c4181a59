"""Branches, loops and effects. A failed check is only noted: every loop then ends, and nothing more is printed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from loopgrad import ir, ops
from loopgrad.codegen.xla import callbacks
from loopgrad.codegen.xla.tracing import Progress, Tracer, UnreachableError, is_static, rule
from loopgrad.ir import Op, Region, Value

# A run that only measures works on wrong values and might never end, so its trips are limited, by the largest room.
LEAST_TRIPS_IN_VAIN, TRIPS_PER_ROOM = 200_000, 16


class Handed(NamedTuple):
    """An array as it crosses the edge of a region, with the lengths of the receiver's free axes."""

    array: Any
    lengths: list[Any]


def _hand_over(t: Tracer, values: Sequence[Value], receivers: Sequence[Value]) -> list[Handed]:
    handed = []
    for value, receiver in zip(values, receivers, strict=True):
        lengths = [jnp.asarray(t.length(value.shape[axis]), np.int64) for axis in receiver.free_axes]
        for axis, length in zip(receiver.free_axes, lengths, strict=True):
            # A length of the same family was noted where it was made.
            if t.sizes.family.get(value.shape[axis]) != t.sizes.family[receiver.shape[axis]]:
                t.need(receiver.shape[axis], length)
        handed.append(Handed(t.like(value, receiver), lengths))
    return handed


def _receive(t: Tracer, receivers: Sequence[Value], handed: Sequence[Handed]) -> list[Any]:
    for receiver, (array, lengths) in zip(receivers, handed, strict=True):
        t.values[receiver] = array
        t.free_lengths.update({(receiver, axis): n for axis, n in zip(receiver.free_axes, lengths, strict=True)})
    return [array for array, _ in handed]


def _blank(t: Tracer, receivers: Sequence[Value]) -> list[Handed]:
    return [Handed(jnp.zeros(t.shape(x), x.dtype), [np.int64(0)] * len(x.free_axes)) for x in receivers]


@rule(ir.cond_op)
def _cond(t: Tracer, op: Op, pred: Value, then: Region, otherwise: Region) -> list[Any]:
    before = t.progress

    def branch(region: Region) -> Callable[[], tuple[list[Handed], Progress]]:
        def run() -> tuple[list[Handed], Progress]:
            t.progress = before
            try:
                t.run(region)
                return _hand_over(t, region.results, op.results), t.progress
            except UnreachableError:
                return _blank(t, op.results), t.progress

        return run

    if pred in t.sizes.static:
        handed, t.progress = branch(then if t.get(pred) else otherwise)()
    else:
        handed, t.progress = lax.cond(t.get(pred), branch(then), branch(otherwise))
    return _receive(t, op.results, handed)


class Trip(NamedTuple):
    number: Any
    go: Any
    carry: list[Handed]
    progress: Progress


@rule(ir.loop_op)
def _loop(t: Tracer, op: Op, *args: Any) -> list[Any]:
    loop = ir.Loop.of(op)
    _suggest_rooms(t, loop)

    def goes_on(trip: Trip) -> Any:
        go = True if loop.is_counted else trip.go
        if loop.count is not None:
            go &= trip.number < t.length(loop.count)
        if t.sizes.family_count:
            go &= trip.progress.trips_in_vain < LEAST_TRIPS_IN_VAIN + TRIPS_PER_ROOM * jnp.max(t.limits)
        return go & (trip.progress.failure == 0)

    def step(trip: Trip) -> Trip:
        t.values[loop.index], t.progress = trip.number, trip.progress
        if t.sizes.family_count:
            t.progress = t.progress._replace(trips_in_vain=t.progress.trips_in_vain + t.is_measuring())
        _receive(t, loop.carry, trip.carry)
        try:
            t.run(loop.body)
        except UnreachableError:
            return trip._replace(progress=t.progress)
        following = _hand_over(t, loop.next, loop.carry)
        return Trip(trip.number + 1, t.get(loop.next_go), following, t.progress)

    first = _hand_over(t, loop.init, loop.carry)
    last = lax.while_loop(goes_on, step, Trip(np.int64(0), t.get(loop.go), first, t.progress))
    t.progress = last.progress
    return [last.number, *_receive(t, loop.final, last.carry)]


def _suggest_rooms(t: Tracer, loop: ir.Loop) -> None:
    """Size the stacks from the number of trips, or from `maximum_iterations`, which saves the run that measures."""
    trips = t.length(loop.count) if loop.is_counted and loop.count is not None else None
    trips = trips if is_static(trips) else loop.options.maximum_iterations
    for first, carried, following in zip(loop.init, loop.carry, loop.next, strict=True):
        added: list[ir.Dim] = []
        while appended := following.made_by(ops.append):
            following, rows = appended
            added.append(rows.shape[0] if rows.ndim == carried.ndim else 1)
        if trips is not None and added and following is carried and all(type(count) is int for count in added):
            t.room(carried.shape[0], t.room(first.shape[0]) + max(trips, 0) * sum(added))  # type: ignore[arg-type]


def _tell_host(t: Tracer, op: Op, when: Any, values: Sequence[Value]) -> None:
    arrays = [(t.get(value), t.lengths(value)) for value in values]
    lax.cond(when & ~t.is_measuring(), lambda: callbacks.send(t.call, op, arrays), lambda: None)


@rule(ops.check)
def _check(t: Tracer, op: Op, ok: Value, failure: ops.Failure, details: tuple[Value, ...]) -> tuple[()]:
    is_known = ok.is_const or ok in t.sizes.static
    if is_known and t.get(ok):
        return ()
    t.sites.append(op)
    first_to_fail = (t.progress.failure == 0) & ~t.get(ok)
    if op is t.reported:
        _tell_host(t, op, first_to_fail, details)
    t.progress = t.progress._replace(failure=jnp.where(first_to_fail, np.int32(len(t.sites)), t.progress.failure))
    if is_known:
        raise UnreachableError
    return ()


@rule(ops.callback)
def _callback(t: Tracer, op: Op, function: Callable[..., object], values: tuple[Value, ...]) -> tuple[()]:
    _tell_host(t, op, t.progress.failure == 0, values)
    return ()


@rule(ops.stop_gradient)
def _stop_gradient(t: Tracer, op: Op, x: Value) -> Any:
    return t.get(x)
