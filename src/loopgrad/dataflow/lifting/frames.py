"""Sorts the nodes that some fetches need into loops, each node after those that it waits for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from loopgrad.dataflow.frames import ROOT, Frame, all_sources, assign_frames, output_frame
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor, reachable

Item = TypeVar("Item")


class CycleError(DataflowError):
    """Some nodes wait for each other."""

    def __init__(self, item: object) -> None:
        super().__init__(f"{getattr(item, 'name', item)!r} is on a cycle with no NextIteration")
        self.item = item


def in_order(items: Iterable[Item], sources: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The items and all that they wait for, each after its sources and otherwise in the order given."""
    finished: dict[Item, None] = {}
    for first in items:
        path = [] if first in finished else [(first, iter(sources(first)))]
        on_path = {first}
        while path:
            item, remaining = path[-1]
            for source in remaining:
                if source in finished:
                    continue
                if source in on_path:
                    raise CycleError(source)
                on_path.add(source)
                path.append((source, iter(sources(source))))
                break
            else:
                finished[item] = None
                path.pop()
    return list(finished)


def forward_sources(node: Node, sources: Callable[[Node], list[Node]] = all_sources) -> list[Node]:
    """What a node waits for within one iteration."""
    return sources(node) if node.kind != "Merge" else [each for each in sources(node) if each.kind != "NextIteration"]


def outside_loops(nodes: Sequence[Node]) -> list[Node]:
    """Those of a graph's nodes whose outputs appear at its top level."""
    frames = assign_frames(nodes)
    return [node for node in nodes if output_frame(node, frames[node]) == ROOT]


class Frames:
    """The part of a graph that `roots` need when the tensors in `fed` are given.

    `members` lists the nodes of each frame. A loop's Enters and Exits count among its own.
    """

    def __init__(self, graph: Graph, roots: Sequence[Node | Tensor], fed: Collection[Tensor] = ()) -> None:
        self.fed = set(fed)
        self._replaced = {tensor.node for tensor in fed if tensor.node.op.startswith(("Placeholder", "Const"))}
        roots = [root for root in roots if root not in self.fed and root not in self._replaced]
        wanted = set(reachable((root.node if isinstance(root, Tensor) else root for root in roots), self.sources))
        in_file_order = (node for node in graph.nodes.values() if node in wanted)
        self.nodes = in_order(in_file_order, lambda node: forward_sources(node, self.sources))
        self.position = {node: number for number, node in enumerate(self.nodes)}
        self.of = assign_frames(self.nodes, self.sources)
        self._check_outside_loops(roots)
        self.members: dict[Frame, list[Node]] = defaultdict(list)
        self.children: dict[Frame | None, list[Frame]] = defaultdict(list)
        for node in self.nodes:
            if node.kind == "Enter":
                self.of[node] = output_frame(node, self.of[node])
            self.members[self.of[node]].append(node)
        for frame in self.members:
            self.children[frame.parent].append(frame)

    def controls(self, node: Node) -> list[Node]:
        """The control inputs, but for those that a feed stands in for."""
        return [source for source in node.control_inputs if source not in self._replaced]

    def sources(self, node: Node) -> list[Node]:
        data = [tensor.node for tensor in node.inputs if tensor not in self.fed]
        return data + self.controls(node) if node.control_inputs else data

    def _check_outside_loops(self, roots: Iterable[Node | Tensor]) -> None:
        for root in roots:
            node = root.node if isinstance(root, Tensor) else root
            if (frame := output_frame(node, self.of[node])) != ROOT:
                raise DataflowError(f"{root.name!r} is inside {frame}, so it has a value only in each iteration")
        for node in self.nodes if self.fed else ():
            if self.of[node].parent and not self.fed.isdisjoint(node.inputs):
                raise DataflowError(f"an input of {node.name!r} is inside {self.of[node]}, so it cannot be fed")
