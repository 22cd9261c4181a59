"""What a model's lookup tables hold, from one run to the next. They are filled when the first of them is needed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping

import numpy as np

from loopgrad import ir
from loopgrad.dataflow import Node, Tensor
from loopgrad.dataflow.graph import reachable
from loopgrad.errors import LoopgradError
from loopgrad.tf import strings
from loopgrad.tf.graphs import Library, StoredGraph
from loopgrad.tf.interpreter import Interpreter, tables
from loopgrad.tf.interpreter.demand import CALLS
from loopgrad.tf.weights import Weights, restored_tables

MAIN_OP, _INIT_SIGNATURE = "saved_model_main_op", "__saved_model_init_op"
_COLLECTIONS = (MAIN_OP, "legacy_init_op", "table_initializer")
_FILLING = (*tables.IMPORTS, *tables.FROM_FILES, "InitializeTableFromDataset")


class Tables:
    """`eager()` gives an interpreter of the model."""

    def __init__(self, graph: StoredGraph, weights: Weights, eager: Callable[[], Interpreter]) -> None:
        self._graph, self._weights, self._eager = graph, weights, eager
        self._contents: dict[str, np.ndarray] = {}
        self._places: dict[str, str] = {}
        self._errors: list[tuple[Node, LoopgradError]] = []
        self._lock, self._is_filled = threading.RLock(), False

    def get(self, name: str, default: np.ndarray | None) -> np.ndarray | None:
        with self._lock:
            if not self._is_filled:
                self._is_filled = True
                with ir.inside(None), strings.during_run():
                    self._fill()
            return self._contents.get(name) if default is None else self._contents.setdefault(name, default)

    def update(self, written: Mapping[str, np.ndarray]) -> None:
        """Those that the checkpoint holds change there too, so that they are saved."""
        for name, value in written.items():
            value = self._keep(name, value)
            if name in self._places:
                self._weights.checkpoint().write(self._places[name], (), value)

    def why_empty(self, table: Node) -> LoopgradError | None:
        failures = [error for target, error in self._errors if table in (each.node for each in target.inputs)]
        failures += [error for _, error in self._errors]
        return next(iter(failures), None)

    def _keep(self, name: str, value: np.ndarray) -> np.ndarray:
        plain = strings.decode(value) if value.dtype == strings.IDS else value
        self._contents[name] = strings.encode(plain, lasting=True) if plain is not value else np.array(value, order="C")
        return plain

    def _fill(self) -> None:
        checkpoint, restored = (
            self._weights.checkpoint(),
            restored_tables(self._graph, self._graph.library, self._graph.meta),
        )
        for target in [*initializers(self._graph), *restored]:
            run = self._eager()
            try:
                if target in restored and all(map(checkpoint.has, restored[target])):
                    self._places |= zip(tables.parts_of(target), restored[target], strict=True)
                    [table] = run.evaluate(self._graph, [target.output()], [], {})
                    arrays = (checkpoint.read(key) for key in restored[target])
                    table.fill(run, *table.rows(*map(run.constant, arrays)))
                elif target not in restored:
                    paths = run.context.assets.paths.items()
                    feeds = {
                        self._graph.tensor(name): run.constant(np.array(path.encode(), object)) for name, path in paths
                    }
                    run.evaluate(self._graph, [], [target], feeds)
            except LoopgradError as error:  # It matters only if that table is used.
                self._errors.append((target, error))
                continue
            for table in run.handles.values():
                for part in (table.keys, table.values):
                    if run.memory[part] is not part.initial:
                        self._keep(part.name, run.memory[part].const)


def initializers(graph: StoredGraph) -> list[Node]:
    """Those that the file names, with its groups taken apart, or else every op that fills a table."""
    meta, nodes = graph.meta, graph.nodes
    listed = [meta.collection_def[key].node_list.value for key in _COLLECTIONS if key in meta.collection_def]
    if _INIT_SIGNATURE in meta.signature_def:
        listed.append([each.name for each in meta.signature_def[_INIT_SIGNATURE].outputs.values()])
    names = dict.fromkeys(name.partition(":")[0] for each in listed for name in each)
    found = [nodes[name] for name in names if name in nodes]
    found = reachable(found, lambda node: node.control_inputs if node.op == "NoOp" else [])
    return [node for node in found if node.op != "NoOp"] or [
        node for node in nodes.values() if _fills(node, graph.library)
    ]


def _fills(node: Node, library: Library) -> bool:
    """TensorFlow 2 fills each table in a call that has no other input than the table and its contents."""
    if node.op in _FILLING:
        return all(tensor.node.op != "RestoreV2" for tensor in node.inputs)
    called = library.called_by(node).values() if node.op in CALLS and all(map(_is_settled, node.inputs)) else ()
    return any(_fills(inner, library) for function in called for inner in function.nodes.values())


def _is_settled(tensor: Tensor) -> bool:
    return tensor.node.op != "Placeholder" or tensor.node.name.startswith("<")
