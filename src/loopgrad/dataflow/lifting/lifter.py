"""Records the steps of a plan as IR."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.kernels import Generic
from loopgrad.dataflow.lifting.forms import UNDEFINED, NotLiftable
from loopgrad.dataflow.lifting.memory import Memory, State
from loopgrad.dataflow.lifting.scheduling import plan
from loopgrad.dataflow.lifting.stacks import LiftedStack
from loopgrad.dataflow.lifting.steps import Apply, Block, Branch, Deliver, Fetch, Loop, Plan
from loopgrad.errors import LoopgradError, UnsupportedError

Result = TypeVar("Result")


def lift(graph: Graph) -> ir.Graph:
    """The function from a dataflow graph's `inputs` to its `outputs`, with branches and loops as regions."""
    if not graph.outputs and not graph.targets:
        raise DataflowError(f"set the `inputs` and `outputs` of the graph {graph.name!r}, to say what to lift")
    lifted = ir.new_graph(graph.name)
    with ir.inside(lifted.body):
        feeds = {tensor: _parameter(tensor) for tensor in graph.inputs}
        lifted.body.results = tuple(Lifter().run(plan(graph, graph.outputs, feeds, graph.targets), feeds))
    return lifted


def _parameter(tensor: Tensor) -> ir.Value:
    if tensor.dtype is None or tensor.shape is None:
        raise NotLiftable(f"the input {tensor.name!r} needs a dtype and a rank")
    return ir.parameter(tensor.dtype, tensor.shape, tensor.node.name)


class _Values(dict[Tensor, Any]):
    """The values of the tensors that one region computes, and through `outer` of those around it."""

    def __init__(self, outer: _Values | None, own: Mapping[Tensor, Any] | None = None) -> None:
        super().__init__(own or {})
        self.outer = outer
        self.feeds: Collection[Tensor] = set(self) if outer is None else outer.feeds

    def __missing__(self, tensor: Tensor) -> Any:
        if self.outer is None:
            raise DataflowError(f"{tensor.node.name!r} has no output {tensor.index}")
        return self.outer[tensor]

    def if_written(self, tensor: Tensor) -> Any:
        if tensor in self:
            return self[tensor]
        return UNDEFINED if self.outer is None else self.outer.if_written(tensor)


class Lifter:
    """Knows constants, identities and nodes with a kernel. A subclass overrides `apply` to know more."""

    # The errors that mean that an op fails whenever it runs. In a branch, one is raised only if that is taken.
    deferred: tuple[type[LoopgradError], ...] = ()

    def __init__(self) -> None:
        self.memory = Memory()

    def run(self, program: Plan, feeds: Mapping[Tensor, Any]) -> list[Any]:
        """Record the program in the open region, and give the values of its fetches."""
        values = _Values(None, feeds)
        self._block(program.steps, values)
        return [self._fetch(fetch, values) for fetch in program.fetches]

    def compute(self, node: Node, inputs: list[Any]) -> Iterable[Any]:
        """Record a node, and give its outputs."""
        if node.kernel is None:
            return self.apply(node, inputs)
        if isinstance(node.kernel, Generic):
            return node.kernel.record(self, inputs)
        arrays = [self.array(value, node.name) for value in inputs]
        kernel = node.kernel if isinstance(node.kernel, ir.Graph) else _staged(node, arrays)
        return _Inliner().inline(kernel.body, arrays)

    def apply(self, node: Node, inputs: list[Any]) -> Iterable[Any]:
        """The same, for a node with no kernel."""
        if node.kind in ("Identity", "LoopCond", "NoOp"):
            return inputs
        if node.op == "Const":
            return [ir.constant(node.attrs["value"])]
        if node.op == "Placeholder":
            raise DataflowError(f"the placeholder {node.name!r} is needed, and is not among the graph's inputs")
        raise NotLiftable(f"{node.name!r} is a {node.op}, which has no kernel")

    def produced(self, tensor: Tensor, value: Any) -> Any:
        """What a tensor holds, given what its node has computed for it."""
        return value

    def placement(self, node: Node) -> ir.Placement:
        xla = node.context.xla_context if node.context else None
        return ir.Placement(node.device or None, xla.name if xla else None)

    def contents(self, value: Any) -> Any:
        """The value itself, if it is only a reference to one."""
        return value

    def array(self, value: Any, name: str) -> ir.Value:
        """A value that has to be an array."""
        if not isinstance(value, ir.Value):
            raise DataflowError(f"{name!r} is {value}, where an array is needed")
        return value

    def new_stack(self) -> LiftedStack:
        return LiftedStack(self.memory)

    def predicate(self, value: Any, name: str) -> ir.Value:
        """The scalar that decides a branch or a loop."""
        value = self.contents(value)
        if not isinstance(value, ir.Value) or ir.static_size(value.shape) != 1 or value.dtype.kind not in "bi":
            raise DataflowError(f"{name!r} decides a branch or a loop, so it must be a scalar, and is {value}")
        return ops.reshape(value, ())

    def choose(self, selector: ir.Value, arms: Sequence[Callable[[], State]]) -> State:
        """Record the arm that a bool or an index picks. An index that is out of range picks the last."""
        if selector.is_const:
            return arms[int(selector.const) if 0 <= selector.const < len(arms) else -1]()
        if selector.dtype == ir.BOOL:
            return self._cond(selector, arms[-1], arms[0])

        def among(start: int, stop: int) -> State:
            middle = (start + stop) // 2
            if stop - start == 1:
                return arms[start]()
            is_low = (selector >= 0) & (selector < middle)
            return self._cond(is_low, lambda: among(start, middle), lambda: among(middle, stop))

        return among(0, len(arms))

    def _cond(self, pred: ir.Value, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
        errors: list[LoopgradError] = []
        results = self.memory.cond(pred, *(functools.partial(self.attempt, arm, errors) for arm in (then, otherwise)))
        if results is None:
            raise errors[0]
        return results

    def attempt(self, function: Callable[[], Result], errors: list[LoopgradError] | None = None) -> Result | None:
        """Record a region that may never run. If it cannot but fail, it does so when it runs."""
        try:
            return function()
        except self.deferred as error:
            if errors is not None:
                errors.append(error)
            _fail_unless(False, type(error), str(error))
            return None

    def _block(self, steps: Block, values: _Values) -> None:
        for step in steps:
            match step:
                case Apply(node, inputs):
                    with self._at(node):
                        self._store(node.outputs, self.compute(node, [values[tensor] for tensor in inputs]), values)
                case Deliver(merge, position, source):
                    outputs = self._passed(merge, values[source]), ir.constant(position, "int32")
                    self._store(merge.outputs, outputs, values)
                case Branch():
                    arms = [functools.partial(self._arm, arm, step.exports, values) for arm in step.arms]
                    with self._at(step.pred.node):
                        values.update(self.choose(self.predicate(values[step.pred], step.pred.name), arms))
                case Loop():
                    with self._at(step.pred.node):
                        self._loop(step, values)

    def _store(self, tensors: Iterable[Tensor], outputs: Iterable[Any], values: _Values) -> None:
        for tensor, value in zip(tensors, outputs, strict=False):
            if tensor not in values.feeds:  # A node still runs if only one of its outputs is fed.
                values[tensor] = self.produced(tensor, value)

    @contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        """A node stands where a line of source would, so that a backend's refusal names it."""
        with ir.placed(self.placement(node)), ir.located(ir.Source(node.name, 0, node.op)):
            yield

    def _passed(self, merge: Node, value: Any) -> Any:
        return value if merge.op.startswith("Ref") else self.contents(value)

    def _arm(self, steps: Block, exports: list[Tensor], outer: _Values) -> State:
        values = _Values(outer)
        self._block(steps, values)
        return {tensor: values.if_written(tensor) for tensor in exports}

    def _loop(self, loop: Loop, outer: _Values) -> None:
        """The header is recorded twice, before the loop and at the end of its body."""

        def test(values: _Values, sources: Iterable[Tensor]) -> tuple[ir.Value, State]:
            pairs = zip(loop.variables, sources, strict=True)
            header = _Values(outer, {each.merge.output(): self._passed(each.merge, values[at]) for each, at in pairs})
            self._block(loop.header, header)
            state = {tensor: header.if_written(tensor) for tensor in loop.carried if tensor is not loop.pred}
            return self.predicate(header[loop.pred], loop.pred.name), state

        def trip(state: State) -> tuple[ir.Value, State]:
            values = _Values(outer, {**state, loop.pred: ir.constant(True)})
            self._block(loop.body, values)
            return test(values, (variable.following for variable in loop.variables))

        go, first = test(outer, (variable.first for variable in loop.variables))
        moving = [each.merge.output() for each in loop.variables if each.moves and each.merge.output() in first]
        limit = outer.if_written(loop.limit) if loop.limit else None
        options = loop_options(loop, limit.const if isinstance(limit, ir.Value) else None)
        last = self.memory.loop(go, first, lambda state: self.attempt(lambda: trip(state)), moving, options)
        values = _Values(outer, {**last, loop.pred: ir.constant(False)})
        self._block(loop.epilogue, values)
        self._store(loop.exits, [values[source] for source in loop.exits.values()], outer)

    def _fetch(self, fetch: Fetch, values: _Values) -> Any:
        message = f"{fetch.tensor.name!r} has no value: it is in a branch that was not taken"
        for pred, way in fetch.facts.items():
            if values[pred] is not UNDEFINED:
                selector = self.predicate(values[pred], pred.name)
                _fail_unless(ops.eq(selector, way), DataflowError, message)
        if fetch.facts and values[fetch.source] is UNDEFINED:
            raise DataflowError(message)
        return values[fetch.source]


def _staged(node: Node, arrays: Sequence[ir.Value]) -> ir.Graph:
    """A node's Python function, compiled for these inputs. The front end is a later layer, and is loaded only now."""
    try:
        return importlib.import_module("loopgrad.api.kernels").stage_kernel(node.kernel, arrays)
    except UnsupportedError as error:
        raise NotLiftable(f"{node.name!r} runs a Python function that cannot be compiled: {error}") from None


class _Inliner(ir.Copier):
    """Gives a kernel's ops the place of its node."""

    def __init__(self) -> None:
        super().__init__()
        self.placement = ir.current_placement()

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        with ir.placed(self.placement):
            return super().emit(op)


def _fail_unless(ok: Any, kind: type[BaseException], message: str) -> None:
    ops.check(ok, ops.Failure(kind, message.replace("{", "{{").replace("}", "}}")))


def loop_options(loop: Loop, limit: object = None) -> ir.LoopOptions:
    """The context adds the settings that the nodes do not hold."""
    context = loop.context
    width = loop.enter.attrs.get("parallel_iterations")
    return ir.LoopOptions(
        parallel_iterations=width if isinstance(width, int) and width > 0 else ir.LoopOptions.parallel_iterations,
        back_prop=context.back_prop if context else True,
        swap_memory=context.swap_memory if context else False,
        maximum_iterations=int(limit) if isinstance(limit, np.integer) else None,
        name=loop.name,
    )
