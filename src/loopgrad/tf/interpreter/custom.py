"""The gradients that a file gives in place of derived ones: `tf.custom_gradient`, overrides, and a `Defun`'s own."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loopgrad import autodiff, ir, ops, protos
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.errors import LoopgradError, UnsupportedError
from loopgrad.ir import Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.registry import Library

# TensorFlow marks each call with the name of the gradient that it derives for it.
_DERIVED = re.compile(r"PartitionedCall(-\d+|Unused)?")


class Activation(NamedTuple):
    """A function that is being recorded, with the values so far of the tensors that some gradient reads."""

    function: Graph
    values: dict[Tensor, Any]


class Gradients:
    """The file's gradient functions. The arguments of one are the cotangents, and then the objects bound to it."""

    def __init__(self, library: Library, meta: protos.Message) -> None:
        self.library, self._objects = library, meta.object_graph_def
        stored = meta.graph_def.library
        self.of_functions = {each.function_name: each.gradient_func for each in stored.gradient}
        self._registered = {each.registered_op_type: each.gradient_func for each in stored.registered_gradients}
        self.watched: set[Tensor] = set()
        self.captured_by = functools.cache(self._captured_by)

    def override(self, node: Node) -> str | None:
        name = node.attrs.get("_gradient_op_type")
        if not isinstance(name, str) or name == node.op or _DERIVED.fullmatch(name):
            return None
        return name if name in self._registered or not _wraps_activation(node) else None

    def _bound(self, function: str) -> Sequence[int]:
        known = self._objects.concrete_functions
        return known[function].bound_inputs if function in known else ()

    def _captured_by(self, function: Graph) -> frozenset[int]:
        """The objects that the gradients in a function read, at any depth. Their ops are made to wait for them."""
        found: set[int] = set()
        for node in list(function.nodes.values()) if self._registered else ():
            own = set(self._bound(self._registered.get(self.override(node) or "", "")))
            own = own.union(*map(self.captured_by, self.library.called_by(node).values()))
            for tensor in filter(None, (self._tensor(number, function) for number in sorted(own))):
                self.watched.add(tensor)
                if tensor.node is not node and tensor.node not in node.control_inputs:
                    node.control_inputs.append(tensor.node)
            found |= own
        return frozenset(found)

    def _tensor(self, number: int, function: Graph) -> Tensor | None:
        """The tensor of this function that stands for an object."""
        bound = list(self._bound(function.name))
        if number in bound and len(bound) <= len(function.inputs):
            return function.inputs[bound.index(number) - len(bound)]
        if not 0 <= number < len(self._objects.nodes):
            raise DataflowError(f"a gradient reads the object {number}, which the file does not hold")
        captured = self._objects.nodes[number].captured_tensor
        if captured.concrete_function != function.name:
            return None
        argument = function.nodes.get(f"<{captured.name.partition(':')[0]}>")
        return argument.output() if argument else function.tensor(captured.name)

    def pullback(
        self, name: str, inputs: Sequence[Any], stack: Sequence[Activation], call: Callable[..., list[Any]]
    ) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """The function from a cotangent for each output of an op to one, or None, for each input."""

        def captured(number: int) -> Any:
            for function, values in reversed(stack):
                if (tensor := self._tensor(number, function)) in values:
                    return values[tensor]
            raise UnsupportedError("it reads a tensor that loopgrad cannot find")

        def pull(cotangents: Sequence[Any]) -> Sequence[Any]:
            if name == "Identity":
                return [cotangents[0], *[None] * (len(inputs) - 1)]
            if name not in self._registered:
                raise UnsupportedError(
                    "the file does not hold it, as a SavedModel of TensorFlow 2.6 or later would. For the derivative "
                    "of the ops themselves, set that node's attribute `_gradient_op_type` to its op"
                )
            function = self._registered[name]
            slopes = iter(call(self.library[function], [*cotangents, *map(captured, self._bound(function))]))
            structure = self._objects.concrete_functions[function].output_signature
            parts = [*structure.list_value.values, *structure.tuple_value.values] or [structure]
            return [_slope(part.WhichOneof("kind"), slopes) for part in parts]

        return pull


def _wraps_activation(node: Node) -> bool:
    """TensorFlow's own `swish` and float64 `tanh` have custom gradients, which are the true derivatives."""
    if node.op != "IdentityN" or len(node.inputs) < 2:
        return False
    result, x = node.inputs[0].node, node.inputs[1]
    if result.op == "Tanh":
        return result.inputs == [x] and result.attrs.get("T") == protos.DataType.of(ir.FLOAT)
    return result.op == "Mul" and result.inputs[0] is x and result.inputs[1].node.op == "Sigmoid"


def _slope(kind: str, results: Iterator[Any]) -> Any:
    if kind != "type_spec_value":
        return None if kind == "none_value" else next(results)
    rows, indices, shape = next(results), next(results), next(results)  # IndexedSlices
    return kernels.apply("UnsortedSegmentSum", [rows, indices, kernels.elements(shape)[0]])[0]


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, Value) and is_inexact(value)


def with_gradient(
    what: str, inputs: Sequence[Any], outputs: Sequence[Any], pull: Callable[[Sequence[Any]], Sequence[Any]]
) -> list[Any]:
    """The outputs, with this gradient. If it cannot be recorded, that is an error only where it is used."""
    sources, results = (list(filter(_is_differentiable, values)) for values in (inputs, outputs))
    if not sources or not results or ir.current_region() is None:
        return list(outputs)

    def given(*cotangents: Value) -> list[Value]:
        remaining = iter(cotangents)
        slopes = pull([next(remaining) if _is_differentiable(y) else _zeros(y) for y in outputs])
        pairs = [(x, slope) for x, slope in zip(inputs, slopes, strict=True) if _is_differentiable(x)]
        return [_zeros(x) if slope is None else _fitted(slope, x) for x, slope in pairs]

    def refuse(reason: Exception, *cotangents: Value) -> list[Value]:
        message = f"{what} has a gradient of its own, which loopgrad cannot apply: {reason}"
        # The test depends on the cotangent, so that it is made only where one arrives.
        is_zero = ops.reduce(ops.eq(cotangents[0], 0), "min")
        for cotangent in cotangents[1:]:
            is_zero &= ops.reduce(ops.eq(cotangent, 0), "min")
        ops.check(is_zero, ops.Failure(UnsupportedError, message.replace("{", "{{").replace("}", "}}")))
        return list(map(_zeros, sources))

    types = [y.type for y in results]
    try:
        pullback = ir.trace(given, types)
    except (LoopgradError, ValueError, StopIteration) as reason:
        pullback = ir.trace(functools.partial(refuse, reason), types)
    marked = iter(autodiff.with_pullback(results, sources, pullback, ()))
    return [next(marked) if _is_differentiable(y) else y for y in outputs]


def _zeros(like: Any) -> Any:
    return ops.zeros(like.shape, like.dtype) if isinstance(like, Value) else like


def _fitted(slope: Any, x: Value) -> Value:
    if not isinstance(slope, Value):
        raise getattr(slope, "error", UnsupportedError(f"it gives {slope}"))
    return kernels.arrays.broadcast_to(ops.convert(slope, x.dtype), x.shape)
