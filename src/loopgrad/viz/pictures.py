"""Chooses the diagram for an object, and renders it with the Graphviz that pygraphviz's wheel holds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopgrad import cfg, dataflow, ir
from loopgrad.errors import import_extra
from loopgrad.files import PathLike, write_file
from loopgrad.viz.cfg_diagram import cfg_diagram
from loopgrad.viz.dataflow_diagram import dataflow_diagram
from loopgrad.viz.diagram import Diagram
from loopgrad.viz.dot import to_dot
from loopgrad.viz.ir_diagram import ir_diagram

MOST_BOXES = 150


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing, held as text in Graphviz's DOT language."""

    dot: str

    def svg(self) -> str:
        graph = import_extra("pygraphviz", "viz").AGraph(string=self.dot)
        return graph.draw(format="svg", prog="dot").decode()

    def save(self, path: PathLike) -> None:
        """Write SVG or DOT, by the suffix."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".dot", ".gv"):
            raise ValueError(f"cannot tell how to draw into {str(path)!r}: name a file that ends in .svg or .dot")
        write_file(path, (self.svg() if suffix == ".svg" else self.dot).encode())

    def _repr_svg_(self) -> str:
        return self.svg()


def picture(subject: Any, most_boxes: int = MOST_BOXES) -> Picture:
    """Draw a function or its control-flow graph, an IR graph, a dataflow graph or a loaded model.

    Where an IR or dataflow graph has more than `most_boxes` ops, its innermost and largest parts are one box each.
    """
    return Picture(to_dot(_diagram(subject, most_boxes)))


def _diagram(subject: Any, most_boxes: int) -> Diagram:
    if isinstance(subject, cfg.Graph):
        return cfg_diagram(subject)
    if isinstance(subject, ir.Graph):
        return ir_diagram(subject).collapsed(most_boxes)
    graph = getattr(subject, "graph", subject)
    if isinstance(graph, dataflow.Graph):
        return dataflow_diagram(graph).collapsed(most_boxes)
    if callable(subject):
        return cfg_diagram(cfg.build(subject))
    raise TypeError(f"a picture shows a function, a graph or a model, not a {type(subject).__name__}")
