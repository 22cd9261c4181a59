"""The lifter for TensorFlow's ops."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad import ir
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting import Cell, Lifter, Plan, plan
from loopgrad.errors import LoopgradError, UnsupportedError
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.registry import MEANINGS
from loopgrad.tf.interpreter.values import NO_VALUE, Missing, Reference, Variable, value_of
from loopgrad.tf.kernels import KernelError
from loopgrad.tf.kernels.application import blaming_node

if TYPE_CHECKING:
    from loopgrad.tf.graphs import Library


class MissingOps(UnsupportedError):
    """An op that is needed has no meaning in loopgrad."""


class Interpreter(Lifter):
    """`supply(name)` gives what a variable holds at the start, as a value of the outermost region, or None.

    `nudges` holds an array to add to some tensors, so that a gradient can be taken with respect to them.
    """

    deferred: tuple[type[LoopgradError], ...] = (KernelError,)

    def __init__(self, library: Library, supply: Callable[[str], ir.Value | None]) -> None:
        super().__init__()
        self.library, self.supply = library, supply
        self.variables: dict[str, Variable] = {}
        self.references: dict[Variable, Reference] = {}
        self.nudges: dict[Tensor, ir.Value] = {}
        self.awaited: set[Node] = set()
        self._plans: dict[Graph, Plan] = {}
        self._xla_scope: str | None = None
        self._has_xla = importlib.util.find_spec("jax") is not None

    def run(self, program: Plan, feeds: Mapping[Tensor, Any]) -> list[Any]:
        self.awaited |= program.awaited
        return super().run(program, feeds)

    def call(self, function: Graph, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(function.inputs):
            raise DataflowError(f"{function.name!r} takes {len(function.inputs)} arguments, not {len(arguments)}")
        return self.run_function(function, dict(zip(function.inputs, map(self.contents, arguments), strict=True)))

    def run_function(self, function: Graph, feeds: Mapping[Tensor, Any]) -> list[Any]:
        if function not in self._plans:
            self._plans[function] = plan(function, function.outputs, function.inputs, function.targets)
        outer, self._xla_scope = self._xla_scope, ir.current_placement().xla_scope
        try:
            return self.run(self._plans[function], feeds)
        finally:
            self._xla_scope = outer

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            initial = self.supply(name)
            self.variables[name] = Variable(name, NO_VALUE if initial is None else initial, None)
        return self.variables[name]

    def contents(self, value: Any) -> Any:
        return value_of(value.variable, self.memory) if isinstance(value, Reference) else value

    def array(self, value: Any, name: str) -> ir.Value:
        """A value that has to be an array, or a variable that holds one."""
        if isinstance(value, Missing):
            raise value.error
        value = value_of(value, self.memory) if isinstance(value, Variable) else self.contents(value)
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
        outputs = self._outputs(node, inputs)
        if node in self.awaited:  # An op that we do not know may have an effect.
            first = next(iter(outputs), None)
            if isinstance(first, Missing) and isinstance(first.error, MissingOps):
                raise first.error
        return outputs

    def produced(self, tensor: Tensor, value: Any) -> Any:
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
            missing = next((value for value in inputs if isinstance(value, Missing)), None)
            if missing is not None:
                if any(isinstance(value, Cell) for value in inputs):
                    raise missing.error
                return itertools.repeat(Missing(missing.error))
        if known is None or (node.op in kernels.KERNELS and all(isinstance(value, ir.Value) for value in inputs)):
            return kernels.apply(node.op, [self.array(value, node.name) for value in inputs], node.attrs, node.name)
        with blaming_node(node.op, node.name):
            return known.function(self, node, *inputs)
