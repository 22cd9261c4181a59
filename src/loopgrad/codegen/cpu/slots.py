"""The 8-byte slots in which values cross to and from Python: a scalar as it is, an array as pointer and shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu.arrays import element_type
from loopgrad.codegen.cpu.code import Code, Int
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.runtime import slot_count


def kinds(values: Sequence[ir.Value]) -> list[tuple[np.dtype, int]]:
    return [(value.dtype, value.ndim) for value in values]


def count(values: Sequence[ir.Value]) -> int:
    return sum(slot_count(*kind) for kind in kinds(values))


class Slots:
    """Reads or writes slots one after another."""

    def __init__(self, code: Code, pointer: str) -> None:
        self.code, self.pointer, self.position = code, pointer, 0

    def _advance(self, slots: int) -> str:
        self.position += slots
        return self.code.offset(self.pointer, "i64", self.position - slots)

    def read(self, type_: str, slots: int = 1, facts: str = "") -> str:
        return self.code.value(type_, f"load {type_}, ptr {self._advance(slots)}, align 8{facts}")

    def write(self, type_: str, operand: Int, slots: int = 1) -> None:
        self.code.fn.do(f"store {type_} {operand}, ptr {self._advance(slots)}, align 8")

    def read_scalar(self, dtype: np.dtype) -> str:
        loaded = self.read(element_type(dtype), slot_count(dtype, 0))
        return self.code.value("i1", f"icmp ne i8 {loaded}, 0") if dtype == ir.BOOL else loaded

    def receive(self, scope: Scope, value: ir.Value, donated: bool = False) -> None:
        if not value.shape:
            return scope.define(value, self.read_scalar(value.dtype))
        block = Block(self.read("ptr"), Storage.HEAP if donated else Storage.BORROWED)
        length_range = scope.code.module.metadata(f"!{{i64 0, i64 {ir.dim_op.LONGEST + 1}}}")
        for axis, length in enumerate(value.shape):
            register = self.read("i64", facts=f", !range {length_range}")
            if axis in value.free_axes:
                scope.define(ir.as_value(length), register)
        if donated:
            scope.memory.donated[scope.adopt(block)] = None
        return scope.bind(value, scope.whole(block, value))

    def write_value(self, scope: Scope, value: ir.Value, data: str | None) -> None:
        """An array's `data` is contiguous."""
        if data is not None:
            self.write("ptr", data)
            for length in scope.shape(value.shape):
                self.write("i64", length)
            return
        operand = scope.scalar(value)
        if value.dtype == ir.BOOL:
            operand = self.code.value("i8", f"zext i1 {operand} to i8")
        self.write(element_type(value.dtype), operand, slot_count(value.dtype, 0))
