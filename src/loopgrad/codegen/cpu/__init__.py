"""Turns a graph into machine code through LLVM: one call that updates arrays in place and fuses their arithmetic.

`codegen.plan` decides what the code does. Here `program` writes the scheduled plan as a function, `statements` knows
each kind of statement, and `scans` and `llvm.nests` write the loops over arrays.
"""

from collections.abc import Callable, Collection
from typing import Any

from loopgrad import ir, passes
from loopgrad.codegen import plan, runtime
from loopgrad.codegen.cpu.program import Translation, emit
from loopgrad.codegen.cpu.recall import Built, Entry
from loopgrad.target import Target, host

# A graph with no loop, and no array larger than this, is over before the GIL could have been handed on.
BRIEF_SIZE = 256
TAPE_ADVICE = (
    "out of memory in a gradient, which stores values from every trip of its loops. "
    "Give `grad` or `value_and_grad` a memory_limit, in bytes, and it will store less and run the loops again"
)


def compile(
    graph: ir.Graph, donated: Collection[int] = (), target: Target | None = None
) -> Callable[..., tuple[Any, ...]]:
    """The target is this machine, or one that asks for no more than it has."""
    target = target or host()
    entry = Entry(graph, donated, target)
    built = entry.recall()
    if built is None:
        optimized = passes.scalarize(graph, target)
        made = translate(optimized, target, donated)
        code = runtime.object_code(made.module, libraries=[runtime.CORE])
        built = Built(code, made.sites, made.bound, _is_brief(optimized))
        entry.remember(built)
    inputs, outputs = ([(value.dtype, value.ndim) for value in values] for values in (graph.inputs, graph.outputs))
    advice = TAPE_ADVICE if _has_tape(graph) else None
    return runtime.link(built.code, inputs, outputs, built.sites, built.bound, built.brief, advice)


def translate(graph: ir.Graph, target: Target, donated: Collection[int] = ()) -> Translation:
    return emit(plan.schedule(plan.plan_of(graph, target, donated), target), target)


def memory_events(graph: ir.Graph, donated: Collection[int] = ()) -> list[plan.Event]:
    """Where the native code for a graph allocates, and where it copies a whole array."""
    target = host()
    return list(plan.events(plan.plan_of(passes.scalarize(graph, target), target, donated).body))


def _has_tape(graph: ir.Graph) -> bool:
    return any(op.primitive is ir.loop_op and ir.Loop.of(op).options.tag is not None for op in graph.body.walk())


def _is_brief(graph: ir.Graph) -> bool:
    listed = list(graph.body.walk())
    sizes = [ir.static_size(value.shape) for op in listed for value in (*op.operands, *op.results)]
    small = all(size is not None and size <= BRIEF_SIZE for size in sizes)
    return small and not any(op.primitive.repeats for op in listed)
