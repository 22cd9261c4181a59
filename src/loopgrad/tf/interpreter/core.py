"""The lifter for TensorFlow's ops."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad import ir, protos
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting import Cell, Composite, Lifter, Plan, Record, plan
from loopgrad.dataflow.lifting.memory import State
from loopgrad.errors import LoopgradError, UnsupportedError
from loopgrad.tf import kernels, strings
from loopgrad.tf.assets import Assets
from loopgrad.tf.interpreter.custom import Activation, Gradients, with_gradient
from loopgrad.tf.interpreter.demand import Demand, Demands
from loopgrad.tf.interpreter.registry import MEANINGS, Library
from loopgrad.tf.interpreter.values import NO_VALUE, Missing, Reference, Unranked, Variable, value_of
from loopgrad.tf.kernels import KernelError, UnsupportedKernel
from loopgrad.tf.kernels.application import blaming_node

UNNEEDED = Missing(UnsupportedError("loopgrad skipped an op whose result turned out to be needed"))


class MissingOps(UnsupportedError):
    """An op that is needed has no meaning in loopgrad."""


class Context:
    """What the ops need of their model. `why_empty(table)` gives the error that kept a table from being filled."""

    def __init__(
        self,
        library: Library,
        meta: protos.Message = None,
        folder: Path | None = None,
        why_empty: Callable[[Node], LoopgradError | None] = lambda table: None,
    ) -> None:
        meta = protos.MetaGraphDef() if meta is None else meta
        self.library, self.why_empty = library, why_empty
        self.gradients, self.assets = Gradients(library, meta), Assets(meta, folder)


class Interpreter(Lifter):
    """`supply(name, default)` gives what a variable holds at the start, as a value of the outermost region, or None.

    `nudges` holds an array to add to some tensors, so that a gradient can be taken with respect to them.
    """

    deferred: tuple[type[LoopgradError], ...] = (KernelError,)

    def __init__(self, context: Context, supply: Callable[[str, np.ndarray | None], ir.Value | None]) -> None:
        super().__init__()
        self.context, self.library, self.supply = context, context.library, supply
        self.variables: dict[str, Variable] = {}
        self.references: dict[Variable, Reference] = {}
        # The tables, by the variable of their keys. A handle has to be one object wherever it is made.
        self.handles: dict[Variable, Any] = {}
        self.nudges: dict[Tensor, ir.Value] = {}
        self.awaited: set[Node] = set()
        self._plans: dict[Any, Plan] = {}
        self._demands = Demands(self.library)
        self._demand: Demand | None = None
        self._stack: list[Activation] = []
        self._xla_scope: str | None = None
        self._has_xla = importlib.util.find_spec("jax") is not None

    def evaluate(
        self, graph: Graph, fetches: Sequence[Tensor], targets: Sequence[Node], feeds: Mapping[Tensor, Any]
    ) -> list[Any]:
        """Record what the fetches and the targets of a model's main graph need."""
        if self.library.definitions:
            self.context.gradients.captured_by(graph)
            self._demand = self._demands.of(fetches, targets, feeds)
        return self._record(graph, fetches, targets, feeds)

    def _record(
        self, graph: Graph, fetches: Sequence[Tensor], targets: Sequence[Node], feeds: Mapping[Tensor, Any]
    ) -> list[Any]:
        key = (graph, *fetches, *targets)
        if key not in self._plans:
            self._plans[key] = plan(graph, fetches, feeds, targets)
            self.awaited |= self._plans[key].awaited
        return self.run(self._plans[key], feeds)

    def wanted(self, node: Node, count: int) -> Collection[int]:
        """Those outputs of a node that runs functions which are needed."""
        return self._demand.outputs.get(node, range(count)) if self._demand else range(count)

    def call(self, function: Graph, arguments: Sequence[Any], wanted: Collection[int] | None = None) -> list[Any]:
        if len(arguments) != len(function.inputs):
            raise DataflowError(f"{function.name!r} takes {len(function.inputs)} arguments, not {len(arguments)}")
        self.context.gradients.captured_by(function)
        feeds = dict(zip(function.inputs, map(self.contents, arguments), strict=True))
        positions = [k for k in range(len(function.outputs)) if wanted is None or k in wanted]
        outer = self._xla_scope, self._demand
        self._xla_scope = ir.current_placement().xla_scope
        self._demand = self._demands.of_function(function, frozenset(positions))
        self._stack.append(Activation(function, dict(feeds)))
        try:
            values = self._record(function, [function.outputs[k] for k in positions], function.targets, feeds)
        finally:
            self._xla_scope, self._demand = outer
            self._stack.pop()
        results = dict(zip(positions, values, strict=True))
        return [results.get(k, UNNEEDED) for k in range(len(function.outputs))]

    def repeat(
        self,
        go: ir.Value,
        first: State,
        trip: Callable[[State], tuple[ir.Value, State]],
        moving: Collection[Any] | None = None,
        options: ir.LoopOptions | None = None,
    ) -> State:
        """Record a loop, or with no region open, run it."""
        if ir.current_region() is not None:
            moving, options = list(first) if moving is None else moving, options or ir.LoopOptions()
            return self.memory.loop(go, first, lambda state: self.attempt(lambda: trip(state)), moving, options)
        while go.const:
            go, first = trip(first)
        return first

    def variable(self, name: str, default: np.ndarray | None = None) -> Variable:
        if name not in self.variables:
            initial = self.supply(name, default)
            self.variables[name] = Variable(name, NO_VALUE if initial is None else initial, None)
        return self.variables[name]

    @staticmethod
    def constant(array: Any) -> ir.Value:
        return ir.constant(strings.encode(array, lasting=True) if array.dtype == strings.OBJECTS else array)

    def contents(self, value: Any) -> Any:
        return value_of(value.variable, self.memory) if isinstance(value, Reference) else value

    def known(self, value: Any) -> Any:
        """A value that an effect needs."""
        if isinstance(value, Missing):
            raise value.error
        return value

    def array(self, value: Any, name: str) -> ir.Value:
        """A value that has to be an array, or a variable that holds one."""
        value = value_of(value, self.memory) if isinstance(value, Variable) else self.contents(self.known(value))
        if isinstance(value, Composite | Record):
            raise UnsupportedKernel(f"{name!r} meets {value}, and loopgrad can only use an array there")
        if not isinstance(value, ir.Value):
            raise KernelError(f"{name!r} is {value}, where an array is needed")
        return value

    def predicate(self, value: Any, name: str) -> ir.Value:
        return super().predicate(self.array(value, name), name)

    def placement(self, node: Node) -> ir.Placement:
        """A file's devices are those of the machine that wrote it. Its XLA clusters are hints, as in TensorFlow."""
        scope = super().placement(node).xla_scope if self._has_xla else None
        return ir.Placement(None, scope or self._xla_scope)

    def apply(self, node: Node, inputs: list[Any]) -> Iterable[Any]:
        if inputs and self._demand and node not in self._demand.nodes:
            return itertools.repeat(UNNEEDED)
        outputs = self._outputs(node, inputs)
        if node in self.awaited:  # An op that we do not know may have an effect.
            first = next(iter(outputs), None)
            if isinstance(first, Missing) and isinstance(first.error, MissingOps):
                raise first.error
        return self._with_own_gradient(node, inputs, outputs) if isinstance(outputs, list) else outputs

    def _with_own_gradient(self, node: Node, inputs: list[Any], outputs: list[Any]) -> list[Any]:
        gradients = self.context.gradients
        if node.op in gradients.of_functions:
            inputs, function = list(map(self.contents, inputs)), self.library[gradients.of_functions[node.op]]
            return with_gradient(repr(node.name), inputs, outputs, lambda dy: self.call(function, [*inputs, *dy]))
        if (name := gradients.override(node)) is None:
            return outputs
        inputs = list(map(self.contents, inputs))
        outputs = list(map(self.contents, outputs))
        return with_gradient(repr(node.name), inputs, outputs, gradients.pullback(name, inputs, self._stack, self.call))

    def produced(self, tensor: Tensor, value: Any) -> Any:
        if tensor in self.context.gradients.watched:
            self._stack[-1].values[tensor] = value
        if tensor not in self.nudges:
            return value
        array = self.array(value, tensor.name)
        return array + kernels.conform(self.nudges[tensor], array.shape)

    def _outputs(self, node: Node, inputs: list[Any]) -> Iterable[Any]:
        if node.op in self.library:
            return self.call(self.library[node.op], inputs)
        known = MEANINGS.get(node.kind)
        if known is None and node.op not in kernels.KERNELS:
            return itertools.repeat(Missing(MissingOps(f"loopgrad cannot run {node.name!r}, a {node.op}")))
        if known is None or not known.lenient:
            inputs = [self.contents(value) for value in inputs]
            if node.op == "Reshape":
                inputs = [value.elements if isinstance(value, Unranked) else value for value in inputs]
            missing = next((value for value in inputs if isinstance(value, Missing)), None)
            if missing is not None:
                if any(isinstance(value, Cell) for value in inputs):
                    raise missing.error
                return itertools.repeat(Missing(missing.error))
        if node.op == "Sum" and not node.attrs.get("keep_dims") and kernels.has_varying_size(inputs[-1]):
            [total] = kernels.apply(node.op, inputs, {**node.attrs, "keep_dims": True}, node.name)
            return [Unranked(node.name, total)]
        if known is None or (node.op in kernels.KERNELS and all(isinstance(value, ir.Value) for value in inputs)):
            return kernels.apply(node.op, [self.array(value, node.name) for value in inputs], node.attrs, node.name)
        with blaming_node(node.op, node.name):
            return known.function(self, node, *inputs)
