"""A plan as text. `%x` is a scalar, `@x` a buffer, and `i`, `j`, `k` and so on are a kernel's axes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable

import numpy as np

from loopgrad import ir
from loopgrad.analysis.dependence import Role
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Applied, Gathered, Node, Ramp, Splat, Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Formula, Int, Symbol
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Scan, Store
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.grids.statements import GridStatement
from loopgrad.codegen.plan.scheduling.statements import Chunks, Collect, Nest, Spend
from loopgrad.codegen.plan.statements import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Compute,
    Copy,
    For,
    Free,
    Grow,
    HostCall,
    Let,
    Loop,
    Name,
    Operand,
    Passed,
    Plan,
    Put,
    ReadAhead,
    Statement,
)
from loopgrad.ir.printer import COMMENT_COLUMN, dtype_name

AXES = "ijklmn"
PRECEDENCE = {"<": 0, "+": 1, "-": 1, "*": 2, "size": 2, "//": 2}


def text_of(plan: Plan) -> str:
    printer = _Printer()
    printer.line(f"plan {plan.name}({printer.passed(plan.inputs)}):")
    printer.block(plan.body, f"return {printer.passed(plan.outputs)}")
    return "\n".join(printer.lines)


def _axis(axis: int) -> str:
    return AXES[axis] if axis < len(AXES) else f"i{axis}"


def _role(role: Role) -> str:
    return " ".join([type(role).__name__.lower(), *map(str, vars(role).values())])


def _remark(rounding: Rounding) -> str:
    return "" if rounding is Rounding.AS_WRITTEN else f" ({rounding.name.lower()})"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Name | Node, str] = {}
        self.taken: Counter[str] = Counter()
        self.source: ir.Source | None = None

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text.rstrip())

    def block(self, block: Block, last: str = "") -> None:
        self.depth += 1
        for statement in block.statements:
            first, source = len(self.lines), statement.op.source if statement.op else None
            is_new, self.source = source != self.source, source
            self.statement(statement)
            if source and is_new:
                self.lines[first] = (
                    f"{self.lines[first]:<{COMMENT_COLUMN}}  # {os.path.basename(source.file)}:{source.line}"
                )
        if last:
            self.line(last)
        self.depth -= 1

    def name(self, named: Name | Node, stem: str) -> str:
        if named not in self.names:
            number = self.taken[stem]
            self.taken[stem] += 1
            self.names[named] = f"{stem}{number}" if len(stem) == 1 else f"{stem}.{number}" if number else stem
        return self.names[named]

    def operand(self, operand: Operand, precedence: int = 0) -> str:
        if isinstance(operand, Symbol | Buffer):
            return self.name(operand, ("%" if isinstance(operand, Symbol) else "@") + (operand.name or ""))
        if isinstance(operand, Stored):
            return self.operand(operand.buffer) + (f" + {self.operand(operand.offset)}" if operand.offset != 0 else "")
        if not isinstance(operand, Formula):
            return str(operand.item() if isinstance(operand, np.generic) else operand)
        operator, (a, b) = operand.operator, operand.operands
        if operator not in PRECEDENCE:
            return f"power_of_two({self.operand(b)})" if operator == "power" else f"{operator}({self.listed((a, b))})"
        if operator == "+" and isinstance(b, int) and b < 0:
            operator, b = "-", -b
        own = PRECEDENCE[operator]
        text = f"{self.operand(a, own)} {operator.replace('size', '*')} {self.operand(b, own + 1)}"
        return text if own >= precedence else f"({text})"

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def passed(self, values: Iterable[Passed]) -> str:
        return ", ".join(
            f"{self.operand(operand)}: {dtype_name(dtype)}" + (f"[{self.listed(shape)}]" if shape else "")
            for dtype, shape, operand in values
        )

    def position(self, start: Int, strides: Iterable[Int]) -> str:
        steps = [(axis, stride) for axis, stride in enumerate(strides) if stride != 0]
        terms = [_axis(axis) + ("" if stride == 1 else f" * {self.operand(stride, 3)}") for axis, stride in steps]
        return " + ".join([*terms, *([self.operand(start)] if start != 0 or not terms else [])])

    def node(self, node: Node) -> str:
        match node:
            case _ if node in self.names:
                return self.names[node]
            case Splat():
                return self.operand(node.scalar)
            case Ramp():
                return self.position(node.start, node.strides)
            case Stored():
                return f"{self.operand(node.buffer)}[{self.position(node.offset, node.strides)}]"
            case Gathered():
                return f"{self.node(node.base)[:-1]} + {self.node(node.offsets)}]"
        assert isinstance(node, Applied)
        return f"{node.primitive.name}({', '.join(map(self.node, node.operands))})"

    def store(self, store: Store) -> str:
        target, source = self.node(store.target), self.node(store.source)
        if store.kind is None:
            return f"{target} = {source}"
        return f"{target} {'= ' * store.fresh}{store.kind}{'=' * (not store.fresh)} {source}{_remark(store.rounding)}"

    def kernel(self, title: str, kernel: Kernel, notes: Iterable[str] = ()) -> None:
        axes = ", ".join(f"{_axis(axis)} < {self.operand(length)}" for axis, length in enumerate(kernel.shape))
        self.line(" ".join([title, f"({axes})", *["in order"] * kernel.ordered, *notes]) + ":")
        self.depth += 1
        uses = Counter([*kernel.roots, *(child for node in kernel.nodes for child in node.children)])
        shared = [node for node in arrays.distinct_nodes(kernel.roots) if node.children and uses[node] > 1]
        for node in shared:
            text = self.node(node)
            self.line(f"{self.name(node, 't')} = {text}")
        for store in kernel.stores:
            self.line(self.store(store))
        for node in shared:
            del self.names[node]
        self.depth -= 1

    def yielding(self, operands: Iterable[Operand]) -> str:
        listed = self.listed(operands)
        return listed and f"yield {listed}"

    def assigned(self, names: Iterable[Name | None]) -> str:
        listed = self.listed(name for name in names if name)
        return listed and f"{listed} = "

    def loop(self, loop: Loop) -> None:
        variables, show = [each for carry in loop.carries for each in carry.variables], self.operand
        head = self.assigned(each.final for each in variables if each.final is not each.first)
        head += f"loop {show(loop.index)} from {show(loop.start)}"
        head += "" if loop.stop is None else f" to {show(loop.stop)}"
        head += "" if loop.go is loop.next_go is np.True_ else f" while {show(loop.go)}, then {show(loop.next_go)}"
        head += f" ({', '.join(f'{show(each.current)} = {show(each.first)}' for each in variables)})"
        self.line(f"{head}:" if loop.roles is None else f"{head} independent({', '.join(map(_role, loop.roles))}):")
        self.block(loop.body, self.yielding(each.following for each in variables))

    def statement(self, statement: Statement) -> None:
        show = self.operand
        match statement:
            case Kernel():
                self.kernel("copy" if statement.is_copy else "kernel", statement)
            case Nest(kernel, width, rows, unroll, polled):
                notes = [f"tile {rows} x {width}" if rows > 1 else f"width {width}", *["unrolled"] * unroll]
                self.kernel("nest", kernel, notes + ([] if polled is None else [f"polls {_axis(polled)}"]))
            case Scan(kind, lines, count):
                self.kernel(self.assigned([count]) + kind, lines)
            case RowWise(kernels, reach):
                self.line(f"row by row, reaching {reach}:")
                self.block(Block(list(kernels)))
            case Loop():
                self.loop(statement)
            case For(index, start, stop, body):
                self.line(f"for {show(index)} from {show(start)} to {show(stop)}:")
                self.block(body)
            case Chunks(index, count, body, results, phases):
                self.line(f"on threads, {show(index)} < {show(count * phases)}{', even ones first' * (phases > 1)}:")
                self.block(body, self.yielding(results))
            case Branch(condition, then, otherwise, phis):
                self.line(f"{self.assigned(phi.result for phi in phis)}if {show(condition)}:")
                self.block(then, self.yielding(phi.then for phi in phis))
                self.line("else:")
                self.block(otherwise, self.yielding(phi.otherwise for phi in phis))
            case Check(ok, failure):
                self.line(f"check {show(ok)}, or:")
                self.block(failure)
            case GridStatement():
                self.line(statement.text(show))
                for block in statement.blocks:
                    self.block(block)
            case _:
                self.line(self.simple(statement))

    def simple(self, statement: Statement) -> str:
        show = self.operand
        match statement:
            case Compute(result, primitive, operands, rounding):
                return f"{show(result)} = {primitive.name}({self.listed(operands)}){_remark(rounding)}"
            case Let(result, source):
                return f"{show(result)} = {self.node(source)}"
            case Put(target, scalar):
                return f"{self.node(target)} = {show(scalar)}"
            case Allocate(buffer, size):
                return f"{show(buffer)} = allocate {show(size)} bytes ({buffer.storage.name.lower()})"
            case Free(buffer, unless):
                return f"free {show(buffer)}" + (f" unless it is {self.listed(unless)}" if unless else "")
            case Grow(buffer, old, _, needed, spill):
                return f"{show(buffer)} = grow {show(old)} to {show(needed)} bytes{', or spill' * spill}"
            case ReadAhead(buffer, byte):
                return f"read ahead {show(buffer)} from byte {show(byte)}"
            case Copy(target, source, size):
                return f"copy {show(size)} bytes from {show(source)} to {show(target)}"
            case Call(routine, dtype, operands, _, succeeded):
                return f"{self.assigned([succeeded])}{routine}.{dtype_name(dtype)}({self.listed(operands)})"
            case HostCall(function, arguments, results):
                call = f"host {getattr(function, '__name__', function)}({self.passed(arguments)})"
                return f"{self.passed(results)} = {call}" if results else call
            case Collect(results, _, chunk):
                return f"{self.assigned(results)}results of chunk {show(chunk)}"
        assert isinstance(statement, Spend)
        return f"spend {show(statement.cycles)}{' and poll' * statement.poll}"
