"""A digest of all that a graph's machine code depends on. It is the same in each process that stages the graph."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Region, Value


class Fingerprint:
    """Failures and callbacks count only by their places, since code calls them by number. `objects` lists them.

    `arrays` lists the constants. Sources and placements do not count.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.objects: list[Any] = []
        self.arrays: list[Any] = []
        self._values: dict[Value, str] = {}
        self._places: dict[int, int] = {}
        self._tags: dict[int | None, int | None] = {None: None}
        self._lines: list[str] = []
        self._region(graph.body)
        self.digest = hashlib.sha256("\n".join(self._lines).encode()).hexdigest()

    def place_of(self, thing: object) -> int | None:
        """Where one of `objects` or of `arrays` stands in its list."""
        return self._places.get(id(thing))

    def _place(self, thing: object, among: list[Any]) -> int:
        if id(thing) not in self._places:
            self._places[id(thing)] = len(among)
            among.append(thing)
        return self._places[id(thing)]

    def _region(self, region: Region) -> None:
        self._lines.append("{")
        self._define(region.params)
        for op in region.ops:
            args = [self._place(arg, self.objects) if callable(arg) else arg for arg in op.args]
            name = "retry" if any(isinstance(arg, ops.Retry) for arg in op.args) else op.primitive.name
            self._lines.append(f"{name} {self._text(tuple(args))}")
            self._define(op.results)
        self._lines.append(f"{self._text(region.results)} }}")

    def _define(self, values: Any) -> None:
        for value in values:
            self._lines.append(f"{self._name(value)}: {value.dtype.str} {self._text(value.shape)} {value.bounds}")

    def _name(self, value: Value) -> str:
        name = self._values.get(value)
        if name is None:
            name = self._values[value] = f"%{len(self._values)}"
            if value.is_const:
                contents = hashlib.sha256(np.ascontiguousarray(value.const).data).hexdigest()
                place = self._place(value.const, self.arrays) if value.shape else None
                self._lines.append(f"{name} = {value.dtype.str} {value.shape} {contents} {place}")
        return name

    def _text(self, arg: Any) -> str:
        if type(arg) is Value:
            return self._name(arg)
        if type(arg) is Region:
            self._region(arg)
            return "region"
        if isinstance(arg, tuple):
            return f"{type(arg).__name__}({','.join(map(self._text, arg))})"
        if isinstance(arg, ir.LoopOptions):
            tag, reverses = (self._tags.setdefault(each, len(self._tags)) for each in (arg.tag, arg.reverses))
            return repr(dataclasses.replace(arg, tag=tag, reverses=reverses))
        return repr(arg)
