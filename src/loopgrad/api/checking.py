"""Compares a derivative with finite differences of the function as plain Python runs it."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad.api.transforms import vjp
from loopgrad.errors import LoopgradError
from loopgrad.staging import origins

Path = tuple[Any, ...]
# Steps, as powers of the dtype's rounding unit: a long one suits a noisy function, a short one a sharply curved one.
STEP_POWERS = (0.4, 0.3, 0.5, 0.6)
ROUNDING_MARGIN = 8


class GradientMismatch(LoopgradError, AssertionError):
    """A derivative disagrees with finite differences."""


def check_grad(
    f: Callable[..., Any], *args: Any, argnums: int | Sequence[int] | None = None, rtol: float = 1e-4
) -> float:
    """Raise an `AssertionError` unless the reverse derivative of `f` at `args` agrees with central differences.

    Each floating-point number and array in the arguments, or in those at `argnums`, is moved along a seeded random
    direction. A result with several numbers is summed with random weights. Gives the largest relative difference.
    """
    rng = np.random.default_rng(0)
    # A generator among the arguments has to start from the same state each time. Arrays keep what they share.
    value, pullback = vjp(f, *copy.deepcopy(args, {id(each): each for each in args if isinstance(each, np.ndarray)}))
    weights = _mapped(value, lambda _, leaf: _random_like(rng, leaf))
    slopes = dict(_leaves(pullback(weights)))
    chosen = range(len(args)) if argnums is None else [at % len(args) for at in np.atleast_1d(argnums)]
    points = [(path, leaf) for path, leaf in _leaves(args) if path[0] in chosen]
    if not points:
        raise TypeError("check_grad found no floating-point number or array among the arguments")

    def weighted(path: Path, moved: Any) -> tuple[float, float]:
        result = f(*_mapped(copy.deepcopy(args), lambda at, leaf: moved if at == path else leaf))
        terms = [leaf * weight for (_, leaf), (_, weight) in zip(_leaves(result), _leaves(weights), strict=True)]
        noise = sum(np.finfo(np.result_type(term)).eps * np.sum(np.abs(term)) for term in terms)
        return float(np.real(sum(map(np.sum, terms)))), float(noise)

    worst = 0.0
    for path, point in points:
        direction = _random_like(rng, point) * _scale(point)
        slope = float(np.real(np.sum(slopes[path] * direction)))
        trials = [_Trial.of(functools.partial(weighted, path), point, direction, p) for p in STEP_POWERS]
        best = min(trials, key=lambda trial: trial.disagreement(slope))
        if not best.disagreement(slope) <= rtol:
            raise GradientMismatch(f"the derivative in {_name(f, path)} {best.explanation(slope)}")
        worst = max(worst, best.disagreement(slope))
    return worst


@dataclasses.dataclass(frozen=True)
class _Trial:
    """One-sided differences with one step, and how much of them may be rounding."""

    ahead: float
    behind: float
    noise: float

    @staticmethod
    def of(function: Callable[[Any], tuple[float, float]], point: Any, direction: Any, power: float) -> _Trial:
        step = float(np.finfo(np.result_type(point)).eps) ** power
        (low, _), (middle, noise), (high, _) = (function(point + sign * step * direction) for sign in (-1, 0, 1))
        return _Trial((high - middle) / step, (middle - low) / step, ROUNDING_MARGIN * noise / step)

    @property
    def central(self) -> float:
        return (self.ahead + self.behind) / 2

    def disagreement(self, slope: float) -> float:
        """Rounding excuses a difference only where it hides the slope altogether."""
        size = max(abs(slope), abs(self.central))
        if not np.isfinite(slope + self.central):
            return np.inf
        return (
            0.0
            if size <= self.noise and abs(slope) <= self.noise / ROUNDING_MARGIN**2
            else abs(slope - self.central) / size
        )

    def explanation(self, slope: float) -> str:
        text = f"is {slope:.9g} along a random direction, but a central difference gives {self.central:.9g}."
        if not np.isfinite(slope):
            return f"{text} Use debug_nans=True to find where it stops being finite."
        if abs(self.ahead - self.behind) > abs(slope - self.central):
            sides = f"{self.behind:.9g} behind and {self.ahead:.9g} ahead"
            return f"{text} The function has a jump or a kink here, where its slopes are {sides}: try another point."
        return f"{text} Look for a stop_gradient, a custom_vjp rule, or a loop with back_prop=False."


def _scale(point: Any) -> float:
    finite = np.abs(point)[np.isfinite(point)] if np.ndim(point) else [abs(point)] * bool(np.isfinite(point))
    return float(np.max(finite, initial=0.0)) or 1.0


def _random_like(rng: np.random.Generator, leaf: Any) -> Any:
    noise = rng.standard_normal(np.shape(leaf)) + 1j * rng.standard_normal(np.shape(leaf))
    noise = np.asarray(noise if np.iscomplexobj(leaf) else noise.real, np.result_type(leaf))
    return noise if isinstance(leaf, np.ndarray) else type(leaf)(noise[()])


def _leaves(tree: Any) -> Iterator[tuple[Path, Any]]:
    found: list[tuple[Path, Any]] = []

    def note(path: Path, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    _mapped(tree, note)
    return iter(found)


def _mapped(tree: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """A tree of Python objects with each inexact number and array changed."""
    if isinstance(tree, float | complex | np.inexact) or (isinstance(tree, np.ndarray) and tree.dtype.kind in "fc"):
        return change(path, tree)
    if isinstance(tree, tuple | list):
        items = [_mapped(item, change, (*path, position)) for position, item in enumerate(tree)]
        return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
    if isinstance(tree, dict):
        return {key: _mapped(item, change, (*path, key)) for key, item in tree.items()}
    if not dataclasses.is_dataclass(tree) or isinstance(tree, type):
        return tree
    changed = copy.copy(tree)
    for field in dataclasses.fields(tree):
        object.__setattr__(changed, field.name, _mapped(getattr(tree, field.name), change, (*path, field.name)))
    return changed


def _name(f: Callable[..., Any], path: Path) -> str:
    names = list(origins.signature(f).parameters)
    name = f" ({names[path[0]]})" if path[0] < len(names) else ""
    return f"argument {path[0]}{name}" + "".join(f"[{step!r}]" for step in path[1:])
