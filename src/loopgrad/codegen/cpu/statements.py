"""How each statement of a scheduled plan is written."""

from __future__ import annotations

import functools
from typing import Any

from loopgrad import ir
from loopgrad.codegen.cpu import slots
from loopgrad.codegen.cpu.functions import CELL, Function, Subroutine, Task, cell
from loopgrad.codegen.cpu.outlining import Outline
from loopgrad.codegen.cpu.scans import write_scan
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.llvm.frames import type_of
from loopgrad.codegen.llvm.lanes import Lanes
from loopgrad.codegen.llvm.nests import write_nest
from loopgrad.codegen.llvm.symbols import F64, I64, vector
from loopgrad.codegen.llvm.terms import Term, Variable
from loopgrad.codegen.plan.buffers import Storage
from loopgrad.codegen.plan.indices import limit
from loopgrad.codegen.plan.kernels import Scan
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.statements import Chunks, Collect, Nest, Spend
from loopgrad.codegen.plan.statements import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Compute,
    Copy,
    Draw,
    For,
    Free,
    Grow,
    HostCall,
    Let,
    Loop,
    Put,
    ReadAhead,
    Statement,
)
from loopgrad.codegen.runtime import NO_MEMORY, NOT_FACTORISED, OK, RAISED, Site, linalg, random

# A check that passes more values than this keeps them in the function's ledger.
MOST_PASSED_AFRESH = 16


def write_body(function: Function, body: Block) -> None:
    function.outline = Outline(body)
    function.code.fn.is_scheduled = function.outline.is_scheduled
    write_block(function, body)


def write_block(function: Function, block: Block) -> None:
    for statement in block.statements:
        if not function.takes_over(statement):
            write(statement, function)


@functools.singledispatch
def write(statement: Statement, function: Function) -> None:
    raise TypeError(f"a {type(statement).__name__} has to be scheduled before it is written")


@write.register
def _compute(compute: Compute, function: Function) -> None:
    name, dtype, operands = compute.primitive.name, compute.result.dtype, list(map(function.value, compute.operands))
    if compute.rounding is Rounding.REORDERED:
        result = operands[0].apply(f"f{name} reassoc contract", operands[1])
    elif compute.unpredictable and dtype == ir.FLOAT:
        result = _blend(*operands)
    else:
        first = getattr(compute.operands[0], "dtype", ir.INDEX)
        result = scalars.apply(name, first, dtype, operands, compute.rounding is Rounding.CONTRACTED)
    function.bind(compute.result, result)


def _blend(flag: Term, a: Term, b: Term) -> Any:
    """A choice that is hidden from LLVM, which would make a branch of it."""
    zeros, mask = flag.code.constant(0.0, vector(F64, 2)), flag.cast("sext", I64).cast("bitcast", F64)
    mask, a, b = (zeros.insert(0, each) for each in (mask, a, b))
    return (mask.intrinsic("arithmetic.fence").bits() < 0).select(a, b).intrinsic("arithmetic.fence").extract(0)


@write.register
def _let(let: Let, function: Function) -> None:
    function.bind(let.result, Lanes(function).evaluate(let.source))


@write.register
def _put(put: Put, function: Function) -> None:
    Lanes(function).store(put.target, function.value(put.scalar))


@write.register
def _nest(nest: Nest, function: Function) -> None:
    write_nest(function, nest, functools.partial(function.spend, poll=True))


@write.register
def _scan(scan: Scan, function: Function) -> None:
    write_scan(function, scan, scan.lines)


@write.register
def _allocate(allocate: Allocate, function: Function) -> None:
    if allocate.buffer.storage is Storage.STACK:
        assert isinstance(allocate.bytes, int)
        address = function.stack_array(max(allocate.bytes, 1))
    else:
        address = function.code.call("lg_alloc", function.context, function.value(allocate.bytes))
        function.require(address.compare("ne", None), NO_MEMORY)
    function.bind(allocate.buffer, address)


@write.register
def _free(free: Free, function: Function) -> None:
    address = own = function.value(free.buffer)
    for argument in free.unless:
        own = (address == function.value(argument)).select(None, own)
    function.code.call("lg_free", function.context, own)


@write.register
def _grow(grow: Grow, function: Function) -> None:
    code, (old, used, needed) = function.code, map(function.value, (grow.old, grow.used, grow.needed))
    address = code.variable(old)
    with code.when(needed > code.call("lg_capacity", old), rarely=True):
        address.value = moved = code.call(
            "lg_grow_spilled" if grow.spill else "lg_grow", function.context, old, used, needed
        )
        function.require(moved.compare("ne", None), NO_MEMORY)
    function.bind(grow.buffer, address.value)


@write.register
def _read_ahead(read: ReadAhead, function: Function) -> None:
    function.code.call("lg_unspill", function.value(read.buffer), function.value(read.byte))


@write.register
def _copy(copy: Copy, function: Function) -> None:
    function.code.call("llvm.memcpy.p0.p0.i64", *map(function.value, (copy.target, copy.source, copy.bytes)), False)


@write.register
def _draw(draw: Draw, function: Function) -> None:
    state, count, out, *params = map(function.value, draw.operands)
    random.fill(function.code, draw.bits, draw.routine, state, count, out, params)


@write.register
def _call(call: Call, function: Function) -> None:
    code = function.code
    routine = linalg.routine(code.fn.module, call.routine, call.dtype)
    status = code.call(routine, function.context, *map(function.value, call.operands))
    function.propagate((status == NOT_FACTORISED).select(OK, status))
    if call.succeeded:
        function.bind(call.succeeded, status == OK)


def _sent(function: Function, call: HostCall) -> slots.Slots:
    record = slots.Slots(function, function.record(slots.count([*call.arguments, *call.results])))
    for argument in call.arguments:
        record.send(argument)
    return record


@write.register
def _host_call(call: HostCall, function: Function) -> None:
    record = _sent(function, call)
    site = Site(call.function, slots.kinds(call.arguments), slots.kinds(call.results))
    function.require(function.visit(site, record.first) == OK, RAISED)
    for result in call.results:
        record.receive(result)


@write.register
def _check(check: Check, function: Function) -> None:
    *preparation, call = check.failure.statements
    assert isinstance(call, HostCall)
    is_long = not preparation and len(call.arguments) > MOST_PASSED_AFRESH
    places = tuple(map(function.ledger.place_of, call.arguments)) if is_long else ()
    with function.code.when(~function.value(check.ok), rarely=True), function.nested():
        write_block(function, Block(preparation))
        record = function.ledger.first if is_long else _sent(function, call).first
        function.visit(Site(call.function, slots.kinds(call.arguments), (), places), record)
        function.code.ret(RAISED)


@write.register
def _spend(spend: Spend, function: Function) -> None:
    function.spend(spend.cycles, spend.poll)


@write.register
def _branch(branch: Branch, function: Function) -> None:
    variables = [Variable(function.code.array(type_of(phi.result))) for phi in branch.phis]
    for holds in function.code.either(function.value(branch.condition)):
        with function.nested():
            write_block(function, branch.then if holds else branch.otherwise)
            for variable, phi in zip(variables, branch.phis, strict=True):
                variable.value = function.value(phi.then if holds else phi.otherwise)
    for variable, phi in zip(variables, branch.phis, strict=True):
        function.bind(phi.result, variable.value)


@write.register
def _for(loop: For, function: Function) -> None:
    for index in function.counting(loop.start, loop.stop):
        with function.nested():
            function.bind(loop.index, function.value(index))
            write_block(function, loop.body)


@write.register
def _loop(loop: Loop, function: Function) -> None:
    if loop not in function.outline.loops:
        return _write_loop(loop, function)
    inner, carried = Subroutine(function), [each for carry in loop.carries for each in carry.variables]
    _write_loop(loop, inner)
    staying = {each.final: function.value(each.first) for each in carried if each.following is each.current}
    moved = [each.final for each in carried if each.final not in staying and each.final is not each.first]
    inner.call([loop.end, *moved], list(staying.values()))
    for final, first in staying.items():
        function.bind(final, first)


def _write_loop(loop: Loop, function: Function) -> None:
    code, carried = function.code, [each for carry in loop.carries for each in carry.variables]
    firsts = [function.value(each.first) for each in carried]
    # An array that stays where it is needs no variable.
    variables = [
        None if each.following is each.current else code.variable(first)
        for each, first in zip(carried, firsts, strict=True)
    ]
    counter, go = code.variable(function.value(loop.start)), code.variable(function.value(loop.go))
    stop = None if loop.stop is None else function.value(loop.stop)
    with code.loop(), function.nested():
        index = counter.value
        code.break_unless(go.value if stop is None else go.value & (index < stop))
        function.bind(loop.index, index)
        for each, first, variable in zip(carried, firsts, variables, strict=True):
            function.bind(each.current, variable.value if variable else first)
        write_block(function, loop.body)
        for each, variable in zip(carried, variables, strict=True):
            if variable:
                variable.value = function.value(each.following)
        go.value, counter.value = function.value(loop.next_go), index.apply("add nsw", 1)
    function.bind(loop.end, counter.value)
    for each, first, variable in zip(carried, firsts, variables, strict=True):
        if each.final is not each.first:
            function.bind(each.final, variable.value if variable else first)


@write.register
def _chunks(chunks: Chunks, function: Function) -> None:
    table, columns = chunks.table, len(chunks.results)
    if chunks.results:
        function.bind(table, function.code.array(CELL, limit(chunks.count) * chunks.phases * columns))
    for phase in function.counting(0, chunks.phases):
        task = Task(function)
        task.bind(chunks.index, chunk := task.params[1] * chunks.phases + task.value(phase))
        write_body(task, chunks.body)
        for column, name in enumerate(chunks.results):
            cell(task.value(table), chunk * columns + column, type_of(name)).store(task.value(name))
        task.launch(chunks.count)


@write.register
def _collect(collect: Collect, function: Function) -> None:
    table, row = function.value(collect.chunks.table), function.value(collect.chunk * len(collect.results))
    for column, name in enumerate(collect.results):
        function.bind(name, cell(table, row + column, type_of(name)).load())
