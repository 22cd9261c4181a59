"""Records ops in the region that is open on this thread.

On the way it folds constants, shares equal pure ops, and places integer scalar arithmetic in the outermost region that
has its operands, so that two ways to the same dimension give one value.
"""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad.ir.graph import (
    INDEX,
    PRIMITIVES,
    Dim,
    Graph,
    Op,
    Placement,
    Region,
    Source,
    Type,
    Value,
    static_size,
    substitute,
    values_in,
)

if TYPE_CHECKING:
    from loopgrad.ir.primitive import Primitive

# Folding never makes a constant with more elements than this, unless the operands had as many.
SMALL_CONSTANT = 64


class _Cursor(threading.local):
    region: Region | None = None
    source: Source | None = None
    placement: Placement = Placement()


cursor = _Cursor()
_constants: weakref.WeakValueDictionary[Any, Value] = weakref.WeakValueDictionary()


def current_region() -> Region | None:
    return cursor.region


def open_region() -> Region:
    assert cursor.region is not None, "no region is open"
    return cursor.region


def current_source() -> Source | None:
    return cursor.source


def current_placement() -> Placement:
    return cursor.placement


class _Moved:
    """A context in which one field of the cursor is elsewhere."""

    __slots__ = ("before", "field", "to")

    def __init__(self, field: str, to: Any) -> None:
        self.field, self.to = field, to

    def __enter__(self) -> Any:
        self.before = getattr(cursor, self.field)
        setattr(cursor, self.field, self.to)
        return self.to

    def __exit__(self, *unused: object) -> None:
        setattr(cursor, self.field, self.before)


def inside(region: Region | None) -> Any:
    """A context in which ops go to the end of this region. A region may be entered many times."""
    return _Moved("region", region)


def located(source: Source | None) -> Any:
    """A context in which new ops come from this line."""
    return _Moved("source", source)


def placed(placement: Placement) -> Any:
    return _Moved("placement", placement)


def new_region() -> Region:
    """An empty region that can use the values of the open one. Fill it `inside`, then set its `results`."""
    return Region(cursor.region)


def new_graph(name: str) -> Graph:
    return Graph(name, Region(None))


def parameter(dtype: DTypeLike, shape: Sequence[Dim | None] = (), name: str | None = None) -> Value:
    """Add a parameter to the open region."""
    region = open_region()
    lengths = tuple(None if length is None else as_dim(length) for length in shape)
    value = Value(np.dtype(dtype), lengths, region)  # type: ignore[arg-type]  # `_name_dimensions` fills the gaps.
    value.name = name
    region.params.append(value)
    _name_dimensions(value, region)
    return value


def trace(function: Callable[..., Sequence[Any]], types: Sequence[Type] = ()) -> Region:
    """Record `function(*parameters)` as a region that no op holds yet. It may capture values in scope."""
    return _fill(new_region(), function, types)


def trace_graph(function: Callable[..., Sequence[Any]], types: Sequence[Type], name: str = "main") -> Graph:
    return Graph(name, _fill(Region(None), function, types))


def _fill(region: Region, function: Callable[..., Sequence[Any]], types: Sequence[Type]) -> Region:
    with inside(region):
        region.results = tuple(map(as_value, function(*[parameter(*each) for each in types])))
    return region


def constant(data: Any, dtype: DTypeLike | None = None) -> Value:
    """A value with no scope. Small equal constants are one value; a large array is not copied, so leave it alone."""
    array = np.asarray(data, dtype, order="C")
    key = (array.dtype, array.shape, array.tobytes()) if array.size <= SMALL_CONSTANT else None
    value = _constants.get(key)
    if value is None:
        if array.dtype.kind not in "biufc":
            raise TypeError(f"a constant cannot have the dtype {array.dtype}")
        value = Value(array.dtype, array.shape)
        value.const = array if key is None else array.copy() if array.ndim else array[()]
        if not array.ndim and array.dtype.kind in "iu":
            value.bounds = (int(array), int(array))
        if key is not None:
            _constants[key] = value
    return value


def as_value(x: Any, dtype: DTypeLike | None = None) -> Value:
    """A value as it is, and anything else as a constant."""
    return x if type(x) is Value else constant(x, dtype)


def as_dim(x: Any) -> Dim:
    """A length or an index: a Python int if it is known, otherwise an int64 scalar value."""
    if type(x) is not Value:
        return operator.index(x)
    if x.shape or x.dtype != INDEX:
        raise TypeError(f"a length or an index is an int64 scalar, not {x!r}")
    return x if x.const is None else int(x.const)


def dim(x: Value, axis: int) -> Value:
    """The length of an axis as a value. `x.shape[axis]` is the same, but a Python int where it is known."""
    return as_value(x.shape[axis], INDEX)


@functools.cache
def dtype_bounds(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds(x: Dim) -> tuple[int, int]:
    """The least and the greatest that an integer scalar can be."""
    return (x.bounds or dtype_bounds(x.dtype)) if isinstance(x, Value) else (x, x)


def recorded(key: Any) -> Any:
    """What was remembered under this key in the open region or one around it."""
    region = cursor.region
    while region is not None:
        found = region.known.get(key)
        if found is not None:
            return found
        region = region.parent
    return None


def record(primitive: Primitive, args: tuple[Any, ...]) -> Any:
    """The result of a primitive on prepared arguments, with a new op only if one is needed."""
    simpler = primitive.simplify(*args)
    if simpler is not None:
        return simpler
    key = primitive.key(args)
    if key is not None and (earlier := recorded(key)) is not None:
        return earlier
    rule: Any = primitive.result_type(*args)
    types: tuple[Type, ...] = rule if primitive.multiple else (rule,)
    operands = values_in(args)
    for operand in operands:
        if operand.const is None:
            break
    else:
        if (folded := _fold(primitive, args, operands, types)) is not None:
            return folded if primitive.multiple else folded[0]
    region = _home(primitive, operands, types)
    results = _append(region, Op(primitive, args, operands, cursor.source, cursor.placement), types)
    outcome = results if primitive.multiple else results[0]
    if key is not None:
        region.known[key] = outcome
    return outcome


def _fold(
    primitive: Primitive, args: tuple[Any, ...], operands: list[Value], types: tuple[Type, ...]
) -> tuple[Value, ...] | None:
    if primitive.effect or primitive.has_regions:
        return None
    if cursor.region is not None:
        allowed = max(SMALL_CONSTANT, sum(operand.const.size for operand in operands))
        if not primitive.folds or any((static_size(each.shape) or 0) > allowed for each in types):
            return None
    try:
        with np.errstate(all="ignore"):
            outcome = primitive.evaluate(*substitute(args, lambda value: value.const))
    except (IndexError, ValueError):
        # A precondition fails, so a check has to stop the program before this op.
        if cursor.region is None:
            raise
        return None
    return tuple(map(constant, outcome if primitive.multiple else (outcome,), (each.dtype for each in types)))


def _home(primitive: Primitive, operands: list[Value], types: tuple[Type, ...]) -> Region:
    """The open region, or for integer and boolean scalar arithmetic the innermost that defines an operand."""
    region = cursor.region
    assert region is not None, f"no region is open for {primitive.name}"
    if not primitive.total:
        return region
    for each in (*types, *operands):
        if each.shape or each.dtype.kind not in "biu":  # type: ignore[attr-defined]
            return region
    owners = [operand.region for operand in operands]
    home = region
    while home not in owners and home.parent is not None:
        home = home.parent
    return home if home in owners else region


def _append(region: Region, op: Op, types: tuple[Type, ...]) -> tuple[Value, ...]:
    op.results = tuple([Value(dtype, shape, region, op) for dtype, shape in types])  # type: ignore[arg-type]
    region.ops.append(op)
    for result in op.results:
        if result.shape:
            _name_dimensions(result, region)
        elif result.dtype.kind in "iu":
            result.bounds = op.primitive.result_bounds(result, *op.args)
    return op.results


def _name_dimensions(array: Value, region: Region) -> None:
    """Give each dimension that no rule could tell a `dim` op of its own."""

    def measure(axis: int) -> Value:
        op = Op(PRIMITIVES["dim"], (array, axis), (array,), cursor.source, cursor.placement)
        return _append(region, op, (Type(INDEX),))[0]

    if None in array.shape:
        array.shape = tuple(measure(axis) if length is None else length for axis, length in enumerate(array.shape))
