"""The frame that each node runs in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from loopgrad.dataflow.graph import DataflowError, Node, reachable

Sources = Callable[[Node], Sequence[Node]]


@dataclass(frozen=True)
class Frame:
    """A loop, or with no parent the whole graph. An Enter runs in the frame around its loop, an Exit in the loop's."""

    name: str = ""
    parent: Frame | None = None

    def __str__(self) -> str:
        return f"the loop {self.name!r}" if self.parent else "the top level"


ROOT = Frame()


def all_sources(node: Node) -> list[Node]:
    return [*(tensor.node for tensor in node.inputs), *node.control_inputs]


def downstream(nodes: Iterable[Node], starts: Iterable[Node]) -> list[Node]:
    """The starts, and those among the nodes that wait for one of them."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in all_sources(node):
            users[source].append(node)
    return reachable(starts, users.__getitem__)


def output_frame(node: Node, frame: Frame) -> Frame:
    """Where the outputs of a node that runs in `frame` appear."""
    if node.kind == "Enter":
        return Frame(node.attrs["frame_name"], frame)
    if node.kind not in ("Exit", "NextIteration"):
        return frame
    if frame.parent is None:
        raise DataflowError(f"{node.name!r} is a loop's {node.kind}, but it is in no loop")
    return frame.parent if node.kind == "Exit" else frame


def assign_frames(nodes: Sequence[Node], sources: Sources = all_sources) -> dict[Node, Frame]:
    """The frame of each node, found from the edges alone. A node comes after at least one of its sources."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in sources(node):
            users[source].append(node)
    frames = {node: ROOT for node in nodes if not sources(node)}
    pending = list(frames)
    while pending:
        node = pending.pop()
        frame = output_frame(node, frames[node])
        for user in users[node]:
            if user not in frames:
                frames[user] = frame
                pending.append(user)
            elif frames[user] != frame:
                raise DataflowError(f"{user.name!r} takes inputs from both {frames[user]} and {frame}")
    for node in nodes:
        if node not in frames:
            raise DataflowError(f"{node.name!r} depends on a cycle that no Enter starts")
    return frames
