"""What is checked when a model is loaded: that its graphs are well formed, and within the limits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from loopgrad import protos
from loopgrad.dataflow import DataflowError, Graph, Node
from loopgrad.dataflow.lifting.frames import CycleError, forward_sources, in_order
from loopgrad.dataflow.lifting.liveness import SWITCHES, check_control_node
from loopgrad.errors import UnsupportedError
from loopgrad.protos.tensors import MAX_RANK
from loopgrad.tf import limits

FUNCTION_ATTRIBUTES = ("f", "cond", "body", "then_branch", "else_branch", "predicate", "dataset_factory")


def check_graph(graph: Graph) -> None:
    """Refuse a cycle with no NextIteration, a Merge that belongs to no branch, and loops that nest too deep."""
    depths: dict[Node, int] = {}
    conditional: set[Node] = set()
    for node in in_order(graph.nodes.values(), forward_sources):
        check_control_node(node)
        sources, kind = forward_sources(node), node.kind
        depths[node] = max(map(depths.__getitem__, sources), default=0) + (kind == "Enter") - (kind == "Exit")
        if depths[node] > limits.NESTING:
            raise DataflowError(f"its loops nest deeper than the limit of {limits.NESTING}, at {node.name!r}")
        if kind == "Merge" and sum(source not in conditional for source in sources[: _arriving(node)]) > 1:
            raise DataflowError(f"the Merge {node.name!r} belongs to no branch: no Switch decides between its inputs")
        if (kind in SWITCHES and node.inputs[1].node.kind != "LoopCond") or not conditional.isdisjoint(sources):
            conditional.add(node)


def _arriving(merge: Node) -> int:
    return sum(tensor.node.kind != "NextIteration" for tensor in merge.inputs)


def check_outputs(inputs: Iterable[str]) -> None:
    """An input that names a node's millionth output would make all those before it."""
    highest: dict[str, int] = {}
    for name in inputs:
        node, _, index = name.rpartition(":")
        if node and index.isdecimal():
            highest[node] = max(highest.get(node, 0), int(index[:20]))
    if sum(highest.values()) > limits.NODES:
        raise DataflowError(f"its nodes have more outputs than the limit of {limits.NODES:,}")


def check_size(graph_def: protos.Message) -> None:
    """Refuse a graph that is past the limits once its calls and its constants are written out."""
    bodies = {function.signature.name: function.node_def for function in graph_def.library.function}
    bodies[None] = graph_def.node
    if sum(map(len, bodies.values())) > limits.NODES:
        raise DataflowError(f"it has more nodes than the limit of {limits.NODES:,}")
    if sum(_constant_bytes(node) for nodes in bodies.values() for node in nodes) > limits.CONSTANT_BYTES:
        raise DataflowError(f"its constants take more than the limit of {limits.CONSTANT_BYTES:,} bytes")
    if len(bodies) == 1:
        return
    calls = {name: [called for called in _called(nodes) if called in bodies] for name, nodes in bodies.items()}
    try:
        order = in_order([None], calls.__getitem__)
    except CycleError as error:
        raise UnsupportedError(
            f"the function {error.item!r} calls itself. loopgrad writes calls out, and these nest beyond any limit"
        ) from None
    sizes: dict[str | None, int] = {}
    depths: dict[str | None, int] = {}
    for name in order:
        sizes[name] = len(bodies[name]) + sum(sizes[called] for called in calls[name])
        depths[name] = max((depths[called] + 1 for called in calls[name]), default=0)
        if depths[name] > limits.NESTING:
            raise DataflowError(f"its calls nest deeper than the limit of {limits.NESTING}")
        if sizes[name] > limits.NODES:
            raise DataflowError(f"with its calls written out, it has more nodes than the limit of {limits.NODES:,}")


def _called(nodes: Sequence[protos.Message]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        for key in node.attr.keys() & {*FUNCTION_ATTRIBUTES, "branches"}:
            attribute = node.attr[key]
            yield from (function.name for function in [attribute.func, *attribute.list.func])


def _constant_bytes(node: protos.Message) -> int:
    if node.op != "Const":
        return 0
    if "value" not in node.attr or not node.attr["value"].HasField("tensor"):
        raise DataflowError(f"the constant {node.name!r} holds no tensor")
    tensor = node.attr["value"].tensor
    data_type = protos.DataType(tensor.dtype)
    lengths = [max(dim.size, 0) for dim in tensor.tensor_shape.dim[:MAX_RANK]]
    size = math.prod(lengths) * (data_type.numpy.itemsize if data_type.has_numpy else 1)
    if size > protos.MAX_TENSOR_BYTES:
        raise DataflowError(f"the constant {node.name!r} is over the limit of {protos.MAX_TENSOR_BYTES:,} bytes")
    return size
