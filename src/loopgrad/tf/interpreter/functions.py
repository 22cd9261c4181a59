"""TensorFlow 2's control flow: calls, `If`, `Case` and `While`, which go straight to regions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting.memory import State
from loopgrad.dataflow.recovery import settings_of
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import MEANINGS, meaning


@meaning("PartitionedCall", "StatefulPartitionedCall", lenient=True)
def call(run: Interpreter, node: Node, *arguments: Any) -> list[Any]:
    return run.call(run.library.called_by(node)["f"], arguments)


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

    def arm(branch: Graph) -> State:
        return dict(zip(labels, run.call(branch, arguments), strict=True))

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


@meaning("While", "StatelessWhile", lenient=True)
def while_(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    called = run.library.called_by(node)
    cond, body, labels = called["cond"], called["body"], _labels(node, len(inputs))

    def test(values: Sequence[Any]) -> tuple[ir.Value, State]:
        [condition] = run.call(cond, values)
        return _truth(run.array(condition, cond.name)), dict(zip(labels, values, strict=True))

    def trip(state: State) -> tuple[ir.Value, State]:
        return test(run.call(body, [state[label] for label in labels]))

    go, state = test([run.contents(value) for value in inputs])
    if ir.current_region() is None:
        while go.const:
            go, state = trip(state)
    else:
        moving = [label for label, output in zip(labels, body.outputs, strict=True) if _is_computed(output)]
        options = ir.LoopOptions(**settings_of(node, node), name=node.name)
        state = run.memory.loop(go, state, lambda each: run.attempt(lambda: trip(each)), moving, options)
    return [state[label] for label in labels]


def _is_computed(output: Tensor) -> bool:
    """What a loop only reads goes round it as a variable too, and through the loops and calls within it."""
    node = output.node
    while node.op == "Identity":
        node = node.inputs[0].node
    known = MEANINGS.get(node.op)
    return node.op != "Placeholder" and (known is None or known.function not in (call, if_, case, while_))
