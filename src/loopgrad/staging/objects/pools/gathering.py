"""Finds the caller's linked objects and packs them into columns, before each call. One compilation serves any number.

Here a layout names each pool by its key: a class, or for lists the key and the field of their holder.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.staging.boundary.inputs import PYTHON_NUMBERS, is_supported, number_dtype
from loopgrad.staging.objects import packing
from loopgrad.staging.objects.columns import Layout, References, Unions, constant_key, merged
from loopgrad.staging.objects.layouts import Groups, Numbers, Views
from loopgrad.staging.objects.pools import arrays
from loopgrad.staging.objects.pools.images import ITEMS
from loopgrad.staging.origins import own_attribute
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values import views
from loopgrad.staging.values.heap import UNBOUND

# The key of a pool and the name of a field; or None and the key of a place, for values that the call is given directly.
Slot = tuple[Any, Any]
_LEAVES = frozenset((float, int, bool, str, type(None), type(UNBOUND), np.float64, np.int64))


class Misfit(Exception):
    """The objects are not as the plan says. The arguments are the slot, and an object there."""


@dataclass
class Plan:
    """A slot whose layout is None holds nothing: no object has that attribute, or no list an item."""

    is_instance: Callable[[Any], bool]
    is_constant: Callable[[Any], bool]
    shared: Callable[[Hashable], Hashable]
    layouts: dict[Slot, Layout | None] = field(default_factory=dict)

    def list_key(self, slot: Slot) -> Hashable:
        """Lists within lists that are within lists share a pool, however deep they go."""
        holder, name = slot
        return holder if name == ITEMS and holder[1] == ITEMS else self.shared(slot)


class Gathered:
    """`roots` has the values of each slot that the call is given. With `surveys`, the plan is widened to fit."""

    def __init__(self, plan: Plan, roots: dict[Slot, Sequence[Any]], surveys: bool = False) -> None:
        self.plan = plan
        self.objects: defaultdict[Hashable, list[Any]] = defaultdict(list)
        # By `id`, each object's pool and its address there. That of an array is its first row.
        self.keys: dict[int, Hashable] = {}
        self.addresses: dict[int, int] = {}
        self._rows: defaultdict[Hashable, int] = defaultdict(lambda: 1)
        self._classes: dict[type, bool] = {}
        # The inputs of the graph that come from here.
        self.found: list[Any] = []
        # What each pool of lists or of arrays held when the call began, which another thread may change meanwhile.
        self.first: dict[Hashable, Any] = {}
        self._discover(roots, surveys)
        # What each slot held when the call began. The items of a pool's lists lie end to end.
        self.values = {slot: self._values(slot, roots) for slot in self._slots(roots)}
        for slot, values in self.values.items():
            self._fit(slot, values, surveys)

    def _slots(self, roots: Iterable[Slot]) -> Iterable[Slot]:
        lists = (key for key, each in self.objects.items() if each and type(each[0]) is list)
        return dict.fromkeys((*roots, *self.plan.layouts, *((key, ITEMS) for key in lists)))

    def _discover(self, roots: dict[Slot, Sequence[Any]], surveys: bool) -> None:
        links, keys, objects, addresses = defaultdict(list), self.keys, self.objects, self.addresses
        for slot, layout in self.plan.layouts.items():
            if surveys or (layout and any(isinstance(each, type | tuple) for each in layout.referents())):
                links[slot[0]].append(slot)
        pending: list[tuple[Iterable[Any], Slot]] = [(values, slot) for slot, values in roots.items()]
        for values, slot in pending:
            for value in values:
                kind = type(value)
                if kind in _LEAVES:
                    continue
                if isinstance(value, tuple):
                    pending.append((value, slot))
                elif (key := self._key(value, slot)) is not None and id(value) not in keys:
                    keys[id(value)], addresses[id(value)] = key, len(objects[key])
                    objects[key].append(value)
                    if kind is np.ndarray:
                        addresses[id(value)] = self._rows[key]
                        self._rows[key] += len(value) if key[2] else value.size
                    elif kind is list and (surveys or key in links):
                        pending.append((value, (key, ITEMS)))
                    elif kind is not list:
                        pending += [((own_attribute(value, each[1]),), each) for each in links[key]]

    def _key(self, value: Any, slot: Slot) -> Any:
        kind = type(value)
        if kind is list:
            return self.keys.get(id(value)) or self.plan.list_key(slot)
        if kind is np.ndarray:
            is_plain = value.ndim and value.flags.c_contiguous and is_supported(value.dtype) and value.dtype.isnative
            return arrays.key_of(value.dtype, value.shape) if is_plain else None
        if kind not in self._classes:
            self._classes[kind] = self.plan.is_instance(value)
        return kind if self._classes[kind] else None

    def _values(self, slot: Slot, roots: dict[Slot, Sequence[Any]]) -> Sequence[Any]:
        key, name = slot
        if key is None:
            return roots[slot]
        holders = self.objects[key]
        if name == ITEMS:
            self.first[key] = [each[:] for each in holders]
            return [item for each in self.first[key] for item in each]
        if type(getattr(key, name, None)) is types.MemberDescriptorType or not key.__dictoffset__:
            return [own_attribute(each, name) for each in holders]
        return [each.__dict__.get(name, UNBOUND) for each in holders]

    def _fit(self, slot: Slot, values: Sequence[Any], surveys: bool) -> None:
        planned, found = self.plan.layouts.get(slot), self._layout(values, slot)
        if found is None or (planned is None and found == Unions((UNBOUND,))):
            self.plan.layouts.setdefault(slot, None)
        elif surveys:
            self.plan.layouts[slot] = merged(planned or found, found)
        elif merged(planned, found) != planned or planned is None:
            raise Misfit(slot, values[0])

    def _layout(self, values: Sequence[Any], slot: Slot) -> Layout | None:
        kinds = dict.fromkeys(map(type, values))
        alike = ([each for each in values if type(each) is kind] if len(kinds) > 1 else values for kind in kinds)
        found = [layout for each in alike for layout in self._layouts(each, slot)]
        return functools.reduce(merged, found) if found else None

    def _layouts(self, values: Sequence[Any], slot: Slot) -> Iterable[Any]:
        """Those of values of one type."""
        first = values[0]
        if (dtype := number_dtype(type(first))) is not None:
            return [Numbers(dtype, type(first) in PYTHON_NUMBERS)]
        if isinstance(first, tuple):
            rows = ([each for each in values if len(each) == length] for length in dict.fromkeys(map(len, values)))
            parts = (tuple(self._layout(part, slot) for part in zip(*each, strict=True)) for each in rows)
            return [Groups(TreeDef(type(first)), each) if each else Unions(((),)) for each in parts]  # type: ignore[arg-type]
        if self._key(first, slot) is None or type(first) is np.ndarray:
            return self._unlinked_layouts(values, slot)
        keys = map(self.keys.get, map(id, values)) if type(first) is list else [type(first)]
        return [References(key or self.plan.list_key(slot)) for key in dict.fromkeys(keys)]

    def _unlinked_layouts(self, values: Sequence[Any], slot: Slot) -> Iterable[Layout]:
        if type(values[0]) is np.ndarray and all(id(each) in self.keys for each in values):
            places = {(self.keys[id(each)], each.shape): None for each in values}
            return [Views.of(key, arrays.view_at(start, shape)) for key, shape in places for start in (0, 1)]
        distinct = tuple({constant_key(each): each for each in values}.values())
        for each in distinct:
            if each is not UNBOUND and not self.plan.is_constant(each):
                raise Misfit(slot, each)
        return [Unions(distinct)]

    def columns(self, slot: Slot) -> list[np.ndarray]:
        return self._columns(self.plan.layouts[slot], self.values[slot], slot)

    def _columns(self, layout: Any, values: Sequence[Any], slot: Slot) -> list[np.ndarray]:
        if not values:
            return [np.zeros(0, each.dtype) for each in layout.types()]
        if isinstance(layout, Numbers):
            if (packed := packing.numbers(values, set(map(type, values)), layout)) is None:
                raise Misfit(slot, max(values, key=abs))
            return packed[1]
        if isinstance(layout, References):
            return [np.array(list(map(self.addresses.__getitem__, map(id, values))), ir.INDEX)]
        if isinstance(layout, Groups):
            pairs = zip(layout.parts, zip(*values, strict=True), strict=True)
            return [column for part, each in pairs for column in self._columns(part, each, slot)]
        if isinstance(layout, Views):
            shapes = {shape: views.lengths_in(arrays.view_at(0, shape)) for shape in {each.shape for each in values}}
            lengths = np.array([shapes[each.shape] for each in values], ir.INDEX)
            lengths[:, 0] = [self.addresses[id(each)] for each in values]
            return [lengths[:, k].copy() for k, known in enumerate(layout.lengths) if known is None]
        return self._union_columns(layout, values, slot)

    def _union_columns(self, layout: Unions, values: Sequence[Any], slot: Slot) -> list[np.ndarray]:
        constants = {key: tag for tag, key in enumerate(layout.keys)}
        pools = {key: tag for tag, key in enumerate(layout.pools, len(constants))}
        families = {other.family: tag for tag, other in enumerate(layout.others, len(constants) + len(pools))}
        words, bits, keys, addresses = [], layout.bits, self.keys, self.addresses
        for value in values:
            if (tag := pools.get(keys.get(id(value)))) is not None:
                words.append(addresses[id(value)] << bits | tag)
            elif (tag := constants.get(constant_key(value))) is not None:
                words.append(tag)
            else:
                words.append(families[next(iter(self._layouts([value], slot))).family])
        columns = [np.array(words, ir.INDEX)]
        for other in layout.others:
            rows = np.flatnonzero(columns[0] == families[other.family])
            for part in self._columns(other, [values[row] for row in rows.tolist()], slot):
                columns.append(np.zeros(len(values), part.dtype))
                columns[-1][rows] = part
        return columns

    def arrays(self) -> list[np.ndarray]:
        return [x for each in self.objects.values() if each and type(each[0]) is np.ndarray for x in each]

    def headers(self, key: Hashable) -> list[np.ndarray]:
        """The starts and the lengths of a pool's lists."""
        lengths = np.array(list(map(len, self.first.get(key, ()))), ir.INDEX)
        return [np.cumsum(lengths) - lengths, lengths]

    def rows(self, key: Any) -> np.ndarray:
        """The buffer of a pool of arrays."""
        _, dtype, row = key
        held = self.objects[key] if row else map(operator.methodcaller("ravel"), self.objects[key])
        self.first[key] = np.concatenate([np.zeros((1, *row), dtype), *held])
        return self.first[key]
