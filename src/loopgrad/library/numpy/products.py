"""Sums of products. All of them reach the one `matmul` primitive."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import contraction
from loopgrad.arrays.arranging import flatten, move_axis, on_axis
from loopgrad.arrays.contraction import contract
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands, shaping, ufuncs
from loopgrad.library.numpy.operands import adopted, as_axes, as_axis, promoted, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims, releases
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, require, throw
from loopgrad.staging.values.scalars import known_index

SIGNATURE = "(n?,k),(k,m?)->(n?,m?)"


def _factors(a: Any, b: Any) -> list[Value]:
    return promoted(value_of(a), value_of(b))


def stored_whole(name: str, value: Value, out: Any) -> Any:
    """`ufuncs.stored`, for a function that does not broadcast its result."""
    if isinstance(adopted(out), Array):
        require(dims.same_shape(value.shape, adopted(out).shape), ValueError, f"output of {name} has the wrong shape")
    return ufuncs.stored(name, value, out)


@implements("matmul", "numpy.linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = _factors(x1, x2)
    lacking = (" (has 0, gufunc core with signature ", SIGNATURE, " requires 1)")
    for k, x in enumerate((a, b)):
        require(x.ndim > 0, ValueError, f"matmul: Input operand {k} does not have enough dimensions", *lacking)
    inner = b.shape[max(b.ndim - 2, 0)]
    mismatch = f"matmul: Input operand 1 has a mismatch in its core dimension 0, with gufunc signature {SIGNATURE}"
    require(
        dims.equal(a.shape[-1], inner), ValueError, mismatch, " (size ", inner, " is different from ", a.shape[-1], ")"
    )
    if b.ndim > 2 and a.ndim > 1:
        a, b = operands.stacked_alike(a, b)
    return stored_whole("matmul", contraction.matmul(a, b), out)


def _aligned(a: Value, b: Value, axis_a: int, axis_b: int) -> Value:
    m, n = a.shape[axis_a], b.shape[axis_b]
    shapes = ("shapes ", *dims.shown(a.shape), " and ", *dims.shown(b.shape), " not aligned: ")
    require(dims.equal(m, n), ValueError, *shapes, m, f" (dim {axis_a}) != ", n, f" (dim {axis_b})")
    return contract(a, b, [axis_a], [axis_b])


@implements("dot", method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = _factors(a, b)
    value = _aligned(x, y, x.ndim - 1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else ufuncs.apply(np.multiply, x, y)
    if isinstance(adopted(out), Array) and adopted(out).dtype != value.dtype:
        throw(
            ValueError,
            "output array is not acceptable (must have the right datatype, number of dimensions, and be a C-Array)",
        )
    return stored_whole("dot", value, out)


@implements("inner")
def inner(a: Any, b: Any, /) -> Value:
    x, y = _factors(a, b)
    return _aligned(x, y, x.ndim - 1, y.ndim - 1) if x.ndim and y.ndim else ufuncs.apply(np.multiply, x, y)


@implements("vdot")
def vdot(a: Any, b: Any, /) -> Value:
    x, y = map(flatten, _factors(a, b))
    return _aligned(kernels.conjugate(x), y, 0, 0)


@implements("vecdot", "numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Value:
    a, b = (move_axis(x, as_axis(axis, x.ndim), -1) for x in _factors(x1, x2))
    require(dims.equal(a.shape[-1], b.shape[-1]), ValueError, "vecdot: the core dimensions differ")
    terms = ufuncs.apply(np.multiply, kernels.conjugate(a), b)
    return ops.reduce(terms, "max" if terms.dtype == ir.BOOL else "sum", [terms.ndim - 1])


def spread(a: Value, b: Value) -> tuple[Value, Value]:
    """Two arrays, each over all the axes of both."""
    shape = (*a.shape, *b.shape)
    return ops.broadcast(a, shape, range(a.ndim)), ops.broadcast(b, shape)


@implements("outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return ufuncs.stored(
        "multiply", ufuncs.apply(np.multiply, *spread(flatten(value_of(a)), flatten(value_of(b)))), out
    )


@implements("tensordot", "numpy.linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = _factors(a, b)
    pair = operands.one_or_many(axes)
    if len(pair) == 1:
        count = known_index(pair[0], "The number of axes")
        pair = [range(-count, 0), range(count)]
    over_a, over_b = as_axes(pair[0], x.ndim), as_axes(pair[1], y.ndim)
    lengths = [x.shape[axis] for axis in over_a], [y.shape[axis] for axis in over_b]
    require(dims.same_shape(*lengths), ValueError, "shape-mismatch for sum")
    return Array.new(contract(x, y, over_a, over_b))


@implements("kron")
def kron(a: Any, b: Any) -> Value:
    x, y = _factors(a, b)
    rank = max(x.ndim, y.ndim)
    x, y = (ops.reshape(each, (*[1] * (rank - each.ndim), *each.shape)) for each in (x, y))
    pairs = ops.transpose(
        ufuncs.apply(np.multiply, *spread(x, y)), [k for axis in range(rank) for k in (axis, rank + axis)]
    )
    return ops.reshape(pairs, [m * n for m, n in zip(x.shape, y.shape, strict=True)])


@implements("cross")
def cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    x, y = (move_axis(each, as_axis(axis, each.ndim), -1) for each in _factors(a, b))
    if not releases.CROSS_TAKES_PAIRS:
        are_triples = dims.all_of(dims.equal(x.shape[-1], 3), dims.equal(y.shape[-1], 3))
        require(are_triples, ValueError, "Both input arrays must be (arrays of) 3-dimensional vectors")
    by_chance = dims.any_of(*(dims.equal(n, 2) for n in (x.shape[-1], y.shape[-1]) if n != 2))
    insist(dims.negated(by_chance), "These vectors have two elements only by chance.", "Write the product out.")
    flat_pair = x.shape[-1] == 2 and y.shape[-1] == 2
    lengths = dims.all_of(*(dims.any_of(each.shape[-1] == 2, dims.equal(each.shape[-1], 3)) for each in (x, y)))
    require(lengths, ValueError, "incompatible dimensions for cross product\n(dimension must be 2 or 3)")

    def part(v: Value, k: int) -> Value:
        return ir.constant(0, v.dtype) if v.shape[-1] == k else ops.read(v, on_axis(v, -1, k))

    stack = operands.broadcast_shape([x.shape[:-1], y.shape[:-1]])
    u, v = ([operands.stretched(part(each, k), stack) for k in range(3)] for each in (x, y))
    if flat_pair:
        return Array.new(u[0] * v[1] - u[1] * v[0])
    parts = ops.pack([u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)])
    return shaping.moveaxis(Array.new(move_axis(parts, 0, -1)), -1, axis)
