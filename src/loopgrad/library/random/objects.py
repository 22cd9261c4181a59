"""The caller's generators: their states are inputs, and are written back. Also the models of NumPy's constructors."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.library.random import bits, generators, seeds
from loopgrad.ops.random import states
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.instances import Instance
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import register_kind
from loopgrad.staging.protocol.models import register_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Elements
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import OUTSIDE
from loopgrad.staging.values.objects import Conflict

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
    return np.array(words + [0] * (seeds.POOL - len(words)), seeds.HALF)


def _key_of(sequence: Any) -> np.ndarray:
    return np.array(seeds.known_words(sequence.spawn_key), seeds.HALF)


def _spawned_by(sequence: Any) -> np.ndarray:
    return np.array([sequence.n_children_spawned], np.int64)


def _spawn_up_to(sequence: Any, count: np.ndarray) -> None:
    sequence.spawn(max(count[0] - sequence.n_children_spawned, 0))


def _fresh_words(unused: Any) -> np.ndarray:
    return states.words_of(np.random.SFC64())


def _is_known(thing: Any) -> bool:
    """Whether it is made of NumPy's own parts."""
    if type(thing) is np.random.SeedSequence:
        return thing.pool_size == seeds.POOL
    return type(thing) in OURS and type(states.bit_generator_of(thing)) in OURS


class Generators(Passable):
    priority = 1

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
            _fill(staged, words=array(_fresh_words), _seed_seq=None)
        elif type(thing) is np.random.SeedSequence:
            boundary.guards.require(f"{place.code}.pool_size == {seeds.POOL}")
            _fill(staged, words=array(_entropy_of), key=array(_key_of), spawned=array(_spawned_by, _spawn_up_to))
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


register_kind(Generators(), Generators)
