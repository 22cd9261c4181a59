"""Reference variables and resource variables, which differ only in the names of their ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops, protos
from loopgrad.dataflow import Node
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.values import NO_VALUE, Missing, Reference, Variable, variable_name
from loopgrad.tf.kernels import KernelError, UnsupportedKernel, arrays, bfloat16, gathering

REFERENCE_OPS, RESOURCE_OPS = ("Variable", "VariableV2"), ("VarHandleOp",)


@meaning(*RESOURCE_OPS)
def handle(run: Interpreter, node: Node) -> list[Any]:
    if isinstance(stated := node.attrs.get("dtype"), protos.DataType) and not stated.has_numpy:
        return [Missing(UnsupportedKernel(f"loopgrad has no variables of {stated.name}, as {node.name!r} is"))]
    return [run.variable(variable_name(node))]


@meaning(*REFERENCE_OPS)
def reference(run: Interpreter, node: Node) -> list[Any]:
    variable = run.variable(variable_name(node))
    return [run.references.setdefault(variable, Reference(variable, run.memory))]


def variable_of(target: Any) -> Variable:
    if isinstance(target, Missing):
        raise target.error
    variable = target.variable if isinstance(target, Reference) else target
    if not isinstance(variable, Variable):
        raise KernelError("it changes something that is not a variable, or a variable that is fed")
    return variable


@meaning("VarIsInitializedOp", "IsVariableInitialized", lenient=True)
def is_initialized(run: Interpreter, node: Node, target: Any) -> list[Any]:
    return [ir.constant(isinstance(target, ir.Value) or run.memory[variable_of(target)] is not NO_VALUE)]


@meaning("ReadVariableOp", "_ReadVariablesOp")
def read(run: Interpreter, node: Node, *targets: Any) -> list[Any]:
    return [run.array(target, node.name) for target in targets]


def _reads_with(op: str) -> Callable[..., list[Any]]:
    def read_part(run: Interpreter, node: Node, target: Any, *inputs: ir.Value) -> list[Any]:
        axis = [ir.constant(node.attrs.get("batch_dims", 0))] if op == "GatherV2" else []
        return kernels.apply(op, [run.array(target, node.name), *inputs, *axis], node.attrs, node.name)

    return read_part


for _op, _kernel in {"ResourceGather": "GatherV2", "ResourceGatherNd": "GatherNd", "VariableShape": "Shape"}.items():
    meaning(_op)(_reads_with(_kernel))


def writes(reference_op: str, resource_op: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register `change(run, node, variable, *inputs)` for both kinds. The first kind gives its reference back."""

    def register(change: Callable[..., None]) -> Callable[..., None]:
        def write(run: Interpreter, node: Node, target: Any, *inputs: Any) -> list[Any]:
            change(run, node, variable_of(target), *inputs)
            return [target] if node.op == reference_op else []

        meaning(reference_op, lenient=True)(write)
        meaning(resource_op, outputs=None, lenient=True)(write)
        return change

    return register


@writes("Assign", "AssignVariableOp")
def assign(run: Interpreter, node: Node, variable: Variable, value: Any) -> None:
    old, new = run.memory[variable], run.array(value, node.name)
    keeps_shape = node.attrs.get("validate_shape", node.op == "Assign") and old is not NO_VALUE
    run.memory[variable] = kernels.conform(new, old.shape) if keeps_shape else new


def _updates(reference_op: str, resource_op: str, updated: Callable[..., ir.Value]) -> None:
    """Register `updated(node, old, *arrays)`, which gives the variable's new contents."""

    @writes(reference_op, resource_op)
    def update(run: Interpreter, node: Node, *inputs: Any) -> None:
        value = updated(node, *(run.array(value, node.name) for value in inputs))
        run.memory[inputs[0]] = bfloat16.rounded(value) if bfloat16.is_result(node.attrs) else value


def _by_kernel(op: str) -> Callable[..., ir.Value]:
    return lambda node, *inputs: kernels.apply(op, inputs, node.attrs, node.name)[0]


def _scattered(kind: str) -> Callable[..., ir.Value]:
    """The update of rows, which may be one scalar for them all."""

    def updated(node: Node, old: ir.Value, indices: ir.Value, rows: ir.Value) -> ir.Value:
        rows = arrays.broadcast_to(rows, (*indices.shape, *old.shape[1:]))
        if kind in ("Mul", "Div"):
            positions = arrays.checked_positions(indices, old.shape[0])
            return gathering.scatter_with(lambda a, b: _by_kernel(kind)(node, a, b), old, [positions], rows)
        return _by_kernel(f"TensorScatter{kind}")(node, old, ops.reshape(indices, (*indices.shape, 1)), rows)

    return updated


_updates("AssignAdd", "AssignAddVariableOp", lambda node, old, more: old + kernels.conform(more, old.shape))
_updates("AssignSub", "AssignSubVariableOp", lambda node, old, less: old - kernels.conform(less, old.shape))
_updates("StridedSliceAssign", "ResourceStridedSliceAssign", _by_kernel("TensorStridedSliceUpdate"))
for _kind in ("Update", "Add", "Sub", "Min", "Max", "Mul", "Div"):
    _updates(f"Scatter{_kind}", f"ResourceScatter{_kind}", _scattered(_kind))
for _kind in ("Update", "Add", "Sub", "Min", "Max"):
    _updates(f"ScatterNd{_kind}", f"ResourceScatterNd{_kind}", _by_kernel(f"TensorScatter{_kind}"))
