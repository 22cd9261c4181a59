"""What generators in plain Python ask of staging: to draw, and so to advance a state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Shape, Value
from loopgrad.library.numpy import operands
from loopgrad.ops.random import ByNumPy, draw
from loopgrad.ops.random.draws import dtype_of
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import number

# The integers of a `RandomState`, which have 32 bits on Windows.
LONG = dtype_of("l")


def intrinsic(stage: Any) -> Any:
    """Staged code calls it without the first argument. No other is a tagged union."""

    def settled(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        def use(given: Any, named: Any) -> Any:
            return stage(cx, *given, **dict(zip(kwargs, named, strict=True)))

        return operations.settle(cx, use, args, tuple(kwargs.values()))

    return Model(settled)


class Stream:
    """The state behind a staged generator or bit generator."""

    def __init__(self, cx: Context, owner: Any) -> None:
        self.cx, self.is_legacy = cx, owner.python_type.is_legacy
        bits = operations.attribute(cx, owner, "_bit_generator")
        self.bits: str = bits.python_type.__name__
        self.words: Array = cx.usable(operations.attribute(cx, bits, "words"))

    def draw(self, routine: str, shape: Shape = (), params: Sequence[Any] = ()) -> Value:
        following, drawn = draw(self.words.read(), self.bits, routine, shape, params)
        self.cx.heap.advance(self.words, following)
        return drawn

    def by_numpy(self, method: str, type_: ir.Type, args: Sequence[Any], size: Any = None, /, **options: Any) -> Value:
        """Have CPython make a call that NumPy has no function in C for."""
        call = ByNumPy(self.bits, self.is_legacy, method, None if size is None else len(size), tuple(options.items()))
        state = self.words.read()
        following, found = ops.call_host(call, (state, *args, *(size or ())), (state.type, type_))
        self.cx.heap.advance(self.words, following)
        return found


def with_size(size: Any, params: Sequence[Value]) -> tuple[Shape, list[Value]]:
    """The shape of a draw, and its parameters, each a scalar or of that shape."""
    shape = operands.broadcast_shape([x.shape for x in params]) if size is None else operands.as_shape(size)
    mismatch = "shape mismatch: objects cannot be broadcast to a single shape"
    require(dims.all_of(*(operands.stretches(x.shape, shape) for x in params)), ValueError, mismatch)
    return shape, [operands.stretched(x, shape) if x.ndim else x for x in params]


def given_back(drawn: Value, size: Any, python: bool = True) -> Any:
    return Array.new(drawn) if drawn.ndim or size is not None else number(drawn, python)


@intrinsic
def drawn(cx: Context, owner: Any, routine: str, size: Any, *params: Any) -> Any:
    """What a routine gives for parameters that are not checked. Integers are signed."""
    shape, given = with_size(size, list(map(operands.value_of, params)))
    found = Stream(cx, owner).draw(routine, shape, given)
    return given_back(ops.convert(found, ir.INDEX) if found.dtype.kind == "u" else found, size)


@intrinsic
def by_numpy(cx: Context, owner: Any, method: str, like: Any, size: Any, /, *args: Any, **options: Any) -> Any:
    """The result has the size, and then the shape and the dtype of `like`."""
    item, shape = operands.value_of(like), None if size is None else operands.as_shape(size)
    known = {
        name: operations.known(cx, each, f"`{name}` has to be known at compile time.", "Use a constant.")
        for name, each in options.items()
    }
    type_ = ir.Type(item.dtype, (*(shape or ()), *item.shape))
    return given_back(
        Stream(cx, owner).by_numpy(method, type_, list(map(operands.value_of, args)), shape, **known), size
    )


@intrinsic
def advance(cx: Context, state: Array, words: Any) -> None:
    """Write a state in the way that a transformed function may."""
    cx.heap.advance(state, ops.broadcast(operands.value_of(words, state.dtype), state.shape))


@intrinsic
def shape_of(cx: Context, size: Any) -> tuple[Any, ...]:
    return () if size is None else tuple(map(number, operands.as_shape(size)))


@intrinsic
def refuse(cx: Context, why: str, way_out: str) -> None:
    cx.refuse(why, way_out)
