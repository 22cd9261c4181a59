"""Writes a graph whose nodes have kernels, such as Python functions and gradients, in TensorFlow's ops.

The graph is lifted once, to learn what reaches each kernel. Then, in a copy, each kernel's IR is lowered into its
node's context, and the node becomes the Identity of the results. So names, loops and contexts stay as they were built.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from loopgrad import ir, protos
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor, WhileContext, formulas
from loopgrad.dataflow.contexts import gating
from loopgrad.dataflow.frames import all_sources, downstream
from loopgrad.dataflow.graph import reachable
from loopgrad.dataflow.lifting import plan
from loopgrad.dataflow.lifting.frames import outside_loops
from loopgrad.dataflow.pullbacks import Pullback
from loopgrad.errors import UnsupportedError
from loopgrad.tf import graphs, messages
from loopgrad.tf.exporting.files import lowering_of
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.interpreter import Context, Interpreter
from loopgrad.tf.interpreter.values import Variable

Initial = Callable[[str, np.ndarray | None], np.ndarray | None]


def without_kernels(graph: Graph, initial: Initial) -> Graph:
    """The graph itself if it has none. `initial(name, default)` gives what a variable holds."""
    kernels = [node for node in graph.nodes.values() if node.kernel is not None and not _is_an_op(node)]
    if not kernels:
        return graph
    top = set(outside_loops(list(graph.nodes.values())))
    survey = _Survey(graph, initial, [node for node in downstream(graph.nodes.values(), kernels) if node in top])
    if survey.needed.issuperset(kernels):
        meta = messages.meta_graph(graph, graph.contexts, survey.types())
    else:
        # Nothing can run a loop's node that leads to no result. What is left without them has its contexts recovered.
        meta = messages.meta_graph(
            graph, None, survey.types(), {*graph.nodes.values()} - {*reachable(top, all_sources)}
        )
    copy = graphs.from_meta_graph(meta, graph.name)
    for node in filter(survey.needed.__contains__, kernels):
        _replace(copy.node(node.name), *survey.kernel(node))
    listed = {context.name for context in messages.listed_contexts(graph)}
    for context in copy.contexts:
        if isinstance(graph, graphs.StoredGraph) and context.gradient_loop_state and context.name not in listed:
            context.provenance = "recovered"
    return copy


def _is_an_op(node: Node) -> bool:
    return isinstance(node.kernel, formulas.Formula | formulas.NewStack | formulas.Push | formulas.Pop)


def _is_of_op(node: Node) -> bool:
    return isinstance(node.kernel, Pullback) and isinstance(node.graph, graphs.StoredGraph)


def _replace(node: Node, kernel: ir.Graph, positions: Sequence[int], handles: Iterable[int]) -> None:
    """`positions` are those of the node's inputs that the kernel takes, and `handles` those that are variables."""
    graph, loop = node.graph, gating(node.context)
    part = loop.predicate() if isinstance(loop, WhileContext) and node in _predicate_of(loop) else nullcontext()
    with part, graph.within(node.context), graph.on_device(node.device):
        inputs = {position: node.inputs[position] for position in positions}
        for position, param in zip(positions, kernel.inputs, strict=True):
            if position in handles:
                read = graph.add_node("ReadVariableOp", [inputs[position]], attrs={"dtype": param.dtype})
                inputs[position] = read.output()
        lowering = lowering_of(kernel, graph)
        results = lowering.splice(list(inputs.values()), node.control_inputs)
        # It is dead if any input is, even one that the results do not need.
        waits = [graph.identity(tensor).node for tensor in node.inputs if tensor.node.kind == "Switch"]
    waits += [tensor.node for tensor in node.inputs if tensor.node.kind != "Switch"]
    node.control_inputs = list(dict.fromkeys([*node.control_inputs, *lowering.order.done, *waits]))
    node.op, node.inputs = ("NoOp", "Identity", "IdentityN")[min(len(results), 2)], results
    dtypes = [value.dtype for value in kernel.outputs]
    if dtypes:
        node.attrs["T"] = protos.DataType.of(dtypes[0]) if len(dtypes) == 1 else list(map(protos.DataType.of, dtypes))


def _predicate_of(loop: WhileContext) -> list[Node]:
    assert loop.pivot is not None

    def sources(node: Node) -> list[Node]:
        return [] if node.is_loop_merge and gating(node.context) is loop else all_sources(node)

    return reachable([loop.pivot.node], lambda node: sources(node) if loop.contains(node.context) else [])


class _Survey(Interpreter):
    """Lifts every loop and both sides of every branch, and notes what it meets, which in a loop is several times."""

    def __init__(self, graph: Graph, initial: Initial, targets: Sequence[Node]) -> None:
        library = graph.library if isinstance(graph, graphs.StoredGraph) else graphs.Library(protos.GraphDef().library)
        super().__init__(Context(library, getattr(graph, "meta", None)), self._supply)
        self._initial, self._top = initial, ir.new_graph("survey").body
        self._held: dict[Tensor, list[ir.Value]] = defaultdict(list)
        self._given: dict[Node, list[list[ir.Value]]] = defaultdict(list)
        self._handles: dict[Node, set[int]] = {}
        self.needed = set(reachable(targets, all_sources))
        fed = [node.output() for node in graph.nodes.values() if node in self.needed and "Placeholder" in node.op]
        with ir.inside(self._top):
            feeds = {tensor: _parameter(tensor) for tensor in fed}
            self.run(plan(graph, [], feeds, targets), feeds)

    def _supply(self, variable: str, default: np.ndarray | None) -> ir.Value | None:
        value = self._initial(variable, default)
        with ir.inside(self._top):
            return None if value is None else ir.parameter(value.dtype, value.shape)

    def predicate(self, value: Any, name: str) -> ir.Value:
        dtype = super().predicate(value, name).dtype
        with ir.inside(self._top):
            return ir.parameter(dtype)

    def compute(self, node: Node, inputs: list[Any]) -> Iterable[Any]:
        if node.kernel is not None and not _is_an_op(node):
            self._given[node].append([self.array(value, node.name) for value in inputs])
            self._handles[node] = {position for position, value in enumerate(inputs) if isinstance(value, Variable)}
        return super().compute(node, inputs)

    def produced(self, tensor: Tensor, value: Any) -> Any:
        if isinstance(value, ir.Value):
            self._held[tensor].append(value)
        return value

    def _passed(self, merge: Node, value: Any) -> Any:
        for tensor in merge.inputs:
            if tensor.node.kind == "Enter":
                self.produced(tensor, value)
        return super()._passed(merge, value)

    def types(self) -> dict[Tensor, ir.Type]:
        return {tensor: ir.Type(values[-1].dtype, _shape(values, {})) for tensor, values in self._held.items()}

    def kernel(self, node: Node) -> tuple[ir.Graph, list[int], set[int]]:
        """The node's computation for all that reached it, the inputs that are not constants, and the handles."""
        if node not in self._given:
            raise UnsupportedError(f"{node.name!r} cannot be saved, because an op before it always fails")
        graph, positions, inputs = ir.new_graph(node.name), [], []
        lengths: dict[tuple[ir.Dim, ...], ir.Dim] = {}
        with ir.inside(graph.body):
            for position, values in enumerate(zip(*self._given[node], strict=True)):
                # An op may need to know an axis or a shape. Any other constant may yet be fed.
                if values[0].is_const and values[0].dtype.kind == "i" and len(set(values)) == 1 and _is_of_op(node):
                    inputs.append(values[0])
                    continue
                positions.append(position)
                inputs.append(ir.parameter(values[-1].dtype, _shape(values, lengths)))
                lengths = dict(zip(_axes(values), inputs[-1].shape, strict=True)) | lengths
            outputs = Interpreter(self.context, lambda variable, default: None).compute(node, inputs)
            graph.body.results = tuple(itertools.islice(outputs, len(node.outputs)))
        return graph, positions, self._handles[node]


def _axes(values: Sequence[ir.Value]) -> list[tuple[ir.Dim, ...]]:
    """For each axis, its length each time. Axes that agreed each time are equal."""
    return list(zip(*(value.shape for value in values), strict=True))


def _shape(values: Sequence[ir.Value], lengths: dict[tuple[ir.Dim, ...], ir.Dim]) -> tuple[ir.Dim | None, ...]:
    return tuple(
        axis[0] if isinstance(axis[0], int) and len(set(axis)) == 1 else lengths.get(axis) for axis in _axes(values)
    )


def _parameter(tensor: Tensor) -> ir.Value:
    dtype, shape = declared_type(tensor)
    if dtype is None or shape is None:
        raise DataflowError(f"the placeholder {tensor.node.name!r} needs a dtype and a rank before its graph is saved")
    return ir.parameter(dtype, shape)
