"""The ops that call Python: a check that has failed, a callback, and a call with results."""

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


def _visit(
    scope: Scope, function: Callable[[tuple[Any, ...]], object], values: Sequence[Value], results: Sequence[Value] = ()
) -> tuple[str, slots.Slots]:
    """The call's status, and the slots of its results."""
    code, sites = scope.code, scope.program.sites
    data = [scope.contiguous(value).pointer if value.shape else None for value in values]
    record = slots.Slots(code, code.record(slots.count([*values, *results])))
    for value, pointer in zip(values, data, strict=True):
        record.write_value(scope, value, pointer)
    sites.append(Site(function, slots.kinds(values), slots.kinds(results)))
    return code.fn.call("lg_host", code.context, len(sites) - 1, record.pointer), record


@rule(ops.check)
def _check(scope: Scope, op: Op, ok: Value, failure: ops.Failure, details: tuple[Value, ...]) -> None:
    with scope.code.unless(scope.scalar(ok), returns=True):
        _visit(scope.inner(details), failure, details)
        scope.code.fn.do(f"ret i32 {RAISED}")


@rule(ops.callback)
def _callback(scope: Scope, op: Op, function: Callable[[tuple[Any, ...]], object], values: tuple[Value, ...]) -> None:
    scope.code.spend(VISIT)
    scope.code.propagate(_visit(scope, function, values)[0])


@rule(ops.host_call)
def _host_call(scope: Scope, op: Op, function: Callable[..., Any], values: tuple[Value, ...], kinds: Any) -> None:
    scope.code.spend(VISIT)
    status, record = _visit(scope, function, values, op.results)
    scope.code.propagate(status)
    for result in op.results:
        record.receive(scope, result)
    # Python's arrays last only until its next call.
    scope.move([result for result in op.results if result.shape])
