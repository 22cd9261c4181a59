"""The ops that call Python: a check that has failed, a callback, and a call with results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ops
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.statements import Check, HostCall, Passed
from loopgrad.ir import Op, Value


@rule(ops.check)
def _check(here: BufferAssignment, op: Op, ok: Value, failure: ops.Failure, details: tuple[Value, ...]) -> None:
    failing = here.inner(details)
    _host_call(failing, op, failure, details)
    here.add(Check(here.scalar(ok), failing.block))


@rule(*ops.CALLS_OF_PYTHON)
def _host_call(
    here: BufferAssignment, op: Op, function: Callable[..., object], values: tuple[Value, ...], *kinds: Any
) -> None:
    arguments = tuple(
        Passed(value.dtype, here.shape(value.shape), here.contiguous(value) if value.shape else here.scalar(value))
        for value in values
    )
    here.add(HostCall(function, arguments, tuple(map(here.receive, op.results))))
    here.move(result for result in op.results if result.shape)
