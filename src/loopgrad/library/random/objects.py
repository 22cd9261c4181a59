"""The caller's generators: their states are inputs, and are written back. Also the models of NumPy's constructors."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library.random import bits, generators, seeds
from loopgrad.ops.random import states
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change, PackedItems
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.columns import ONLY_NONE, Layout
from loopgrad.staging.objects.instances import Instance, InstanceDef
from loopgrad.staging.objects.layouts import Arrays, Groups, List, Stack
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import kind_of, register_kind
from loopgrad.staging.protocol.models import register_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Elements
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND
from loopgrad.staging.values.objects import Conflict
from loopgrad.staging.values.requests import ItemsApart, KeptIdentities

SEEDS = np.random.SeedSequence
# So many in a list are loaded one by one.
FEW = 4
_CLASSES: list[Any] = [generators.Generator, generators.RandomState, bits.SeedSequence, *bits.CLASSES.values()]
OURS = {each.stands_for: each for each in _CLASSES}
for _real, _ours in OURS.items():
    register_model(_real, _ours)
for _name, _ours in {"default_rng": generators.default_rng, "seed": generators.seed}.items():
    register_model(getattr(np.random, _name), _ours)
for _name in ("sample", "ranf"):
    register_model(getattr(np.random, _name), generators.sample)


def _entropy_of(sequence: Any) -> np.ndarray:
    words = seeds.known_words(sequence.entropy)
    if sequence.pool_size != seeds.POOL:
        raise ValueError("the pool has another size than when the function was compiled")
    return np.array(words + [0] * (seeds.POOL - len(words)), seeds.HALF)


def _key_of(sequence: Any) -> np.ndarray:
    return np.array(seeds.known_words(sequence.spawn_key), seeds.HALF)


def _spawned_by(sequence: Any) -> np.ndarray:
    return np.array([sequence.n_children_spawned], np.int64)


def _spawn_up_to(sequence: Any, count: np.ndarray) -> None:
    sequence.spawn(max(count[0] - sequence.n_children_spawned, 0))


# The arrays of a bit generator and of a seed sequence, by attribute, and how each is read and written.
_ARRAYS: tuple[dict[str, tuple[Any, Any]], ...] = (
    {"words": (states.words_of, states.restore)},
    {"words": (_entropy_of, None), "key": (_key_of, None), "spawned": (_spawned_by, _spawn_up_to)},
)


def _fresh_words(unused: Any) -> np.ndarray:
    return states.words_of(np.random.SFC64())


def _is_known(thing: Any) -> bool:
    """Whether it is made of NumPy's own parts."""
    if type(thing) is np.random.SeedSequence:
        return thing.pool_size == seeds.POOL
    return type(thing) in OURS and type(states.bit_generator_of(thing)) in OURS


class Generators(Passable):
    priority = 1
    is_named_by_pools = True

    def accepts(self, thing: Any) -> bool:
        is_method = type(thing) is types.MethodType
        return _is_known(thing.__self__ if is_method else thing) or type(thing) is bits.Entropy

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        def part(name: str) -> tuple[Any, Place]:
            return getattr(thing, name), place.within(boundary.guards.let(f"{place.code}.{name}"), name)

        if type(thing) is types.MethodType:
            boundary.guards.require(f"{place.code}.__func__ is {boundary.guards.name(thing.__func__)}")
            return operations.attribute(boundary.cx, boundary.translate(*part("__self__")), thing.__name__)
        staged = Instance(OURS.get(type(thing), bits.CLASSES["SFC64"]), OUTSIDE)
        boundary.adopt(thing, place, staged)

        def array(read: Callable[[Any], np.ndarray], write: Any = None) -> Array:
            code = boundary.guards.let(f"{boundary.guards.name(read)}({place.code})")
            own = place.within(code, read.__name__)._replace(is_constant=False, is_static=False)
            buffer = boundary.inputs.buffer(read(thing), own)
            # It is made for the call, so there is nothing to spare by working in its memory.
            del boundary.inputs.positions[buffer]
            if write:
                boundary.write_back(buffer, own, self, boundary.positions[staged], write)
            return Array(buffer)

        if type(thing) is bits.Entropy:
            _fill(staged, words=array(_fresh_words))
        elif type(thing) is np.random.SeedSequence:
            _fill(staged, **{name: array(*ways) for name, ways in _ARRAYS[True].items()})
        elif type(thing) is np.random.Generator:
            _fill(staged, _bit_generator=boundary.translate(*part("_bit_generator")))
        elif type(thing) is np.random.RandomState:
            real, within = part("_bit_generator")
            if any(each is real for each in boundary.objects):
                return Conflict("This `RandomState` shares its bit generator.", "Pass only one of the two.")
            boundary.guards.require(f"type({within.code}) is {boundary.guards.name(type(real))}")
            inner, words = Instance(OURS[type(real)], OUTSIDE), array(states.words_of, states.restore)
            boundary.adopt(real, within, inner)
            _fill(inner, words=words, _seed_seq=_seeds(boundary, real, within))
            _fill(staged, _bit_generator=inner, state=words)
        else:
            _fill(staged, words=array(states.words_of, states.restore), _seed_seq=_seeds(boundary, thing, place))
        return staged

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        return Change(target.position, Elements(snapshot.leaf(Array(target.location).read()), "C"), target.name)


def _fill(instance: Instance, **fields: Any) -> None:
    for name, value in fields.items():
        instance.field(name).value = value


def _seeds(boundary: Boundary, real: Any, place: Place) -> Any:
    is_wanted = boundary.cx.granted(bits.SeedsLoaded())
    return boundary.translate(real.seed_seq, place.within(f"{place.code}.seed_seq", "seeds")) if is_wanted else None


def _holders(items: list[Any]) -> list[Any]:
    """The bit generators of some generators, or else the items. They are all of one class, and distinct."""
    held = [each._bit_generator for each in items] if set(map(type, items)) == {np.random.Generator} else items
    return held if len(set(map(type, held))) == 1 and len(set(map(id, held))) == len(held) else []


def _table(read: Callable[[Any], np.ndarray], holders: list[Any]) -> np.ndarray | None:
    rows = list(map(read, holders))
    return np.array(rows) if len(set(map(len, rows))) == 1 else None


def _write_rows(write: Any, holders: list[Any], table: np.ndarray, before: np.ndarray) -> None:
    for k in np.flatnonzero((table != before).any(axis=1)):
        write(holders[k], table[k])


class Lists(Generators):
    """A long list of generators, or of seed sequences, is a table with a row for each, and so a loop can share it."""

    is_named_by_pools = False

    def accepts(self, thing: Any) -> bool:
        is_long = type(thing) is list and len(thing) > FEW and type(thing[0]) in (np.random.Generator, SEEDS)
        return is_long and bool(held := _holders(thing)) and _is_known(held[0])

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        cx, guards, held, apart = boundary.cx, boundary.guards, _holders(thing), ItemsApart(place.key)
        arrays = _ARRAYS[type(held[0]) is SEEDS]
        tables = [_table(read, held) for read, _ in arrays.values()]
        needs_items = cx.granted(apart) or cx.granted(KeptIdentities()) or cx.granted(bits.SeedsLoaded())
        if needs_items or any(table is None for table in tables):
            return kind_of(List(())).load(boundary, thing, place)  # type: ignore[attr-defined]
        code, staged = guards.let(f"{guards.name(_holders)}({place.code})"), List(UNBOUND, OUTSIDE)
        for listed, first in ((place.code, thing[0]), (code, held[0])):
            guards.require(f"type({listed}[0]) is {guards.name(type(first))}")
        boundary.adopt(thing, place, staged)
        position, columns, parts = boundary.position_of(held, code), [], list[Layout]()
        for (read, write), table in zip(arrays.values(), tables, strict=True):
            own = place.within(guards.let(f"{guards.name(_table)}({guards.name(read)}, {code})"), read.__name__)
            columns.append(boundary.inputs.column(table, own, apart))  # type: ignore[arg-type]
            parts.append(Arrays(columns[-1].dtype, (None,)))
            if write:
                boundary.write_back(columns[-1].buffer, own, self, position, functools.partial(_write_rows, write))
        if held is thing:
            layout = Groups(InstanceDef(bits.SeedSequence, tuple(arrays)), tuple(parts))
        else:
            # An item is taken to alias the first column, so that must not be one that changes.
            columns.insert(0, Array(Buffer(ops.zeros(columns[0].shape[:1], ir.INDEX))))
            cx.heap.register(columns[0].buffer, OUTSIDE)
            layout = Groups(InstanceDef(OURS[type(held[0])], ("_seed_seq", "words")), (ONLY_NONE, *parts))
            layout = Groups(InstanceDef(generators.Generator, ("_bit_generator",)), (layout,))
        staged.value = Stack(layout, tuple(columns), is_filled=True)
        boundary.write_back(staged, place, self, position)
        return staged

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        if type(target.location) is List:
            snapshot.cx.need(ItemsApart(target.key))
        return super().change(snapshot, target)._replace(before=target.before())

    def packed(self, boundary: Boundary, target: WriteBackTarget) -> PackedItems | None:
        if type(target.location) is not List:
            return None
        buffers, at = [column.buffer for column in target.first.columns], target.position
        return PackedItems(buffers, boundary.objects[at], boundary.guards.objects[at], ItemsApart(target.key))


register_kind(Generators(), Generators)
register_kind(Lists(), Lists)
