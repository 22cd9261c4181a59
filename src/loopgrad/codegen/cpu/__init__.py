"""Turns a graph into machine code through LLVM: one call that updates arrays in place and fuses their arithmetic.

`program` writes the function, `regions` walks the ops and `rules` knows each primitive. `scope` decides what is stored
and when memory is reused, and `kernels` writes the loops over arrays. `scalars` and `runtime` are what they all call.
"""

from collections.abc import Callable, Collection
from typing import Any

from loopgrad import ir, passes
from loopgrad.codegen import runtime
from loopgrad.codegen.cpu import slots
from loopgrad.codegen.cpu.memory import Event
from loopgrad.codegen.cpu.program import translate
from loopgrad.codegen.cpu.recall import Built, Entry

# A graph with no loop, and no array larger than this, is over before the GIL could have been handed on.
BRIEF_SIZE = 256


def compile(graph: ir.Graph, donated: Collection[int] = ()) -> Callable[..., tuple[Any, ...]]:
    entry = Entry(graph, donated)
    built = entry.recall()
    if built is None:
        built = _build(passes.scalarize(graph), donated)
        entry.remember(built)
    inputs, outputs = slots.kinds(graph.inputs), slots.kinds(graph.outputs)
    return runtime.link(built.code, inputs, outputs, built.sites, built.bound, built.brief)


def _build(graph: ir.Graph, donated: Collection[int]) -> Built:
    made = translate(graph, donated)
    return Built(runtime.object_code(made.module), made.sites, made.bound, _is_brief(graph))


def memory_events(graph: ir.Graph, donated: Collection[int] = ()) -> list[Event]:
    """Where the native code for a graph allocates, and where it copies a whole array."""
    return translate(passes.scalarize(graph), donated).events


def _is_brief(graph: ir.Graph) -> bool:
    listed = list(graph.body.walk())
    sizes = [ir.static_size(value.shape) for op in listed for value in (*op.operands, *op.results)]
    small = all(size is not None and size <= BRIEF_SIZE for size in sizes)
    return small and not any(op.primitive is ir.loop_op for op in listed)
