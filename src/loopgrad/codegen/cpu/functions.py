"""A function of a program: `main`, a task for the threads, or a long loop. It takes the context and gives a status."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad.codegen.cpu.outlining import Outline
from loopgrad.codegen.cpu.slots import Ledger
from loopgrad.codegen.llvm.frames import Frame
from loopgrad.codegen.llvm.symbols import I8, I32, I64, PTR
from loopgrad.codegen.llvm.terms import Code, Term
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.indices import Int
from loopgrad.codegen.plan.scheduling.statements import PATIENCE
from loopgrad.codegen.plan.statements import Block, Name, Statement
from loopgrad.codegen.runtime import OK, RAISED, Site

# Room for any scalar.
CELL, CELL_BYTES = "i128", 16
# An array on the stack with no more bytes may live in registers.
REGISTER_BYTES = 256


class Function(Frame):
    def __init__(self, module: Module, name: str, params: list[str], sites: list[Site], attributes: str = "") -> None:
        super().__init__(Code(module.function(name, I32, [PTR, *params], attributes)))
        self.context, *self.params = map(self.code.term, [PTR, *params], self.code.fn.params)
        # The places at which the program calls Python.
        self.sites = sites
        self.ledger = Ledger(self)
        self.outline = Outline(Block())
        # The bytes of each of its own small arrays, by the text of the address.
        self.small_arrays: dict[str, int] = {}
        self._budget = self.code.variable(PATIENCE)
        self._exits: dict[int, str] = {}
        self._records: dict[int, Any] = {}

    def takes_over(self, statement: Statement) -> bool:
        """Whether it has written this statement in a way of its own, as a function for another machine may."""
        return False

    def finish(self) -> None:
        fn = self.code.fn
        self.ledger.finish()
        fn.do(f"ret i32 {OK}")
        for status, label in self._exits.items():
            fn.start(label)
            fn.do(f"ret i32 {status}")

    def require(self, ok: Term, status: int) -> None:
        """Leave the function with this status unless `ok`. The runtime reclaims the call's memory."""
        if status not in self._exits:
            self._exits[status] = self.code.fn.label("exit")
        self.code.continue_if(ok, self._exits[status], usually=True)

    def propagate(self, status: Term) -> None:
        with self.code.when(status != OK, rarely=True):
            self.code.ret(status)

    def stack_array(self, size: int) -> Any:
        address = self.code.array(I8, size, self.code.fn.module.target.vector_bytes).to(PTR)
        if size <= REGISTER_BYTES:
            self.small_arrays[address.text] = size
        return address

    def record(self, words: int) -> Any:
        """Scratch memory for the arguments of one call."""
        if words not in self._records:
            self._records[words] = self.code.array(I64, max(words, 1))
        return self._records[words]

    def visit(self, site: Site, record: Term) -> Any:
        """Call Python. It gives the status."""
        self.sites.append(site)
        return self.code.call("lg_host", self.context, len(self.sites) - 1, record)

    def spend(self, cycles: Int, poll: bool = False) -> None:
        self._budget.value = left = self._budget.value - self.value(cycles)
        if poll:
            with self.code.when(left <= 0, rarely=True):
                self._budget.value = PATIENCE
                self.require(self.code.call("lg_poll", self.context) == OK, RAISED)


class _Inner(Function):
    """Whatever it needs of the function around it is handed over in an environment. It can be compiled apart."""

    def __init__(self, outer: Function, kind: str, params: list[str]) -> None:
        module = outer.code.fn.module
        super().__init__(module, f"{kind}.{next(module.serials)}", [PTR, *params], outer.sites, "noinline")
        self.code.fn.exported, self.outer = True, outer
        self._cells = 0
        # By the text of a term outside: that term, its first cell, and what stands for it here.
        self._captured: dict[str, tuple[Term, int, Term]] = {}

    def _reserve(self, size: int = CELL_BYTES) -> int:
        first, self._cells = self._cells, self._cells - (-size // CELL_BYTES)
        return first

    def _bytes_to_copy(self, term: Term) -> int:
        """Of the array at this address, if the function works on a copy."""
        return 0

    def from_outside(self, name: Name) -> Any:
        term = self.outer.value(name)
        if not term.text.startswith("%"):
            return self.code.term(term.type, term.text)
        if term.text not in self._captured:
            size = self._bytes_to_copy(term)
            position = self._reserve(size or CELL_BYTES)
            with self.code.fn.at_entry():
                source = cell(self.params[0], position, term.type)
                own = _copied(self.stack_array(size), source, size) if size else source.load()
            self._captured[term.text] = term, position, own
        return self._captured[term.text][2]

    def _fill(self, environment: Term) -> None:
        for term, position, _ in self._captured.values():
            target = cell(environment, position, term.type)
            if size := self._bytes_to_copy(term):
                _copied(target, term, size)
            else:
                target.store(term)


class Task(_Inner):
    """It runs one chunk."""

    def __init__(self, outer: Function) -> None:
        super().__init__(outer, "task", [I64])

    def launch(self, count: Int) -> None:
        """End the task, and have the function around it run so many chunks."""
        self.finish()
        outer = self.outer
        self._fill(environment := outer.record(2 * self._cells))
        address = outer.code.term(PTR, f"@{self.code.fn.name}")
        outer.propagate(outer.code.call("lg_parallel", outer.context, address, environment, outer.value(count)))


class Subroutine(_Inner):
    """It runs one loop. Small arrays are copied in and out, so that both functions can keep them in registers."""

    def __init__(self, outer: Function) -> None:
        super().__init__(outer, "loop", [])
        self.outline, self.code.fn.is_scheduled = outer.outline, True
        self._budget.value = cell(self.params[0], self._reserve(), I64).load()

    def _bytes_to_copy(self, term: Term) -> int:
        return self.outer.small_arrays.get(term.text, 0)

    def call(self, results: Sequence[Name], changed: Sequence[Term]) -> None:
        """End it, and have the function around it call it. That gets the `results`, and its `changed` arrays back."""
        outer, given = self.outer, [(name, self.value(name), self._reserve()) for name in results]
        copies = [self._captured[term.text] for term in changed if self._bytes_to_copy(term)]
        cell(self.params[0], 0, I64).store(self._budget.value)
        for _, term, position in given:
            cell(self.params[0], position, term.type).store(term)
        for term, position, own in copies:
            _copied(cell(self.params[0], position, I8), own, self._bytes_to_copy(term))
        self.finish()

        self._fill(environment := outer.record(2 * self._cells))
        cell(environment, 0, I64).store(outer._budget.value)
        address = outer.code.term(PTR, f"@{self.code.fn.name}")
        outer.propagate(outer.code.call_pointer(address, outer.context, environment))
        outer._budget.value = cell(environment, 0, I64).load()
        for name, term, position in given:
            outer.bind(name, cell(environment, position, term.type).load())
        for term, position, _ in copies:
            _copied(term, cell(environment, position, I8), self._bytes_to_copy(term))


def _copied(target: Term, source: Term, size: int) -> Term:
    target.code.call("llvm.memcpy.p0.p0.i64", target, source, size, False)
    return target


def cell(table: Any, position: Any, type_: str) -> Any:
    return (table.to(f"{CELL}*") + position).to(f"{type_}*")
