"""A dataflow graph: a box for each node, and a frame for each context, nested as the contexts are."""

from __future__ import annotations

from loopgrad import dataflow
from loopgrad.viz.diagram import Arrow, ArrowKind, BoxKind, Diagram, Frame, FrameKind

LONGEST_WHOLE_NAME = 28
CONTROL_OPS = ("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


def dataflow_diagram(graph: dataflow.Graph) -> Diagram:
    diagram = Diagram(Frame(graph.name))
    frames: dict[dataflow.ControlFlowContext | None, Frame] = {None: diagram.root}
    for context in graph.all_contexts():
        if context.graph is graph and not context.is_functional:
            frames[context] = frames[context.outer_context].add_frame(*_describe(context))
    boxes = {node: frames[node.context].add_box(_text(node), _kind(node), node.name) for node in graph.nodes.values()}
    for node, box in boxes.items():
        for tensor in node.inputs:
            kind: ArrowKind = "back" if tensor.node.kind == "NextIteration" else "plain"
            diagram.arrows.append(Arrow(boxes[tensor.node], box, kind, _port(tensor)))
        diagram.arrows += [Arrow(boxes[source], box, "control") for source in node.control_inputs]
    return diagram


def _describe(context: dataflow.ControlFlowContext) -> tuple[str, FrameKind]:
    if isinstance(context, dataflow.WhileContext):
        settings = f"parallel_iterations={context.parallel_iterations}"
        settings += ("" if context.back_prop else " back_prop=False") + (" swap_memory=True" * context.swap_memory)
        return f"loop {context.name}\n{settings}", "loop"
    if isinstance(context, dataflow.CondContext):
        return f"{'then' if context.branch else 'else'} {context.name}", "branch"
    return f"XLA {context.name}", "xla"


def _text(node: dataflow.Node) -> str:
    """The op, and the name where it says more: in full if it is short and in no context, or else its last part."""
    is_whole = node.context is None and len(node.name) <= LONGEST_WHOLE_NAME
    name = node.name if is_whole else node.name.rpartition("/")[2]
    lines = [name] if name.lower().startswith(node.op.lower()) else [node.op, name]
    return "\n".join([*lines, f"on {node.device}"] if node.device else lines)


def _kind(node: dataflow.Node) -> BoxKind:
    return "control" if node.kind in CONTROL_OPS else "end" if node.op.startswith("Placeholder") else "plain"


def _port(tensor: dataflow.Tensor) -> str:
    if tensor.node.kind == "Switch":
        return "T" if tensor.index else "F"
    return f":{tensor.index}" if tensor.index else ""
