"""Lifts what some fetches need of a model into one IR graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir, passes
from loopgrad.dataflow import Graph, Node, Tensor
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable
from loopgrad.errors import UnsupportedError
from loopgrad.tf import kernels, strings
from loopgrad.tf.graphs import StoredGraph
from loopgrad.tf.interpreter import Interpreter, is_supported
from loopgrad.tf.interpreter.core import Context
from loopgrad.tf.interpreter.eager import Eager
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.registry import holds_strings
from loopgrad.tf.interpreter.values import NO_VALUE, Missing
from loopgrad.tf.kernels import bfloat16
from loopgrad.tf.tables import Tables
from loopgrad.tf.weights import Weights

_NEVER_RUN = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_FILE_WORDS = ("File", "Save", "Restore", "Checkpoint", "Reader", "SummaryWriter", "RecordDataset")
# The results, and the new contents of the variables that were written.
Outcome: TypeAlias = tuple[Sequence[Any], dict[str, Any]]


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


class Source:
    """All of a model that running it needs. `folder` is where its file lies."""

    def __init__(self, graph: StoredGraph, weights: Weights, folder: Path) -> None:
        self.graph, self.library, self.weights = graph, graph.library, weights
        self.tables = Tables(graph, weights, self.eager)
        self._context = Context(self.library, graph.meta, folder, self.tables.why_empty)

    def initial(self, variable: str, default: np.ndarray | None = None) -> np.ndarray | None:
        """What a variable holds, as a program takes it."""
        if variable == RANDOM_STATE:
            return kernels.random_state()
        if is_hidden(variable):
            return self.tables.get(variable, default)
        value = self.weights.values.get(variable)
        return strings.encode(value) if value is not None and is_text(value.dtype) else value

    def eager(self) -> Interpreter:
        def supply(variable: str, default: np.ndarray | None) -> ir.Value | None:
            value = self.initial(variable, default)
            return None if value is None else ir.constant(value)

        return Eager(self._context, supply)

    def call(
        self, run: Callable[[Sequence[np.ndarray]], Outcome], request: Request, feeds: Sequence[np.ndarray]
    ) -> Outcome:
        """`run(feeds)`, for a program that knows strings by their ids. The changes to tables are kept here."""
        with strings.during_run():
            results, written = run([strings.encode(feed) if is_text(feed.dtype) else feed for feed in feeds])
            pairs = itertools.zip_longest(results, request.fetches[: len(results)])
            results = [strings.for_user(x) if holds_strings(tensor, x) else x for x, tensor in pairs]
            self.tables.update({name: written.pop(name) for name in list(written) if is_hidden(name)})
            for name in written.keys() & self.weights.nodes.keys():
                if holds_strings(self.weights.nodes[name].output(), written[name]):
                    written[name] = strings.decode(written[name])
        return results, written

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

        def supply(variable: str, default: np.ndarray | None) -> ir.Value | None:
            value = self.initial(variable, default)
            if value is None:
                return None
            read.append(variable)
            # A table may grow between two calls of one program.
            shape = (None, *value.shape[1:]) if is_hidden(variable) and variable != RANDOM_STATE else value.shape
            with ir.inside(graph.body):
                return ir.constant(value) if frozen else ir.parameter(value.dtype, shape, variable)

        interpreter = Interpreter(self._context, supply)
        with ir.inside(graph.body):
            feeds = {tensor: _parameter(tensor, each) for tensor, each in zip(request.fed, types, strict=True)}
            interpreter.nudges = {tensor: ir.parameter(*each) for tensor, each in (nudges or {}).items()}
            values = interpreter.evaluate(self.graph, request.fetches, request.targets, feeds)
            results = [interpreter.array(value, each.name) for value, each in zip(values, request.fetches, strict=True)]
        for tensor, result in zip(request.fetches, results, strict=True):
            if frozen and holds_strings(tensor, result):
                raise _no_strings(tensor)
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


def is_hidden(variable: str) -> bool:
    """Tables and the like are kept under names that no variable can have."""
    return variable.startswith("<")


def fed_value(tensor: Tensor, value: ir.Value) -> ir.Value:
    return bfloat16.rounded(value) if bfloat16.is_result(tensor.node.attrs) else value


def _parameter(tensor: Tensor, type_: ir.Type) -> ir.Value | Missing:
    if is_text(type_.dtype):
        return Missing(_no_strings(tensor))
    return fed_value(tensor, ir.parameter(*type_, name=tensor.name))


def _no_strings(tensor: Tensor) -> UnsupportedError:
    return UnsupportedError(
        f"{tensor.name!r} holds strings, so it can be fed and fetched, but cannot be an end of a converted graph. "
        "Convert the part between tensors of numbers"
    )


def _unfed(node: Node, fed: Sequence[Tensor]) -> list[Node]:
    return [tensor.node for tensor in node.inputs if tensor not in fed]
