"""`Generator` and `RandomState`, in plain Python that is staged."""

from typing import Any, ClassVar

import numpy as np

from loopgrad.library.random import bits, choices, distributions, seeds, vectors
from loopgrad.library.random.streams import advance, refuse
from loopgrad.ops.random import states
from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

PCG64, MT19937 = bits.CLASSES["PCG64"], bits.CLASSES["MT19937"]


class _Draws:
    """It also has a method for each of the distributions of single numbers."""

    _bit_generator: Any

    choice, permutation, shuffle = choices.choice, choices.permutation, choices.shuffle
    dirichlet, multinomial, multivariate_normal = vectors.dirichlet, vectors.multinomial, vectors.multivariate_normal


def _method(name: str) -> Any:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return distributions.distributed(self, name, *args, **kwargs)

    return method


for _name in distributions.DISTRIBUTIONS:
    setattr(_Draws, _name, _method(_name))


class Generator(_Draws):
    stands_for: ClassVar[type] = np.random.Generator
    is_legacy = False
    permuted, multivariate_hypergeometric = choices.permuted, vectors.multivariate_hypergeometric

    def __init__(self, bit_generator: Any) -> None:
        if not isinstance(bit_generator, np.random.BitGenerator):
            raise AttributeError(f"'{type(bit_generator).__name__}' object has no attribute 'capsule'")
        self._bit_generator = bit_generator

    @property
    def bit_generator(self) -> Any:
        return self._bit_generator

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return distributions.integers(self, low, high, size, dtype, endpoint)

    def spawn(self, n_children: int) -> list[Any]:
        return self._bit_generator.spawn(n_children, Generator)

    def realized(self) -> Any:
        return np.random.Generator(self._bit_generator)


def default_rng(seed: Any = None) -> Any:
    if isinstance(seed, np.random.Generator):
        return seed
    if isinstance(seed, (np.random.RandomState, np.random.BitGenerator)):
        return Generator(seed._bit_generator)  # type: ignore[union-attr]
    return Generator(PCG64(seed))


class RandomState(_Draws):
    """The normal number that it keeps in hand is in the state of its bit generator."""

    stands_for: ClassVar[type] = np.random.RandomState
    is_legacy = True
    random_sample = _method("random")

    def __init__(self, seed: Any = None) -> None:
        if isinstance(seed, np.random.BitGenerator):
            if seed.words[states.HAS_GAUSS]:  # type: ignore[attr-defined]
                refuse("Two `RandomState`s cannot share a bit generator.", "Give each its own.")
            self._bit_generator = seed
        else:
            self._bit_generator = MT19937() if seed is None else MT19937.of(seeds.legacy_seeded(seed))
        # For when it is returned, since a real bit generator has no room for that number.
        self.state = self._bit_generator.words

    def seed(self, seed: Any = None) -> None:
        if type(self._bit_generator).__name__ != "MT19937":
            raise TypeError("can only re-seed a MT19937 BitGenerator")
        advance(self._bit_generator.words, MT19937().words if seed is None else seeds.legacy_seeded(seed))

    def get_state(self, legacy: bool = True) -> Any:
        own = self._bit_generator
        return bits.SavedState(type(own).__name__, own.words, "tuple" if legacy else "dict")

    def set_state(self, state: Any) -> None:
        self._bit_generator.state = state

    def rand(self, *shape: int) -> Any:
        return distributions.distributed(self, "random", shape or None)

    def randn(self, *shape: int) -> Any:
        return distributions.distributed(self, "standard_normal", shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return distributions.integers(self, low, high, size, dtype, False)

    def realized(self) -> Any:
        states.restore(made := np.random.RandomState(self._bit_generator), self.state)
        return made


def the_global() -> Any:
    """The one that the functions of `np.random` draw from."""
    return np.random.mtrand._rand


def seed(seed: Any = None) -> None:
    the_global().seed(seed)


def sample(size: Any = None) -> Any:
    return the_global().random(size)
