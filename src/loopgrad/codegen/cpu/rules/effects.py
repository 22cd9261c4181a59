"""The two ops that call Python: a check that has failed, and a callback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.codegen.cpu import slots
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.runtime import RAISED, Site
from loopgrad.ir import Op, Value

# Rough cycles for a call into Python.
VISIT = 10_000


def _visit(scope: Scope, function: Callable[[tuple[Any, ...]], object], values: Sequence[Value]) -> str:
    code, sites = scope.code, scope.program.sites
    data = [scope.contiguous(value).pointer if value.shape else None for value in values]
    record = slots.Slots(code, code.record(slots.count(values)))
    for value, pointer in zip(values, data, strict=True):
        record.write_value(scope, value, pointer)
    sites.append(Site(function, slots.kinds(values)))
    return code.fn.call("lg_host", code.context, len(sites) - 1, record.pointer)


@rule(ops.check)
def _check(scope: Scope, op: Op, ok: Value, failure: ops.Failure, details: tuple[Value, ...]) -> None:
    with scope.code.unless(scope.scalar(ok), returns=True):
        _visit(scope.inner(details), failure, details)
        scope.code.fn.do(f"ret i32 {RAISED}")


@rule(ops.callback)
def _callback(scope: Scope, op: Op, function: Callable[[tuple[Any, ...]], object], values: tuple[Value, ...]) -> None:
    scope.code.spend(VISIT)
    scope.code.propagate(_visit(scope, function, values))
