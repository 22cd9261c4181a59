"""Boxes in nested frames, joined by arrows: what every picture is before it is DOT. All its text is plain text."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

BoxKind = Literal["plain", "end", "choice", "control", "effect", "collapsed"]
FrameKind = Literal["plain", "loop", "branch", "xla"]
ArrowKind = Literal["plain", "back", "control", "error"]


@dataclass(eq=False)
class Box:
    text: str
    kind: BoxKind = "plain"
    # Boxes whose names start alike, up to a slash, are collapsed together where a frame has too many.
    name: str = ""


@dataclass(eq=False)
class Frame:
    title: str
    kind: FrameKind = "plain"
    boxes: list[Box] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)

    def add_box(self, text: str, kind: BoxKind = "plain", name: str = "") -> Box:
        self.boxes.append(Box(text, kind, name))
        return self.boxes[-1]

    def add_frame(self, title: str, kind: FrameKind = "plain") -> Frame:
        self.frames.append(Frame(title, kind))
        return self.frames[-1]

    def all_boxes(self) -> Iterator[Box]:
        pending = [self]
        while pending:
            frame = pending.pop()
            yield from frame.boxes
            pending += frame.frames


class Arrow(NamedTuple):
    source: Box
    target: Box
    kind: ArrowKind = "plain"
    text: str = ""


@dataclass
class Diagram:
    root: Frame
    arrows: list[Arrow] = field(default_factory=list)

    def collapsed(self, most_boxes: int) -> Diagram:
        """The diagram with frames opened, outer and smaller ones first, for as long as the boxes stay few enough."""
        if sum(1 for _ in self.root.all_boxes()) <= most_boxes:
            return self
        most_boxes = max(most_boxes, 2)
        root, order = Frame(self.root.title), itertools.count()
        stand_ins: dict[Box, Box] = {}
        waiting = [(0, 0, next(order), self.root, root)]
        shown = 1
        while waiting:
            depth, size, _, frame, parent = heapq.heappop(waiting)
            tidy = _grouped(frame, max(2 * most_boxes // 3, 2))
            more = len(tidy.boxes) + len(tidy.frames) - 1
            if frame is not self.root and shown + more > most_boxes:
                stand_ins |= dict.fromkeys(frame.all_boxes(), parent.add_box(f"{frame.title}\n{size} ops", "collapsed"))
                continue
            shown += more
            opened = root if frame is self.root else parent.add_frame(frame.title, frame.kind)
            opened.boxes += tidy.boxes
            for inner in tidy.frames:
                heapq.heappush(waiting, (depth + 1, sum(1 for _ in inner.all_boxes()), next(order), inner, opened))
        return Diagram(root, _redirected(self.arrows, stand_ins))


def _redirected(arrows: list[Arrow], stand_ins: dict[Box, Box]) -> list[Arrow]:
    kept: dict[tuple[Box, Box], Arrow] = {}
    for arrow in arrows:
        ends = stand_ins.get(arrow.source, arrow.source), stand_ins.get(arrow.target, arrow.target)
        if ends[0] is not ends[1]:
            kept.setdefault(ends, Arrow(*ends, arrow.kind, arrow.text if ends[0] is arrow.source else ""))
    return list(kept.values())


def _grouped(frame: Frame, most: int) -> Frame:
    """The frame, with its contents put in new frames if it holds too much: by name, and failing that by order."""
    if len(frame.boxes) > most:
        frame = _grouped_by_name(frame)
    boxes, frames = frame.boxes, frame.frames
    if len(frames) > most:
        frames = [Frame(title, frames=run) for title, run in _runs("parts", frames, most)]
    if len(boxes) > most:
        boxes, frames = [], frames + [Frame(title, boxes=run) for title, run in _runs("ops", boxes, most)]
    return Frame(frame.title, frame.kind, boxes, frames)


def _grouped_by_name(frame: Frame) -> Frame:
    scopes = [box.name.split("/")[:-1] for box in frame.boxes]
    shared = sum(1 for _ in itertools.takewhile(lambda names: len(set(names)) == 1, zip(*scopes, strict=False)))
    titles = ["/".join(scope[: shared + 1]) if len(scope) > shared else "" for scope in scopes]
    sizes = Counter(titles)
    groups = {title: Frame(title) for title, size in sizes.items() if title and size > 1}
    result = Frame(frame.title, frame.kind, [], [*frame.frames, *groups.values()])
    for box, title in zip(frame.boxes, titles, strict=True):
        groups.get(title, result).boxes.append(box)
    return result


def _runs(noun: str, items: list, most: int) -> Iterator[tuple[str, list]]:
    length = max(math.ceil(len(items) / most), min(most, len(items) - 1))
    for start in range(0, len(items), length):
        run = items[start : start + length]
        yield f"{noun} {start + 1} to {start + len(run)}", run
