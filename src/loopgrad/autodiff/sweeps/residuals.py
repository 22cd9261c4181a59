"""The program's values as the reverse sweep sees them: kept, read from a stack, or computed again, on first use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from loopgrad import ir, ops
from loopgrad.autodiff.sweeps.forward import Forward
from loopgrad.ir import Region, Value


class Residuals(ir.Copier):
    """`state` is that of the reverse sweep, which has the cursors and the arrays that are rewound."""

    def __init__(self, forward: Forward, state: dict[Hashable, Value]) -> None:
        super().__init__()
        self.forward, self.plan, self.state = forward, forward.plan, state
        # The region of the reverse sweep that stands for each of the program's.
        self._mirrors: dict[Region, Region | None] = {}
        self._loaders: dict[Value, Callable[[], Value]] = {}

    def enter(self, region: Region) -> None:
        """Start to reverse a run of `region` in the open one, and move the cursors below what that run stored."""
        self._mirrors[region] = ir.current_region()
        if not self.plan.depths[region]:
            self._loaders.update({value: partial(self._kept, value) for value in self.plan.stored.get(region, ())})
            return
        for entry in self.forward.tape.entries(region):
            start = self.state[entry.stack] = self.state[entry.stack] - entry.length(self.values)
            for value in entry.values:
                self._loaders[value] = partial(
                    entry.load, value, self.forward.contents[entry.stack], start, self.values
                )
        for position, block in self.forward.tape.handed_on[region].items():
            where = self.forward.contents[block.stack], self.state[block.stack] + 1
            following = region.results[1 + position]
            self._loaders[following] = partial(block.load, following, *where, self.values)

    def _kept(self, value: Value) -> Value:
        kept = self.forward.value(value)
        # What comes out of a branch has lost its lengths.
        return kept if value.region is self.plan.root else ops.reshape(kept, self.values(value.shape))

    def value(self, old: Value) -> Value:
        found = self.mapping.get(old)
        if found is not None or old.is_const:
            return old if found is None else found
        if old.region not in self.plan.depths:
            return self.forward.value(old)
        if old in self.plan.rewound:
            return self.state[self.plan.rewound[old]]
        if old.op and self.plan.follows_rewinding(old):
            return old.op.primitive(*self.values(old.op.args))
        pending = [old]
        while pending:
            value = pending[-1]
            missing = [] if value in self._loaders else self._missing_for(value)
            pending += missing
            if not missing and pending.pop() not in self.mapping:
                self._supply(value)
        return self.mapping[old]

    def _missing_for(self, value: Value) -> list[Value]:
        assert value.op is not None, f"the plan does not supply {value!r}"
        own = (used for used in value.op.uses if used.region in self.plan.depths and used not in self.mapping)
        return [used for used in own if not self.plan.follows_rewinding(used)]

    def _supply(self, value: Value) -> None:
        with ir.inside(self._mirrors[self.plan.homes[value]]):
            if value in self._loaders:
                loaded = self.mapping[value] = self._loaders[value]()
                if loaded.made_by(ops.read):
                    loaded.name, loaded.bounds = value.name, value.bounds
            else:
                assert value.op is not None
                self.copy((value.op,))
