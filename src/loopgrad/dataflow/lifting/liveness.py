"""Finds the guard of everything in one frame, by following data and control edges from its Switches."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from loopgrad.dataflow.frames import Frame
from loopgrad.dataflow.graph import DataflowError, Node, Tensor
from loopgrad.dataflow.lifting.forms import NotLiftable
from loopgrad.dataflow.lifting.frames import CycleError, Frames, in_order
from loopgrad.dataflow.lifting.guards import Facts, Guard, both, partition, shared

SWITCHES = ("Switch", "_SwitchN")
_ARITY = {"Switch": 2, "_SwitchN": 2, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1, "Identity": 1}
_ENTER_SETTINGS = ("is_constant", "parallel_iterations")
_MOST_WAYS = 1 << 12


class Arrival(NamedTuple):
    """One input of a Merge reaching it."""

    merge: Node
    position: int


# What is scheduled as one: a node, a whole inner loop, or an arrival.
Unit: TypeAlias = Node | Frame | Arrival


def check_control_node(node: Node) -> None:
    if node.kind == "Enter" and not isinstance(node.attrs.get("frame_name"), str):
        raise DataflowError(f"the Enter {node.name!r} names no frame")
    if node.kind == "Enter" and any(not isinstance(node.attrs.get(key, 0), int) for key in _ENTER_SETTINGS):
        raise DataflowError(f"the settings of the Enter {node.name!r} are not whole numbers")
    if len(node.inputs) != _ARITY.get(node.kind, len(node.inputs)) or (node.kind == "Merge" and not node.inputs):
        raise DataflowError(f"the {node.op} {node.name!r} cannot have {len(node.inputs)} inputs")


class Aliases:
    """Which tensors are another one under a new name."""

    def __init__(self, frames: Frames) -> None:
        self._sources: dict[Tensor, Tensor] = {}
        self._origins: dict[Tensor, Tensor] = {}
        for node in frames.nodes:
            check_control_node(node)
            passes = node.kind in SWITCHES or node.is_constant_enter
            if passes or (node.kind == "Identity" and node.kernel is None):
                for output in (tensor for tensor in node.outputs if tensor not in frames.fed):
                    if passes:
                        self._sources[output] = self.source(node.inputs[0])
                    self._origins[output] = self.origin(node.inputs[0])

    def source(self, tensor: Tensor) -> Tensor:
        """The tensor that Switches and Enters pass on as this one."""
        return self._sources.get(tensor, tensor)

    def origin(self, tensor: Tensor) -> Tensor:
        """The same, through Identities too. Two predicates are one if their origins are."""
        return self._origins.get(tensor, tensor)


class Liveness:
    """`guards` maps each of a frame's units to its guard, and lists each one after those that it waits for.

    `known` holds what the guards around the frame say. A gradient's inner loop switches on those predicates again.
    """

    def __init__(self, frames: Frames, aliases: Aliases, frame: Frame, known: Facts) -> None:
        self.frames, self.aliases, self.frame, self.known = frames, aliases, frame, known
        self.root = Guard()
        self.guards: dict[Unit, Guard | None] = {}
        self.sources = functools.cache(lambda unit: list(dict.fromkeys(self._sources(unit))))
        try:
            units = in_order(self._units(), self.sources)
        except CycleError:
            raise NotLiftable(f"a loop within {frame} waits for its own result") from None
        for unit in units:
            self.guards[unit] = self._guard(unit)

    def of_tensor(self, tensor: Tensor) -> Guard | None:
        if tensor in self.frames.fed:
            return self.root
        node = tensor.node
        guard = self.guards[self._unit(node)]
        if guard is None or node.kind not in SWITCHES:
            return guard
        ways = 2 if node.kind == "Switch" else node.attrs.get("num_outs")
        if not isinstance(ways, int) or not tensor.index < ways <= _MOST_WAYS:
            raise DataflowError(f"{node.name!r} has no output {tensor.index}")
        pred = self.aliases.origin(node.inputs[1])
        if pred in self.known:
            return guard if self.known[pred] == tensor.index else None
        return guard.under(pred, tensor.index, ways)

    def _units(self) -> list[Unit]:
        members = self.frames.members
        nodes = [*members[self.frame], *(members[child][0] for child in self.frames.children[self.frame])]
        return [self._unit(node) for node in sorted(nodes, key=self.frames.position.__getitem__)]

    def _unit(self, node: Node) -> Unit:
        frame = self.frames.of[node]
        return node if frame is self.frame or frame == self.frame else frame

    def _entries(self, unit: Node | Frame) -> list[Node]:
        """The nodes through which a unit reads from this frame."""
        if isinstance(unit, Frame):
            return [node for node in self.frames.members[unit] if node.kind == "Enter"]
        return [] if unit.kind == "Enter" else [unit]

    def _sources(self, unit: Unit) -> Iterator[Unit]:
        if isinstance(unit, Arrival):
            tensor = unit.merge.inputs[unit.position]
            yield from () if tensor in self.frames.fed else [self._unit(tensor.node)]
        elif isinstance(unit, Node) and unit.kind == "Merge":
            yield from () if unit.is_loop_merge else (Arrival(unit, k) for k in range(len(unit.inputs)))
            yield from map(self._unit, self.frames.controls(unit))
        else:
            for node in self._entries(unit):
                for source in self.frames.sources(node):
                    yield self._unit(self._live_throughout(source, node))

    def _live_throughout(self, source: Node, user: Node) -> Node:
        if source.kind == "NextIteration" or (source.kind == "Enter" and not source.is_constant_enter):
            raise NotLiftable(f"{user.name!r} reads {source.name!r}, which is live in only some iterations")
        return source

    def _guard(self, unit: Unit) -> Guard | None:
        if isinstance(unit, Arrival):
            tensor = unit.merge.inputs[unit.position]
            if tensor not in self.frames.fed:
                self._live_throughout(tensor.node, unit.merge)
            return self.of_tensor(tensor)
        if isinstance(unit, Node) and unit.kind == "Merge":
            return self.root if unit.is_loop_merge else self._merged(unit)
        if isinstance(unit, Node) and unit.kind == "ControlTrigger":
            return self._triggered(self.guards[source] for source in self.sources(unit))
        guard: Guard | None = self.root
        for node in self._entries(unit):
            for tensor in node.inputs:
                guard = both(guard, self.of_tensor(tensor))
            for source in self.frames.controls(node):
                guard = both(guard, self.guards[self._unit(source)])
        return guard

    def _merged(self, merge: Node) -> Guard | None:
        live = [guard for k in range(len(merge.inputs)) if (guard := self.guards[Arrival(merge, k)])]
        if not live:
            return None
        common = shared(live)
        if not partition(live, set(common.facts)):
            raise NotLiftable(f"the inputs of the Merge {merge.name!r} are not the alternatives of a branch")
        return common

    def _triggered(self, guards: Iterable[Guard | None]) -> Guard:
        """A ControlTrigger is live whatever its inputs are, but it runs after them: so in the body, if one does."""
        for guard in guards:
            if guard and guard.path and guard.path[0].is_loop:
                return guard.path[0].arms[guard.facts[guard.path[0].pred]]
        return self.root
