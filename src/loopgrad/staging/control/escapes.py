"""What code that is staged for a transform does to older objects, such as a counter or a cache among the globals."""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir
from loopgrad.staging.control.joins import Join
from loopgrad.staging.control.phis import Edge, Phis
from loopgrad.staging.control.state import State
from loopgrad.staging.values.frames import is_dead
from loopgrad.staging.values.heap import Location


class Escapes(Join):
    """The join of the code's one way out. Its `values` have to be among the results of the transformed region."""

    reclaims = False

    def __init__(self, state: State, edge: Edge, around: ir.Region, since: int) -> None:
        super().__init__(state, Phis(around), [edge], since)
        self.changed = [x for x in edge.writes if self.is_outer(x) and not (is_dead(x, {}) or _is_restored(edge, x))]
        self.locations(self.changed, {})
        self.finish()
        self.values = [phi.column[edge] for phi in self.phis.all]

    def make(self, values: Sequence[ir.Value]) -> None:
        self.phis.bind(values)
        self.install()

    def forbid(self) -> None:
        """For a transform that does not run the code exactly once."""
        for location in self.changed:
            with ir.located(self.state.heap.last_written.get(location, ir.current_source())):
                self.state.refuse(
                    "A function that is transformed here changes an object that it was not given as an argument.",
                    "Pass the object as an argument, or change a copy of it.",
                )


def _is_restored(edge: Edge, location: Location) -> bool:
    old, new = location.value, edge.get(location)
    return old is new or (type(old) is type(new) is str and old == new)
