"""What a kind of value may ask of a join, where paths meet or a loop comes round.

A column gives a value for each incoming edge. Joining it asks for the phis that it needs, and gives a builder, which
makes the joined value once the phis have theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from loopgrad import ir
from loopgrad.staging.protocol.context import Context

# An edge has `entered()`, a context in which ops are recorded on its path.
Column = dict[Any, Any]
Builder = Callable[[], Any]


class Joiner(Protocol):
    @property
    def cx(self) -> Context: ...

    def value(self, column: Column) -> Builder:
        """Any values. Those with different signatures make a tagged union."""

    def known(self, value: Any) -> Builder:
        """What is the same on every edge."""

    def numbers(self, column: Column) -> Builder: ...

    def arrays(self, column: Column) -> Builder: ...

    def ir_values(self, column: Column) -> Builder: ...

    def parts(self, column: Column, rebuild: Callable[[list[Any]], Any], join: Any = None) -> Builder:
        """Sequences of one length, part by part."""

    def mutable(self, column: Column) -> Builder:
        """Objects with an identity. Unless they are one, the result is a new object that may alias each."""

    def conflict(self, why: str, way_out: str) -> Builder:
        """The values cannot be joined, which is refused only if the result is used."""

    def note(self, decision: Hashable) -> None:
        """Record a decision that shapes the result. A loop is staged until its joins' decisions stay the same."""

    def identity(self, thing: Any) -> Any:
        """For a signature: the mutable thing itself where the join has to tell it from others, and otherwise None."""

    def filler(self, type_: ir.Type) -> ir.Value:
        """Stands for a value on an edge where it is never read."""
