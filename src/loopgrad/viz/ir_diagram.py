"""The IR as a graph of values: a box for each op, in the printer's words, and a frame for each region."""

from __future__ import annotations

import os
from collections.abc import Iterable

from loopgrad import ir
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ir.printer import Printer
from loopgrad.viz.diagram import Arrow, Box, Diagram, Frame


def ir_diagram(graph: ir.Graph) -> Diagram:
    return _Drawing(graph).diagram


def _with_line(text: str, op: Op) -> str:
    return f"{text}  # {os.path.basename(op.source.file)}:{op.source.line}" if op.source else text


class _Drawing:
    def __init__(self, graph: ir.Graph) -> None:
        self.diagram = Diagram(Frame(f"graph {graph.name}"))
        self.printer = Printer()
        self.boxes: dict[Value, Box] = {}
        self._region(graph.body, self.diagram.root, "return")

    def _connect(self, values: Iterable[Value], target: Box) -> None:
        sources = dict.fromkeys(self.boxes[value] for value in values if value in self.boxes)
        self.diagram.arrows += [Arrow(source, target) for source in sources]

    def _region(self, region: Region, frame: Frame, keyword: str) -> Box:
        """Draw the parameters that have no box yet and the ops, and give the box of the results."""
        for param in region.params:
            if param not in self.boxes:
                self.boxes[param] = frame.add_box(self.printer.typed(param), "end")
        for op in region.ops:
            if op.primitive is ir.dim_op:
                self.boxes[op.result] = self.boxes[op.args[0]]
            elif op.primitive is ir.loop_op:
                self._loop(op, frame)
            else:
                self._op(op, frame)
        end = frame.add_box(f"{keyword} {self.printer.listed(region.results)}", "end")
        self._connect(region.results, end)
        return end

    def _results(self, op: Op) -> str:
        return ", ".join(map(self.printer.typed, op.results))

    def _op(self, op: Op, frame: Frame) -> None:
        text = f"{op.primitive.name} {self.printer.listed(arg for arg in op.args if type(arg) is not Region)}"
        if not op.regions:
            text = f"{self._results(op)} = {text}" if op.results else text
        box = frame.add_box(text, "choice" if op.regions else "effect" if op.primitive.effect else "plain")
        self._connect(op.operands, box)
        if op.regions:
            titles = ("then", "else") if op.primitive is ir.cond_op else (op.primitive.name,) * len(op.regions)
            ends = [
                self._region(region, frame.add_frame(_with_line(title, op), "branch"), "yield")
                for region, title in zip(op.regions, titles, strict=True)
            ]
            head, box = box, frame.add_box(self._results(op) or "join", "choice")
            self.diagram.arrows += [Arrow(head, end, "control") for end in ends] + [Arrow(end, box) for end in ends]
        self.boxes |= dict.fromkeys(op.results, box)

    def _loop(self, op: Op, outer: Frame) -> None:
        loop, frame = Loop.of(op), outer.add_frame(_with_line("loop", op), "loop")
        head = frame.add_box("while" + self.printer.loop_header(loop), "control")
        self._connect(op.operands, head)
        self.boxes |= dict.fromkeys(loop.body.params, head)
        end = self._region(loop.body, frame, "yield")
        after = outer.add_box(self._results(op), "control")
        self.diagram.arrows += [Arrow(end, head, "back"), Arrow(end, after)]
        self.boxes |= dict.fromkeys(op.results, after)
