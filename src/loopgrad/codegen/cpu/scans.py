"""Writes the scans: scalar loops along a line that keep a running sum, the best element so far, or a count."""

from __future__ import annotations

import math
from collections.abc import Iterator

from loopgrad import ir
from loopgrad.codegen.cpu.functions import Function
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.llvm.lanes import Lanes
from loopgrad.codegen.llvm.symbols import I64
from loopgrad.codegen.llvm.terms import llvm_type
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.indices import Int, size
from loopgrad.codegen.plan.kernels import Kernel, Scan


def write_scan(function: Function, scan: Scan, lines: Kernel) -> None:
    if len(lines.shape) == 1:
        return _WRITERS[scan.kind](function, scan, lines)
    for index in _along(function, scan, lines):
        write_scan(function, scan, lines.at({0: index}))
    return None


def _along(function: Function, scan: Scan, lines: Kernel) -> Iterator[Int]:
    """The loop over the first axis."""
    function.prepare([*lines.scalars, *lines.views])
    for index in function.counting(0, lines.shape[0]):
        yield index
        if scan.polled == len(scan.lines.shape) - len(lines.shape):
            function.spend(size([*lines.shape[1:], math.ceil(lines.cost)]) + 1, poll=True)


def _cumsum(function: Function, scan: Scan, line: Kernel) -> None:
    target, source, *_ = line.stores[0]
    dtype = source.dtype
    # Adding to a negative zero changes nothing, not even a sign.
    total = function.code.variable(-dtype.type(0), llvm_type(dtype))
    for index in _along(function, scan, line):
        lane = Lanes(function, index=index)
        total.value = following = scalars.apply("add", dtype, dtype, [total.value, lane.evaluate(source)])
        lane.store(target, following)


def _arg_extreme(function: Function, scan: Scan, line: Kernel) -> None:
    target, source, *_ = line.stores[0]
    code, dtype, kind = function.code, source.dtype, scan.kind.removeprefix("arg")
    best, where = code.variable(function.value(arrays.identity(kind, dtype).scalar)), code.variable(0)
    for index in _along(function, scan, line):
        element, so_far = Lanes(function, index=index).evaluate(source), best.value
        # Written so that the first NaN wins, and then stays.
        no_better = scalars.apply("le" if kind == "max" else "ge", dtype, ir.BOOL, [element, so_far])
        with code.when(~(no_better | (so_far != so_far)), rarely=True):
            best.value, where.value = element, function.value(index)
    Lanes(function).store(target, where.value)


def _nonzero(function: Function, scan: Scan, line: Kernel) -> None:
    target, source, *_ = line.stores[0]
    count = function.code.variable(0)
    for index in _along(function, scan, line):
        # Every position is written and only the true ones are kept, so there is no branch to mispredict.
        so_far, holds = count.value, Lanes(function, index=index).evaluate(source)
        Lanes(function, index=function.named(so_far)).store(target, function.value(index))
        count.value = so_far + holds.to(I64)
    assert scan.count is not None
    function.bind(scan.count, count.value)


_WRITERS = {"cumsum": _cumsum, "argmax": _arg_extreme, "argmin": _arg_extreme, "nonzero": _nonzero}
