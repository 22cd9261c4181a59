"""Loops of the reverse sweep, which carry the sums that their trips add to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.autodiff.sweeps.accumulators import Cotangents, Factors
from loopgrad.ir import Op, Region, Value

# Below so many elements, a matrix takes its rank-one updates one by one.
LEAST_GATHERED = 256


def carrying_loop(
    cotangents: Cotangents,
    body: Callable[[Value, Sequence[Value]], tuple[Any, Sequence[Value]]],
    init: Sequence[Value],
    varying: Sequence[Sequence[int]],
    keys: Sequence[Hashable],
    **settings: Any,
) -> Sequence[Value]:
    """As `ir.loop`, also carrying the entries of the state at `keys`. Gives the last values of `init`."""
    state, before = cotangents.state, cotangents.carried

    def trip(index: Value, carry: tuple[Value, ...]) -> tuple[Any, Sequence[Value]]:
        state.update(zip(keys, carry[len(init) :], strict=True))
        go, following = body(index, carry[: len(init)])
        return go, [*following, *(state[key] for key in keys)]

    cotangents.carried = before | set(keys)
    axes = [*varying, *((0,) if isinstance(key, Factors) else () for key in keys)]
    _, final = ir.loop(trip, [*init, *(state[key] for key in keys)], varying=axes, **settings)
    cotangents.carried = before
    state.update(zip(keys, final[len(init) :], strict=True))
    return final[: len(init)]


@contextmanager
def gathering(cotangents: Cotangents, loop: Op) -> Iterator[list[Factors]]:
    """Collects the rank-one updates from a loop's matrix-vector products, and then adds them as one matrix product.

    It gives the keys of the stacks, for the loop to carry.
    """
    state = cotangents.state
    matrices = dict.fromkeys(_multiplied(cotangents, loop.regions[0]))
    outer = {key: state.pop(key) for key in list(state) if isinstance(key, Factors)}
    keys = [Factors(matrix, axis) for matrix in matrices for axis in (0, 1)]
    state.update({key: ops.zeros((0, state[key.matrix].shape[key.axis]), key.matrix.dtype) for key in keys})
    yield keys
    for matrix in matrices:
        columns, rows = (state.pop(Factors(matrix, axis)) for axis in (0, 1))
        state[matrix] = ops.accumulate(state[matrix], (), cotangents.products.matmul(ops.transpose(columns), rows))
    state.update(outer)


def _multiplied(cotangents: Cotangents, region: Region) -> Iterator[Value]:
    """The large matrices with a sum that multiply a vector in a region, other than in its loops."""
    for op in filter(cotangents.linearization.is_wanted, region.ops):
        if op.primitive is ir.cond_op:
            for branch in op.regions:
                yield from _multiplied(cotangents, branch)
        elif op.primitive is ops.matmul and op.result.ndim == 1:
            matrix = max(op.args, key=lambda operand: operand.ndim)
            while matrix not in cotangents.state and (transposed := matrix.made_by(ops.transpose)):
                matrix = transposed[0]
            if matrix in cotangents.state and costs.elements(matrix) >= LEAST_GATHERED:
                yield matrix
