"""Functions that join, repeat, shift and pad arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import flatten, move_axis, take
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import creation, indexing, operands, products, shaping, ufuncs
from loopgrad.library.numpy.kernels import every
from loopgrad.library.numpy.memory import require_room
from loopgrad.library.numpy.operands import adopted, as_axis, dtype_or, items_of, promoted, value_of
from loopgrad.library.numpy.registry import NotHonoured, implements
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_index, is_number, known_index

NOTHING = "need at least one array to concatenate"


def joined(parts: Sequence[Value], axis: Any) -> Value:
    require(len(parts) > 0, ValueError, NOTHING)
    first = parts[0]
    require(first.ndim > 0, ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = as_axis(axis, first.ndim)
    for k, part in enumerate(parts):
        ranks = f"the array at index 0 has {first.ndim} dimension(s) and the array at index {k} has {part.ndim}"
        unlike = f"all the input arrays must have same number of dimensions, but {ranks} dimension(s)"
        require(part.ndim == first.ndim, ValueError, unlike)
        for other in dims.without(range(first.ndim), [axis]):
            m, n = first.shape[other], part.shape[other]
            exactly = "all the input array dimensions except for the concatenation axis must match exactly, but along"
            sizes = (
                f" dimension {other}, the array at index 0 has size ",
                m,
                f" and the array at index {k} has size ",
                n,
            )
            require(dims.equal(m, n), ValueError, exactly, *sizes)
    return ops.concatenate(promoted(*parts), axis)


def _stack_of(arrays: Any) -> Value | None:
    """The arrays as one, with a first axis that counts them, if their number is known only at run time."""
    arrays = adopted(arrays)
    if not isinstance(arrays, Array) or not arrays.ndim:
        return None
    require(arrays.shape[0] > 0, ValueError, NOTHING)
    return arrays.read()


def _merged(stack: Value, axis: int) -> Value:
    """The arrays of a stack, joined along one of their own axes."""
    shape = stack.shape[1:]
    return ops.reshape(move_axis(stack, 0, axis), dims.replaced(shape, axis, stack.shape[0] * shape[axis]))


def _typed(value: Value, dtype: Any) -> Value:
    wanted = dtype_or(dtype, value.dtype)
    ufuncs.require_castable("concatenate", value.dtype, wanted)
    return ops.convert(value, wanted)


@implements("concatenate", "concat")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    # An older NumPy's compiled functions have no signature to tell that this is the default.
    if casting != "same_kind":
        raise NotHonoured("`casting` must be 'same_kind'")
    if axis is not None and known_index(axis, "An axis") == 0 and (ragged := host.current().concatenated(arrays)):
        value = ragged.read()
    elif (stack := _stack_of(arrays)) is not None:
        require(stack.ndim > 1 or axis is None, ValueError, "zero-dimensional arrays cannot be concatenated")
        value = flatten(stack) if axis is None else _merged(stack, as_axis(axis, stack.ndim - 1))
    else:
        parts = [value_of(each) for each in items_of(arrays)]
        value = joined([flatten(part) for part in parts], 0) if axis is None else joined(parts, axis)
    return products.stored_whole("concatenate", _typed(value, dtype), out)


@implements("stack")
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    packed = _stack_of(arrays)
    if packed is None:
        parts = [value_of(each) for each in items_of(arrays)]
        require(len(parts) > 0, ValueError, "need at least one array to stack")
        alike = dims.all_of(*(dims.same_shape(parts[0].shape, part.shape) for part in parts))
        require(alike, ValueError, "all input arrays must have the same shape")
        packed = ops.pack(promoted(*parts))
    return products.stored_whole("stack", _typed(move_axis(packed, 0, as_axis(axis, packed.ndim)), dtype), out)


def _register_stacking(name: str, lift: Callable[[Value], Value], axis_for: Callable[[int], int]) -> None:
    """A function that gives each array a least rank, and then joins them."""

    @implements(name)
    def staged(tup: Any, *, dtype: Any = None) -> Value:
        ragged = host.current().concatenated(tup) if name in ("hstack", "vstack") else None
        if (
            ragged is not None
            and ragged.ndim
            and axis_for(ragged.ndim) == 0
            and lift(ragged.read()).ndim == ragged.ndim
        ):
            return _typed(ragged.read(), dtype)
        if (stack := _stack_of(tup)) is not None:
            lifted = lift(ops.zeros(stack.shape[1:]))
            return _typed(_merged(ops.reshape(stack, (stack.shape[0], *lifted.shape)), axis_for(lifted.ndim)), dtype)
        parts = [lift(value_of(each)) for each in items_of(tup)]
        return _typed(joined(parts, axis_for(parts[0].ndim) if parts else 0), dtype)


def _of_rank(rank: int) -> Callable[[Value], Value]:
    return lambda x: shaping.at_least(Array.new(x), rank).read()


def _as_column(x: Value) -> Value:
    return x if x.ndim > 1 else ops.reshape(x, (ops.size(x.shape), 1))


_register_stacking("hstack", _of_rank(1), lambda rank: min(rank - 1, 1))
_register_stacking("vstack", _of_rank(2), lambda rank: 0)
_register_stacking("dstack", _of_rank(3), lambda rank: 2)
_register_stacking("column_stack", _as_column, lambda rank: 1)


def _register_concatenator(name: str, lift: Callable[[Value], Value], axis: int) -> None:
    def join(_: Any, key: Any) -> Any:
        items = [
            creation.points_of(x) if isinstance(x, slice) else x for x in (key if isinstance(key, tuple) else (key,))
        ]
        return operands.result(joined([lift(part) for part in promoted(*map(adopted, items))], axis), None)

    indexing.register_indexed(name, join)


_register_concatenator("r_", _of_rank(1), 0)
_register_concatenator("c_", _as_column, -1)


@implements("block")
def block(arrays: Any) -> Value:
    def nested(x: Any) -> Any:
        return [nested(each) for each in adopted(x)] if isinstance(adopted(x), list) else value_of(x)

    def depth(x: Any) -> int:
        depths = {depth(each) + 1 for each in x} if isinstance(x, list) else {0}
        require(len(depths) == 1, ValueError, "List depths are mismatched, or a list is empty")
        return depths.pop()

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else x.ndim

    def build(x: Any, level: int) -> Value:
        if not level:
            return ops.reshape(x, (*[1] * (total - x.ndim), *x.shape))
        return joined([build(each, level - 1) for each in x], -level)

    tree = nested(arrays)
    total = max(depth(tree), rank(tree))
    return build(tree, depth(tree))


@implements("append")
def append(arr: Any, values: Any, axis: Any = None) -> Value:
    return concatenate((arr, values), axis)


def flat_or_along(a: Any, axis: Any) -> tuple[Value, int]:
    """The contents and an axis of them. No axis means the only one, once they are flattened."""
    x = value_of(a)
    return (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim)) if x.ndim else (flatten(x), as_axis(axis, 1))


@implements("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = flat_or_along(arr, axis)
    length = x.shape[axis]
    if is_number(obj):
        at = indexing.checked_positions(ir.as_value(as_index(obj)), length, axis)
        counts = ops.iota(dims.greatest(length - 1, 0))
        return take(x, ops.select(counts < at, counts, counts + 1), axis)
    kept = Array.new(ops.full((length,), True))
    indexing.setitem(kept, obj, False)
    return operands.result(take(x, ops.nonzero(kept.read()), axis), None)


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Value:
    if not is_number(obj):
        raise NotHonoured("several positions")
    x, axis = flat_or_along(arr, axis)
    length, index = x.shape[axis], as_index(obj)
    outside = ("index ", index, f" is out of bounds for axis {axis} with size ", length)
    require(dims.all_of(index >= -length, index <= length), IndexError, *outside)
    at = dims.clamped(dims.pick(index < 0, index + length, index), 0, length)
    new = value_of(values, x.dtype)
    new = move_axis(ops.reshape(new, (*[1] * (x.ndim - new.ndim), *new.shape)), 0, axis)
    new = operands.fitted(new, dims.replaced(x.shape, axis, new.shape[axis]))
    return ops.concatenate([arranging.part(x, axis, 0, at), new, arranging.part(x, axis, at, length - at)], axis)


def _repeated(x: Value, times: Sequence[Dim], inner: bool) -> Value:
    """Each axis `times` as long, by repeating every element (`inner`) or the whole."""
    pairs = [(n, k) if inner else (k, n) for n, k in zip(x.shape, times, strict=True)]
    require_room((*x.shape, *times), x.dtype)
    spread = ops.broadcast(x, [n for pair in pairs for n in pair], range(0 if inner else 1, 2 * x.ndim, 2))
    return ops.reshape(spread, [m * n for m, n in pairs])


@implements("tile")
def tile(A: Any, reps: Any) -> Value:
    x, times = value_of(A), operands.as_shape(reps)
    x = ops.reshape(x, (*[1] * (len(times) - x.ndim), *x.shape))
    return _repeated(x, (*[1] * (x.ndim - len(times)), *times), inner=False)


@implements("repeat", method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    (x, axis), counts = flat_or_along(a, axis), value_of(repeats)
    unsafe = f"Cannot cast array data from {counts.dtype!r} to dtype('int64') according to the rule 'safe'"
    require(counts.dtype.kind in "biu", TypeError, unsafe)
    counts = ops.convert(counts, ir.INDEX)
    if not counts.ndim:
        return Array.new(_repeated(x, dims.replaced([1] * x.ndim, axis, *operands.as_shape(repeats)), inner=True))
    counts = operands.fitted(counts, x.shape[axis : axis + 1], "operands could not be broadcast together")
    require(every(counts >= 0), ValueError, "repeats may not contain negative values.")
    total = dims.greatest(ir.as_dim(ops.reduce(counts, "sum")), 0)
    starts = ops.scatter_add(ops.zeros((total + 1,), ir.INDEX), (ops.cumsum(counts, 0),), 1)
    return Array.new(take(x, ops.cumsum(arranging.part(starts, 0, 0, total), 0), axis))


def rolled(x: Value, shift: Dim, axis: int) -> Value:
    length = x.shape[axis]
    if isinstance(shift, int) and abs(shift) <= 1:
        moving = dims.least(abs(shift), length)
        tail = moving if shift > 0 else ir.as_dim(length - moving)
    else:
        tail = dims.least(ir.as_dim(shift % dims.greatest(length, 1)), length)
    head = ir.as_dim(length - tail)
    return ops.concatenate([arranging.part(x, axis, head, tail), arranging.part(x, axis, 0, head)], axis)


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    x = value_of(a)
    if axis is None:
        return ops.reshape(roll(flatten(x), shift, 0), x.shape)
    shifts, axes = operands.one_or_many(shift), operands.one_or_many(axis)
    count = max(len(shifts), len(axes))
    require({len(shifts), len(axes)} <= {1, count}, ValueError, "shape mismatch: 'shift' and 'axis' do not broadcast")
    for k in range(count):
        x = rolled(x, as_index(shifts[k % len(shifts)]), as_axis(axes[k % len(axes)], x.ndim))
    return x


def _pairs(x: Any, rank: int) -> list[list[Any]]:
    """A `(before, after)` pair for each axis, from any of the short forms."""
    rows = operands.one_or_many(x)
    rows = [rows] if all(map(is_number, rows)) else [operands.one_or_many(each) for each in rows]
    fit = len(rows) in (1, rank) and all(len(each) in (1, 2) for each in rows)
    require(fit, ValueError, "operands could not be broadcast together with a pair for each axis")
    return [[rows[axis % len(rows)][0], rows[axis % len(rows)][-1]] for axis in range(rank)]


def _folded(offsets: Value, period: Dim, turn: Dim) -> Value:
    phase = offsets % dims.greatest(period, 1)
    return ops.minimum(phase, turn - phase)


# Where each element of a padded axis comes from, given its offset from the first of `n` originals.
PAD_SOURCES: dict[str, Callable[[Value, Any], Value]] = {
    "edge": lambda offsets, n: ops.minimum(ops.maximum(offsets, 0), n - 1),
    "wrap": lambda offsets, n: offsets % n,
    "reflect": lambda offsets, n: _folded(offsets, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda offsets, n: _folded(offsets, 2 * n, 2 * n - 1),
}


@implements("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Value:
    if not isinstance(mode, str) or mode not in ("constant", "empty", *PAD_SOURCES):
        raise NotHonoured("that mode")
    x, negative = value_of(array), "index can't contain negative values"
    widths = [[dims.not_negative(as_index(n), negative) for n in pair] for pair in _pairs(pad_width, x.ndim)]
    require_room([before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)], x.dtype)
    if mode in ("constant", "empty"):
        return _padded_with(x, widths, _pairs(0 if constant_values is None else constant_values, x.ndim))
    require(
        constant_values is None, ValueError, f"unsupported keyword arguments for mode '{mode}': {{'constant_values'}}"
    )
    for axis, (before, after) in enumerate(widths):
        length = x.shape[axis]
        empty = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
        require(dims.any_of(length > 0, dims.equal(before + after, 0)), ValueError, empty)
        left, right = (PAD_SOURCES[mode](ops.iota(n) + at, length) for n, at in ((before, -before), (after, length)))
        x = ops.concatenate([take(x, left, axis), x, take(x, right, axis)], axis)
    return x


def _padded_with(x: Value, widths: list[list[Dim]], fills: list[list[Any]]) -> Value:
    constants = [[ops.convert(value_of(fill), x.dtype) for fill in pair] for pair in fills]
    if len({fill for pair in constants for fill in pair}) == 1:
        return arranging.pad(x, widths, constants[0][0])
    for axis, (pair, fill) in enumerate(zip(widths, constants, strict=True)):
        left, right = (ops.full(dims.replaced(x.shape, axis, n), value) for n, value in zip(pair, fill, strict=True))
        x = ops.concatenate([left, x, right], axis)
    return x
