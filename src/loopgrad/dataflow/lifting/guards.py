"""A guard says when a tensor is live within its frame: which way each of some predicates has to go.

Guards form a tree. Under a guard hangs one `Choice` for each predicate, and under that one guard for each way.
`None` is the guard that never holds.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from loopgrad.dataflow.graph import Tensor
from loopgrad.dataflow.lifting.forms import NotLiftable

# The passes recurse into regions, so a deeper nest is left to the executor.
DEEPEST = 64

Facts = dict[Tensor, int]


@dataclass(eq=False)
class Choice:
    """The ways of one predicate under one guard: false and true, or the values of an index."""

    outer: Guard
    pred: Tensor
    arms: list[Guard] = field(default_factory=list)

    @property
    def is_loop(self) -> bool:
        return self.pred.node.kind == "LoopCond"


@dataclass(eq=False)
class Guard:
    """`path` has a choice for each of the `facts`, from the outermost. A loop's own condition always comes first."""

    facts: Facts = field(default_factory=dict)
    path: tuple[Choice, ...] = ()
    choices: dict[Tensor, Choice] = field(default_factory=dict)

    @property
    def root(self) -> Guard:
        return self.path[0].outer if self.path else self

    def under(self, pred: Tensor, way: int, ways: int = 2) -> Guard | None:
        """This guard, and also that `pred` goes this way."""
        if pred in self.facts:
            return self if self.facts[pred] == way else None
        if self.facts and pred.node.kind == "LoopCond":
            return _extended(self.root.under(pred, way), self, self.facts)
        if pred not in self.choices:
            if len(self.path) >= DEEPEST:
                raise NotLiftable(f"its branches nest more than {DEEPEST} deep at {pred.name!r}")
            self.choices[pred] = choice = Choice(self, pred)
            choice.arms = [Guard({**self.facts, pred: each}, (*self.path, choice)) for each in range(ways)]
        arms = self.choices[pred].arms
        return arms[way] if way < len(arms) else None


def _extended(guard: Guard | None, other: Guard, preds: Iterable[Tensor]) -> Guard | None:
    """`guard`, with what `other` says of these predicates."""
    wanted = set(preds)
    for choice in other.path:
        if guard is not None and choice.pred in wanted:
            guard = guard.under(choice.pred, other.facts[choice.pred], len(choice.arms))
    return guard


def both(a: Guard | None, b: Guard | None) -> Guard | None:
    """The guard of a node that needs an input under each."""
    if a is None or b is None:
        return None
    if a is b or not b.facts:
        return a
    deeper, other = (a, b) if len(a.facts) >= len(b.facts) else (b, a)
    return _extended(deeper, other, other.facts)


def shared(guards: Sequence[Guard]) -> Guard:
    """What all of them say."""
    first = guards[0]
    preds = [pred for pred, way in first.facts.items() if all(guard.facts.get(pred) == way for guard in guards)]
    return _extended(first.root, first, preds) or first.root


def partition(guards: Sequence[Guard], known: set[Tensor]) -> bool:
    """Whether exactly one of them holds wherever the facts about the `known` predicates, which they share, do."""
    open_choices = [choice for choice in guards[0].path if choice.pred not in known]
    if len(guards) == 1:
        return not open_choices
    choice = next((each for each in open_choices if all(each.pred in guard.facts for guard in guards)), None)
    if choice is None:
        return False
    groups: list[list[Guard]] = [[] for _ in choice.arms]
    for guard in guards:
        groups[guard.facts[choice.pred] % len(groups)].append(guard)
    return all(group and partition(group, known | {choice.pred}) for group in groups)
