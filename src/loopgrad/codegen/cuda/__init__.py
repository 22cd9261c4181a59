"""The `cuda` backend: the CPU's plan, statement writer and scalar code, with independent work as kernels on a GPU.

`plan.scheduling.grids` decides what runs where. `threads` writes the kernels and `host` the native code between them,
which a `conductor` serves with `memory` and the `driver`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from typing import Any

from loopgrad import ir, passes
from loopgrad.codegen import plan
from loopgrad.codegen.cuda import memory
from loopgrad.codegen.cuda.driver import TARGET
from loopgrad.codegen.cuda.host import Main
from loopgrad.codegen.cuda.program import Program
from loopgrad.codegen.cuda.threads import refusal
from loopgrad.codegen.llvm.scalars.freestanding import MissingError
from loopgrad.codegen.llvm.scalars.reals import C_NAMES
from loopgrad.codegen.plan.scheduling.grids.placement import Placed, place_plan
from loopgrad.errors import UnsupportedError
from loopgrad.target import host


def compile(graph: ir.Graph, donated: Collection[int] = ()) -> Callable[..., tuple[Any, ...]]:
    """An input may also be a `DeviceArray`. If one is, so are the arrays among the results."""
    device, placed = memory.device(), placement(graph, donated)
    if not placed.uses_device:
        reasons = {note.source: f"{note.source}: this runs {note.text}." for note in reversed(placed.notes)}
        raise UnsupportedError(
            "\n".join([f"`{graph.name}` has nothing for a GPU to do.", *reversed(reasons.values())])
            + "\nA GPU needs a loop whose trips are independent, or arithmetic on arrays of more than 32 elements. "
            'Use backend="native".'
        )
    for source, text in {note.source: note.text for note in reversed(placed.notes) if note.slow}.items():
        message = f'Though the backend is "cuda", this runs {text}'
        warnings.warn_explicit(message, UserWarning, *(source[:2] if source else (graph.name, 0)))
    try:
        return Program(device, Main(placed, host()), graph, donated)
    except MissingError as missing:
        names = {op: C_NAMES.get(op.primitive.name, op.primitive.name) for op in graph.body.walk()}
        users = (op for op, name in names.items() if str(missing) in (name, name.rpartition(".")[0]))
        raise refusal(next(users, None), f"`{missing}` has no code for the GPU") from None


def placement(graph: ir.Graph, donated: Collection[int] = ()) -> Placed:
    """It needs no GPU."""
    return place_plan(plan.plan_of(passes.for_threads(graph, TARGET), TARGET, donated), host(), TARGET)
