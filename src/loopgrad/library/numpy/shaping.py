"""Functions that give another view of the same memory: transposes, new axes, reshapes, flips, splits and diagonals."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.ir import Dim, Shape, Value
from loopgrad.library.numpy import indexing, operands
from loopgrad.library.numpy.operands import array_of, as_axes, as_axis, one_or_many
from loopgrad.library.numpy.registry import NotHonoured, implements
from loopgrad.ops import Span
from loopgrad.staging.values import dims, host, views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import as_index, known_flag, known_index, number
from loopgrad.staging.values.views import Diagonal, Reshaped, Sliding, Window


def arranged(array: Array, axes: Sequence[int | None]) -> Array:
    return array.through(Window.arranged(array.shape, axes))


def sliced(array: Array, spans: dict[int, Span]) -> Array:
    entries = tuple(spans.get(axis, Span(0, 1, length)) for axis, length in enumerate(array.shape))
    return array.through(Window(entries, tuple(range(array.ndim))))


@implements("transpose", "permute_dims")
def transpose(a: Any, axes: Any = None) -> Array:
    array = array_of(a)
    order = as_axes(axes, array.ndim)
    require(len(order) == array.ndim, ValueError, "axes don't match array")
    return arranged(array, order[::-1] if axes is None else order)


@implements(method="transpose")
def _transpose(self: Any, *axes: Any) -> Array:
    return transpose(self, axes[0] if len(axes) == 1 else axes or None)


@implements("swapaxes", method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = array_of(a)
    first, second = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    return arranged(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@implements("matrix_transpose", "numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Array:
    array = array_of(x)
    require(array.ndim >= 2, ValueError, "matrix transpose with ndim < 2 is undefined")
    return swapaxes(array, -1, -2)


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = array_of(a)
    sources, destinations = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    unequal = "`source` and `destination` arguments must have the same number of elements"
    require(len(sources) == len(destinations), ValueError, unequal)
    order = list(dims.without(range(array.ndim), sources))
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return arranged(array, order)


@implements("expand_dims")
def expand_dims(a: Any, axis: Any) -> Array:
    array = array_of(a)
    rank = array.ndim + len(one_or_many(axis))
    new, old = as_axes(axis, rank), itertools.count()
    return arranged(array, [None if place in new else next(old) for place in range(rank)])


@implements("squeeze", method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    array = array_of(a)
    ones = [dims.equal(length, 1) for length in array.shape]
    if axis is None:
        dropped = tuple(k for k, one in enumerate(ones) if one is True)
        if len(unsure := [k for k, one in enumerate(ones) if isinstance(one, ir.Value)]) == 1:
            cx: Any = host.current()
            fewer, more = (dims.without(range(array.ndim), each) for each in ((*dropped, *unsure), dropped))
            if not cx.bake:
                return cx.branch(ones[unsure[0]], lambda: arranged(array, fewer), lambda: arranged(array, more))
        unexpected = dims.any_of(*dims.without(ones, dropped))
        insist(dims.negated(unexpected), "The rank that `squeeze` gives here depends on the data.", "Pass `axis=`.")
    else:
        dropped = as_axes(axis, array.ndim)
        not_one = "cannot select an axis to squeeze out which has size not equal to one"
        require(dims.all_of(*(ones[k] for k in dropped)), ValueError, not_one)
    return arranged(array, dims.without(range(array.ndim), dropped))


def at_least(a: Any, rank: int) -> Array:
    array = array_of(a)
    axes: list[int | None] = list(range(array.ndim))
    if rank == 3 and array.ndim in (1, 2):
        axes.append(None)
    return arranged(array, [*[None] * (rank - len(axes)), *axes])


def _register_at_least(rank: int) -> None:
    @implements(f"atleast_{rank}d")
    def staged(*arrays: Any) -> Any:
        return at_least(arrays[0], rank) if len(arrays) == 1 else tuple(at_least(each, rank) for each in arrays)


for _rank in (1, 2, 3):
    _register_at_least(_rank)


def _completed(wanted: Sequence[Dim], size: Dim) -> Shape:
    """A shape with its unknown length worked out. Any negative length stands for that one."""
    unknown = [axis for axis, length in enumerate(wanted) if dims.flag(length < 0) is True]
    require(len(unknown) <= 1, ValueError, "can only specify one unknown dimension")
    given = dims.without(wanted, unknown)
    insist(dims.all_of(*(length >= 0 for length in given)), "A length here is negative by chance.", "Write it as -1.")
    lengths = [length if axis in unknown else dims.greatest(length, 0) for axis, length in enumerate(wanted)]
    rest = ops.size(dims.without(lengths, unknown))
    message = ("cannot reshape array of size ", size, " into shape ", *dims.shown(wanted))
    require(dims.product_fits(dims.without(lengths, unknown)), ValueError, *message)
    if not unknown:
        require(dims.equal(rest, size), ValueError, *message)
        return tuple(lengths)
    require(rest > 0, ValueError, *message)
    if rest != 1:
        require(dims.equal(ir.as_dim(size % rest), 0), ValueError, *message)
    return dims.replaced(lengths, unknown[0], _quotient(size, rest))


def _quotient(size: Dim, divisor: Dim) -> Dim:
    factors = size.made_by(ops.mul) if isinstance(size, Value) else None
    if factors and (other := [b for a, b in (factors, factors[::-1]) if ir.as_dim(a) == divisor]):
        return ir.as_dim(other[0])
    return ir.as_dim(size // dims.greatest(divisor, 1))


def reshape_copies(array: Array, shape: Shape, contiguous: bool) -> Flag | None:
    """None if NumPy is sure to reshape without copying, and otherwise a condition under which it is sure to copy."""
    strides = views.strides_of(array.buffer, array.view)
    axes = [axis for axis, length in enumerate(array.shape) if length != 1]
    wanted = [length for length in shape if length != 1]
    if strides is not None and views.is_even(array.shape, strides, 1) is True:
        return None
    for end in (0, -1) if not contiguous else ():
        while axes and wanted and array.shape[axes[end]] == wanted[end]:
            del axes[end], wanted[end]
    if len(axes) <= (0 if contiguous else 1):
        return None
    if strides is None:
        return False
    lengths, steps = [array.shape[axis] for axis in axes], [strides[axis] for axis in axes]
    # Where one axis does not run on into the next, the new shape has to start an axis too.
    joints = [ops.size(wanted[:k]) for k in range(1, len(wanted))]
    fitting = [
        dims.any_of(
            dims.equal(steps[k - 1], steps[k] * lengths[k]), *(dims.equal(ops.size(lengths[:k]), n) for n in joints)
        )
        for k in range(1, len(axes))
    ]
    shares = dims.all_of(*fitting, not contiguous or dims.equal(steps[-1], 1))
    # A length of one lets any stride pass.
    return None if shares is True else dims.all_of(dims.negated(shares), *(length > 1 for length in lengths))


def reshaped(array: Array, shape: Shape, contiguous: bool = False) -> Array:
    """A view in the new shape, or a copy where NumPy makes one. `contiguous` asks for a result without gaps."""
    copied = reshape_copies(array, shape, contiguous)
    if copied is not None:
        order: views.Order = None if copied is False and not contiguous else "C"
        return Array.new(ops.reshape(array.read(), shape), order).unless_copied(copied, array)
    kept = [axis for axis, length in enumerate(array.shape) if length != 1]
    if [array.shape[axis] for axis in kept] == [length for length in shape if length != 1]:
        return arranged(array, [None if length == 1 else kept.pop(0) for length in shape])
    return array.through(Reshaped(shape))


def _is_fortran(order: Any, array: Array) -> bool:
    if order in ("K", "k") and array.order == "C":
        return False
    if order not in ("C", "c", "F", "f", None):
        refuse(f"`order={order!r}` is not supported here.", "Use 'C' or 'F'.")
    return order in ("F", "f")


@implements("reshape")
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Array:
    if copy is not None and not known_flag(copy, "`copy`"):
        refuse("`reshape` is not supported with `copy=False`.", "Leave the argument out.")
    array = array_of(a) if copy is None else Array.new(operands.value_of(a), "F" if order in ("F", "f") else "C")
    lengths = _completed([as_index(length) for length in one_or_many(shape)], ops.size(array.shape))
    return (
        transpose(reshaped(transpose(array), lengths[::-1])) if _is_fortran(order, array) else reshaped(array, lengths)
    )


@implements(method="reshape")
def _reshape(self: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Array:
    return reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements("ravel", method="ravel")
def ravel(a: Any, order: Any = "C") -> Array:
    array = array_of(a)
    return reshaped(transpose(array) if _is_fortran(order, array) else array, (ops.size(array.shape),), contiguous=True)


@implements(method="flatten")
def _flatten(self: Any, order: Any = "C") -> Value:
    array = array_of(self)
    return flatten(ops.transpose(array.read()) if _is_fortran(order, array) else array.read())


def flat_view(array: Array) -> Array:
    return array.through(Reshaped((ops.size(array.shape),), iterator=True))


@implements("flip")
def flip(m: Any, axis: Any = None) -> Array:
    array = array_of(m)
    return sliced(
        array, {k: Span(ir.as_dim(array.shape[k] - 1), -1, array.shape[k]) for k in as_axes(axis, array.ndim)}
    )


def _stretched(array: Array, shape: Shape) -> Array:
    array = arranged(array, [*[None] * (len(shape) - array.ndim), *range(array.ndim)])
    return array.through(operands.stretching(array.shape, shape))


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Array:
    source, lengths = array_of(array), operands.as_shape(shape)
    shapes = (*dims.shown(source.shape), " and requested shape ", *dims.shown(lengths))
    require(
        operands.stretches(source.shape, lengths), ValueError, "operands could not be broadcast together: ", *shapes
    )
    return _stretched(source, lengths)


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [array_of(each) for each in args]
    shape = operands.broadcast_shape([each.shape for each in arrays])
    return tuple(each if each.shape == shape else _stretched(each, shape) for each in arrays)


@implements("broadcast_shapes")
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(map(number, operands.broadcast_shape([operands.as_shape(each) for each in args])))


@implements("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, widths = array_of(x), operands.as_shape(window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(each, array.ndim) for each in one_or_many(axis)]
    require(len(widths) == len(axes), ValueError, "Must provide matching length window_shape and axis")
    for place, width in zip(axes, widths, strict=True):
        require(width <= array.shape[place], ValueError, "window shape cannot be larger than input array shape")
        array = array.through(Sliding(place, width))
    return array


def diagonal_view(array: Array, offset: Dim, first: int, second: int, writable: bool = False) -> Array:
    rows, columns = array.shape[first], array.shape[second]
    top, left = dims.greatest(-offset, 0), dims.greatest(offset, 0)
    count = dims.greatest(dims.least(rows - top, columns - left), 0)
    square = sliced(array, {first: Span(top, 1, count), second: Span(left, 1, count)})
    return moveaxis(square, (first, second), (-2, -1)).through(Diagonal(writable))


@implements("diagonal", method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array = array_of(a)
    require(array.ndim >= 2, ValueError, "diag requires an array of at least two dimensions")
    first, second = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    require(first != second, ValueError, "axis1 and axis2 cannot be the same")
    return diagonal_view(array, as_index(offset), first, second)


@implements("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, Array) or a.ndim != 2:
        raise NotHonoured("not a matrix")
    target, value = diagonal_view(a, 0, 0, 1, writable=True), operands.value_of(val, a.dtype)
    if value.ndim and value.shape != target.shape:
        value = flatten(value)
        insist(value.shape[0] > 0, "The diagonal is filled from an empty array.", "Leave the call out.")
        value = ops.gather(value, (ops.iota(target.shape[0]) % value.shape[0],))
    target.write(value)


@implements("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0, *, _evenly: bool = False) -> list[Array]:
    array = array_of(ary)
    along = as_axis(axis, array.ndim)
    length, cuts = array.shape[along], operands.adopted(indices_or_sections)
    if isinstance(cuts, (Array, *operands.SEQUENCES)):
        ends = [None, *operands.items_of(cuts), None]
        return [sliced(array, {along: indexing.span(slice(*pair), length)}) for pair in itertools.pairwise(ends)]
    count = known_index(cuts, "The number of sections")
    if count <= 0:
        throw(ZeroDivisionError if _evenly and not count else ValueError, "number sections must be larger than 0.")
    each, extra = _quotient(length, count), ir.as_dim(length % count)
    if _evenly:
        require(dims.equal(extra, 0), ValueError, "array split does not result in an equal division")
        extra = 0
    starts = [ir.as_dim(k * each + dims.least(k, extra)) for k in range(count)]
    return [sliced(array, {along: Span(at, 1, dims.pick(k < extra, each + 1, each))}) for k, at in enumerate(starts)]


@implements("split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    return array_split(ary, indices_or_sections, axis, _evenly=True)


@implements("unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(operands.items_of(moveaxis(x, axis, 0)))
