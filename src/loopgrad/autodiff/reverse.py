"""Reverse mode: linearize, then transpose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from loopgrad import ir, ops, passes
from loopgrad.arrays.solving import with_shared_factors
from loopgrad.autodiff.journals import journalled
from loopgrad.autodiff.linearize import Transposable, linearize, with_slopes_found
from loopgrad.autodiff.strategies import checkpoints, trips
from loopgrad.autodiff.strategies.sensitivities import Preaccumulator
from loopgrad.autodiff.sweeps.accumulators import Cotangents
from loopgrad.autodiff.sweeps.backward import Backward
from loopgrad.autodiff.sweeps.forward import Forward, Sweep
from loopgrad.autodiff.sweeps.nans import Watched, Watcher, has_nan
from loopgrad.autodiff.sweeps.plan import Plan, store_every_trip
from loopgrad.autodiff.sweeps.products import Careful, Plain
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import apply_rule, attach
from loopgrad.passes.calls import without_calls

# A failed run must have had no effect, and a given rule may hide a NaN.
_NEED_CARE = (ops.callback, ops.host_effect, apply_rule)
Pullback = Callable[[Sequence["Value | None"]], tuple[Value, ...]]


def vjp(
    region: Region,
    args: Sequence[Value],
    wrt: Sequence[int] | None = None,
    of: Sequence[int] | None = None,
    *,
    memory_limit: int | None = None,
    debug_nans: bool = False,
    on_nan: ops.Failure | None = None,
) -> tuple[tuple[Value, ...], Pullback]:
    """Record `region(*args)` in the open region, and give its results and a pullback.

    The pullback takes a cotangent, or `None` for zero, for each result at the positions `of`, and gives one for each
    argument at the positions `wrt`. Both default to all. It records in whichever region is open, any number of times.
    Given `on_nan`, it may use plain products, and then fails in that way where the careful ones might differ.
    """
    wrt = range(len(args)) if wrt is None else wrt
    of = range(len(region.results)) if of is None else of
    region = with_slopes_found(region, wrt)
    region = region if memory_limit is None else journalled(region)
    prepared = Watched().region(without_calls(region)) if debug_nans else passes.prepare(with_shared_factors(region))
    is_sure_to_be_plain = on_nan is not None and not any(
        op.primitive in (attach, *_NEED_CARE) for op in prepared.walk()
    )
    linearization = linearize(
        prepared, wrt, of, Preaccumulator if is_sure_to_be_plain and not debug_nans else Transposable
    )
    root = linearization.region
    is_plain = on_nan is not None and not any(op.primitive in _NEED_CARE for op in root.walk())
    products = Plain() if is_plain else Careful()
    if memory_limit is not None:
        choose = checkpoints.chooser(linearization, memory_limit)
    else:
        choose = store_every_trip if debug_nans else partial(trips.choose, linearization, products)
    forward = Forward(Sweep(Plan(linearization, root, choose), linearization.results, effects=True))
    forward.bind_all(root.params[: len(args)], args)
    forward.run(root)
    ir.verified(ir.open_region(), "the forward sweep")

    def pullback(cotangents: Sequence[Value | None]) -> tuple[Value, ...]:
        backward = Backward(forward, Cotangents(linearization, products), Watcher() if debug_nans else None)
        pairs = zip(linearization.outputs, cotangents, strict=True)
        backward.reverse(root, [(tangent, cotangent) for tangent, cotangent in pairs if cotangent is not None])
        totals = [backward.slot(tangent).take() for tangent in linearization.inputs]
        for total in filter(is_inexact, totals) if is_plain else ():
            ops.check(~has_nan(total), on_nan)
        ir.verified(ir.open_region(), "the reverse sweep")
        return tuple(ops.reshape(total, args[position].shape) for total, position in zip(totals, wrt, strict=True))

    return forward.values(linearization.results), pullback


def gradient(graph: ir.Graph, wrt: Sequence[int], memory_limit: int | None = None) -> ir.Graph:
    """A graph of the same inputs that gives the outputs, and then the gradients for the inputs at the positions `wrt`.

    The gradients are those of the sum of all the elements of all the floating-point outputs.
    """
    result, copier = ir.new_graph(f"{graph.name}_gradient"), ir.Copier()
    with ir.inside(result.body):
        args = [copier.parameter(param) for param in graph.inputs]
        outputs, pullback = vjp(graph.body, args, wrt, memory_limit=memory_limit)
        ones = [ops.full(output.shape, 1, output.dtype) if is_inexact(output) else None for output in outputs]
        result.body.results = (*outputs, *pullback(ones))
    return passes.prune(result)
