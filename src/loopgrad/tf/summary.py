"""What a model holds, as plain data. Its tree of loops and branches comes from the graph, not from stored contexts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from loopgrad.dataflow import DataflowError, Graph, Node
from loopgrad.dataflow.lifting import NotLiftable, plan
from loopgrad.dataflow.lifting.frames import outside_loops
from loopgrad.dataflow.lifting.lifter import loop_options
from loopgrad.dataflow.lifting.steps import Apply, Block, Branch, Loop
from loopgrad.tf.endpoints import Endpoints
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.graphs import Library
from loopgrad.tf.signatures import Signature
from loopgrad.tf.tracing import Source

Entry = dict[str, Any]
_SETTINGS = ("back_prop", "swap_memory", "maximum_iterations")


def summarise(source: Source, endpoints: Endpoints, signatures: Mapping[str, Signature]) -> Entry:
    graph, weights = source.graph, source.weights

    def tensor(name: str) -> Entry:
        declared = declared_type(endpoints.tensor(name))
        shape = None if declared.shape is None else list(declared.shape)
        return {"name": name, "dtype": declared.dtype_name, "shape": shape}

    return {
        "file": graph.name,
        "nodes": len(graph.nodes),
        "functions": len(source.library.definitions),
        "inputs": [tensor(name) for name in endpoints.inputs()],
        "outputs": [tensor(name) for name in endpoints.outputs()],
        "signatures": {name: {"inputs": each.inputs, "outputs": each.outputs} for name, each in signatures.items()},
        "variables": [
            tensor(f"{node.name}:0") | {"name": name, "has_value": name in weights.values}
            for name, node in weights.nodes.items()
        ],
        "control_flow": _Tree(source.library).of_graph(graph),
        "ops": dict(sorted(Counter(node.op for node in graph.nodes.values()).items())),
        "unsupported_ops": list(source.unsupported(endpoints.request(None, ()))),
    }


class _Tree:
    def __init__(self, library: Library) -> None:
        self.library = library
        self._functions: dict[Graph, list[Entry]] = {}

    def of_graph(self, graph: Graph) -> list[Entry]:
        try:
            tops = outside_loops(list(graph.nodes.values()))
            return self._of_steps(plan(graph, [], graph.inputs, tops).steps)
        except (NotLiftable, DataflowError):
            enters = {node.attrs["frame_name"]: node for node in graph.nodes.values() if node.kind == "Enter"}
            return [_loop(name, enter, []) for name, enter in enters.items()]

    def _of_steps(self, steps: Block) -> list[Entry]:
        entries: list[Entry] = []
        branches: dict[str, Entry] = {}
        for step in steps:
            match step:
                case Apply(node, _):
                    entries += self._of_call(node)
                case Loop():
                    entries.append(self._of_loop(step))
                case Branch(pred=pred):
                    if pred.name not in branches:
                        branches[pred.name] = _branch(pred.name, pred.name, [[] for _ in step.arms])
                        entries.append(branches[pred.name])
                    for arm, block in zip(branches[pred.name]["arms"], step.arms, strict=True):
                        arm["inside"] += self._of_steps(block)
        return entries

    def _of_loop(self, loop: Loop) -> Entry:
        """A limit that is not a constant goes by its tensor's name."""
        options = loop_options(loop, np.asarray(loop.limit.node.attrs.get("value"))[()] if loop.limit else None)
        settings = {key: getattr(options, key) for key in _SETTINGS}
        if loop.limit and options.maximum_iterations is None:
            settings["maximum_iterations"] = loop.limit.name
        return _loop(loop.name, loop.enter, self._of_steps([*loop.header, *loop.body])) | settings

    def _of_call(self, node: Node) -> list[Entry]:
        called = {key: self._of_function(function) for key, function in self.library.called_by(node).items()}
        if "body" in called:
            return [_loop(node.name, node, [*called.get("cond", ()), *called["body"]])]
        if "f" in called or not called:
            return called.get("f", [])
        arms = list(called.values())[:: -1 if "then_branch" in called else 1]
        return [_branch(node.name, node.inputs[0].name if node.inputs else "", arms, "then_branch" not in called)]

    def _of_function(self, function: Graph) -> list[Entry]:
        if function not in self._functions:
            self._functions[function] = self.of_graph(function)
        return self._functions[function]


def _loop(name: str, node: Node, inside: list[Entry]) -> Entry:
    width = node.attrs.get("parallel_iterations", 10)
    return {
        "kind": "loop",
        "name": name,
        "parallel_iterations": width if type(width) is int else None,
        "inside": inside,
    }


def _branch(name: str, pred: str, arms: list[list[Entry]], by_index: bool = False) -> Entry:
    labels = map(str, range(len(arms))) if by_index or len(arms) != 2 else ("false", "true")
    listed = [{"when": label, "inside": inside} for label, inside in zip(labels, arms, strict=True)]
    return {"kind": "branch", "name": name, "predicate": pred, "arms": listed}
