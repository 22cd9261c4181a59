"""TensorFlow 2's control flow: calls, `If`, `Case`, `While` and `For`, which go straight to regions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from loopgrad import autodiff, ir, ops
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting.memory import State
from loopgrad.dataflow.recovery import settings_of
from loopgrad.ops.derivatives import is_inexact
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.demand import CALLS, LOOPS
from loopgrad.tf.interpreter.registry import MEANINGS, meaning
from loopgrad.tf.kernels import UnsupportedKernel


@meaning(*CALLS, lenient=True)
def call(run: Interpreter, node: Node, *arguments: Any) -> list[Any]:
    function = run.library.called_by(node)["f"]
    return run.call(function, arguments, run.wanted(node, len(function.outputs)))


@meaning("ToBool")
def to_bool(run: Interpreter, node: Node, value: Any) -> list[Any]:
    return [_truth(run.array(value, node.name))]


def _truth(x: ir.Value) -> ir.Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return ir.as_value(ops.size(x.shape), ir.INDEX) > 0 if x.shape else ops.convert(x, ir.BOOL)


def _labels(node: Node, count: int) -> list[str]:
    return [f"{node.name}:{position}" for position in range(count)]


def _pick(run: Interpreter, node: Node, selector: ir.Value, branches: Sequence[Graph], arguments: Any) -> list[Any]:
    if len({len(branch.outputs) for branch in branches}) != 1:
        raise DataflowError(f"the branches of {node.name!r} do not give the same number of results")
    labels = _labels(node, len(branches[0].outputs))
    wanted = run.wanted(node, len(labels))

    def arm(branch: Graph) -> State:
        return dict(zip(labels, run.call(branch, arguments, wanted), strict=True))

    results = run.choose(selector, [functools.partial(arm, branch) for branch in branches])
    return [results[label] for label in labels]


@meaning("If", "StatelessIf", lenient=True)
def if_(run: Interpreter, node: Node, condition: Any, *arguments: Any) -> list[Any]:
    called = run.library.called_by(node)
    branches = [called["else_branch"], called["then_branch"]]
    return _pick(run, node, _truth(run.array(condition, node.name)), branches, arguments)


@meaning("Case", "StatelessCase", lenient=True)
def case(run: Interpreter, node: Node, index: Any, *arguments: Any) -> list[Any]:
    branches = list(run.library.called_by(node).values())
    return _pick(run, node, run.predicate(index, node.name), branches, arguments)


@meaning(*LOOPS, lenient=True)
def while_(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    called = run.library.called_by(node)
    cond, body, labels = called["cond"], called["body"], _labels(node, len(inputs))
    wanted = run.wanted(node, len(labels))

    def test(values: Sequence[Any]) -> tuple[ir.Value, State]:
        [condition] = run.call(cond, values)
        return _truth(run.array(condition, cond.name)), dict(zip(labels, values, strict=True))

    def trip(state: State) -> tuple[ir.Value, State]:
        before = [state[label] for label in labels]
        after = run.call(body, before, wanted)
        return test([new if k in wanted else old for k, (old, new) in enumerate(zip(before, after, strict=True))])

    go, state = test([run.contents(value) for value in inputs])
    moving = [label for k, label in enumerate(labels) if k in wanted and _is_computed(body.outputs[k])]
    state = run.repeat(go, state, trip, moving, ir.LoopOptions(**settings_of(node, node), name=node.name))
    return [state[label] for label in labels]


@meaning("For", lenient=True)
def for_(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    start, limit, delta = (ops.reshape(run.array(value, node.name), ()) for value in inputs[:3])
    body, labels = run.library.called_by(node)["body"], _labels(node, len(inputs) - 3)
    goes_nowhere = ops.eq(delta, 0) | ops.select(delta > 0, start > limit, start < limit)
    kernels.require(~goes_nowhere | ops.eq(start, limit), "steps of {} never go from {} to {}", delta, start, limit)

    def test(index: ir.Value, values: Sequence[Any]) -> tuple[ir.Value, State]:
        state = dict(zip(labels, values, strict=True))
        return ops.select(delta > 0, index < limit, index > limit), state | {"index": index}

    def trip(state: State) -> tuple[ir.Value, State]:
        return test(state["index"] + delta, run.call(body, [state["index"], *(state[label] for label in labels)]))

    state = run.repeat(*test(start, list(map(run.contents, inputs[3:]))), trip, options=ir.LoopOptions(name=node.name))
    return [state[label] for label in labels]


@meaning("SymbolicGradient")
def symbolic_gradient(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    """It takes a function's arguments and a cotangent for each result, and gives one for each argument."""
    named, count = node.attrs["f"], len(node.attrs["Tout"])
    if named.name in run.context.gradients.of_functions:
        return run.call(run.library[run.context.gradients.of_functions[named.name]], inputs)
    if ir.current_region() is None:
        return kernels.recorded_or_run(lambda: symbolic_gradient(run, node, *inputs))
    arguments = [run.array(value, node.name) for value in inputs[:count]]
    varied = [k for k, x in enumerate(arguments) if is_inexact(x)]

    def function(*values: ir.Value) -> list[Any]:
        changed = dict(zip(varied, values, strict=True))
        given = [changed.get(k, x) for k, x in enumerate(inputs[:count])]
        if named.name not in run.library:
            return kernels.apply(named.name, given, named.attrs, node.name)
        return [run.array(value, node.name) for value in run.call(run.library[named.name], given)]

    region, written = run.memory.apart(lambda: ir.trace(function, [arguments[k].type for k in varied]))
    if any(cell.region is None for cell in written):
        raise UnsupportedKernel("loopgrad does not differentiate a function that changes variables or draws numbers")
    of = [k for k, y in enumerate(region.results) if is_inexact(y)]
    results, pullback = autodiff.vjp(region, [arguments[k] for k in varied], of=of)
    slopes = dict(
        zip(varied, pullback([kernels.conform(inputs[count + k], results[k].shape) for k in of]), strict=True)
    )
    return [slopes[k] if k in slopes else ops.zeros(x.shape, x.dtype) for k, x in enumerate(arguments)]


def _is_computed(output: Tensor) -> bool:
    """What a loop only reads goes round it as a variable too, and through the loops and calls within it."""
    node = output.node
    while node.op == "Identity":
        node = node.inputs[0].node
    known = MEANINGS.get(node.op)
    return node.op != "Placeholder" and (known is None or known.function not in (call, if_, case, while_))
