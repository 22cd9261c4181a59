"""Goes through the IR values within any staged value: to collect them, or to make a copy that holds others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Members, kind_of
from loopgrad.staging.protocol.structure import (
    Chosen,
    Elements,
    FromOutside,
    Group,
    Known,
    Leaf,
    MaybeOutside,
    Shared,
    Structure,
    ViewOf,
)
from loopgrad.staging.values import dims, views
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE
from loopgrad.staging.values.objects import TaggedUnion, read_if
from loopgrad.staging.values.requests import FollowedAliases, KeptIdentities


class Snapshot:
    """Collects the leaves of any number of values.

    With `lift_numbers`, known numbers become leaves too. Unless it is `for_copy`, the structure is for run time, and
    `outside` gives the positions of the objects that are not to be made again.
    """

    def __init__(
        self, cx: Context, outside: Mapping[Any, int] | None = None, for_copy: bool = False, lift_numbers: bool = False
    ) -> None:
        self.cx, self.outside, self.for_copy, self.lift_numbers = cx, outside or {}, for_copy, lift_numbers
        self._has_outside = outside is not None
        # It has met an object that staging does not understand.
        self.may_change = False
        self.leaves: list[ir.Value] = []
        # The structure of each pool.
        self.images: dict[Any, Any] = {}
        # A view stays one, if the caller has its base. Its elements are then not among the leaves.
        self.keeps_views = False
        self._is_chosen: dims.Flag = True
        self._shared: dict[Any, Structure | None] = {}

    @property
    def is_shown(self) -> bool:
        """Whether what is made again is a copy for CPython to look at, as for a `print`."""
        return not (self._has_outside or self.outside or self.for_copy)

    @property
    def is_handed_over(self) -> bool:
        """Whether what is made again goes to the caller, whose own objects stand for themselves."""
        return not (self.is_shown or self.for_copy)

    def of(self, value: Any) -> Structure:
        value = self.cx.usable(value)
        return kind_of(value).flatten(self, value)

    def leaf(self, value: ir.Value) -> int:
        self.leaves.append(value)
        return len(self.leaves) - 1

    def elements(self, array: Array) -> Structure:
        has_base = self.keeps_views and (array.buffer in self.outside or self._shared.get(array.buffer))
        if has_base and views.skeleton(array.view) and array.writable:
            lengths = views.lengths_in(array.view)
            parts = tuple(Known(each) if isinstance(each, int) else Leaf(self.leaf(each)) for each in lengths)
            return ViewOf(self.of(Array(array.buffer)), views.with_lengths(array.view, [0] * len(lengths)), parts)
        return Elements(self.leaf(read_if(self._is_chosen, array)), array.order)

    def group(self, container: Members) -> Structure:
        return Group(container.tree, tuple(map(self.of, container.parts)))

    def options(self, value: Any, describe: Callable[[Any], Structure]) -> Structure:
        """Describe a value, or each option if it is a tagged union."""
        if type(value) is not TaggedUnion:
            return describe(value)
        outer, options = self._is_chosen, []
        for position, option in enumerate(value.options):
            self._is_chosen = dims.all_of(outer, ops.eq(value.tag, position))
            options.append(describe(option))
        self._is_chosen = outer
        return Chosen(self.leaf(value.tag), tuple(options))

    def mutable(self, key: Any, describe: Callable[[], Structure]) -> Structure:
        """Describe an object with an identity, once however often it occurs."""
        if key in self.outside:
            return FromOutside(self.outside[key])
        origin = self.cx.heap.origins.get(key) if self.outside else None
        if origin is not None:
            return MaybeOutside(self.leaf(origin.value), self._once(key, describe))
        if self.is_handed_over and not isinstance(key, (Buffer, tuple)):
            self._keep_identity(key)
        return self._once(key, describe)

    def _keep_identity(self, thing: Any) -> None:
        """An item that was copied out of the caller's list has to be found there, if it goes back to the caller."""
        heap = self.cx.heap
        if any(heap.born(each) == OUTSIDE for each in heap.aliases(thing)):
            self.cx.need(*heap.pooling([thing]))
            self.cx.need(KeptIdentities())

    def _once(self, thing: Any, describe: Callable[[], Structure]) -> Structure:
        key = self._key(thing)
        if key not in self._shared:
            number, self._shared[key] = len(self._shared), None
            self._shared[key] = Shared(number, self._unless_described(thing, describe()))
        return self._shared[key] or self.cx.refuse("This object contains itself.", "Leave out the link back to it.")

    def _key(self, thing: Any) -> Any:
        """A view is read only if its option is chosen, so what may hold one cannot serve another option."""
        return thing if isinstance(thing, Buffer) else (thing, self._is_chosen)

    def _unless_described(self, thing: Any, own: Structure) -> Structure:
        """On the paths where it is an object that has been described already, the caller gets that one again."""
        heap = self.cx.heap
        for other in heap.aliases(thing) if self.keeps_views else ():
            earlier = self._shared.get(self._key(other))
            if earlier and (thing in heap.join_sites or other in heap.join_sites):
                self.cx.need(FollowedAliases())
                is_same = ir.as_value(heap.are_same(thing, other, ir.current_region()))
                own = Chosen(self.leaf(ops.convert(is_same, ir.INDEX)), (own, earlier))
        return own


@dataclass(frozen=True)
class TreeMap:
    """Copies a value with `leaf` applied to each number and array. A derivative has None for all else but strings."""

    cx: Context
    leaf: Callable[[ir.Value], Any]
    is_derivative: bool
    # The copies of pools, and of what those name. Each is made once.
    made: dict[Any, Any] = field(default_factory=dict)

    def __call__(self, value: Any) -> Any:
        value = self.cx.usable(value)
        return kind_of(value).mapped(self, value)
