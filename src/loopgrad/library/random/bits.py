"""Seed sequences and bit generators, in plain Python that is staged. No attribute changes: only arrays do."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from loopgrad.library.random import seeds
from loopgrad.library.random.streams import advance, by_numpy, drawn, intrinsic, refuse
from loopgrad.ops.random import states
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values.requests import Decision

register_prelude(__name__)


@dataclass(frozen=True)
class SeedsLoaded(Decision):
    """Each bit generator has the very seed sequence that it was made from, since one of those is asked for."""


class Entropy:
    """It is loaded as a bit generator that the system seeds anew for each call."""


_ENTROPY = Entropy()


@intrinsic
def _entropy(cx: Context) -> Any:
    if cx.bake:
        cx.refuse("An exported function cannot draw random numbers.", "Draw them outside and pass them in.")
    return cx.held(_ENTROPY)


@intrinsic
def _need_seeds(cx: Context) -> None:
    cx.need(SeedsLoaded())


@intrinsic
def _kept(cx: Context, sequence: Any) -> Any:
    """An item of a list is copied, or the generators that are made from that list would all share its memory."""
    is_item = bool(operations.attribute(cx, sequence, "spawned").view)
    return cx.copy(sequence) if is_item and not cx.granted(SeedsLoaded()) else sequence


class SeedSequence:
    """It has its entropy and its key as words of 32 bits."""

    stands_for: ClassVar[type] = np.random.SeedSequence
    pool_size = seeds.POOL

    def __init__(self, entropy: Any = None, *, spawn_key: Any = (), pool_size: int = 4, n_children_spawned: int = 0):
        key = np.array(spawn_key, np.int64)
        if pool_size != seeds.POOL or (len(key) > 0 and np.any(key >> 32)):
            refuse("A `SeedSequence` is supported only with a `pool_size` of 4 and keys of 32 bits.", "Use `entropy`.")
        self.words = seeds.entropy_words(_entropy().random_raw(4).astype(np.uint32) if entropy is None else entropy)
        self.key, self.spawned = key.astype(np.uint32), np.full(1, n_children_spawned, np.int64)

    @property
    def n_children_spawned(self) -> int:
        return int(self.spawned[0])

    @property
    def spawn_key(self) -> tuple[int, ...]:
        return tuple(self.key.tolist())

    def all_words(self) -> Any:
        return np.concatenate([self.words, self.key])

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return seeds.generated(self.all_words(), n_words, dtype)

    def child(self, number: int) -> "SeedSequence":
        made = object.__new__(SeedSequence)
        made.words, made.spawned = self.words.copy(), np.zeros(1, np.int64)
        made.key = np.append(self.key, np.int64(number).astype(np.uint32))
        return made

    def reserve(self, count: int) -> int:
        """The number of the first of so many children."""
        if count < 0:
            raise ValueError("n_children must be non-negative")
        first = self.n_children_spawned
        advance(self.spawned, first + count)
        return first

    def spawn(self, n_children: int) -> list["SeedSequence"]:
        first = self.reserve(n_children)
        return [self.child(first + k) for k in range(n_children)]

    def realized(self) -> Any:
        whole, words = int.from_bytes(self.words.astype("<u4").tobytes(), "little"), self.words.tolist()
        entropy = whole if len(words) == seeds.POOL or words[-1] else words
        return np.random.SeedSequence(entropy, spawn_key=self.spawn_key, n_children_spawned=self.n_children_spawned)


class SavedState:
    """What `state` and `get_state` give. It can be given back, or returned."""

    def __init__(self, bits: str, words: Any, form: str) -> None:
        self.bits, self.words, self.form = bits, words.copy(), form

    def __getitem__(self, key: Any) -> None:
        refuse("A generator's state cannot be looked into in compiled code.", "Return it, and look into it outside.")

    def realized(self) -> Any:
        owner = states.made(self.bits, self.words, self.form != "bits")
        return owner.state if self.form == "bits" else owner.get_state(legacy=self.form == "tuple")


class BitGenerator:
    """`_seed_seq` is None if it has none, or if it is the caller's and has not been asked for."""

    stands_for: ClassVar[Any]
    is_legacy = False
    _seed_seq: Any = None

    def __init__(self, seed: Any = None, counter: Any = None, key: Any = None) -> None:
        if counter is not None or key is not None:
            refuse("`counter` and `key` are not supported.", "Give a seed, or make the bit generator outside.")
        sequence: Any = seed if isinstance(seed, np.random.SeedSequence) else SeedSequence(seed)
        self._seed_seq, self.words = _kept(sequence), seeds.seeded(type(self).__name__, sequence.all_words())

    @classmethod
    def of(cls, words: Any) -> Any:
        made = object.__new__(cls)
        made._seed_seq, made.words = None, words
        return made

    @property
    def _bit_generator(self) -> "BitGenerator":
        return self

    @property
    def seed_seq(self) -> Any:
        _need_seeds()
        return self._seed_seq

    @property
    def state(self) -> Any:
        return SavedState(type(self).__name__, self.words, "bits")

    @state.setter
    def state(self, saved: Any) -> None:
        if not isinstance(saved, SavedState):
            refuse("Only a state that was saved in compiled code can be restored there.", "Restore it outside.")
        if saved.bits != type(self).__name__:
            raise ValueError(f"state must be for a {type(self).__name__} RNG")
        advance(self.words, saved.words)

    def random_raw(self, size: Any = None) -> Any:
        if size is None:
            refuse("A word of 64 bits may be too large for a Python int here.", "Use `random_raw(1)[0]`.")
        return drawn(self, "random_raw", size).astype(np.uint64)

    def spawn(self, n_children: int, wrap: Any = lambda bits: bits) -> list[Any]:
        parent = self.seed_seq
        if parent is None:
            raise TypeError("The underlying SeedSequence does not implement spawning.")
        first = parent.reserve(n_children)
        return [wrap(type(self)(parent.child(first + k))) for k in range(n_children)]

    def jumped(self, jumps: int = 1) -> Any:
        made = type(self)()
        made.words[:] = self.words
        by_numpy(made, "jumped", 0, None, jumps)
        return made

    def advance(self, delta: int) -> Any:
        by_numpy(self, "advance", 0, None, delta)
        return self

    def realized(self) -> Any:
        made = self.stands_for(self._seed_seq)
        states.restore(made, self.words)
        return made


CLASSES: dict[str, Any] = {
    name: type(name, (BitGenerator,), {"stands_for": getattr(np.random, name), "__module__": __name__})
    for name in states.SIZES
}
# Pickles find them by name.
globals().update(CLASSES)
