"""Turns IR into a dataflow graph, building every loop and branch through its context.

Control edges keep the program's order. An effect waits for the effect before it, and an op that relies on a check
waits for the last one. A control edge cannot leave a branch or an iteration, so there a boolean token stands for it.
"""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, passes
from loopgrad.dataflow.branches import CondContext, merge_branches
from loopgrad.dataflow.contexts import XLAControlFlowContext
from loopgrad.dataflow.gradient_loops import GradientLoopState, Stack, histories
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Shape, Tensor
from loopgrad.dataflow.kernels import outline
from loopgrad.dataflow.lineage import lineage
from loopgrad.dataflow.loops import WhileContext

Emit = Callable[[Graph, ir.Op, Callable[[Any], Tensor]], Sequence[Tensor]]


def lower(graph: ir.Graph, emit: Emit | None = None, input_names: Sequence[str] | None = None) -> Graph:
    """The same program as a dataflow graph, whose outputs are called "output_0", "output_1" and so on.

    `emit(dataflow_graph, op, tensor_of)` adds the nodes for an op that is no loop or branch, and gives its results. The
    last node that it adds performs the op's effect. By default an op is one node, with the op as its `kernel`.
    """
    if not isinstance(graph, ir.Graph):
        raise TypeError(f"lower takes the graph that loopgrad.trace gives, not a {type(graph).__name__}")
    return Lowering(passes.finalize(graph), emit or emit_kernel).build(input_names)


def emit_kernel(graph: Graph, op: ir.Op, tensor_of: Callable[[Any], Tensor]) -> Sequence[Tensor]:
    kernel, inputs = outline([op], op.results)
    tensors = [tensor_of(value) for value in inputs]
    return graph.add_node(op.primitive.name, tensors, outputs=len(op.results), kernel=kernel).outputs


def relies_on_checks(op: ir.Op) -> bool:
    """Whether running it is unsafe once an earlier check has failed. That lengths agree is a check's promise too."""
    return not op.primitive.total or sum(bool(operand.shape) for operand in op.operands) > 1


class Order(NamedTuple):
    """What the next node may have to wait for. Each field holds one node, or none."""

    checked: tuple[Node, ...] = ()  # After it, every earlier check of this iteration has passed.
    done: tuple[Node, ...] = ()  # After it, every earlier effect has happened.


class Variables(NamedTuple):
    """The variables of a lowered loop. There is no `go` unless the loop can end early, no `token` without effects."""

    counter: Tensor
    go: list[Tensor]
    carry: list[Tensor]
    token: list[Tensor]

    def flat(self) -> list[Tensor]:
        return [self.counter, *self.go, *self.carry, *self.token]

    def like(self, tensors: Sequence[Tensor]) -> Variables:
        rest = iter(tensors)
        return Variables(next(rest), *([next(rest) for _ in group] for group in self[1:]))


class LoweredLoop(NamedTuple):
    loop: ir.Loop
    context: WhileContext


class Lowering:
    """One graph's translation. A subclass may group ops into nodes differently, by overriding `lower_region`."""

    def __init__(self, source: ir.Graph, emit: Emit = emit_kernel, graph: Graph | None = None) -> None:
        self.source, self.emit = source, emit
        self.graph = graph or Graph(source.name)
        self.tensors: dict[ir.Value, Tensor] = {}
        self.order = Order()
        self.earlier = lineage(source)
        self._constants: dict[tuple[ir.Value, Tensor | None], Tensor] = {}
        self._forward_loops: dict[int, LoweredLoop] = {}

    def build(self, input_names: Sequence[str] | None = None) -> Graph:
        graph, params = self.graph, self.source.inputs
        names = input_names or [node_name(param.name or "input") for param in params]
        if len(names) != len(params):
            raise DataflowError(f"{self.source.name} has {len(params)} inputs, but {len(names)} names were given")
        graph.inputs = [graph.placeholder(name) for name in names]
        for position, result in enumerate(self.splice(graph.inputs)):
            graph.outputs.append(graph.identity(result, f"output_{position}", self.order.done))
        graph.targets = list(self.order.done)
        return graph

    def splice(self, inputs: Sequence[Tensor], after: Sequence[Node] = ()) -> list[Tensor]:
        """Add the program's nodes in the graph's open context, with its checks and effects `after` some others."""
        self.order = Order(tuple(after), tuple(after))
        self.bind(self.source.inputs, inputs)
        self.lower_region(self.source.body)
        return [self.tensor_of(result) for result in self.source.outputs]

    # Values.

    def bind(self, values: Sequence[ir.Value], tensors: Sequence[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self.tensors[value] = tensor
            tensor.dtype, tensor.shape = value.dtype, static_shape(value)

    def tensor_of(self, value: Any) -> Tensor:
        value = ir.as_value(value)
        if not value.is_const:
            return self.tensors[value]
        key = (value, self.graph.context.control_pivot if self.graph.context else None)
        if key not in self._constants:
            with self.graph.control_dependencies(None):
                self._constants[key] = self.graph.constant(value.const)
        return self._constants[key]

    def compute(self, function: Callable[..., Any], *inputs: Tensor) -> Tensor:
        """Add the nodes for a function of scalars that is written with Python's operators."""
        traced = ir.trace_graph(lambda *values: [function(*values)], [ir.Type(tensor.dtype) for tensor in inputs])
        self.bind(traced.inputs, inputs)
        for op in traced.body.ops:
            self.bind(op.results, self.emit(self.graph, op, self.tensor_of))
        return self.tensor_of(traced.outputs[0])

    def hand_on(self, value: ir.Value) -> Tensor:
        """The tensor with which a value leaves a branch, or goes to a loop's next iteration."""
        return self.tensor_of(value)

    def token(self) -> Tensor:
        """A tensor that arrives once the effects so far have happened."""
        with self.graph.control_dependencies(self.order.done):
            return self.graph.constant(True, self.graph.scoped("token"))

    def _resume_after(self, token: Tensor) -> None:
        self.order = Order((token.node,), (token.node,))

    # Ops.

    def lower_region(self, region: ir.Region) -> None:
        for scope, ops in itertools.groupby(region.ops, lambda op: op.placement.xla_scope):
            with self.xla_scope(scope):
                for op in ops:
                    self.lower_op(op)

    def xla_scope(self, name: str | None) -> Any:
        context = self.graph.context
        if name is None or (context and context.xla_context):
            return nullcontext()
        return XLAControlFlowContext(self.graph, node_name(name))

    def lower_op(self, op: ir.Op) -> None:
        with self.graph.on_device(op.placement.device or ""):
            if op.primitive is ir.cond_op:
                self.lower_cond(op)
            elif op.primitive is ir.loop_op:
                self.lower_loop(ir.Loop.of(op))
            else:
                self._lower_plain(op)

    def _lower_plain(self, op: ir.Op) -> None:
        after = self.order.done if op.has_effect else self.order.checked if relies_on_checks(op) else ()
        with self.graph.control_dependencies(after):
            self.bind(op.results, self.emit(self.graph, op, self.tensor_of))
        if op.has_effect:
            performer = next(reversed(self.graph.nodes.values()))
            self.order = Order((performer,), (performer,))

    def lower_cond(self, op: ir.Op) -> None:
        before, results = self.order, []
        contexts = CondContext.pair(self.tensor_of(op.args[0]), after=before.checked)
        for context, branch in zip(contexts, op.regions, strict=True):
            with context:
                self.order = Order(done=before.done)
                self.lower_region(branch)
                token = [self.token()] if op.has_effect else []
                results.append(context.exit_result([*map(self.hand_on, branch.results), *token]))
        merged = merge_branches(*results)
        self.order = before
        if op.has_effect:
            self._resume_after(merged.pop())
        self.bind(op.results, merged)

    # Loops.

    def lower_loop(self, loop: ir.Loop) -> None:
        before, context = self.order, self._new_loop(loop.options)
        forward = None if loop.options.reverses is None else self._forward_loops.get(loop.options.reverses)
        count = [] if loop.count is None else [self.tensor_of(loop.count)]
        initial = self._variables(loop, self.tensor_of(0), loop.go, loop.init)
        shapes = [tensor.shape for tensor in initial.flat()]
        shapes[1 + len(initial.go) : len(shapes) - len(initial.token)] = map(static_shape, loop.carry)
        with context, self._reversing(forward, loop, context):
            head = initial.like(context.begin(initial.flat(), shapes, before.checked))
            body = initial.like(context.test(self._predicate(head, count)))
            final = initial.like(context.end(self.lower_body(loop, body).flat()))
            self.bind((loop.trips, *loop.final), [final.counter, *final.carry])
        if loop.options.maximum_iterations is not None:
            context.note_bound(self.tensor_of(np.int64(loop.options.maximum_iterations)))
        self.order = before
        if final.token:
            self._resume_after(*final.token)
        if loop.options.tag is not None:
            self._forward_loops[loop.options.tag] = LoweredLoop(loop, context)

    def _new_loop(self, options: ir.LoopOptions) -> WhileContext:
        return WhileContext(
            self.graph,
            node_name(options.name or "while") + ("" if options.reverses is None else "_grad"),
            parallel_iterations=options.parallel_iterations,
            back_prop=options.back_prop,
            swap_memory=options.swap_memory,
        )

    def _variables(self, loop: ir.Loop, index: Tensor, go: ir.Value, carry: Sequence[ir.Value]) -> Variables:
        return Variables(
            index,
            [] if loop.go.const and loop.next_go.const else [self.tensor_of(go)],
            [self.hand_on(value) for value in carry],
            [self.token()] if loop.body.has_effect else [],
        )

    def _predicate(self, head: Variables, count: Sequence[Tensor]) -> Tensor:
        conditions = head.go + [self.compute(operator.lt, head.counter, limit) for limit in count]
        if len(conditions) > 1:
            return self.compute(operator.and_, *conditions)
        return conditions[0] if conditions else self.tensor_of(True)

    def lower_body(self, loop: ir.Loop, variables: Variables) -> Variables:
        self.bind(loop.body.params, [variables.counter, *variables.carry])
        self.order = Order(done=tuple(token.node for token in variables.token))
        index = self.compute(increment, variables.counter)
        self.lower_region(loop.body)
        return self._variables(loop, index, loop.next_go, loop.next)

    @contextmanager
    def _reversing(self, forward: LoweredLoop | None, loop: ir.Loop, context: WhileContext) -> Iterator[None]:
        """Build a gradient loop on its forward loop's device, and tie the two together."""
        if forward is None:
            yield
            return
        state = GradientLoopState(forward.context, context)
        state.forward_index, state.trip_count = self.tensors[forward.loop.index], self.tensors[forward.loop.trips]
        with context.colocated_with(state.forward_index.node):
            yield
        state.gradient_index = self.tensors[loop.index]
        for carried, captured in histories(forward.loop, loop, self.earlier):
            state.stacks.append(Stack(self.tensors[carried], context.add_value(self.tensors[captured])))


def increment(index: Any) -> Any:
    return index + 1


def static_shape(value: ir.Value) -> Shape:
    return tuple(length if isinstance(length, int) else None for length in value.shape)


def node_name(text: str) -> str:
    """The nearest name that TensorFlow allows for a node."""
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", text)
    return name if name[:1].isalnum() else f"n{name}"
