"""Turns the names that a user gives into a graph's tensors, and knows the graph's own inputs and outputs."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable
from loopgrad.dataflow.lifting.frames import Frames, outside_loops
from loopgrad.tf.feeds import Declared, declared_type, fitted
from loopgrad.tf.interpreter.registry import has_outputs
from loopgrad.tf.signatures import DEFAULT_SIGNATURE, Signature
from loopgrad.tf.tracing import Request, is_text
from loopgrad.tf.weights import is_variable

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_HOUSEKEEPING = ("Assign", "Save", "Restore", "MergeV2", "Apply", "ResourceApply", "VarIsInit", "IsVariableInit")
_MEASURES = ("Shape", "ShapeN", "Size", "Rank")
_LEFTOVERS = ("Const", "Exit", *_MEASURES)
# What tf.gradients and dynamic_rnn make whether or not it is wanted.
_UNUSED = re.compile(r"(^|/)gradients(_\d+)?/|rnn(/[fb]w)*/Min$")
_MOST_COMPARED = 20_000


class Endpoints:
    def __init__(self, graph: Graph, signatures: Mapping[str, Signature]) -> None:
        self.graph = graph
        self._signature = signatures.get(DEFAULT_SIGNATURE) or next(iter(signatures.values()), None)
        self._feedable: dict[str, tuple[Tensor, Declared]] = {}

    def tensor(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise DataflowError(f'tensors go by their names, such as "x:0", and {name!r} is not a string')
        node = name.partition(":")[0]
        if node not in self.graph.nodes:
            near = difflib.get_close_matches(node, list(self.graph.nodes)[:_MOST_COMPARED], 3)
            hint = f". Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise DataflowError(f"the graph has no tensor named {name!r}{hint}")
        return self.graph.tensor(name)

    def fetch(self, name: str) -> Tensor | Node:
        tensor = self.tensor(name)
        return tensor if ":" in name or has_outputs(tensor.node) else tensor.node

    def feeds(self, feeds: Mapping[str, Any]) -> tuple[tuple[Tensor, ...], list[np.ndarray]]:
        if not isinstance(feeds, Mapping):
            raise DataflowError(f"the feeds are a dict from tensors' names to arrays, not a {type(feeds).__name__}")
        arrays: dict[Tensor, np.ndarray] = {}
        for name, value in feeds.items():
            tensor, declared = self._feedable.get(name) or self._declare(name)
            if tensor in arrays:
                raise DataflowError(f"{tensor.name!r} is fed twice")
            arrays[tensor] = fitted(value, tensor.name, declared)
        return tuple(arrays), list(arrays.values())

    def _declare(self, name: str) -> tuple[Tensor, Declared]:
        tensor = self.tensor(name)
        if tensor.index and tensor.node.op.startswith(("Placeholder", "Const")):
            raise DataflowError(f"{tensor.node.name!r} has no output {tensor.index}")
        return self._feedable.setdefault(name, (tensor, declared_type(tensor)))

    def inputs(self) -> list[str]:
        """The placeholders that the outputs need, and those that have a default."""
        nodes = set(reachable((self.graph.tensor(name).node for name in self.outputs()), all_sources))
        return [f"{name}:0" for name, node in self.graph.nodes.items() if "Placeholder" in node.op and node in nodes]

    def outputs(self) -> list[str]:
        """Those of the serving signature, or else the results that nothing in the graph reads."""
        if self._signature is not None:
            return list(self._signature.outputs.values())
        return [f"{node.name}:0" for node in _likely_outputs(list(self.graph.nodes.values()))]

    def request(self, fetches: Sequence[str] | None, inputs: Sequence[str] | Mapping[str, Any]) -> Request:
        fed = tuple(dict.fromkeys(map(self.tensor, inputs)))
        return Request(tuple(map(self.tensor, fetches or self.outputs())), (), fed)

    def function(
        self, fetches: Sequence[str] | None, inputs: Sequence[str] | Mapping[str, Any] | None
    ) -> tuple[Request, list[ir.Type]]:
        """A request that is fed `inputs` and any other placeholder that it needs, and the type of each."""
        request = self.request(fetches, inputs or ())
        reached = Frames(self.graph, request.fetches, request.fed).nodes
        fed = (*request.fed, *(node.output() for node in reached if node.op in PLACEHOLDERS))
        examples = dict(zip(*self.feeds(inputs), strict=True)) if isinstance(inputs, Mapping) else {}
        return request._replace(fed=fed), [_input_type(tensor, examples.get(tensor)) for tensor in fed]


def _likely_outputs(nodes: list[Node]) -> list[Node]:
    """Much of what nothing reads is a leftover. Each test narrows the choice, unless it would leave none."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in all_sources(node):
            users[source].append(node)
    placeholders = [node for node in nodes if node.op in PLACEHOLDERS]
    from_data = set(reachable(placeholders, lambda node: () if node.op in _MEASURES else users.get(node, ())))
    outside = outside_loops(nodes)
    ends = [node for node in outside if node not in users and has_outputs(node) and not _is_housekeeping(node)]
    for test in (from_data.__contains__, lambda node: node.kind not in _LEFTOVERS and not _UNUSED.search(node.name)):
        ends = list(filter(test, ends)) or ends
    return ends


def _is_housekeeping(node: Node) -> bool:
    """Whether it is there to save, initialise or read variables, or to mark a branch."""
    if node.op.startswith((*_HOUSEKEEPING, "Placeholder")) or is_variable(node) or node.kind == "Switch":
        return True
    sources = all_sources(node) if node.op in ("Identity", "ReadVariableOp") else ()
    return any(is_variable(each) or each.kind == "Switch" or each.op.startswith(_HOUSEKEEPING) for each in sources)


def _input_type(tensor: Tensor, example: np.ndarray | None) -> ir.Type:
    dtype, shape = declared_type(tensor)
    if example is not None:
        dtype, shape = example.dtype, example.shape if shape is None else shape
    if dtype is None or (shape is None and not is_text(dtype)):
        raise DataflowError(
            f"the file gives no {'rank' if dtype else 'type'} for {tensor.name!r}, so give an example of it"
        )
    return ir.Type(dtype, shape or ())
