"""Structured LLVM: index arithmetic that folds, variables, branches, counted loops, early exits and tasks.

A variable is a stack slot, which LLVM turns into registers, so no phi is written here.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from loopgrad import ir
from loopgrad.codegen.runtime import RAISED, Function, Module

# An int64 that is known, or the register that holds it.
Int = int | str

# Stands for any size that cannot be allocated.
HUGE = 2**62
# Rough cycles of work between two looks for Ctrl-C.
PATIENCE = 2**20
REGISTER = re.compile(r"%[\w.]+")


class Variable(NamedTuple):
    type: str
    slot: str


@dataclass
class _Frame:
    """What belongs to one LLVM function."""

    fn: Function
    context: str
    exits: dict[int, str] = field(default_factory=dict)
    budget: Variable | None = None
    records: dict[int, str] = field(default_factory=dict)


class Code:
    """Writes into one function at a time. Each takes the call's context first, and returns a status."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.frames: list[_Frame] = []
        self.types: dict[str, str] = {}
        self.limits: dict[str, int] = {}
        self.factors: dict[str, tuple[Int, Int]] = {}
        # Strides that are one unless an axis of length one is being broadcast.
        self.usually_one: set[Int] = set()
        self.task_count = 0
        self.likely = module.metadata('!{!"branch_weights", i32 1048576, i32 1}')
        self.vectorised = module.metadata('!{!"llvm.loop.isvectorized", i32 1}')
        self.rolled = module.metadata('!{!"llvm.loop.unroll.disable"}')

    @property
    def fn(self) -> Function:
        return self.frames[-1].fn

    @property
    def context(self) -> str:
        return self.frames[-1].context

    @property
    def in_task(self) -> bool:
        return len(self.frames) > 1

    @contextmanager
    def function(self, name: str, params: list[str]) -> Iterator[Function]:
        fn = self.module.function(name, "i32", ["ptr", *params])
        frame = _Frame(fn, fn.params[0])
        self.frames.append(frame)
        try:
            frame.budget = self.variable("i64", PATIENCE)
            yield fn
            fn.do("ret i32 0")
            for status, label in frame.exits.items():
                fn.start(label)
                fn.do(f"ret i32 {status}")
        finally:
            self.frames.pop()

    def value(self, type_: str, instruction: str) -> str:
        return self.typed(type_, self.fn.value(instruction))

    def typed(self, type_: str, register: str) -> str:
        """Note a register's type, so that a task can capture it."""
        self.types[register] = type_
        return register

    def integer(self, intrinsic: str, *operands: Int) -> str:
        return self.typed("i64", self.fn.call(f"llvm.{intrinsic}.i64", *operands))

    def limit(self, x: Int) -> int:
        """The most that a length can be."""
        return x if isinstance(x, int) else self.limits.get(x, HUGE)

    def _limited(self, register: str, limit: int) -> str:
        self.limits[register] = min(limit, HUGE)
        return register

    def add(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.value("i64", f"add nsw i64 {a}, {b}")

    def sub(self, a: Int, b: Int) -> Int:
        return self.add(a, -b) if isinstance(b, int) else self.value("i64", f"sub nsw i64 {a}, {b}")

    def mul(self, a: Int, b: Int) -> Int:
        folded = _folded_product(a, b)
        if folded is not None:
            return folded
        product = self.value("i64", f"mul nsw i64 {a}, {b}")
        self.factors[product] = (a, b)
        if self.usually_one.issuperset((a, b)):
            self.usually_one.add(product)
        return product

    def is_product(self, product: Int, a: Int, b: Int) -> bool:
        return product == _folded_product(a, b) or (
            isinstance(product, str) and self.factors.get(product) in ((a, b), (b, a))
        )

    def size(self, lengths: Iterable[Int]) -> Int:
        """A product of lengths that saturates where it would overflow."""

        def times(a: Int, b: Int) -> Int:
            limit = self.limit(a) * self.limit(b)
            if limit < HUGE or _folded_product(a, b) is not None:
                product = self.mul(a, b)
            else:
                product = self.integer("smul.fix.sat", a, b, 0)
            return min(product, HUGE) if isinstance(product, int) else self._limited(product, limit)

        lengths = list(lengths)
        known: Int = min(math.prod(length for length in lengths if isinstance(length, int)), HUGE)
        return functools.reduce(times, (length for length in lengths if isinstance(length, str)), known)

    def div(self, a: Int, b: Int) -> Int:
        """The quotient of a length and a positive number."""
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return a if b == 1 else self._limited(self.value("i64", f"udiv i64 {a}, {b}"), self.limit(a))

    def round_down(self, a: Int, multiple: int) -> Int:
        return self.mul(self.div(a, multiple), multiple)

    def min(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self._limited(self.integer("smin", a, b), min(self.limit(a), self.limit(b)))

    def max(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.integer("smax", a, b)

    def less(self, a: Int, b: Int) -> str:
        return self.value("i1", f"icmp slt i64 {a}, {b}")

    def select(self, type_: str, condition: str, a: Int, b: Int) -> str:
        return self.value(type_, f"select i1 {condition}, {type_} {a}, {type_} {b}")

    def offset(self, pointer: str, element: str, count: Int) -> str:
        return pointer if count == 0 else self.value("ptr", f"getelementptr {element}, ptr {pointer}, i64 {count}")

    def variable(self, type_: str, first: Int | None = None) -> Variable:
        variable = Variable(type_, self.fn.alloca(type_))
        if first is not None:
            self.set(variable, first)
        return variable

    def get(self, variable: Variable) -> str:
        return self.value(variable.type, f"load {variable.type}, ptr {variable.slot}, align 8")

    def set(self, variable: Variable, operand: Int) -> None:
        self.fn.do(f"store {variable.type} {operand}, ptr {variable.slot}, align 8")

    def record(self, slots: int) -> str:
        """Scratch slots for the arguments of one call."""
        records = self.frames[-1].records
        if slots not in records:
            records[slots] = self.fn.alloca("i64", max(slots, 1))
        return records[slots]

    def jump(self, label: str) -> None:
        self.fn.do(f"br label %{label}")

    def branch(self, condition: str, then: str, otherwise: str, likely: bool = False) -> None:
        weights = f", !prof {self.likely}" if likely else ""
        self.fn.do(f"br i1 {condition}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.fn.label("then"), self.fn.label("after")
        self.branch(condition, then, after)
        self.fn.start(then)
        yield
        self.jump(after)
        self.fn.start(after)

    @contextmanager
    def unless(self, usual: str, returns: bool = False) -> Iterator[None]:
        """A rare path. If it `returns`, it ends with its own `ret`."""
        rare, after = self.fn.label("rare"), self.fn.label("usual")
        self.branch(usual, after, rare, likely=True)
        self.fn.start(rare)
        yield
        if not returns:
            self.jump(after)
        self.fn.start(after)

    def require(self, ok: str, status: int) -> None:
        """Leave the function with this status unless `ok`. The runtime reclaims the call's memory."""
        exits, after = self.frames[-1].exits, self.fn.label("ok")
        if status not in exits:
            exits[status] = self.fn.label("exit")
        self.branch(ok, after, exits[status], likely=True)
        self.fn.start(after)

    def propagate(self, status: str) -> None:
        with self.unless(self.value("i1", f"icmp eq i32 {status}, 0"), returns=True):
            self.fn.do(f"ret i32 {status}")

    @contextmanager
    def counting(self, stop: Int, start: Int = 0, step: int = 1, unroll: bool = False) -> Iterator[Int]:
        """A loop over `range(start, stop, step)` that LLVM does not vectorise, and unrolls only if it may."""
        if isinstance(start, int) and isinstance(stop, int) and 0 < stop - start <= step:
            yield start
            return
        counter = self.variable("i64", start)
        head, body, after = self.fn.label("head"), self.fn.label("body"), self.fn.label("done")
        self.jump(head)
        self.fn.start(head)
        index = self.get(counter)
        self.branch(self.less(index, stop), body, after)
        self.fn.start(body)
        yield index
        self.set(counter, self.add(index, step))
        hints = self.module.metadata(f"distinct !{{!self, {self.vectorised}{'' if unroll else f', {self.rolled}'}}}")
        self.fn.do(f"br label %{head}, !llvm.loop {hints}")
        self.fn.start(after)

    def spend(self, cycles: Int) -> None:
        budget = self.frames[-1].budget
        assert budget is not None
        self.set(budget, self.value("i64", f"sub i64 {self.get(budget)}, {cycles}"))

    def poll(self) -> None:
        """Look for Ctrl-C if enough has been spent since the last look."""
        budget = self.frames[-1].budget
        assert budget is not None
        with self.unless(self.less(0, self.get(budget))):
            self.set(budget, PATIENCE)
            pending = self.fn.call("lg_poll", self.context)
            self.require(self.value("i1", f"icmp eq i32 {pending}, 0"), RAISED)

    @contextmanager
    def in_chunks(self, chunks: Int) -> Iterator[str]:
        """What is written inside runs once for each chunk, on the thread pool. It may read any typed register."""
        self.task_count += 1
        name = f"task{self.task_count}"
        outside = set(self.types)
        with self.function(name, ["ptr", "i64"]) as task:
            prologue = task.reserve()
            yield task.params[2]
        captured = [each for each in dict.fromkeys(REGISTER.findall(task.text())) if each in outside]
        environment, loads = self.record(2 * len(captured)), []
        for position, register in enumerate(captured):
            type_, place = self.types[register], task.fresh()
            self.fn.do(f"store {type_} {register}, ptr {self.offset(environment, 'i64', 2 * position)}, align 8")
            loads += [
                f"{place} = getelementptr i64, ptr {task.params[1]}, i64 {2 * position}",
                f"{register} = load {type_}, ptr {place}, align 8",
            ]
        prologue.fill("\n  ".join(loads))
        self.propagate(self.fn.call("lg_parallel", self.context, f"@{name}", environment, chunks))


def known_size(shape: Sequence[object]) -> int | None:
    return ir.static_size([length if isinstance(length, int) else None for length in shape])


def _folded_product(a: Int, b: Int) -> Int | None:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else None
