"""Iteration by position, which is what lets a `for` become a counted loop."""

from __future__ import annotations

from typing import Any

from loopgrad import ir


class IndexedIterator:
    """The length is asked again on each trip, since a list may change."""

    # Its items are staged values that were there already, so reading one at a run-time position has a price.
    is_spelled_out = False

    def length(self) -> ir.Dim:
        raise NotImplementedError

    def item(self, position: ir.Dim) -> Any:
        raise NotImplementedError

    def is_uniform(self) -> bool:
        """Whether an item can be read at a run-time position."""
        return True

    def item_of_trip(self, index: ir.Dim) -> Any:
        """The item at a loop's own index, which is in range wherever it exists."""
        return self.item(index)

    def finish(self) -> None:
        """It has run out."""
