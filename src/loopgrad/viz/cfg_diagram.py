"""A function's control-flow graph: a box for each statement or test, with its line number."""

from __future__ import annotations

import ast
from typing import Any

from loopgrad import cfg
from loopgrad.viz.diagram import Arrow, ArrowKind, BoxKind, Diagram, Frame


def cfg_diagram(graph: cfg.Graph) -> Diagram:
    diagram = Diagram(Frame(""))
    heads = _heads(graph.parent)
    boxes = {}
    for key, node in graph.index.items():
        text, line, kind = heads.get(key) or (repr(node), getattr(key, "lineno", None), "plain")
        boxes[node] = diagram.root.add_box(
            f"{line}: {text}" if line else text, "effect" if node in graph.error else kind
        )
    order = {node: position for position, node in enumerate(boxes)}
    for node, box in boxes.items():
        for target in sorted(node.next, key=order.__getitem__):
            direction: ArrowKind = "back" if order[target] <= order[node] else "plain"
            is_test = box.kind == "choice" and len(node.next | ({None} if node in graph.exit else set())) > 1
            answer = ("yes" if order[target] == order[node] + 1 else "no") if is_test else ""
            diagram.arrows.append(Arrow(box, boxes[target], direction, answer))
        diagram.arrows += [
            Arrow(box, boxes[handler], "error") for handler in sorted(node.on_error, key=order.__getitem__)
        ]
    end = diagram.root.add_box("end", "end")
    for node in sorted(graph.exit, key=order.__getitem__):
        answer = "no" if boxes[node].kind == "choice" and node.next else ""
        diagram.arrows.append(Arrow(boxes[node], end, "error" if node in graph.error else "plain", answer))
    return diagram


def _heads(function: Any) -> dict[Any, tuple[str, int, BoxKind]]:
    """The text, line and kind of each node that is only a part of its statement, such as the test of a `while`."""
    heads: dict[Any, tuple[str, int, BoxKind]] = {}
    text = ast.unparse
    for node in ast.walk(function) if isinstance(function, ast.AST) else ():
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                heads[node.args] = f"def {node.name}({text(node.args)})", node.lineno, "end"
            case ast.Lambda():
                heads[node.args] = f"lambda {text(node.args)}", node.lineno, "end"
            case ast.If() | ast.While():
                heads[node.test] = f"{type(node).__name__.lower()} {text(node.test)}", node.lineno, "choice"
            case ast.For() | ast.AsyncFor():
                heads[node.iter] = f"for {text(node.target)} in {text(node.iter)}", node.lineno, "choice"
            case ast.withitem():
                heads[node] = f"with {text(node)}", node.context_expr.lineno, "plain"
            case ast.Match():
                heads[node.subject] = f"match {text(node.subject)}", node.lineno, "plain"
            case ast.match_case():
                heads[node.pattern] = f"case {text(node.pattern)}", node.pattern.lineno, "choice"
                if node.guard:
                    heads[node.guard] = f"if {text(node.guard)}", node.guard.lineno, "choice"
    return heads
