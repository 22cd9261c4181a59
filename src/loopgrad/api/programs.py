"""A call, staged: its graph, and what goes in and comes out. Exports, clusters and transforms start from here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, passes, staging
from loopgrad.errors import LoopgradError
from loopgrad.staging.boundary.guards import MISS, as_tuple
from loopgrad.staging.interpreter.exceptions import PENDING_CHANGES
from loopgrad.staging.protocol.structure import Rebuilding


@dataclass(frozen=True)
class StagedCall:
    """`inputs` are the values of the graph's inputs for this call, and `objects` what the call may change."""

    graph: ir.Graph
    inputs: tuple[Any, ...]
    objects: tuple[Any, ...]
    program: staging.Program

    @property
    def result_count(self) -> int:
        """How many of the graph's outputs make up the result. The others are the new contents of changed arguments."""
        return self.program.result_count

    def finish(self, outputs: Sequence[Any]) -> Any:
        return finish(self.program, outputs, self.objects)


def finish(program: staging.Program, outputs: Sequence[Any], objects: Sequence[Any]) -> Any:
    """Make the call's changes to what it was given, and give its result."""
    source = Rebuilding(_disentangled(program, outputs, objects) if program.donated else outputs, objects)
    result = program.result.real(source)
    program.changes.apply(source)
    return result


def _disentangled(program: staging.Program, outputs: Sequence[Any], objects: Sequence[Any]) -> list[Any]:
    """A backend may leave any output in the memory of a changed argument. Only that argument's own may stay there."""
    targets = {getattr(change.value, "leaf", None): objects[change.position] for change in program.changes.changes}
    uses = Counter(map(id, (*outputs, *objects)))
    return [
        output.copy()
        if isinstance(output, np.ndarray) and uses[id(output)] > 1 and output is not targets.get(leaf)
        else output
        for leaf, output in enumerate(outputs)
    ]


def keep_earlier_writes(error: BaseException, objects: Sequence[Any]) -> None:
    """Make the changes that a call had made by the time it raised."""
    if pending := vars(error).pop(PENDING_CHANGES, None):
        changes, details = pending
        changes.apply(Rebuilding(details, objects))


def stage_call(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    bake: bool = False,
    static: Collection[int | str] = (),
) -> StagedCall:
    """Stage `function(*args, **kwargs)`. With `bake`, the graph's only inputs are the arguments."""
    args, kwargs = tuple(args), dict(kwargs or {})
    static = static or getattr(function, "static_arguments", ())
    program = staging.stage(staging.Request(function, args, kwargs, static, bake), staging.Hints())
    guards = program.guards
    found = guards.function([f"return {as_tuple(guards.inputs)}, {as_tuple(guards.objects)}"])(args, kwargs)
    if found is MISS:
        raise changed_while_staged(program)
    inputs, objects = found
    return StagedCall(passes.prune(program.graph), inputs, objects, program)


def changed_while_staged(program: staging.Program) -> LoopgradError:
    return LoopgradError(f"the arguments or the globals of `{program.graph.name}` changed while it was being compiled")


def trace(f: Any, /, *args: Any, **kwargs: Any) -> ir.Graph:
    """The graph of `f` for arguments like these, without running it. `str()` prints it."""
    return stage_call(f, args, kwargs).graph
