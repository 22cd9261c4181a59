"""The order in which the passes run."""

from __future__ import annotations

from loopgrad import ir
from loopgrad.analysis.liveness import Liveness
from loopgrad.passes.calls import without_calls
from loopgrad.passes.finalization import finalize
from loopgrad.passes.promotion import Promoter
from loopgrad.passes.pruning import LiveCopier
from loopgrad.passes.scalarization.scalars import Scalarizer
from loopgrad.passes.simd import Grouper
from loopgrad.passes.simplification.simplifier import Simplifier
from loopgrad.passes.versioning import Versioner

# Each round is one copy of the graph. Loops nested deeper than this are unrolled only in part.
MOST_ROUNDS = 4


def optimize(graph: ir.Graph) -> ir.Graph:
    """A graph that gives the same results and effects with less work."""
    with ir.inside(None):
        return ir.Graph(graph.name, prepare(finalize(graph).body))


def prepare(region: ir.Region) -> ir.Region:
    """The same for a region that may capture values, recorded within the open one. Its derivatives stay the same."""
    return _pruned(_simplified(without_calls(region)))


def scalarize(graph: ir.Graph) -> ir.Graph:
    """As `optimize`, with small arrays of static shape turned into scalars. It is for backends that have registers."""
    with ir.inside(None):
        body = _simplified(graph.body)
        scalarizer = Scalarizer(body)
        if scalarizer.expandable:
            body = _simplified(ir.verified(scalarizer.region(body), "scalarization"))
        body = _pruned(body)
        return ir.Graph(graph.name, _with_fast_loops(body))


def _with_fast_loops(region: ir.Region) -> ir.Region:
    grouper = Grouper(region)
    faster = ir.verified(grouper.region(region), "vectorization") if grouper.plans else region
    versioner = Versioner(faster)
    faster = ir.verified(versioner.region(faster), "versioning") if versioner.expected else faster
    promoter = Promoter(faster)
    faster = ir.verified(promoter.region(faster), "promotion") if promoter.cells else faster
    return region if faster is region else prepare(faster)


def _simplified(region: ir.Region) -> ir.Region:
    for _ in range(MOST_ROUNDS):
        simplifier = Simplifier(region)
        region = ir.verified(simplifier.region(region), "simplification")
        if not simplifier.reshaped:
            break
    return region


def _pruned(region: ir.Region) -> ir.Region:
    live = Liveness(region)
    is_tight = all(op in live and _uses_every_join(op, live) for op in region.walk())
    return region if is_tight else ir.verified(LiveCopier(live).region(region), "pruning")


def _uses_every_join(op: ir.Op, live: Liveness) -> bool:
    joined = op.regions[0].params[1:] if op.primitive is ir.loop_op else op.results if op.regions else ()
    return all(value in live for value in joined)
