"""Runs a graph through XLA, on the device that JAX chooses.

XLA needs every shape in advance. A length that depends on the data gets a fixed room, and its arrays are padded to
that. A run that finds a room too small goes on only to measure, and is then made again with rooms that fit.
"""

from collections.abc import Callable, Collection
from typing import Any

from loopgrad import ir, passes
from loopgrad.errors import import_extra


def compile(graph: ir.Graph, donated: Collection[int] = ()) -> Callable[..., tuple[Any, ...]]:
    import_extra("jax", "xla")
    from loopgrad.codegen.xla.program import Program

    return Program(passes.optimize(graph))
