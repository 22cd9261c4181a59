"""Lifts what some fetches need of a model into one IR graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loopgrad import ir, passes
from loopgrad.dataflow import Graph, Node, Tensor
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable
from loopgrad.dataflow.lifting import Plan, plan
from loopgrad.errors import UnsupportedError
from loopgrad.tf import kernels
from loopgrad.tf.graphs import Library
from loopgrad.tf.interpreter import Interpreter, is_supported
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.values import NO_VALUE, Text
from loopgrad.tf.weights import Weights

_NEVER_RUN = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_FILE_WORDS = ("File", "Save", "Restore", "Checkpoint", "Reader", "SummaryWriter", "RecordDataset")


class Request(NamedTuple):
    """`targets` run for their effects."""

    fetches: tuple[Tensor, ...]
    targets: tuple[Node, ...]
    fed: tuple[Tensor, ...]


class Traced(NamedTuple):
    """The graph takes the feeds, the nudges, and then the variables in `read`. It gives the fetches and `written`."""

    graph: ir.Graph
    read: list[str]
    written: list[str]


@dataclass(eq=False)
class Source:
    """All of a model that running it needs."""

    graph: Graph
    library: Library
    weights: Weights

    def initial(self, variable: str) -> np.ndarray | None:
        return kernels.random_state() if variable == RANDOM_STATE else self.weights.values.get(variable)

    def plan(self, request: Request) -> Plan:
        return plan(self.graph, request.fetches, request.fed, request.targets)

    def trace(
        self,
        request: Request,
        types: Sequence[ir.Type],
        nudges: Mapping[Tensor, ir.Type] | None = None,
        *,
        frozen: bool = False,
    ) -> Traced:
        """`types` are those of the feeds. If `frozen`, variables are constants, and their changes are no results."""
        graph, read = ir.new_graph("model"), []

        def supply(variable: str) -> ir.Value | None:
            value = self.initial(variable)
            if value is None:
                return None
            read.append(variable)
            with ir.inside(graph.body):
                return ir.constant(value) if frozen else ir.parameter(value.dtype, value.shape, variable)

        interpreter = Interpreter(self.library, supply)
        with ir.inside(graph.body):
            feeds = {tensor: _parameter(tensor, each) for tensor, each in zip(request.fed, types, strict=True)}
            interpreter.nudges = {tensor: ir.parameter(*each) for tensor, each in (nudges or {}).items()}
            values = interpreter.run(self.plan(request), feeds)
            results = [interpreter.array(value, each.name) for value, each in zip(values, request.fetches, strict=True)]
        changed = changed_variables(interpreter)
        graph.body.results = (*results, *(() if frozen else changed.values()))
        return Traced(passes.prune(graph), read, list(changed))

    def unsupported(self, request: Request | None = None) -> dict[str, list[Node]]:
        """The nodes that loopgrad cannot run, by op, among those that a request needs or among all."""
        nodes = list(self.graph.nodes.values())
        if request is not None:
            roots = [*(tensor.node for tensor in request.fetches if tensor not in request.fed), *request.targets]
            nodes = reachable(roots, lambda node: [*_unfed(node, request.fed), *node.control_inputs])
        found: dict[str, list[Node]] = {}
        seen: set[Graph] = set()
        for node in nodes:  # It grows by the bodies of the functions that are called.
            if not is_supported(node) and node.op not in self.library:
                found.setdefault(node.op, []).append(node)
                continue
            for function in self.library.called_by(node).values():
                if function not in seen:
                    seen.add(function)
                    nodes += reachable([*(tensor.node for tensor in function.outputs), *function.targets], all_sources)
        return dict(sorted(found.items()))

    def missing_ops_error(self, request: Request) -> UnsupportedError:
        found = self.unsupported(request)
        listed = ", ".join(f"{op} (at {nodes[0].name!r})" for op, nodes in found.items())
        barred = any(op in _NEVER_RUN or any(word in op for word in _FILE_WORDS) for op in found)
        return UnsupportedError(
            f"it needs ops that loopgrad cannot run: {listed}. "
            + ("Ops that call Python or touch files are never run. " if barred else "")
            + "Fetch tensors that come before them, or feed their outputs"
        )


def changed_variables(interpreter: Interpreter) -> dict[str, ir.Value]:
    """The last contents of the variables that have been written."""
    contents = {name: interpreter.memory[each] for name, each in interpreter.variables.items() if name != RANDOM_STATE}
    return {
        name: value
        for name, value in contents.items()
        if value is not NO_VALUE and value is not interpreter.variables[name].initial
    }


def is_text(dtype: np.dtype) -> bool:
    return dtype.kind == "O"


def _parameter(tensor: Tensor, type_: ir.Type) -> ir.Value | Text:
    return Text(tensor.name, ["?"]) if is_text(type_.dtype) else ir.parameter(*type_, name=tensor.name)


def _unfed(node: Node, fed: Sequence[Tensor]) -> list[Node]:
    return [tensor.node for tensor in node.inputs if tensor not in fed]
