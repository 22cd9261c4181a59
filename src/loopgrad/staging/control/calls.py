"""Joins at a call that is not inlined: of its arguments with the callee's parameters, and of the callee's ways out.

Where a mutable argument is not the same object in every call, the callee works on a copy. A return puts the caller's
object back in the copy's place, and gives it the copy's contents.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.staging.control.joins import Join, fixed
from loopgrad.staging.control.phis import Edge, Phis
from loopgrad.staging.control.state import State
from loopgrad.staging.protocol.joiner import Builder, Column
from loopgrad.staging.protocol.kinds import first_of, kind_of
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import Clobbered, Location


class Entry(Join):
    """The join of a function's start with a call of it, or of its first call alone."""

    # The caller's own frame may refer to a pool.
    reclaims = False

    def __init__(self, state: State, phis: Phis, edges: Sequence[Edge], since: int, carried: Iterable[Location]):
        super().__init__(state, phis, edges, since)
        # The caller's object for each of the start's copies, and the views among them that may not exist.
        self.originals: dict[Any, Any] = {}
        self.optional: set[Buffer] = set()
        self.locations(carried, {})
        in_state = len(self._sources)
        self.arguments = self.payload()
        self.copies_arguments = len(self._sources) > in_state
        self.finish()

    @property
    def copies(self) -> list[Location]:
        """The locations within the copies that this join makes."""
        return [location for location, _ in self._contents]

    def mutable(self, column: Column) -> Builder:
        if len(column) == 2 and not self.is_outer(first_of(column)):
            self.originals.setdefault(*column.values())
        return super().mutable(column)

    def arrays(self, column: Column) -> Builder:
        if self.is_outer(first_of(column).buffer):
            return super().arrays(column)
        if len(column) == 2:
            copy, original = column.values()
            self.originals.setdefault(copy.buffer, original)
            if original.view and not all(tags[self.edges[-1]].is_const for tags, _ in self._tags):
                self.optional.add(copy.buffer)
        return fixed(Array(self._buffer(column)))


class Return(Join):
    """The join of the paths that leave a function in one way, as the caller of `entry` sees them."""

    reclaims = False

    def __init__(self, state: State, phis: Phis, edges: Sequence[Edge], since: int, entry: Entry) -> None:
        super().__init__(state, phis, edges, since)
        self.entry, self.originals = entry, entry.originals

    def mutable(self, column: Column) -> Builder:
        joined = super().mutable(column)()
        return fixed(self.originals.get(joined, joined))

    def arrays(self, column: Column) -> Builder:
        build = super().arrays(column)

        def in_callers_terms() -> Array:
            array = build()
            original = self.originals.get(array.buffer)
            return array if original is None else Array(original.buffer, (*original.view, *array.view))

        return in_callers_terms

    def install(self) -> None:
        state, writes, links = self.state, dict(self._writes), self._links
        given_back = [
            (copy, name, writes[location])
            for copy in self.originals
            for name, location in ({None: copy} if type(copy) is Buffer else kind_of(copy).fields(copy)).items()
            if location in writes
        ]
        self._writes, self._links = [each for each in self._writes if self.entry.is_outer(each[0])], {}
        before = {self._original(copy, name): self._original(copy, name).value for copy, name, _ in given_back}
        super().install()
        # To the callee, a write to a copy may have reached the original. Now it does.
        for location, value in before.items():
            if type(location.value) is Clobbered:
                state.paths.write(location, value)
        for copy, name, build in given_back:
            self._give_back(copy, name, build())
        for made, other in links:
            if other in self.originals:
                state.heap.inherit(made, self._original(other) if type(other) is Buffer else self.originals[other])
            else:
                state.heap.link(made, other)

    def _original(self, copy: Any, name: Any = None) -> Location:
        original = self.originals[copy]
        return original.memory if type(copy) is Buffer else kind_of(original).field(original, name)

    def _give_back(self, copy: Any, name: Any, value: Any) -> None:
        state, original = self.state, self.originals[copy]
        if type(copy) is not Buffer:
            state.store(original, value) if name is None else state.set_field(original, name, value)
        elif type(value) is Clobbered:
            whole = original.memory.value
            state.paths.write(original.memory, Clobbered(value.clobber, whole.dtype, whole.shape))
        elif copy in self.entry.optional:
            state.refuse(
                "This call changes a view that its argument holds only on some paths.",
                "Make the call in the branch that takes the view.",
            )
        else:
            original.write(ops.reshape(value, original.shape))
