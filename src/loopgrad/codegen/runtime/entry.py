"""The C function through which Python calls every compiled program, and the table that tells it the program's types.

Arguments and results travel in 8-byte slots. A scalar takes one, or two for a complex128. An array takes its data
pointer and then its lengths. An argument that is not already of the exact type goes through the host's `conform`.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.capsules import capsule_pointer
from loopgrad.codegen.llvm.symbols import BIT, I8, I32, I64, PTR, VOID, external
from loopgrad.codegen.llvm.terms import WORD, Code, Field, Pointer, Record, Term, is_null, routine
from loopgrad.codegen.runtime.layout import CORE, LARGEST_SMALL, OK, PROCESS, Block, Context
from loopgrad.codegen.runtime.memory import KEPT_BYTES, calloc, copy_bytes, free, lg_link_to, lg_reclaim
from loopgrad.codegen.runtime.python import as_integer, call_method, decref, incref, lg_drop_error

C_CONTIGUOUS_ALIGNED, WRITEABLE = 0x101, 0x400


class Object(Record):
    """The start of every Python object."""

    references = Field(count=object.__basicsize__ // WORD - 1)
    kind = Field(PTR)


class Number(Object):
    """A NumPy scalar or a Python float."""

    payload = Field(count=2)


class Items(Object):
    """A tuple."""

    length = Field()
    items = Field("Object*", (tuple.__basicsize__ - object.__basicsize__) // WORD)


# Newer Pythons keep a tuple's hash before its items.
Items.items.offset = tuple.__basicsize__


class Array(Object):
    """NumPy's `PyArrayObject`."""

    data = Field(PTR)
    rank = Field(I32)
    shape = Field("i64*")
    strides = Field(PTR)
    base = Field(PTR)
    dtype = Field(PTR)
    flags = Field(I32)


class Port(Record):
    """An input or an output."""

    dtype = Field(PTR)
    rank = Field()
    itemsize = Field()
    slot = Field()
    # The exact type of an argument that needs no conversion, and Python's own type for it, if there is one.
    numpy_type = Field(PTR)
    python_type = Field(PTR)


class Plan(Record):
    """A program. Its ports follow, the inputs first, and then the data pointers of its bound arrays."""

    main = Field(PTR)
    inputs = Field()
    outputs = Field()
    bound = Field()
    input_slots = Field()
    output_slots = Field()
    keeps_gil = Field()

    def port(self, position: Term) -> Port:
        return Port.at(self.to(PTR) + (Plan.SIZE + position * Port.SIZE))


def _numpy_function(position: int) -> int:
    """An entry of NumPy's C API, whose positions never change."""
    table = capsule_pointer(np._core._multiarray_umath._ARRAY_API)  # type: ignore[attr-defined]
    return ctypes.c_size_t.from_address(table + WORD * position).value


def _numpy(name: str, position: int, returns: str, *params: str) -> str:
    return external(name, returns, *params, locate=functools.partial(_numpy_function, position))


_new_scalar = _numpy("PyArray_Scalar", 60, PTR, PTR, PTR, PTR)
_new_array = _numpy("PyArray_NewFromDescr", 94, "Array*", PTR, PTR, I32, PTR, PTR, PTR, I32, PTR)
_equivalent = _numpy("PyArray_EquivTypes", 182, I8, PTR, PTR)
_int_type, _bool_type = external("PyLong_Type", None), external("PyBool_Type", None)
_new_tuple, _bytes_of = external("PyTuple_New", "Items*", I64), external("PyBytes_AsString", "Plan*", PTR)
_new_capsule = external("PyCapsule_New", PTR, PTR, PTR, PTR)
_open_capsule = external("PyCapsule_GetPointer", PTR, PTR, PTR)
_no_memory, _restore_error = external("PyErr_NoMemory", PTR), external("PyErr_Restore", VOID, PTR, PTR, PTR)
_error_occurred, _clear_error = external("PyErr_Occurred", PTR), external("PyErr_Clear", VOID)
_release_gil, _retake_gil = external("PyEval_SaveThread", PTR), external("PyEval_RestoreThread", VOID, PTR)


@routine(BIT, "Port*", "Object*", "i64*")
def lg_unbox(c: Code, port: Port, argument: Object, slots: Pointer) -> Any:
    """Fill an argument's slots, if it has the right type."""
    kind = argument.kind
    c.return_if((kind != port.numpy_type) & (kind != port.python_type), False)
    with c.when(port.rank == 0):
        with c.when((kind == c.address(_int_type)) | (kind == c.address(_bool_type))):
            slots[0] = number = c.call(as_integer, argument)
            c.return_if(number != -1, True)
            fits = is_null(c.call(_error_occurred))
            c.call(_clear_error)
            c.ret(fits)
        # An object's size is a whole number of words, so a narrow scalar can be read as one.
        slots[0] = Number.at(argument).payload[0]
        with c.when(port.itemsize > WORD):
            slots[1] = Number.at(argument).payload[1]
        c.ret(True)
    array = Array.at(argument)
    c.return_if((array.rank.to(I64) != port.rank) | (array.flags & C_CONTIGUOUS_ALIGNED != C_CONTIGUOUS_ALIGNED), False)
    with c.when(array.dtype != port.dtype):
        c.return_if(c.call(_equivalent, array.dtype, port.dtype) == 0, False)
    slots[0] = array.data.to(I64)
    for axis in c.range(0, port.rank, plain=True):
        slots[1 + axis] = array.shape[axis]
    return True


@routine(VOID, PTR)
def lg_release(c: Code, capsule: Pointer) -> None:
    c.call(free, c.call(_open_capsule, capsule, None))


def _return_matching_input(c: Code, plan: Plan, port: Port, args: Pointer, slots: Pointer) -> None:
    for position in c.range(0, plan.inputs, plain=True):
        given, array = plan.port(position), Array.at(args[position])
        with c.when((given.rank == port.rank) & (given.dtype == port.dtype)):
            same = c.variable(array.data.to(I64) == slots[0])
            for axis in c.range(0, port.rank, plain=True):
                same.value &= array.shape[axis] == slots[1 + axis]
            with c.when(same.value):
                c.call(incref, array)
                c.ret(array)


def _make_array(c: Code, port: Port, slots: Pointer, data: Pointer | None) -> Array:
    c.call(incref, port.dtype)
    flags = 0 if data is None else WRITEABLE
    array = c.call(_new_array, port.numpy_type, port.dtype, port.rank.to(I32), slots + 1, None, data, flags, None)
    c.return_if(is_null(array), None)
    return array


def _return_adopted(c: Code, ctx: Context, port: Port, slots: Pointer, size: Term) -> None:
    """Hand a large block over to an array, unless much of it would be wasted."""
    data = slots[0].to(PTR)
    for owner in c.chain(ctx, Context.next_helper):
        link = c.call(lg_link_to, owner, data)
        with c.when(~is_null(link)):
            block = Block.of(data)
            c.break_if(block.capacity > 3 * size)
            array = _make_array(c, port, slots, data)
            array.base = c.call(_new_capsule, block.raw, None, c.address(lg_release))
            with c.when(is_null(array.base)):
                c.call(decref, array)
                c.ret(None)
            link.store(block.next_owned)
            c.ret(array)


@routine(PTR, "Context*", "Plan*", "Port*", "Object**", "i64*")
def lg_box_array(c: Code, ctx: Context, plan: Plan, port: Port, args: Pointer, slots: Pointer) -> Any:
    size = c.variable(port.itemsize)
    for axis in c.range(0, port.rank, plain=True):
        size.value *= slots[1 + axis]
    _return_matching_input(c, plan, port, args, slots)
    with c.when(size.value > LARGEST_SMALL):
        _return_adopted(c, ctx, port, slots, size.value)
    array = _make_array(c, port, slots, None)
    copy_bytes(array.data, slots[0].to(PTR), size.value)
    return array


@routine(PTR, "Context*", "Plan*", "Object**", "i64*")
def lg_box_results(c: Code, ctx: Context, plan: Plan, args: Pointer, outputs: Pointer) -> Any:
    results = c.call(_new_tuple, plan.outputs)
    c.return_if(is_null(results), None)
    for position in c.range(0, plan.outputs, plain=True):
        port = plan.port(plan.inputs + position)
        slots = outputs + port.slot
        with c.when(port.rank == 0):
            results.items[position] = c.call(_new_scalar, slots, port.dtype, None)
        with c.when(port.rank != 0):
            results.items[position] = c.call(lg_box_array, ctx, plan, port, args, slots)
        with c.when(is_null(results.items[position])):
            c.call(decref, results)
            c.ret(None)
    return results


@routine("Context*")
def lg_take_context(c: Code) -> Any:
    """Under the GIL. It gives null if there is no memory."""
    process = PROCESS.seen_from(c)
    with c.when(is_null(process.idle_contexts)):
        process.idle_contexts = c.call(calloc, 1, Context.SIZE)
        c.return_if(is_null(process.idle_contexts), None)
    ctx = process.idle_contexts
    process.idle_contexts = ctx.next_idle
    return ctx


def reclaim(c: Code, ctx: Context) -> None:
    allowance = c.variable(KEPT_BYTES)
    for each in c.chain(ctx, Context.next_helper):
        allowance.value = c.call(lg_reclaim, each, allowance.value)


def give_context_back(c: Code, ctx: Context) -> None:
    reclaim(c, ctx)
    for each in c.chain(ctx, Context.next_helper):
        with c.when(~is_null(each.error[0])):
            c.call(lg_drop_error, each)
        with c.when(~is_null(each.spill_files)):
            c.call(decref, each.spill_files)
            each.spill_files = None
    process = PROCESS.seen_from(c)
    ctx.next_idle, process.idle_contexts = process.idle_contexts, ctx


def make_slots(c: Code, plan: Plan) -> tuple[Pointer, Pointer]:
    """Room for the arguments, followed by the bound arrays, and room for the results."""
    inputs = c.emit("i64*", f"alloca i64, {plan.input_slots + plan.bound + plan.output_slots}")
    for position in c.range(0, plan.bound, plain=True):
        inputs[plan.input_slots + position] = plan.port(plan.inputs + plan.outputs).to("i64*")[position]
    return inputs, inputs + (plan.input_slots + plan.bound)


def _run(c: Code, ctx: Context, plan: Plan, inputs: Pointer, outputs: Pointer) -> Any:
    thread = c.variable(None, PTR)
    with c.when(plan.keeps_gil == 0):
        thread.value = c.call(_release_gil)
    status = c.call_pointer(plan.main, ctx, inputs, outputs)
    with c.when(plan.keeps_gil == 0):
        c.call(_retake_gil, thread.value)
    return status


@routine(PTR, "Items*", "Object**", I64)
def lg_conform_and_enter(c: Code, program: Items, args: Pointer, count: Term) -> Any:
    given = c.call(_new_tuple, count)
    c.return_if(is_null(given), None)
    for position in c.range(0, count, plain=True):
        c.call(incref, args[position])
        given.items[position] = args[position]
    exact = Items.at(c.call(call_method, program.items[1], c.string("conform"), c.string("(N)"), given))
    c.return_if(is_null(exact), None)
    results = c.call("lg_enter", program, exact.items, count)
    c.call(decref, exact)
    return results


@routine(PTR, "Items*", "Object**", I64, library=CORE)
def lg_enter(c: Code, program: Items, args: Pointer, count: Term) -> Any:
    """A `METH_FASTCALL` function, whose `self` is the pair of a plan's bytes and a host."""
    plan = c.call(_bytes_of, program.items[0])
    inputs, outputs = make_slots(c, plan)
    exact = c.variable(count == plan.inputs)
    for position in c.range(0, count, plain=True):
        c.break_if(~exact.value)
        port = plan.port(position)
        exact.value = c.call(lg_unbox, port, args[position], inputs + port.slot)
    with c.when(~exact.value):
        c.ret(c.call(lg_conform_and_enter, program, args, count))

    ctx = c.call(lg_take_context)
    with c.when(is_null(ctx)):
        c.ret(c.call(_no_memory))
    ctx.host = program.items[1]
    status = _run(c, ctx, plan, inputs, outputs)
    results = c.variable(None, PTR)
    with c.when(status == OK):
        results.value = c.call(lg_box_results, ctx, plan, args, outputs)
    error = [ctx.error[part] for part in range(3)]
    with c.when(status != OK):
        for part in range(3):
            ctx.error[part] = None
    give_context_back(c, ctx)
    with c.when(status != OK):
        c.call(_restore_error, *error)
        with c.when(is_null(error[0])):
            c.call(call_method, program.items[1], c.string("run_out_of_memory"), None)
    return results.value
