"""Adds a gradient to a dataflow graph, next to the nodes that it differentiates (Yu et al., section 5).

Each loop and branch gets a context that reverses it, and a tensor's cotangent lies in the reverse of its own context.
So the gradient of a Merge is a Switch, and that of a Switch a Merge with zeros from the other side. A loop is reversed
through a `GradientLoopState`. Every other node gets a `Pullback` on its device.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from loopgrad.dataflow import formulas, recovery
from loopgrad.dataflow.branches import CondContext
from loopgrad.dataflow.contexts import gating
from loopgrad.dataflow.frames import downstream
from loopgrad.dataflow.gradient_loops import GradientLoopState
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor, check_reachable, home, origin, reachable
from loopgrad.dataflow.lifting.frames import in_order
from loopgrad.dataflow.loops import WhileContext
from loopgrad.dataflow.pullbacks import Pullback
from loopgrad.dataflow.recovery import Place, Variable

Unit: TypeAlias = Node | WhileContext
# No cotangent passes these ops.
_CONSTANT = ("StopGradient", "Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "TensorArraySizeV3")
# What these ops give is no array, so it has no cotangent of its own.
_CONTAINERS = ("TensorArray", "TensorList", "EmptyTensorList", "Optional", "Stack", "_SwitchN")


def gradients(of: Tensor | Sequence[Tensor], wrt: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """Add the nodes for the gradients of the sum of `of`, and give a tensor for each of `wrt`.

    One that `of` does not depend on gets zeros. Called inside a context, it differentiates one run of that.
    """
    results, sources = ([each] if isinstance(each, Tensor) else list(each) for each in (of, wrt))
    if not results:
        raise DataflowError("there is no tensor to take the gradient of")
    for tensor in (*results, *sources):
        if not isinstance(tensor, Tensor) or tensor.graph is not results[0].graph:
            raise DataflowError(f"{tensor!r} is not a tensor of this graph; Graph.tensor finds one by its name")
        if not tensor.graph.may_have_gradient(tensor):
            raise DataflowError(f"{tensor.name!r} does not hold floating-point numbers, so it has no gradient")
    graph = results[0].graph
    root = gating(graph.context)
    if root is None:
        recovery.recover(graph)
        recovery.complete(graph)
    for tensor in (*results, *sources):
        check_reachable(tensor, root)
        if root and not root.contains(home(tensor)):
            raise DataflowError(f"{tensor.name!r} lies outside the open context {root.name!r}; pass its Identity")
    with graph.control_dependencies(None):
        return _Reversal(graph, results, sources).run()


def _place(source: Tensor | Node) -> Place:
    return gating(home(source))


class _Reversal:
    def __init__(self, graph: Graph, results: list[Tensor], sources: list[Tensor]) -> None:
        self.graph, self.root, self.results, self.sources = graph, gating(graph.context), results, sources
        self.variables = recovery.variables(graph)
        self.pushes = {origin(node.inputs[0]): node for node in graph.nodes.values() if node.op in recovery.PUSHES}
        self.useful = reachable(results, self._differentiable_inputs)
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.useful:
            for each in self._differentiable_inputs(tensor):
                self.users[each].append(tensor)
        self.active = dict.fromkeys(self._varied(sources))
        self.cotangents: dict[Tensor, Tensor] = {}
        self.reverses: dict[Place, Place] = {self.root: graph.context}
        self.pairs: dict[tuple[Tensor, Place], tuple[CondContext, CondContext]] = {}
        self.states: dict[Place, GradientLoopState] = {}
        self.recalled: dict[Tensor, Tensor] = {}

    def run(self) -> list[Tensor]:
        results = [tensor for tensor in self.results if tensor in self.active]
        if all(map(self._is_plain, self.active)):
            for tensor in results:
                with self._reversing(tensor.node, _place(tensor)):
                    self._add(tensor, formulas.ones_like(self._value(tensor)), _place(tensor))
            self._reverse(results)
        else:
            self._reverse_at_once(results)
        return [self._slope(tensor) for tensor in self.sources]

    def _slope(self, tensor: Tensor) -> Tensor:
        with self._reversing(tensor.node, _place(tensor)):
            slope = formulas.zero_slope(self._contents(tensor))
            if tensor in self.cotangents:
                slope = formulas.add(slope, self.cotangents[tensor])
            slope = self.graph.identity(slope, self.graph.scoped(f"gradients/{tensor.node.name}"))
        slope.dtype, slope.shape = tensor.dtype, tensor.shape
        return slope

    # Which tensors have cotangents.

    def _differentiable_inputs(self, tensor: Tensor) -> Sequence[Tensor]:
        node, loop = tensor.node, gating(tensor.node.context)
        if node.op in _CONSTANT or not self.graph.may_have_gradient(tensor):
            return ()
        if node.kind == "Merge" and (tensor.index or (node.is_loop_merge and loop is self.root)):
            return ()
        if (node.kind == "Exit" and loop and not loop.back_prop) or (self.root and not self.root.contains(loop)):
            return ()
        if node.op in recovery.POPS and (push := self.pushes.get(origin(node.inputs[0]))):
            return push.inputs[1:]
        return node.inputs[:1] if node.kind in ("Switch", "_SwitchN") else node.inputs

    def _varied(self, sources: Iterable[Tensor]) -> list[Tensor]:
        useful = set(self.useful)
        return reachable((tensor for tensor in sources if tensor in useful), self.users.__getitem__)

    def _is_plain(self, tensor: Tensor) -> bool:
        """Whether it is an array, and its node has the form that the contexts give theirs."""
        node, context = tensor.node, gating(tensor.node.context)
        if node.kind == "Exit":
            return isinstance(context, WhileContext) and any(node in each.exits for each in self.variables[context])
        if node.kind == "Switch" and not node.is_loop_switch:
            return isinstance(context, CondContext) and context.branch == tensor.index
        sources = [tensor.node for tensor in node.inputs] if node.op.endswith("While") else []
        return not any(each.op.startswith(_CONTAINERS) for each in (node, *sources))

    # Contexts.

    def _reverse_of(self, place: Place) -> Place:
        if place not in self.reverses:
            assert isinstance(place, CondContext)
            self.reverses[place] = self._pair(place)[not place.branch]
        return self.reverses[place]

    def _pair(self, branch: CondContext) -> tuple[CondContext, CondContext]:
        """The true and the false branch that reverse a cond."""
        key = branch.pred, gating(branch.outer_context)
        if key not in self.pairs:
            with self._reversing(branch.pred.node, key[1]):
                self.pairs[key] = CondContext.pair(self._value(branch.pred), "cond_grad")
        return self.pairs[key]

    @contextmanager
    def _reversing(self, node: Node, place: Place) -> Iterator[None]:
        """New nodes belong to the gradient of this one, which is live in `place`."""
        with self._beside(node, self._reverse_of(place)):
            yield

    @contextmanager
    def _beside(self, node: Node, context: Place) -> Iterator[None]:
        colocation = context.colocated_with(node) if context else self.graph.on_device(node.device)
        with self.graph.within(context), colocation:
            yield

    # Forward values, and cotangents.

    def _value(self, tensor: Tensor) -> Tensor:
        """A forward tensor, for the open context to read."""
        place, source = _place(tensor), origin(tensor)
        if not place or place.while_context() not in self.states:
            return tensor
        if source.node.op == "Const":
            copy = self.graph.add_node("Const", attrs=source.node.attrs).output()
            copy.dtype, copy.shape = source.dtype, source.shape
            return copy
        place = _place(source)
        if place is None or (state := self.states.get(place.while_context())) is None:
            return source
        if source not in self.recalled:
            reader = self._reverse_of(place)
            assert reader is not None
            self.recalled[source] = state.recall(source, reader)
        return self.recalled[source]

    def _contents(self, tensor: Tensor) -> Tensor:
        """The same, but what a variable holds in place of its handle."""
        source, value = origin(tensor).node, self._value(tensor)
        if source.op != "VarHandleOp":
            return value
        return self.graph.add_node("ReadVariableOp", [value], attrs={"dtype": source.attrs["dtype"]}).output()

    def _zeros(self, tensor: Tensor) -> Tensor:
        return formulas.zeros_like(self._contents(tensor))

    def _add(self, tensor: Tensor, cotangent: Tensor, place: Place) -> None:
        """Add to a tensor's cotangent a part that is live in the reverse of `place`, and zero in the other branches."""
        own = _place(tensor)
        while isinstance(place, CondContext) and not place.contains(own):
            sides = self._pair(place)[::-1]
            with self._beside(tensor.node, sides[not place.branch]):
                zeros = self._zeros(tensor)
            parts = [zeros, sides[place.branch].add_value(cotangent)][:: 1 if place.branch else -1]
            place = gating(place.outer_context)
            with self._reversing(tensor.node, place):
                cotangent = self.graph.add_node("Merge", parts, outputs=2).output()
        with self._reversing(tensor.node, own):
            if tensor in self.cotangents:
                cotangent = formulas.add(self.cotangents[tensor], cotangent)
            context = self.graph.context
            self.cotangents[tensor] = context.add_value(cotangent) if context else cotangent

    # Nodes and loops.

    def _unit(self, tensor: Tensor) -> Unit:
        loop = gating(tensor.node.context)
        return loop if tensor.node.kind == "Exit" and isinstance(loop, WhileContext) else tensor.node

    @functools.cached_property
    def _enters(self) -> dict[Place, list[Node]]:
        found = defaultdict(list)
        for tensor in self.active:
            if tensor.node.kind == "Enter" and tensor.node.inputs[0] in self.active:
                found[_place(tensor)].append(tensor.node)
        return found

    def _active_inputs(self, unit: Unit) -> list[Tensor]:
        """Within one trip of the loop around it."""
        if isinstance(unit, WhileContext):
            return [enter.inputs[0] for enter in self._enters[unit]] if unit.back_prop else []
        if unit.kind == "Enter" or unit.is_loop_merge:
            return []
        inputs = (each for output in unit.outputs for each in self._differentiable_inputs(output))
        return [each for each in dict.fromkeys(inputs) if each in self.active]

    def _reverse(self, seeded: Iterable[Tensor]) -> None:
        order = in_order(map(self._unit, seeded), lambda unit: map(self._unit, self._active_inputs(unit)))
        for unit in reversed(order):
            if inputs := self._active_inputs(unit):
                if isinstance(unit, WhileContext):
                    self._reverse_loop(unit)
                else:
                    self._reverse_node(unit, inputs)

    def _reverse_node(self, node: Node, inputs: list[Tensor]) -> None:
        place, outputs = _place(node), [tensor for tensor in node.outputs if tensor in self.cotangents]
        if node.kernel is None and node.kind in ("Identity", "Switch", "Merge"):
            for tensor in inputs:
                for output in outputs:
                    self._add(tensor, self.cotangents[output], place)
            return
        positions = [position for position, tensor in enumerate(node.inputs) if tensor in inputs]
        kernel = Pullback.of_node(node, positions, [tensor.index for tensor in outputs])
        # What the node waits for may be a check that makes it safe to run.
        after = [node] if node.control_inputs else []
        if after and place and (state := self.states.get(place.while_context())):
            state.await_forward(after.pop())
        with self._reversing(node, place):
            given = [*map(self._value, node.inputs), *(self.cotangents[tensor] for tensor in outputs)]
            parts = self._add_pullback(node, kernel, given, after)
        for position, part in zip(positions, parts, strict=True):
            self._add(node.inputs[position], part, place)

    def _add_pullback(self, node: Node, kernel: Pullback, inputs: list[Tensor], after: list[Node]) -> list[Tensor]:
        name = self.graph.scoped(f"gradients/{node.name.rpartition('/')[2]}_grad")
        count = len(kernel.wrt)
        return self.graph.add_node(
            "Pullback", inputs, name=name, outputs=count, control_inputs=after, kernel=kernel
        ).outputs

    def _reverse_loop(self, loop: WhileContext) -> None:
        """The gradient loop carries the variables' cotangents, and a sum for each invariant."""
        carried = [each for each in self.variables[loop] if each.merge.output() in self.active]
        invariants = [enter.output() for enter in self._enters[loop] if enter.is_constant_enter]
        outer = gating(loop.outer_context)
        assert loop.pivot is not None

        def trip(*current: Tensor) -> list[Tensor]:
            self.cotangents.update(zip(invariants, current[len(carried) :], strict=True))
            pairs = zip(carried, current[: len(carried)], strict=True)
            seeds = [(each.following, cotangent) for each, cotangent in pairs if each.following in self.active]
            for tensor, cotangent in seeds:
                self._add(tensor, cotangent, loop)
            self._reverse(tensor for tensor, _ in seeds)
            heads = [each.merge.output() for each in carried]
            return [self.cotangents.get(tensor) or self._zeros(tensor) for tensor in (*heads, *invariants)]

        with self._reversing(loop.pivot.node, outer):
            name = f"{loop.name.removesuffix('/while_context').rpartition('/')[2]}_grad"
            backward = self.reverses[loop] = WhileContext(
                self.graph, name, parallel_iterations=loop.parallel_iterations, swap_memory=loop.swap_memory
            )
            state = self.states[loop] = GradientLoopState(loop, backward)
            trips = self._value(state.count_forward())
            initial = [*map(self._final_cotangent, carried), *(self._zeros(each.node.inputs[0]) for each in invariants)]
            final = state.build(trips, initial, trip)
        entering = [*(each.first for each in carried), *(each.node.inputs[0] for each in invariants)]
        for tensor, cotangent in zip(entering, final, strict=True):
            if tensor in self.active:
                self._add(tensor, cotangent, outer)

    def _final_cotangent(self, variable: Variable) -> Tensor:
        exits = [node.output() for node in variable.exits]
        parts = [self.cotangents[tensor] for tensor in exits if tensor in self.cotangents]
        return functools.reduce(formulas.add, parts) if parts else self._zeros(exits[0])

    def _reverse_at_once(self, results: list[Tensor]) -> None:
        """Where lists lie between the tensors, one node computes all that again, and its gradient."""
        sources = [tensor for tensor in dict.fromkeys(self.sources) if tensor in self.active]
        later = set(self._varied(user for tensor in sources for user in self.users[tensor]))
        for group in [sources] if later.isdisjoint(sources) else [[tensor] for tensor in sources]:
            varied = set(self._varied(group))
            outputs = [tensor for tensor in results if tensor in varied]
            inputs = self._cut(outputs, group, varied)
            kernel = Pullback.of_part(inputs, range(len(group)), outputs)
            with self._reversing(outputs[0].node, self.root):
                parts = self._add_pullback(outputs[0].node, kernel, [*inputs, *map(formulas.ones_like, outputs)], [])
            self.cotangents.update(zip(group, parts, strict=True))

    def _cut(self, outputs: list[Tensor], sources: list[Tensor], varied: set[Tensor]) -> list[Tensor]:
        """The sources, and the other tensors from which the outputs can be computed again.

        What comes after a list or a stack may only say that it has been filled, so that is computed again too.
        """
        nodes = self.graph.nodes.values()
        filling = set(downstream(nodes, (node for node in nodes if node.op.startswith(_CONTAINERS))))

        def is_given(tensor: Tensor) -> bool:
            is_value = tensor.node not in filling or "Random" in tensor.node.op
            return tensor in sources or (is_value and tensor not in varied and _place(tensor) is self.root)

        needed = reachable(outputs, lambda tensor: () if is_given(tensor) else _awaited(tensor.node))
        return list(dict.fromkeys([*sources, *filter(is_given, needed)]))


def _awaited(node: Node) -> list[Tensor]:
    """Its inputs, and those of the nodes that it waits for."""
    return [tensor for each in reachable([node], lambda each: each.control_inputs) for tensor in each.inputs]
