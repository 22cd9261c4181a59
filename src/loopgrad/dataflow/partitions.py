"""Cuts a graph into one part for each device (Yu et al., section 4.4).

An edge between two devices becomes a Send and a Recv, which pass on dead tokens too. A Recv has no inputs to start it,
so each part of a loop gets a control loop, which makes one iteration for each predicate that it receives. There is no
barrier: a part only reports its finished iterations to the part with the predicate, so that `parallel_iterations`
bounds the iterations in flight on all devices together.
"""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dataflow.contexts import XLAControlFlowContext
from loopgrad.dataflow.frames import Frame, all_sources, assign_frames, output_frame
from loopgrad.dataflow.graph import Graph, Node, Tensor, reachable
from loopgrad.dataflow.plans import Plan

# The process that feeds the inputs, takes the outputs and prints.
CALLER = "caller"


class Record(NamedTuple):
    """A node that names its sources, so that a graph of any depth pickles."""

    op: str
    inputs: list[str]
    control_inputs: list[str]
    attrs: dict[str, Any]
    kernel: Any = None
    runs_on_xla: bool = False


@dataclass
class Partition:
    nodes: dict[str, Record] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def plan(self) -> Plan:
        graph = Graph()
        for name, record in self.nodes.items():
            context = XLAControlFlowContext(graph) if record.runs_on_xla else None
            graph.insert(Node(graph, name, record.op, attrs=record.attrs, kernel=record.kernel, context=context))
        for node, record in zip(graph.nodes.values(), self.nodes.values(), strict=True):
            node.inputs = [graph.tensor(name) for name in record.inputs]
            node.control_inputs = [graph.node(name) for name in record.control_inputs]
        outputs, inputs = ([graph.tensor(name) for name in names] for names in (self.outputs, self.inputs))
        # Every node has to run, even one in a loop that nothing here waits for: another device does.
        return Plan(outputs, inputs, list(graph.nodes.values()), None)


def partition(graph: Graph, default_device: str) -> dict[str, Partition]:
    """The parts of a graph that stands for a function, by device. CALLER is always among them."""
    return _Cutter(graph, default_device).cut()


class _Cutter:
    def __init__(self, graph: Graph, default_device: str) -> None:
        self.graph, self.default_device = graph, default_device
        self.devices = {tensor.node: CALLER for tensor in (*graph.inputs, *graph.outputs)}
        self.nodes = reachable([*self.devices, *graph.targets], all_sources)
        self.frames = assign_frames(self.nodes)
        self.predicates = {self.frames[node]: node for node in self.nodes if node.kind == "LoopCond"}
        self.settings = {
            output_frame(node, self.frames[node]): {**node.attrs, "is_constant": False}
            for node in self.nodes
            if node.kind == "Enter"
        }
        # An Enter and a NextIteration fire in some iterations only, so no Recv could stand for them.
        self.variables = {
            source.node: node
            for node in self.nodes
            for source in node.inputs
            if source.node.kind in ("Enter", "NextIteration") and node.kind == "Merge"
        }
        self.parts: dict[str, Partition] = {CALLER: Partition()}
        self.received: dict[tuple[Tensor | Node, str], str] = {}
        self.control_loops: dict[tuple[Frame, str], str] = {}
        self.numbers = itertools.count()

    def cut(self) -> dict[str, Partition]:
        for node in self.nodes:
            if not _floats(node):
                self._copy(node, self._device(node))
        caller = self.parts[CALLER]
        caller.inputs = [tensor.name for tensor in self.graph.inputs]
        caller.outputs = [tensor.name for tensor in self.graph.outputs]
        for target in self.graph.targets:
            self._reach(target, CALLER)
        return self.parts

    # Placing.

    def _device(self, node: Node) -> str:
        """A node that only routes a value stays where the value is computed, with the rest of its loop variable."""
        if node not in self.devices:
            maker = _nearest_kernel(node.control_inputs[0] if node.op == "Raise" else self.variables.get(node, node))
            device = maker.device if maker else ""
            self.devices[node] = device if device and (device != CALLER or maker is node) else self.default_device
        return self.devices[node]

    # Copying.

    def _copy(self, node: Node, device: str) -> str:
        nodes = self.parts.setdefault(device, Partition()).nodes
        if node.name not in nodes:
            record = nodes[node.name] = Record(node.op, [], [], dict(node.attrs), node.kernel, node.runs_on_xla)
            record.inputs.extend(self._reach(tensor, device) for tensor in node.inputs)
            record.control_inputs.extend(self._reach(source, device) for source in node.control_inputs)
            self._control_loop(self.frames[node], device)
        return node.name

    def _reach(self, source: Tensor | Node, device: str) -> str:
        """The name by which a device knows a tensor, or a node to wait for."""
        node = source.node if isinstance(source, Tensor) else source
        if _floats(node):
            self._copy(node, device)
        elif self._device(node) != device:
            return self._receive(source, node, device)
        return source.name

    def _receive(self, source: Tensor | Node, node: Node, device: str) -> str:
        if (source, device) not in self.received:
            frame, edge = output_frame(node, self.frames[node]), next(self.numbers)
            sent = ([source.name], []) if isinstance(source, Tensor) else ([], [source.name])
            self._add(self._device(node), Record("Send", *sent, {"edge": edge, "to": device}))
            recv = Record("Recv", [], [], {"edge": edge})
            self.received[source, device] = self._add(device, recv)
            recv.control_inputs.extend(self._control_loop(frame, device))
        return self.received[source, device]

    def _add(self, device: str, record: Record) -> str:
        # No lowered node's name has a space in it.
        name = f"{record.op} {next(self.numbers)}"
        self.parts.setdefault(device, Partition()).nodes[name] = record
        return name

    def _control_loop(self, frame: Frame, device: str) -> list[str]:
        """A node that fires on the device in each iteration of the frame. The top level needs none."""
        if frame.parent is None:
            return []
        if (frame, device) not in self.control_loops:
            merge = Record("Merge", [], [], {})
            beat = self.control_loops[frame, device] = self._add(device, merge)
            predicate = self.predicates[frame]
            start = self._add(device, Record("Const", [], self._control_loop(frame.parent, device), {"value": BEAT}))
            switch = self._add(device, Record("Switch", [beat, self._reach(predicate.output(), device)], [], {}))
            merge.inputs.append(self._add(device, Record("Enter", [start], [], self.settings[frame])))
            merge.inputs.append(self._add(device, Record("NextIteration", [f"{switch}:1"], [], {})))
            self._report(frame, device, self._device(predicate))
        return [self.control_loops[frame, device]]

    def _report(self, frame: Frame, device: str, leader: str) -> None:
        if device != leader:
            edge = next(self.numbers)
            self._add(device, Record("Report", [], self._control_loop(frame, device), {"edge": edge, "to": leader}))
            self._add(leader, Record("Recv", [], self._control_loop(frame, leader), {"edge": edge}))


BEAT = np.array(True)


def _floats(node: Node) -> bool:
    """Whether each device that needs it gets a copy. So an invariant crosses once, and not in every iteration."""
    if node.kind == "Switch":
        return _floats(node.inputs[0].node) or node.inputs[0].node.op == "Placeholder"
    return node.op == "Const" or node.is_constant_enter


def _nearest_kernel(start: Node) -> Node | None:
    """The last computation on a value's way here. That of a loop variable is the one that gives its next value."""
    pending, seen = deque([start]), {start}
    while pending:
        node = pending.popleft()
        if node.kernel is not None:
            return node
        sources = [tensor.node for tensor in (node.inputs if node.kind == "Merge" else node.inputs[:1])]
        sources = [source for source in sources if source.kind == "NextIteration"] or sources or node.control_inputs
        pending += (source for source in sources if source not in seen)
        seen.update(sources)
    return None
