"""What a kind of value may ask of a join, where paths meet or a loop comes round.

A column gives a value for each incoming edge. Joining it asks for the phis that it needs, and gives a builder, which
makes the joined value once the phis have theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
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

    def conflict(self, why: str, way_out: str, objects: Iterable[Any] = ()) -> Builder:
        """The values cannot be joined. Only if the result is used are `objects` pooled, or else is that refused."""

    def refers_to(self, things: Iterable[Any]) -> Builder | None:
        """The result names these pools and objects. It gives a conflict unless they are the same on all edges."""

    def insist_on(self, things: Iterable[Any]) -> None:
        """Like `refers_to`, but a conflict is dealt with at once."""

    def is_outer(self, thing: Any) -> bool:
        """Whether an object is older than the paths that meet."""

    @property
    def causes(self) -> tuple[ir.Value, ...]:
        """The tests and the loops' indices that decide among the edges."""

    def note(self, decision: Hashable) -> None:
        """Record a decision that shapes the result. A loop is staged until its joins' decisions stay the same."""

    def identity(self, thing: Any) -> Any:
        """For a signature: the mutable thing itself where the join has to tell it from others, and otherwise None."""

    def filler(self, type_: ir.Type) -> ir.Value:
        """Stands for a value on an edge where it is never read."""
