"""`vmap` and Jacobians: counted loops whose trips are independent, so they need no rules of their own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.autodiff.closures import quiet
from loopgrad.autodiff.journals import journalled
from loopgrad.autodiff.linearize import jvp, with_slopes_found
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Dim, Region, Type, Value

Blocks = list[list[Value]]


def stacked(count: Dim, element: Callable[[Value], Sequence[Value]], types: Sequence[Type]) -> tuple[Value, ...]:
    """The results of `element(index)`, which have these types, along a new first axis."""

    def body(index: Value, tables: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [ops.update(table, (index,), row) for table, row in zip(tables, element(index), strict=True)]

    empty = [ops.zeros((count, *each.shape), each.dtype) for each in types]  # type: ignore[arg-type]
    return ir.loop(body, empty, count=count, varying=[()] * len(empty)).final


def jacobian(region: Region, args: Sequence[Value]) -> Blocks:
    """For each real result and each real argument, the slopes, with the result's axes first.

    It goes forwards if the arguments have no more elements than the results, and otherwise backwards.
    """
    inputs, outputs = _static_count(args), _static_count(region.results)
    if outputs is not None and (inputs is None or inputs > outputs):
        return _by_rows(region, args)
    region = journalled(region)
    results = as_differentiated(region, args)
    silent = quiet(region)
    if inputs is not None:
        return _by_columns(silent, args, results)
    blocks = ir.cond(
        ops.le(ir.as_value(_count(args), ir.INDEX), _count(results)),
        lambda: list(itertools.chain(*_by_columns(silent, args, results))),
        lambda: list(itertools.chain(*_by_rows(silent, args))),
    )
    each = iter(blocks)
    return [[ops.reshape(next(each), (*result.shape, *arg.shape)) for arg in args] for result in results]


def as_differentiated(region: Region, args: Sequence[Value]) -> tuple[Value, ...]:
    """Record a region so that its results have the shapes of their tangents, for which a solver may take more steps."""
    is_fixed = _static_count(region.results) is not None
    return ir.Copier().inline(region if is_fixed else with_slopes_found(region, range(len(args))), args)


def _static_count(values: Sequence[Value]) -> int | None:
    return None if any(ir.values_in(value.shape) for value in values) else _count(values)


def _count(values: Sequence[Value]) -> Any:
    return sum(ops.size(value.shape) for value in values)


def _by_rows(region: Region, args: Sequence[Value]) -> Blocks:
    results, pullback = vjp(region, args)
    tables = _applied_to_basis(pullback, results, args)
    return [list(blocks) for blocks in zip(*tables, strict=True)]


def _by_columns(region: Region, args: Sequence[Value], results: Sequence[Value]) -> Blocks:
    def results_first(block: Value, arg: Value) -> Value:
        return ops.transpose(block, (*range(arg.ndim, block.ndim), *range(arg.ndim)))

    tables = _applied_to_basis(lambda tangents: jvp(region, args, tangents)[1], args, results)
    return [list(map(results_first, blocks, args)) for blocks in tables]


def _applied_to_basis(
    linear: Callable[[Sequence[Value]], Sequence[Value]], domain: Sequence[Value], image: Sequence[Value]
) -> Blocks:
    """For each array of the image and each of the domain, the images of that one's unit vectors."""
    starts = [_count(domain[:position]) for position in range(len(domain))]

    def unit(like: Value, position: Value) -> Value:
        chosen = ops.eq(ops.iota(ops.size(like.shape)), position)
        return ops.reshape(ops.convert(chosen, like.dtype), like.shape)

    def block(table: Value, like: Value, start: Dim) -> Value:
        rows = ops.read(table, (ops.Span(start, 1, ops.size(like.shape)),))
        return ops.reshape(rows, (*like.shape, *table.shape[1:]))

    def element(index: Value) -> Sequence[Value]:
        return linear([unit(like, index - start) for like, start in zip(domain, starts, strict=True)])

    tables = stacked(_count(domain), element, [value.type for value in image])
    return [[block(table, like, start) for like, start in zip(domain, starts, strict=True)] for table in tables]
