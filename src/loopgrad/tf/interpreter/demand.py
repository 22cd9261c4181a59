"""Finds which outputs of its calls, branches and loops a run needs.

TensorFlow writes those out before it prunes a graph, so an assignment behind an output that nothing needs is skipped.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from loopgrad.dataflow import Graph, Node, Tensor
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable
from loopgrad.dataflow.lifting.liveness import SWITCHES
from loopgrad.tf.interpreter.registry import Library

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")

Positions = frozenset[int]


class Demand(NamedTuple):
    """The nodes and the fed tensors that are needed, and for some nodes that run functions, the needed outputs."""

    nodes: set[Node]
    fed: set[Tensor]
    outputs: dict[Node, Positions]


class Demands:
    def __init__(self, library: Library) -> None:
        self.library = library
        self._known: dict[tuple[Graph, Positions], Demand] = {}

    def of_function(self, function: Graph, wanted: Positions) -> Demand:
        if (function, wanted) not in self._known:
            fetches = [tensor for position, tensor in enumerate(function.outputs) if position in wanted]
            self._known[function, wanted] = self.of(fetches, function.targets, function.inputs)
        return self._known[function, wanted]

    def of(self, fetches: Sequence[Tensor], targets: Sequence[Node], fed: Collection[Tensor]) -> Demand:
        demand, fed = Demand(set(), set(), {}), set(fed)
        roots = [*(tensor.node for tensor in fetches if tensor not in fed), *targets]
        planned = reachable(roots, lambda node: [each for each in all_sources(node) if _is_read(each, node, fed)])
        # The branches and loops that are made of Switches are recorded even if nothing in them is needed.
        pending: list[Tensor | Node] = [*fetches, *targets]
        pending += [node.inputs[1] for node in planned if node.kind in SWITCHES]
        changed: dict[Node, None] = {}
        while pending or changed:
            if not pending:
                pending += self._inputs(changed.popitem()[0], demand)
            elif (item := pending.pop()) in fed:
                demand.fed.add(item)
            else:
                node = item.node if isinstance(item, Tensor) else item
                is_pruned = self._is_pruned(node)
                if node not in demand.nodes:
                    demand.nodes.add(node)
                    pending += node.control_inputs if is_pruned else [*node.inputs, *node.control_inputs]
                if is_pruned:
                    before = demand.outputs.get(node)
                    more = [item.index] if isinstance(item, Tensor) else range(self._count(node))
                    demand.outputs[node] = frozenset(more).union(before or ())
                    changed |= {node: None} if demand.outputs[node] != before else {}
        return demand

    def _is_pruned(self, node: Node) -> bool:
        is_lowered = node.op in BRANCHES + LOOPS and node.attrs.get("_lower_using_switch_merge") is True
        return (is_lowered or node.op in CALLS) and bool(self.library.called_by(node))

    def _count(self, node: Node) -> int:
        return max(len(function.outputs) for function in self.library.called_by(node).values())

    def _inputs(self, node: Node, demand: Demand) -> Iterable[Tensor]:
        called, wanted = self.library.called_by(node), demand.outputs[node]
        if node.op not in LOOPS:
            first = int(node.op in BRANCHES)
            read = {k for function in called.values() for k in self._arguments(function, wanted)}
            return [tensor for k, tensor in enumerate(node.inputs, -first) if k < 0 or k in read]
        if called.keys() != {"cond", "body"}:
            return node.inputs
        wanted |= self._arguments(called["cond"], frozenset([0]))
        while not (read_by_body := self._arguments(called["body"], wanted)) <= wanted:
            wanted |= read_by_body
        demand.outputs[node] = wanted
        return [tensor for k, tensor in enumerate(node.inputs) if k in wanted]

    def _arguments(self, function: Graph, wanted: Positions) -> Positions:
        demand = self.of_function(function, wanted)
        return frozenset(k for k, each in enumerate(function.inputs) if each in demand.fed or each.node in demand.nodes)


def _is_read(source: Node, user: Node, fed: Collection[Tensor]) -> bool:
    return source in user.control_inputs or any(each.node is source and each not in fed for each in user.inputs)
