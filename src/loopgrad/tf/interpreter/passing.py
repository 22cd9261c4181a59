"""The ops that bring a value into a graph, or hand any kind of value on."""

from __future__ import annotations

from typing import Any

from loopgrad import ir, ops, protos
from loopgrad.arrays import arranging
from loopgrad.dataflow import DataflowError, Node
from loopgrad.dataflow.lifting import UNDEFINED
from loopgrad.tf import kernels
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import mapped
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.values import Missing
from loopgrad.tf.interpreter.variables import variable_of
from loopgrad.tf.kernels import UnsupportedKernel, randomness

# The state of the random ops goes by a name that no variable can have.
RANDOM_STATE = "<random state>"
_GENERATOR_OPS = {
    "StatefulStandardNormalV2": "StatelessRandomNormalV2",
    "StatefulTruncatedNormal": "StatelessTruncatedNormalV2",
    **{f"Stateful{name}": f"StatelessRandom{name}V2" for name in ("Uniform", "UniformInt", "UniformFullInt")},
}


@meaning("Const", "HostConst")
def constant(run: Interpreter, node: Node) -> list[Any]:
    data_type = node.attrs.get("dtype")
    if isinstance(data_type, protos.DataType) and not data_type.has_numpy:
        return [
            Missing(UnsupportedKernel(f"{node.name!r} is a {data_type.name}, which loopgrad does not compute with"))
        ]
    return [run.constant(node.attrs["value"])]


@meaning("Placeholder", "PlaceholderV2")
def placeholder(run: Interpreter, node: Node) -> list[Any]:
    tensor = node.output()
    return [Missing(DataflowError(f"{tensor.name!r} is needed, and is not fed. It expects {declared_type(tensor)}"))]


@meaning("Identity", "IdentityN", "LoopCond", "PlaceholderWithDefault", "XlaClusterOutput", lenient=True)
def identity(run: Interpreter, node: Node, *values: Any) -> list[Any]:
    return list(values)


@meaning("NoOp", "DisableCopyOnRead", "TensorArrayCloseV3", "TensorArrayCloseV2", "StackCloseV2", outputs=None)
def nothing(run: Interpreter, node: Node, *values: Any) -> list[Any]:
    return []


@meaning("StopGradient")
def stop_gradient(run: Interpreter, node: Node, value: Any) -> list[Any]:
    return [mapped(value, ops.stop_gradient)]


@meaning("Snapshot")
def snapshot(run: Interpreter, node: Node, value: Any) -> list[Any]:
    return [value]


@meaning("DeviceIndex")
def device_index(run: Interpreter, node: Node) -> list[Any]:
    """It picks the branch of a `Case` that was written for this kind of device, or else the last."""
    return [ir.constant([*node.attrs["device_names"], "CPU"].index("CPU"), "int32")]


@meaning("FakeParam")
def no_value(run: Interpreter, node: Node) -> list[Any]:
    return [UNDEFINED]


@meaning(*kernels.RANDOM_OPS)
def draw(run: Interpreter, node: Node, *inputs: ir.Value) -> list[Any]:
    state = run.variable(RANDOM_STATE)
    result, run.memory[state] = kernels.draw(node.op, inputs, node.attrs, node.name, run.memory[state])
    return [result]


@meaning("RngReadAndSkip")
def read_and_skip(run: Interpreter, node: Node, target: Any, algorithm: ir.Value, count: ir.Value) -> list[Any]:
    """A `tf.random.Generator` keeps Philox's counter and key in a variable."""
    state = run.array(target, node.name)
    run.memory[variable_of(target)] = randomness.advanced(state, algorithm, count)
    return [kernels.conform(state, [3])]


@meaning("RngSkip", outputs=None)
def skip(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    read_and_skip(run, node, *inputs)
    return []


@meaning(*_GENERATOR_OPS)
def draw_from(run: Interpreter, node: Node, target: Any, algorithm: ir.Value, shape: Any, *limits: Any) -> list[Any]:
    [state] = read_and_skip(run, node, target, algorithm, ir.as_value(ops.size(kernels.dims(shape)), ir.INDEX))
    key, counter = (arranging.part(ops.convert(state, randomness.WORDS), 0, *span) for span in ((2, 1), (0, 2)))
    return kernels.apply(_GENERATOR_OPS[node.op], [shape, key, counter, algorithm, *limits], node.attrs, node.name)
