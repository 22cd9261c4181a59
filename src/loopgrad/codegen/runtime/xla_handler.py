"""The handler through which XLA calls a compiled program, with no Python in between (xla/ffi/api/c_api.h).

The call's first operand is a `Ticket`. The program takes the other operands, and gives the results, as flat arrays.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.symbols import I32, I64, PTR
from loopgrad.codegen.llvm.terms import WORD, Code, Field, Pointer, Record, is_null, routine
from loopgrad.codegen.runtime import entry
from loopgrad.codegen.runtime.layout import OK, Context, Shared
from loopgrad.codegen.runtime.memory import copy_bytes
from loopgrad.codegen.runtime.python import holding_gil, lg_ask

LIBRARY = "xla"
METADATA_EXTENSION, UNKNOWN_ERROR = 1, 2
# The version of XLA's interface that the records follow.
MAJOR, MINOR = 0, 3


class XlaRecord(Record):
    size = Field()
    extension = Field("XlaExtension*")


class XlaExtension(Record):
    size = Field()
    kind = Field(I32)
    following = Field(PTR)
    metadata = Field("XlaMetadata*")


class XlaMetadata(Record):
    size = Field()
    version_size = Field()
    version_extension = Field(PTR)
    version = Field(I32, count=1)
    traits = Field(I32)


class XlaFunctions(XlaRecord):
    version = Field(count=3)
    internal = Field(PTR)
    create_error = Field(PTR)


class XlaError(XlaRecord):
    message = Field(PTR)
    status = Field(I32)


class XlaBuffer(XlaRecord):
    dtype = Field(I32)
    data = Field(PTR)
    rank = Field()
    shape = Field("i64*")


class XlaFrame(XlaRecord):
    functions = Field("XlaFunctions*")
    context = Field(PTR)
    stage = Field(I32)
    operands_header = Field(count=4)
    operands = Field("XlaBuffer**")
    results_header = Field(count=4)
    results = Field("XlaBuffer**")


class Ticket(Record):
    plan = Field("Plan*")
    host = Field(PTR)


class Spare(Record):
    """A context that can be had without the GIL."""

    context = Field(atomic=True)


SPARE = Shared(Spare)


def _tell_version(metadata: XlaMetadata) -> None:
    metadata.version_size, metadata.version_extension, metadata.traits = 3 * WORD, None, 0
    metadata.version[0], metadata.version[1] = MAJOR, MINOR


def _error(c: Code, frame: XlaFrame, message: Pointer) -> Any:
    error = XlaError.at(c.array(I64, XlaError.SIZE // WORD))
    error.size, error.extension, error.message, error.status = XlaError.SIZE, None, message, UNKNOWN_ERROR
    return c.emit(PTR, f"call ptr {frame.functions.create_error.text}({error})")


def _run(c: Code, frame: XlaFrame, plan: entry.Plan, ctx: Context) -> Any:
    inputs, outputs = entry.make_slots(c, plan)
    for position in c.range(0, plan.inputs, plain=True):
        operand = frame.operands[position + 1]
        inputs[2 * position], inputs[2 * position + 1] = operand.data.to(I64), operand.shape[0]
    status = c.call_pointer(plan.main, ctx, inputs, outputs)
    for position in c.range(0, (status == OK).select(plan.outputs, 0), plain=True):
        result, port = frame.results[position], plan.port(plan.inputs + position)
        copy_bytes(result.data, outputs[2 * position].to(PTR), result.shape[0] * port.itemsize)
    return status


@routine(PTR, "XlaFrame*", library=LIBRARY)
def lg_serve_xla(c: Code, frame: XlaFrame) -> Any:
    with c.when(~is_null(frame.extension)), c.when(frame.extension.kind == METADATA_EXTENSION):
        _tell_version(frame.extension.metadata)
        c.ret(None)
    ticket, spare = Ticket.at(frame.operands[0].data), Spare.context.address(SPARE.seen_from(c))
    taken = c.variable(Context.at(spare.modify("xchg", 0).to(PTR)))
    with c.when(is_null(taken.value)), holding_gil(c):
        taken.value = c.call(entry.lg_take_context)
    ctx = taken.value
    with c.when(is_null(ctx)):
        c.ret(_error(c, frame, c.string("MemoryError")))
    ctx.host = ticket.host
    status = _run(c, frame, ticket.plan, ctx)
    with c.when((status == OK) & is_null(ctx.spill_files)):
        entry.reclaim(c, ctx)
        c.return_if(spare.swap_if(0, ctx.to(I64)), None)
    error = c.variable(None, PTR)
    with holding_gil(c):
        with c.when(status != OK):
            text = c.call(lg_ask, ctx, c.string("describe"), ctx.error[0].to(I64), ctx.error[1].to(I64), 0, 0)
            error.value = _error(c, frame, (text == 0).select(c.string("the call failed").to(PTR), text.to(PTR)))
        entry.give_context_back(c, ctx)
    return error.value


def handler() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(toolchain.address_of(lg_serve_xla))


def ticket_of(linked: Callable[..., Any]) -> np.ndarray:
    """As bytes, since JAX may narrow wider integers. It is valid for as long as what `link` gave is kept."""
    plan, host = linked.__self__  # type: ignore[attr-defined]
    return np.array([np.frombuffer(plan, np.uint8).ctypes.data, id(host)], np.uint64).view(np.uint8)
