"""One function of a program: `main`, or a task for the threads. Each takes the call's context, and gives a status."""

from __future__ import annotations

from typing import Any

from loopgrad.codegen.cpu.slots import Ledger
from loopgrad.codegen.llvm.frames import Frame
from loopgrad.codegen.llvm.symbols import I32, I64, PTR
from loopgrad.codegen.llvm.terms import Code, Term
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.indices import Int
from loopgrad.codegen.plan.scheduling.statements import PATIENCE
from loopgrad.codegen.plan.statements import Name, Statement
from loopgrad.codegen.runtime import OK, RAISED, Site

# Room for any scalar.
CELL = "i128"


class Function(Frame):
    def __init__(self, module: Module, name: str, params: list[str], sites: list[Site], attributes: str = "") -> None:
        super().__init__(Code(module.function(name, I32, [PTR, *params], attributes)))
        self.context, *self.params = map(self.code.term, [PTR, *params], self.code.fn.params)
        # The places at which the program calls Python.
        self.sites = sites
        self.ledger = Ledger(self)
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


class Task(Function):
    """It runs one chunk. Whatever it needs of the function around it is handed over in an environment."""

    def __init__(self, outer: Function) -> None:
        module = outer.code.fn.module
        super().__init__(module, f"task.{next(module.serials)}", [PTR, I64], outer.sites)
        # So it can be compiled apart from the rest.
        self.code.fn.exported = True
        self.outer = outer
        self._captured: dict[Name, Term] = {}

    def from_outside(self, name: Name) -> Any:
        term = self.outer.value(name)
        if not term.text.startswith("%"):
            return self.code.term(term.type, term.text)
        if name not in self._captured:
            with self.code.fn.at_entry():
                self._captured[name] = cell(self.params[0], len(self._captured), term.type).load()
        return self._captured[name]

    def launch(self, count: Int) -> None:
        """End the task, and have the function around it run so many chunks."""
        self.finish()
        outer = self.outer
        environment = outer.record(2 * len(self._captured))
        for position, name in enumerate(self._captured):
            term = outer.value(name)
            cell(environment, position, term.type).store(term)
        address = outer.code.term(PTR, f"@{self.code.fn.name}")
        outer.propagate(outer.code.call("lg_parallel", outer.context, address, environment, outer.value(count)))


def cell(table: Any, position: Any, type_: str) -> Any:
    return (table.to(f"{CELL}*") + position).to(f"{type_}*")
