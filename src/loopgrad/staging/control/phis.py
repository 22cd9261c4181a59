"""Phis: the IR values that differ between paths that meet. Each becomes a result of a `cond` or a carry of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.control.paths import Path, Paths
from loopgrad.staging.values.heap import Location


class Edge:
    """An edge into a join: the state of one path, seen from an ancestor that is current."""

    def __init__(self, paths: Paths, path: Path) -> None:
        self.path, self.start, self._paths = path, paths.current, paths
        self.writes: dict[Location, Any] = {}
        for step in path.lineage(paths.current):
            self.writes.update(step.after)

    def get(self, location: Location) -> Any:
        return self.writes.get(location, location.value)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """A context in which ops are recorded on this path."""
        back = self._paths.current
        self._paths.goto(self.path)
        try:
            yield
        finally:
            self._paths.goto(back)


class Phi:
    """A value from each of some edges. On the others it is never read. A length of None differs between them."""

    def __init__(self, column: dict[Edge, ir.Value], type_: ir.Type, position: int, name: str | None) -> None:
        self.column, self.type, self.position, self.name = column, type_, position, name
        self.value: ir.Value

    def get(self) -> ir.Value:
        return self.value

    def accepts(self, column: dict[Edge, ir.Value]) -> bool:
        return all(self.column.get(edge, value) is value for edge, value in column.items())


class Phis:
    """The phis of one meeting, which takes place in `region`. Groups of edges share them where they can."""

    def __init__(self, region: ir.Region) -> None:
        self.region = region
        self.all: list[Phi] = []
        self._by_owner: defaultdict[Hashable, list[Phi]] = defaultdict(list)
        self._by_entry: dict[tuple[Edge, ir.Value], Phi] = {}

    def in_scope(self, value: Any) -> bool:
        return type(value) is not ir.Value or value.region is None or value.region.depth <= self.region.depth

    def phi(
        self, column: dict[Edge, ir.Value], owner: Hashable, name: str | None = None, varying: Collection[int] = ()
    ) -> Phi:
        values = list(column.values())
        shape = [self._agreed(lengths) for lengths in zip(*(value.shape for value in values), strict=True)]
        type_ = ir.Type(
            values[0].dtype, tuple(None if axis in varying else length for axis, length in enumerate(shape))
        )
        alike = self._by_owner[owner, type_]
        computed = [entry for entry in column.items() if not self.in_scope(entry[1])]
        holders = [self._by_entry[entry] for entry in computed if entry in self._by_entry]
        phi = next((each for each in (*holders, *alike) if each.type == type_ and each.accepts(column)), None)
        if phi is None:
            phi = Phi({}, type_, len(self.all), name)
            alike.append(phi)
            self.all.append(phi)
        phi.column.update(column)
        self._by_entry.update(dict.fromkeys(computed, phi))
        return phi

    def _agreed(self, lengths: Sequence[ir.Dim]) -> ir.Dim | None:
        first = lengths[0]
        return first if self.in_scope(first) and all(length == first for length in lengths) else None

    def row(self, edge: Edge) -> list[ir.Value | None]:
        return [phi.column.get(edge) for phi in self.all]

    def bind(self, values: Sequence[ir.Value]) -> None:
        for phi, value in zip(self.all, values, strict=True):
            phi.value = value
            if value.name is None and value.const is None:
                value.name = phi.name


def filler(type_: ir.Type, region: ir.Region) -> ir.Value:
    """Stands for a value on a path where it is never read. A length that is not in scope in `region` is zero."""

    def usable(length: ir.Dim | None) -> ir.Dim:
        hidden = isinstance(length, ir.Value) and length.region is not None and length.region.depth > region.depth
        return 0 if length is None or hidden else length

    return ops.zeros([usable(length) for length in type_.shape], type_.dtype)
