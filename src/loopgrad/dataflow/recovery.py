"""Finds the contexts of a graph from its edges, for the nodes that have none.

A tensor's place is the context in which it is live. A Switch's outputs lie in the two branches of its predicate, and an
Enter's in its loop. Any other node lies in the deepest place among its inputs, and a Merge in the one around them all.
Recovering adds no node. `complete` adds those that pruning took away and a gradient needs.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from loopgrad.dataflow.branches import CondContext
from loopgrad.dataflow.contexts import ControlFlowContext, gating
from loopgrad.dataflow.frames import Frame, all_sources, assign_frames, output_frame
from loopgrad.dataflow.gradient_loops import FORWARD_COUNT, GradientLoopState, Stack
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor, home, origin
from loopgrad.dataflow.lifting.frames import forward_sources, in_order
from loopgrad.dataflow.loops import WhileContext

Place: TypeAlias = ControlFlowContext | None
PUSHES, POPS = ("StackPush", "StackPushV2"), ("StackPop", "StackPopV2")
# Where a file has no contexts, a loop's settings that are not the usual ones are attributes of its LoopCond.
SETTINGS = {"back_prop": True, "swap_memory": False}


class Variable(NamedTuple):
    """The nodes of one of a loop's variables. Pruning may have left it no Switch or no Exit."""

    merge: Node
    switch: Node | None
    exits: list[Node]

    @property
    def first(self) -> Tensor:
        return next(tensor.node for tensor in self.merge.inputs if tensor.node.kind != "NextIteration").inputs[0]

    @property
    def following(self) -> Tensor:
        return next(tensor.node for tensor in self.merge.inputs if tensor.node.kind == "NextIteration").inputs[0]


def recover(graph: Graph) -> None:
    """Give each loop and branch its context. A graph whose frames are not loops is left as it is."""
    nodes = list(graph.nodes.values())
    if any(node.kind == "Switch" for node in nodes):
        with suppress(DataflowError):
            _Recovery(graph, nodes).run()
            _link_gradient_loops(graph)


def settings_of(enter: Node, condition: Node) -> dict[str, Any]:
    """A loop's settings, as its nodes hold them."""
    width = enter.attrs.get("parallel_iterations")
    settings: dict[str, Any] = {key: bool(condition.attrs.get(f"_{key}", usual)) for key, usual in SETTINGS.items()}
    return settings | ({"parallel_iterations": width} if isinstance(width, int) and width > 0 else {})


def variables(graph: Graph) -> dict[WhileContext, list[Variable]]:
    nodes = graph.nodes.values()
    switches = {node.inputs[0]: node for node in nodes if node.is_loop_switch}
    exits = defaultdict(list)
    for node in nodes:
        if node.kind == "Exit":
            exits[origin(node.inputs[0])].append(node)
    found = defaultdict(list)
    for merge in nodes:
        if merge.is_loop_merge and isinstance(loop := gating(merge.context), WhileContext):
            found[loop].append(Variable(merge, switches.get(merge.output()), exits[merge.output()]))
    return found


def complete(graph: Graph) -> None:
    """Give the recovered loops and branches the form that a gradient expects, TensorFlow's too. No value changes."""
    _add_exits(graph)
    _separate_switches(graph)
    _order_merges(graph)


def _add_exits(graph: Graph) -> None:
    for loop, each in variables(graph).items():
        for merge, switch, exits in each if _is_recovered(loop) else ():
            if not exits:
                loop.add_exit(switch or loop.add_switch(merge))


def _separate_switches(graph: Graph) -> None:
    """Each Switch is to serve one branch."""
    conds = (each for each in graph.all_contexts() if isinstance(each, CondContext))
    branches = {(each.pred, each.branch): each for each in conds if _is_recovered(each)}
    for user in list(graph.nodes.values()):
        for position, tensor in enumerate(user.inputs):
            owner = gating(tensor.node.context) if tensor.node.kind == "Switch" else None
            if not isinstance(owner, CondContext) or _is_pivot(tensor.node) or tensor.index == owner.branch:
                continue
            if other := branches.get((owner.pred, tensor.index)):
                user.inputs[position] = other.add_value(tensor.node.inputs[0])


def _order_merges(graph: Graph) -> None:
    """The false branch is to come first, where a lowered `If` has the true one. There nothing reads which came."""
    read = {tensor for node in graph.nodes.values() for tensor in node.inputs}
    lowered = {node.inputs[0] for node in graph.nodes.values() if node.kind == "Switch" and _is_pivot(node)}
    for node in graph.nodes.values():
        if node.kind == "Merge" and len(node.inputs) == 2 and read.isdisjoint(node.outputs[1:]):
            first = gating(home(node.inputs[0]))
            if isinstance(first, CondContext) and first.branch and _is_recovered(first) and first.pred in lowered:
                node.inputs.reverse()


def _is_recovered(context: ControlFlowContext) -> bool:
    """Whether it was found from the edges, and is no part of a gradient's loop."""
    return context.provenance == "recovered" and not context.is_functional and not context.gradient_loop_state


def _is_pivot(switch: Node) -> bool:
    return switch.inputs[0] is switch.inputs[1]


def _scope(node: Node) -> str:
    return node.name.rpartition("/")[0]


def _around(place: Place) -> Iterator[ControlFlowContext]:
    while place := gating(place):
        yield place
        place = place.outer_context


class _Recovery:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.graph, self.frames = graph, assign_frames(nodes)
        self.enters: dict[Frame, list[Node]] = defaultdict(list)
        self.members: dict[Frame, list[Node]] = defaultdict(list)
        for node in nodes:
            self.members[self.frames[node]].append(node)
            if node.kind == "Enter":
                self.enters[output_frame(node, self.frames[node])].append(node)
        self.switches = {frame: self._loop_switch(frame) for frame in self.enters}
        self.order: list[Node | Frame] = in_order(nodes, self._sources)
        self.loops: dict[Frame, WhileContext] = {}
        known = [each for each in graph.all_contexts() if isinstance(each, CondContext)]
        self.branches = {(each.pred, each.branch, gating(each.outer_context)): each for each in known}
        self.copies: dict[Tensor, list[Tensor]] = defaultdict(list)
        for pred in dict.fromkeys(node.inputs[1] for node in nodes if node.kind == "Switch" and not _is_pivot(node)):
            if pred.node.kind == "Identity":
                self.copies[pred.node.inputs[0]].append(pred)
        self.pivots = {self._pred(node): node for node in nodes if node.kind == "Switch" and _is_pivot(node)}
        self.used = {tensor for node in nodes for tensor in node.inputs}
        self._outside = functools.cache(self._find_outside)
        self.depth = functools.cache(lambda place: sum(1 for _ in _around(place)))

    def run(self) -> None:
        with self.graph.within(None):
            for unit in self.order:
                if isinstance(unit, Frame):
                    self.loops[unit] = self._loop(unit)
                elif unit.context is None and (context := self._context(unit)):
                    self._adopt(unit, context)

    def _loop_switch(self, frame: Frame) -> Node:
        for node in self.members[frame]:
            if node.is_loop_switch and node.inputs[0].node.is_loop_merge:
                return node
        raise DataflowError(f"{frame} has no variable that its condition decides on")

    def _sources(self, unit: Node | Frame) -> Iterable[Node | Frame]:
        """A loop's place is known once that of everything which enters it is."""
        if isinstance(unit, Frame):
            return [source for enter in self.enters[unit] for source in all_sources(enter)]
        return [output_frame(unit, self.frames[unit])] if unit.kind == "Enter" else forward_sources(unit)

    # Places.

    def _place(self, source: Tensor | Node) -> Place:
        node = source.node if isinstance(source, Tensor) else source
        if node.kind != "Switch" or node.is_loop_switch:
            return gating(home(node))
        return self._branch(node, source.index) if isinstance(source, Tensor) else self._outside(node)

    def _deepest(self, nodes: list[Node]) -> Place:
        places = [self._place(tensor) for node in nodes for tensor in node.inputs]
        places += [self._place(source) for node in nodes for source in node.control_inputs]
        return max(places, key=self.depth, default=None)

    def _context(self, node: Node) -> Place:
        frame = self.frames[node]
        if node.kind == "Enter":
            return self.loops[output_frame(node, frame)]
        if node.kind in ("Exit", "NextIteration", "LoopCond", "ControlTrigger") or node.is_loop_switch:
            return self.loops.get(frame)
        if node.kind == "Switch":
            ways = [tensor.index for tensor in node.outputs[:2] if tensor in self.used]
            return self._branch(node, ways[-1]) if ways and not _is_pivot(node) else self._outside(node)
        if node.kind != "Merge":
            return self._deepest([node])
        if node.is_loop_merge:
            return self.loops.get(frame)
        first, *others = (list(_around(self._place(tensor))) for tensor in node.inputs)
        return next((place for place in first if all(place in other for other in others)), None)

    def _find_outside(self, switch: Node) -> Place:
        """A gradient switches a branch's tensor on the same predicate again, which makes no new branch."""
        place, pred = self._deepest([switch]), self._pred(switch)
        again = [each for each in _around(place) if isinstance(each, CondContext) and each.pred is pred]
        return gating(again[-1].outer_context) if again else place

    def _pred(self, switch: Node) -> Tensor:
        """`tf.cond` switches its pivots on the predicate, and all else on a copy of it in the same name scope."""
        pred = switch.inputs[1]
        copies = self.copies.get(pred, ()) if _is_pivot(switch) else ()
        beside = (copy for copy in copies if _scope(copy.node) == _scope(switch))
        return next(beside, pred)

    # Contexts.

    def _branch(self, switch: Node, way: int) -> CondContext:
        pred, outer = self._pred(switch), self._outside(switch)
        if (pred, way, outer) not in self.branches:
            self.graph.context = outer
            name = f"{_scope(self.pivots.get(pred, switch)) or 'cond'}/cond_text"
            branch = self.branches[pred, way, outer] = CondContext(pred, switch.output(way), min(way, 1), name)
            branch.provenance = "recovered"
        return self.branches[pred, way, outer]

    def _loop(self, frame: Frame) -> WhileContext:
        switch, enters = self.switches[frame], self.enters[frame]
        condition = switch.inputs[1].node
        if isinstance(known := gating(condition.context), WhileContext) and known.pivot is condition.output():
            return known
        self.graph.context = self._deepest(enters)
        loop = WhileContext(self.graph, **settings_of(enters[0], condition))
        loop.name, loop.provenance = self.graph.reserve(frame.name), "recovered"
        loop.pivot, loop.pivot_for_pred, loop.pivot_for_body = condition.output(), switch.inputs[0], switch.output(1)
        if bound := _bound(condition.inputs[0].node):
            loop.note_bound(bound)
        return loop

    def _adopt(self, node: Node, context: ControlFlowContext) -> None:
        """A stored context keeps the values that its file gave it."""
        node.context = context
        if context.provenance == "stored":
            return
        context.values.update(tensor.name for tensor in node.outputs)
        if node.is_constant_enter or (node.kind == "Switch" and not node.is_loop_switch and not _is_pivot(node)):
            inner = node.output(context.branch if isinstance(context, CondContext) else 0)
            context.values.add(node.inputs[0].name)
            context.external_values.setdefault(node.inputs[0].name, inner)
        if isinstance(context, WhileContext):
            self._note_in_loop(node, context)
        elif isinstance(context, CondContext) and context.pivot.node.kind == "Switch" and _only_passes_on(node):
            source = node.inputs[0].node
            if source.kind == "Switch" and _is_pivot(source):
                context.pivot = node.output()

    def _note_in_loop(self, node: Node, loop: WhileContext) -> None:
        if node.kind == "Enter" and not node.is_constant_enter:
            loop.loop_enters.append(node.output())
        elif node.kind == "Exit":
            loop.loop_exits.append(node.output())
            if loop.outer_context and loop.outer_context.provenance != "stored":
                loop.outer_context.values.add(node.output().name)
        elif _only_passes_on(node) and node.inputs[0] is loop.pivot_for_body and node.inputs[0].node.kind == "Switch":
            loop.pivot_for_body = node.output()


def _only_passes_on(node: Node) -> bool:
    return node.kind == "Identity" and not node.control_inputs


def _bound(pred: Node) -> Tensor | None:
    """The `maximum_iterations` of a predicate `counter < bound and ...`, where the counter goes up by one from zero."""
    test = pred.inputs[0].node if pred.op == "LogicalAnd" and len(pred.inputs) == 2 else pred
    if test is pred or test.op != "Less" or len(test.inputs) != 2:
        return None
    head, limit = (tensor.node for tensor in test.inputs)
    if not head.is_loop_merge or len(head.inputs) != 2 or not limit.is_constant_enter:
        return None
    counter = Variable(head, None, [])
    step = counter.following.node
    if step.op not in ("Add", "AddV2") or len(step.inputs) != 2 or origin(step.inputs[0]) is not head.output():
        return None
    is_counter = _is_scalar(counter.first, 0, "ZerosLike") and _is_scalar(step.inputs[1], 1, "OnesLike")
    return limit.inputs[0] if is_counter else None


def _is_scalar(tensor: Tensor, number: int, maker: str) -> bool:
    node = origin(tensor).node
    value = node.attrs.get("value") if node.op == "Const" else None
    return node.op == maker or (value is not None and value.dtype.kind == "i" and value.tolist() == number)


def _link_gradient_loops(graph: Graph) -> None:
    """A loop reverses another if it pops what that pushes, or counts down from that one's added counter."""
    nodes = [node for node in graph.nodes.values() if node.context and node.context.while_context()]
    pushes = {origin(node.inputs[0]): node for node in nodes if node.op in PUSHES and len(node.inputs) == 2}
    pops = {node: pushes.get(origin(node.inputs[0])) for node in nodes if node.op in POPS and node.inputs}
    states: dict[WhileContext, GradientLoopState] = {}

    def link(forward: Node, backward: Node) -> GradientLoopState | None:
        earlier, later = (node.context and node.context.while_context() for node in (forward, backward))
        if not earlier or not later or earlier is later or (later.gradient_loop_state and later not in states):
            return None
        return states[later] if later in states else states.setdefault(later, GradientLoopState(earlier, later))

    for enter in nodes:
        if enter.kind == "Enter" and not enter.is_constant_enter:
            count = origin(enter.inputs[0])
            count = origin(push.inputs[1]) if (push := pops.get(count.node)) else count
            if count.node.kind == "Exit" and FORWARD_COUNT in count.node.name and (state := link(count.node, enter)):
                state.trip_count, state.forward_index = count, count.node.inputs[0].node.output(1)
                state.gradient_index = state.gradient_context.pivot_for_body
    for pop, push in pops.items():
        if push and (state := link(push, pop)):
            state.stacks.append(Stack(push.inputs[0], pop.inputs[0]))
