"""The passes by name, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopgrad import ir
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Region
from loopgrad.passes.calls import without_calls
from loopgrad.passes.distribution import Distributor
from loopgrad.passes.exits import ExitSinker
from loopgrad.passes.factoring import factored
from loopgrad.passes.finalization import finalize
from loopgrad.passes.layout import Transposer, by_columns
from loopgrad.passes.overflow import SumGuard
from loopgrad.passes.promotion import ScalarPromoter
from loopgrad.passes.pruning import LiveCopier
from loopgrad.passes.scalarization.scalars import Scalarizer
from loopgrad.passes.simd import Vectorizer
from loopgrad.passes.simplification.simplifier import Simplifier
from loopgrad.passes.tiling import Tiler
from loopgrad.passes.versioning import Versioner
from loopgrad.target import GENERIC, Target, host

# Each round is one copy of the graph. Loops nested deeper than this are unrolled only in part.
MOST_ROUNDS = 4


class Pass(NamedTuple):
    """`run` gives the region itself if it has nothing to do. What `tidies` is not repeated without cause."""

    name: str
    run: Callable[[Region, Target], Region]
    tidies: bool = False


def _simplified(region: Region, target: Target) -> Region:
    for _ in range(MOST_ROUNDS):
        simplifier = Simplifier(region)
        region = simplifier.region(region)
        if not simplifier.reshaped:
            break
    return region


def _pruned(region: Region, target: Target) -> Region:
    live = Liveness(region)
    is_tight = all(op in live and _uses_every_join(op, live) for op in region.walk())
    return region if is_tight else LiveCopier(live).region(region)


def _uses_every_join(op: ir.Op, live: Liveness) -> bool:
    """A loop's result may be unused while its carry is needed."""
    return all(value in live for value, _ in op.primitive.joins(op) if not (op.primitive.repeats and value.op))


def _with_exits_sunk(region: Region, target: Target) -> Region:
    sinker = ExitSinker(region)
    return sinker.region(region) if sinker.exits else region


def _laid_out(region: Region, target: Target) -> Region:
    versions = by_columns(region)
    return Transposer(versions).region(region) if versions else region


def _scalarized(region: Region, target: Target) -> Region:
    scalarizer = Scalarizer(region, target)
    return scalarizer.region(region) if scalarizer.expandable else region


def _distributed(region: Region, target: Target) -> Region:
    distributor = Distributor(region)
    return distributor.region(region) if distributor.chains else region


def _tiled(region: Region, target: Target) -> Region:
    tiler = Tiler(region, target)
    return tiler.region(region) if tiler.tilings else region


def _vectorized(region: Region, target: Target) -> Region:
    vectorizer = Vectorizer(region, target)
    return vectorizer.region(region) if vectorizer.plans else region


def _versioned(region: Region, target: Target) -> Region:
    versioner = Versioner(region)
    return versioner.region(region) if versioner.expected else region


def _promoted(region: Region, target: Target) -> Region:
    promoter = ScalarPromoter(region)
    return promoter.region(region) if promoter.promotions else region


def _guarded(region: Region, target: Target) -> Region:
    guard = SumGuard(region)
    return guard.region(region) if guard.totals else region


SIMPLIFICATION, PRUNING = Pass("simplification", _simplified, tidies=True), Pass("pruning", _pruned, tidies=True)
INLINING = Pass("inlining", lambda region, target: without_calls(region))
FACTORING = Pass("factoring", lambda region, target: factored(region))

TIDYING = (SIMPLIFICATION, PRUNING)
FOR_DERIVATIVES = (INLINING, *TIDYING, Pass("exit sinking", _with_exits_sunk), *TIDYING)
FOR_ARRAYS = (FACTORING, *TIDYING)
FOR_REGISTERS = (
    FACTORING,
    SIMPLIFICATION,
    Pass("scalarization", _scalarized),
    *TIDYING,
    Pass("distribution", _distributed),
    Pass("layout", _laid_out),
    *TIDYING,
    Pass("tiling", _tiled),
    Pass("vectorization", _vectorized),
    Pass("versioning", _versioned),
    Pass("scalar promotion", _promoted),
    *TIDYING,
    Pass("overflow guards", _guarded),
)
# A GPU's threads stand in for tiles and lanes.
_FOR_VECTORS = ("distribution", "layout", "tiling", "vectorization", "versioning")
FOR_THREADS = tuple(each for each in FOR_REGISTERS if each.name not in _FOR_VECTORS)


def run(passes: Sequence[Pass], region: Region, target: Target) -> Region:
    """What these passes make of a region, recorded within the open one."""
    settled: set[Pass] = set()
    for each in passes:
        result = region if each in settled else each.run(region, target)
        if each.tidies:
            settled.add(each)
        elif result is not region:
            settled.clear()
        if result is not region:
            region = ir.verified(result, each.name)
    return region


def prepare(region: Region) -> Region:
    """A region with the same results, effects and derivatives, and less work. It may capture values."""
    return run(FOR_DERIVATIVES, region, GENERIC)


def optimize(graph: ir.Graph, target: Target = GENERIC) -> ir.Graph:
    """A graph that gives the same results and effects with less work."""
    with ir.inside(None):
        return ir.Graph(graph.name, run(FOR_ARRAYS, finalize(graph).body, target))


def scalarize(graph: ir.Graph, target: Target | None = None) -> ir.Graph:
    """As `optimize`, for a machine with registers, by default this one: small arrays become scalars, trips lanes."""
    with ir.inside(None):
        return ir.Graph(graph.name, run(FOR_REGISTERS, graph.body, target or host()))


def for_threads(graph: ir.Graph, target: Target) -> ir.Graph:
    """As `scalarize`, for a GPU."""
    with ir.inside(None):
        return ir.Graph(graph.name, run(FOR_THREADS, graph.body, target))
