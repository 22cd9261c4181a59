"""The ways from native code back into Python: calling the host, and looking for Ctrl-C.

An exception is moved into the thread's context at once, since a pool thread has no lasting Python state to hold it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loopgrad.codegen.llvm import systems
from loopgrad.codegen.llvm.symbols import I32, I64, PTR, VOID, external
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, is_null, routine
from loopgrad.codegen.runtime.layout import CORE, HOT, OK, RAISED, Context

SIGNAL_INTERVAL_NS = 100_000_000
# While the clock's readings come closer together than this, ever fewer polls read it.
HASTY_NS, MOST_PATIENCE = 100_000, 63
# Stands for the lowest failing chunk when the whole call is interrupted.
INTERRUPTED = -1

incref, decref = external("Py_IncRef", VOID, PTR), external("Py_DecRef", VOID, PTR)
call_method = external("PyObject_CallMethod", PTR, PTR, PTR, PTR, variadic=True)
as_integer = external("PyLong_AsLongLong", I64, PTR)
_take_gil, _give_gil = external("PyGILState_Ensure", I32), external("PyGILState_Release", VOID, I32)
_fetch_error = external("PyErr_Fetch", VOID, PTR, PTR, PTR)


@contextmanager
def holding_gil(c: Code) -> Iterator[None]:
    gil = c.call(_take_gil)
    yield
    c.call(_give_gil, gil)


@routine(VOID, "Context*", attributes="nounwind noinline")
def lg_drop_error(c: Code, ctx: Context) -> None:
    for part in range(3):
        c.call(decref, ctx.error[part])
        ctx.error[part] = None


@routine(I64, "Context*", PTR, I64, I64, I64, I64, library=CORE, attributes="nounwind noinline")
def lg_ask(c: Code, ctx: Context, method: Pointer, *numbers: Term) -> Any:
    """Call a method of the host on four integers. It gives the method's integer, or zero if that raised."""
    gil = c.call(_take_gil)
    answer = c.call(call_method, ctx.host, method, c.string("(LLLL)"), *numbers)
    with c.when(is_null(answer)):
        c.call(lg_drop_error, ctx)
        c.call(_fetch_error, *(ctx.error + part for part in range(3)))
        c.call(_give_gil, gil)
        c.ret(0)
    number = c.call(as_integer, answer)
    c.call(decref, answer)
    c.call(_give_gil, gil)
    return number


@routine(I32, "Context*", I64, PTR, library=CORE, attributes="nounwind cold")
def lg_host(c: Code, ctx: Context, site: Term, record: Pointer) -> Any:
    return (c.call(lg_ask, ctx, c.string("visit"), site, record.to(I64), 0, 0) == 0).to(I32)


@routine(I32, "Context*", library=CORE, attributes="nounwind noinline cold")
def lg_attend(c: Code, ctx: Context) -> Any:
    """Whether this thread should stop: a signal's handler has raised, or an earlier chunk has failed."""
    in_parallel = ~is_null(ctx.first_failure)
    with c.when(in_parallel):
        c.return_if(ctx.first_failure.load(atomic=True) < ctx.chunk, RAISED)
    now = systems.current.nanoseconds(c)
    hasty = now - ctx.clock_read < HASTY_NS
    ctx.countdown = ctx.patience = hasty.select((2 * ctx.patience + 1).min(MOST_PATIENCE), 0)
    ctx.clock_read = now
    c.return_if((ctx.is_helper != 0) | (now - ctx.signals_checked < SIGNAL_INTERVAL_NS), OK)
    ctx.signals_checked = now
    c.return_if(c.call(lg_ask, ctx, c.string("attend"), 0, 0, 0, 0) != 0, OK)
    with c.when(in_parallel):
        ctx.first_failure.modify("min", INTERRUPTED)
    return RAISED


@routine(I32, "Context*", library=HOT)
def lg_poll(c: Code, ctx: Context) -> Any:
    ctx.countdown = left = ctx.countdown - 1
    with c.when(left < 0, rarely=True):
        c.ret(c.call(lg_attend, ctx))
    return OK
