"""The IR as text, with the user's names, every type and the source lines."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from typing import Any

import numpy as np

from loopgrad.ir.control import Loop, LoopOptions, cond_op, loop_op
from loopgrad.ir.functions import callees
from loopgrad.ir.graph import Graph, Op, Region, Source, Value

COMMENT_COLUMN = 60
LONGEST_LITERAL = 8


def dtype_name(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def describe(value: Value) -> str:
    printer = Printer()
    return f"<{printer.typed(value)}>"


def print_function(title: str, body: Region) -> str:
    printer = Printer()
    parameters = ", ".join(map(printer.typed, body.params))
    printer.block(body, "return", 1)
    results = ", ".join(map(printer.type, body.results))
    return "\n".join([f"{title}({parameters}) -> {results or '()'} {{", *printer.lines, "}"])


class Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.taken: Counter[str] = Counter()
        self.source: Source | None = None
        self.tags: dict[int, int] = {}

    def name(self, value: Value) -> str:
        if value.is_const:
            small = value.const.size <= LONGEST_LITERAL
            return str(value.const.tolist()) if small else f"const<{self.type(value)}>"
        if value not in self.names:
            stem = value.name or ""
            number = self.taken[stem]
            self.taken[stem] += 1
            self.names[value] = f"%{number}" if not stem else f"%{stem}.{number}" if number else f"%{stem}"
        return self.names[value]

    def type(self, value: Value) -> str:
        return dtype_name(value.dtype) + (f"[{self.listed(value.shape)}]" if value.shape else "")

    def typed(self, value: Value) -> str:
        return f"{self.name(value)}: {self.type(value)}"

    def argument(self, arg: Any) -> str:
        if isinstance(arg, Value):
            return self.name(arg)
        if isinstance(arg, tuple):
            return f"{type(arg).__name__.lower().replace('tuple', '')}({self.listed(arg)})"
        if isinstance(arg, np.dtype):
            return dtype_name(arg)
        return getattr(arg, "__name__", None) or str(arg)

    def listed(self, args: Any) -> str:
        return ", ".join(map(self.argument, args))

    def line(self, depth: int, text: str, source: Source | None = None) -> None:
        text = "  " * depth + text
        if source is not None and source != self.source:
            self.source = source
            text = f"{text:{COMMENT_COLUMN - 2}}  # {os.path.basename(source.file)}:{source.line}"
        self.lines.append(text)

    def block(self, region: Region, keyword: str, depth: int) -> None:
        for op in region.ops:
            self.op(op, depth)
        self.line(depth, f"{keyword} {self.listed(region.results)}".rstrip())

    def op(self, op: Op, depth: int) -> None:
        head = (", ".join(map(self.typed, op.results)) + " = " if op.results else "") + op.primitive.name
        if op.primitive is loop_op:
            head += self.loop_header(Loop.of(op))
        else:
            head += " " + self.listed(arg for arg in op.args if not isinstance(arg, Region))
        head += "".join(f" @{place}" for place in op.placement if place)
        self.line(depth, head + (" {" if op.regions else ""), op.source)
        for position, region in enumerate(op.regions):
            if position:
                self.line(depth, "} else {" if op.primitive is cond_op else "} {")
            self.block(region, "yield", depth + 1)
        if op.regions:
            self.line(depth, "}")

    def loop_header(self, loop: Loop) -> str:
        text = f" {self.name(loop.index)}" + ("" if loop.count is None else f" < {self.argument(loop.count)}")
        text += "" if loop.go.const else f" and {self.name(loop.go)}"
        pairs = zip(loop.carry, loop.init, strict=True)
        text += " (" + ", ".join(f"{self.name(carried)} = {self.name(first)}" for carried, first in pairs) + ")"
        for field in dataclasses.fields(LoopOptions):
            if (setting := getattr(loop.options, field.name)) != field.default:
                if field.name in ("tag", "reverses"):
                    setting = self.tags.setdefault(setting, len(self.tags))
                text += f" {field.name}={setting}"
        return text


def _print_region(region: Region) -> str:
    return print_function("region", region)


def _print_graph(graph: Graph) -> str:
    functions = (print_function(f"function {each}", each.body) for each in callees(graph.body))
    return "\n".join([print_function(f"graph {graph.name}", graph.body), *functions])


# Set from here, since the printer knows the control ops, and those are built on the graph's classes.
Value.__repr__, Region.__str__, Graph.__str__ = describe, _print_region, _print_graph  # type: ignore[method-assign, assignment]
