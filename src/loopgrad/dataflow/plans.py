"""What the executor works out once for a graph: a step for each node, and where each step's outputs go.

An iteration keeps the tokens that wait for their steps in one list. A step's inputs are a run of slots in that list,
data first and then control.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loopgrad import ir
from loopgrad.dataflow.frames import ROOT, Frame, assign_frames, output_frame
from loopgrad.dataflow.graph import DataflowError, Node, Tensor, reachable
from loopgrad.dataflow.kernels import Generic, Kernel

Evaluate = Callable[[Node, list[Any]], Sequence[Any]]
Operation = Callable[[list[Any]], Sequence[Any]]


class Token(enum.Enum):
    DEAD = "what flows along a path that was not taken"


DEAD = Token.DEAD
# The executor runs these itself. Every other node computes.
BUILT_IN = frozenset(
    {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "Identity", "NoOp", "ControlTrigger", "Const"}
    | {"Raise", "Send", "Recv", "Report"}
)


@dataclass(eq=False, slots=True)
class Layout:
    """What all iterations of a frame have in common."""

    frame: Frame
    parallel_iterations: int = 1
    waits: list[int] = field(default_factory=list)
    slots: int = 0
    enters: int = 0
    exits: list[Step] = field(default_factory=list)
    reports: list[Step] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Step:
    node: Node
    kind: str
    number: int
    slots: slice
    blank: list[None]
    arity: int
    operation: Operation | None = None
    # The frame that an Enter leads into.
    inner: Layout | None = None
    # The output, the step that takes it, and its slot there. Control edges have no output.
    edges: list[tuple[int, Step, int]] = field(default_factory=list)
    control_edges: list[tuple[Step, int]] = field(default_factory=list)
    # How long its last run took.
    seconds: float = math.inf


class Plan:
    """The steps that the fetches and targets need. `feeder` gives the fed tensors and `fetcher` takes the fetches."""

    def __init__(
        self,
        fetches: Sequence[Tensor],
        fed: Sequence[Tensor],
        targets: Sequence[Node],
        evaluate: Evaluate | None,
    ) -> None:
        graph: Any = None
        feeder = Node(graph, "the feeds", "Feed")
        fetcher = Node(graph, "the fetches", "Fetch", list(fetches), [feeder])
        self._fed = {tensor: feeder.output(position) for position, tensor in enumerate(fed)}
        self._fed_nodes = {tensor.node: feeder for tensor in fed if tensor.node.op == "Placeholder"}
        self._evaluate = evaluate
        self._layouts: dict[Frame, Layout] = {}
        self._inputs: dict[Node, list[Tensor | Node]] = {}
        unfed_targets = [node for node in targets if node not in self._fed_nodes]
        frames = assign_frames(reachable([*self._sources(fetcher), *unfed_targets], self._sources), self._sources)
        for tensor, node in zip(fetches, self._sources(fetcher), strict=False):
            if (frame := output_frame(node, frames[node])) != ROOT:
                raise DataflowError(f"{tensor.name!r} is inside {frame}, so it has no one value to fetch")
        frames[fetcher] = ROOT
        self._steps = {node: self._add_step(node, frame) for node, frame in frames.items()}
        for step in self._steps.values():
            self._connect(step)
        for step in self._steps.values():
            if step.kind in ("Enter", "NextIteration"):
                _skip_loop_merge(step)
        self.root, self.feeder = self._layout(ROOT), self._steps[feeder]
        self.starts = [step for node, step in self._steps.items() if not self._inputs[node] and node is not feeder]

    def _sources(self, node: Node) -> list[Node]:
        if node not in self._inputs:
            self._inputs[node] = [*map(self._origin, node.inputs), *map(self._control_origin, node.control_inputs)]
        return [source.node if isinstance(source, Tensor) else source for source in self._inputs[node]]

    def _origin(self, tensor: Tensor) -> Tensor:
        """A plain Identity needs no step: its users take its input."""
        passed = set()
        while tensor not in self._fed and _is_plain_identity(tensor.node) and tensor not in passed:
            passed.add(tensor)
            tensor = tensor.node.inputs[0]
        return self._fed.get(tensor, tensor)

    def _control_origin(self, node: Node) -> Tensor | Node:
        return self._origin(node.inputs[0]) if _is_plain_identity(node) else self._fed_nodes.get(node, node)

    def _layout(self, frame: Frame) -> Layout:
        if frame not in self._layouts:
            self._layouts[frame] = Layout(frame)
        return self._layouts[frame]

    def _add_step(self, node: Node, frame: Frame) -> Step:
        layout, size = self._layout(frame), len(self._inputs[node])
        kind = node.kind if node.kernel is None and (node.kind in BUILT_IN or node.graph is None) else "Compute"
        slots = slice(layout.slots, layout.slots + size)
        step = Step(node, kind, len(layout.waits), slots, [None] * size, len(node.inputs))
        layout.slots += size
        layout.waits.append(size)
        if kind == "Compute":
            step.operation = self._operation(node)
        elif kind == "Enter":
            step.inner = self._layout(output_frame(node, frame))
            step.inner.enters += 1
            step.inner.parallel_iterations = max(node.attrs.get("parallel_iterations", 10), 1)
        elif kind == "Exit":
            layout.exits.append(step)
        elif kind == "Report":
            layout.reports.append(step)
        elif kind == "Merge" and any(source.kind == "NextIteration" for source in self._sources(node)):
            # One input arrives in the first iteration, and the other in the rest.
            step.kind = "LoopMerge"
            layout.waits[-1] = 1 + len(node.control_inputs)
        return step

    def _operation(self, node: Node) -> Operation:
        if isinstance(node.kernel, ir.Graph):
            return Kernel(node.kernel, "xla" if node.runs_on_xla else "cpu", node.attrs.get("donated", ()))
        if isinstance(node.kernel, Generic):
            return node.kernel.run
        if node.kernel is not None:
            return lambda inputs: (node.kernel(*inputs),)
        if node.op == "Placeholder":
            raise DataflowError(f"the placeholder {node.name!r} must be fed")
        if self._evaluate is None:
            raise DataflowError(f"{node.name!r} has no kernel, and no function was given to evaluate a {node.op}")
        return partial(self._evaluate, node)

    def _connect(self, step: Step) -> None:
        for slot, source in enumerate(self._inputs[step.node], step.slots.start):
            if isinstance(source, Tensor):
                self._steps[source.node].edges.append((source.index, step, slot))
            else:
                self._steps[source].control_edges.append((step, slot))


def _skip_loop_merge(step: Step) -> None:
    """A loop's Merge that only passes its one token on needs no turn of its own."""
    match step.edges:
        case [(_, merge, _)] if merge.kind == "LoopMerge" and not merge.node.control_inputs:
            if not any(output for output, _, _ in merge.edges):
                step.edges, step.control_edges = merge.edges, step.control_edges + merge.control_edges


def _is_plain_identity(node: Node) -> bool:
    return node.kind in ("Identity", "LoopCond") and len(node.inputs) == 1 and not node.control_inputs
