"""The symbols, formulas and buffers of a plan, as the terms of one LLVM function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.symbols import I64, PTR
from loopgrad.codegen.llvm.terms import Code, Term, element_type, llvm_type
from loopgrad.codegen.plan.arrays import Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Formula, Int, Symbol
from loopgrad.codegen.plan.statements import Name, Operand

ROOT = '!{!"arrays"}'
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": lambda a, b: a.apply("add nsw", b),
    "-": lambda a, b: a.apply("sub nsw", b),
    "*": lambda a, b: a.apply("mul nsw", b),
    "//": lambda a, b: a.apply("udiv", b),
    "<": lambda a, b: a < b,
    "min": lambda a, b: a.intrinsic("smin", b),
    "max": lambda a, b: a.intrinsic("smax", b),
    "size": lambda a, b: a.intrinsic("smul.fix.sat", b, 0),
    "power": lambda _, most: most.like(-(2**63)).apply("lshr", most.intrinsic("ctlz", False)),
}


def type_of(name: Name) -> str:
    return PTR if isinstance(name, Buffer) else llvm_type(name.dtype)


class Frame:
    """A formula is written where it is first needed, and is known from there to the end of the `nested` block."""

    # Whether an array's bytes lie side by side, for the C library to copy.
    moves_bytes = True

    def __init__(self, code: Code) -> None:
        self.code = code
        self._known: dict[object, Any] = {}
        self._families: dict[Buffer, str] = {}

    def bind(self, name: Name, term: Term) -> None:
        self._known[name] = term

    def knows(self, name: Name) -> bool:
        return name in self._known

    def is_new(self, fact: Hashable) -> bool:
        """Whether this is not yet known to hold here. From now on it is."""
        was_known = fact in self._known
        self._known[fact] = True
        return not was_known

    @contextmanager
    def nested(self) -> Iterator[None]:
        count = len(self._known)
        yield
        for _ in range(len(self._known) - count):
            self._known.popitem()

    def value(self, operand: Operand) -> Any:
        if isinstance(operand, np.generic):
            return self.code.constant(operand, llvm_type(operand.dtype))
        if operand is None or isinstance(operand, int):
            return self.code.constant(operand, PTR if operand is None else I64)
        key = (operand.buffer, operand.offset, operand.dtype) if isinstance(operand, Stored) else operand
        term = self._known.get(key)
        if term is None:
            term = self._known[key] = self._written(operand)
        return term

    def _written(self, operand: Any) -> Any:
        if isinstance(operand, Formula):
            return _OPERATORS[operand.operator](*map(self.value, operand.operands))
        if isinstance(operand, Stored):
            return self.value(operand.buffer).to(f"{element_type(operand.dtype)}*") + self.value(operand.offset)
        return self.from_outside(operand)

    def from_outside(self, name: Name) -> Any:
        """What no statement of this function has given a value."""
        assert isinstance(name, Buffer) and name.contents is not None, f"{name.name or 'a name'} has no value here"
        return self.code.table(name.contents, element_type(name.contents.dtype)).to(PTR)

    def prepare(self, operands: Iterable[Operand]) -> None:
        """Write these here, rather than in each of the loops and branches that follow."""
        for operand in operands:
            if isinstance(operand, Formula | Stored):
                self.value(operand)

    def counting(self, start: Int, stop: Int, step: int = 1, unroll: bool = False) -> Iterator[Int]:
        """A plain loop, written as a `for` statement. One of a single trip is only its body."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        for term in self.code.range(self.value(start), self.value(stop), step, plain=True, unroll=unroll):
            with self.nested():
                yield self.named(term)

    def named(self, term: Term) -> Symbol:
        """A symbol for an index that is already in a register."""
        symbol = Symbol()
        self.bind(symbol, term)
        return symbol

    def load(self, address: Any, buffer: Buffer) -> Any:
        """One element."""
        return address.load(facts=self.facts_of(buffer))

    def store(self, address: Any, term: Term, buffer: Buffer) -> None:
        address.store(term, facts=self.facts_of(buffer))

    def facts_of(self, buffer: Buffer) -> str:
        """What tells LLVM the family of a load or a store, as if each family were a type of its own."""
        family, module = buffer.family, self.code.fn.module
        if family not in self._families:
            kind = module.metadata(f'!{{!"family {next(module.serials)}", {module.metadata(ROOT)}}}')
            self._families[family] = f", !tbaa {module.metadata(f'!{{{kind}, {kind}, i64 0}}')}"
        return self._families[family]
