"""The 8-byte slots in which values cross to and from Python: a scalar as it is, an array as pointer and shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.codegen.llvm.frames import Frame
from loopgrad.codegen.llvm.symbols import I8, I64, PTR
from loopgrad.codegen.llvm.terms import Pointer, element_type
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Symbol
from loopgrad.codegen.plan.statements import Passed
from loopgrad.codegen.runtime import slot_count


def kinds(values: Sequence[Passed]) -> list[tuple[np.dtype, int]]:
    return [(value.dtype, len(value.shape)) for value in values]


def count(values: Sequence[Passed]) -> int:
    return sum(slot_count(*kind) for kind in kinds(values))


class Ledger:
    """Slots that each hold one value for as long as it lasts, for checks that pass nearly the same values on failing.

    A program that changes many objects hands them all over at each check, which would otherwise take quadratic code.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame, self.first = frame, frame.code.term(f"{I64}*", frame.code.fn.fresh())
        self._places: dict[object, int] = {}
        self._length = 0

    def place_of(self, value: Passed) -> int:
        """The first slot of a value, which is written now unless it is sure to be there."""
        key = value.dtype, *(self.frame.value(each).text for each in (value.operand, *value.shape))
        if key not in self._places:
            self._places[key] = self._length
            self._length += count([value])
        if self.frame.is_new(key):
            Slots(self.frame, self.first + self._places[key]).send(value)
        return self._places[key]

    def finish(self) -> None:
        if self._length:
            with self.frame.code.fn.at_entry():
                self.frame.code.fn.do(f"{self.first.text} = alloca [{self._length} x {I64}]")


class Slots:
    """Reads or writes slots one after another."""

    def __init__(self, frame: Frame, first: Pointer) -> None:
        self.frame, self.first, self.position = frame, first.to(f"{I64}*"), 0

    def advance(self, type_: str, slots: int = 1) -> Any:
        self.position += slots
        return (self.first + (self.position - slots)).to(f"{type_}*")

    def receive(self, value: Passed) -> None:
        """Bind its symbol, or its buffer and those of its lengths that nothing has given yet."""
        frame, (dtype, shape, name) = self.frame, value
        assert isinstance(name, Symbol | Buffer)
        if not shape:
            loaded = self.advance(element_type(dtype), slot_count(dtype, 0)).load()
            return frame.bind(name, loaded != 0 if dtype == ir.BOOL else loaded)
        frame.bind(name, self.advance(PTR).load())
        bounds = frame.code.fn.module.metadata(f"!{{i64 0, i64 {ir.dim_op.LONGEST + 1}}}")
        for length in shape:
            slot = self.advance(I64)
            if isinstance(length, Symbol) and not frame.knows(length):
                frame.bind(length, slot.load(facts=f", !range {bounds}"))
        return None

    def send(self, value: Passed) -> None:
        dtype, shape, operand = value
        term = self.frame.value(operand)
        if shape:
            self.advance(PTR).store(term)
        else:
            self.advance(element_type(dtype), slot_count(dtype, 0)).store(term.to(I8) if dtype == ir.BOOL else term)
        for length in shape:
            self.advance(I64).store(self.frame.value(length))
