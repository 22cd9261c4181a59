"""Writes the host's side of a program: native code, as for a CPU, that has a `Conductor` work the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu.functions import Function
from loopgrad.codegen.cpu.program import LARGEST_EMBEDDED
from loopgrad.codegen.cpu.slots import Slots
from loopgrad.codegen.cpu.statements import write_block
from loopgrad.codegen.cuda.threads import Header, Signature, detail_places
from loopgrad.codegen.llvm.symbols import I64, PTR
from loopgrad.codegen.llvm.terms import WORD
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.scheduling.grids.placement import Placed
from loopgrad.codegen.plan.scheduling.grids.statements import Alias, Ferry, Fetch, Launch, Measure, Product, Reserve
from loopgrad.codegen.plan.statements import Allocate, Free, Grow, Passed, Statement
from loopgrad.codegen.runtime import RAISED
from loopgrad.codegen.runtime.python import lg_ask
from loopgrad.target import Target


class Main(Function):
    """An array among its results comes out as its address and its lengths, since it may be only on the device."""

    def __init__(self, placed: Placed, target: Target) -> None:
        self.module = Module(target=target)
        super().__init__(self.module, "main", [PTR, PTR], [])
        self.mirrored, plan = placed.mirrored, placed.plan
        self.signatures: list[Signature] = []
        self.bound: list[np.ndarray] = []
        arguments, results = (Slots(self, pointer) for pointer in self.params)
        for value in plan.inputs:
            arguments.receive(value)
        for buffer in plan.constants:
            assert buffer.contents is not None
            if buffer.contents.nbytes > LARGEST_EMBEDDED or buffer.family in self.mirrored:
                self.bound.append(np.array(buffer.contents, order="C"))
                self.bind(buffer, arguments.advance(PTR).load())
        write_block(self, plan.body)
        for value in plan.outputs:
            for each in (Passed(ir.INDEX, (), x) for x in (value.operand, *value.shape)) if value.shape else [value]:
                results.send(each)
        self.finish()

    def _ask(self, method: str, *operands: Any) -> Any:
        words = [self.code.constant(each).to(I64) for each in (*operands, 0, 0, 0, 0)[:4]]
        answer = self.code.call(lg_ask, self.context, self.code.string(method), *words)
        self.require(answer != 0, RAISED)
        return answer

    def takes_over(self, statement: Statement) -> bool:
        value = self.value
        match statement:
            case Allocate(buffer) | Free(buffer) | Grow(buffer) if buffer.family not in self.mirrored:
                return False
            case Allocate(buffer, count):
                on_stack = self.code.array(I64, count // WORD + 1, 64) if buffer.storage is Storage.STACK else 0  # type: ignore[arg-type]
                self.bind(buffer, self._ask("allocate", value(count), on_stack, type(statement) is not Reserve).to(PTR))
            case Free(buffer):
                self._ask("free", value(buffer))
            case Grow(buffer, old, used, needed):
                self.bind(buffer, self._ask("grow", value(old), value(used), value(needed)).to(PTR))
            case Fetch(buffer, writes):
                if buffer.family in self.mirrored:
                    self._ask("fetch", value(buffer), writes)
            case Ferry(element, written):
                if element.buffer.family in self.mirrored:
                    self._ask("ferry", value(element.buffer), value(element), element.dtype.itemsize, written)
            case Measure(result, buffer):
                self.bind(result, self._ask("measure", value(buffer)) - 1)
            case Alias(result, buffer):
                self.bind(result, value(buffer))
            case Product(out, left, right, turned, lengths):
                record = self.record(6)
                for position, operand in enumerate((out, left, right, *lengths)):
                    record[position] = value(operand).to(I64)
                self._ask("multiply", record, ord(out.dtype.char), *turned)
            case Launch():
                self._launch(statement)
            case _:
                return False
        return True

    def _launch(self, launch: Launch) -> None:
        """A failure's details come back in the words that the launch was given."""
        self.signatures.append(signature := Signature(launch))
        record = self.record(max(signature.words, signature.detail_bytes // WORD))
        Header.at(record).threads = self.value(launch.threads)
        for position, buffer in enumerate(signature.buffers, signature.first_buffer):
            record[position] = self.value(buffer).to(I64)
        scalars = Slots(self, record + signature.first_scalar)
        for scalar in signature.scalars:
            scalars.send(scalar)
        outcome = self._ask("launch", len(self.signatures) - 1, record)
        for number, failure in enumerate(launch.failures, 1):
            with self.code.when(outcome == number, rarely=True), self.nested():
                for name, place in zip(failure.details, detail_places(failure), strict=False):
                    if isinstance(name, Buffer):
                        self.bind(name, record.to(PTR) + place)
                    else:
                        Slots(self, record.to(PTR) + place).receive(Passed(name.dtype, (), name))
                write_block(self, failure.block)
                self.code.ret(RAISED)
