"""What a program can ask about the memory of an array: its flags and strides, and other ways to look at it.

Arrays are values here, so each answer is what NumPy's would be where staging can tell, and a refusal where it cannot.
"""

from __future__ import annotations

import functools
import inspect
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten, move_axis
from loopgrad.library.numpy import kernels, operands, shaping, subclasses
from loopgrad.library.numpy.operands import adopted, array_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Kind, Operator, kind_of, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import dims, host, views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import as_index, is_number, known_flag, number

UNKNOWN = ("How this array lies in memory is not known to compiled code.", "Pass it through `np.ascontiguousarray`.")
FLAG_LETTERS = {"A": "aligned", "C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}


def is_unshared(array: Array) -> bool:
    """Whether the object was made on this path, with no branch or loop since that could have given it a stand-in."""
    region, start = array.origin or (None, 0)
    return region is not None and region is ir.current_region() and not any(op.regions for op in region.ops[start:])


def _strides(array: Array) -> ir.Shape:
    found = views.strides_of(array.buffer, array.view)
    return refuse(*UNKNOWN) if found is None else found


def strides(array: Array) -> tuple[Any, ...]:
    """Along an axis of one element they mean nothing, and may differ from NumPy's."""
    return tuple(number(step * array.dtype.itemsize) for step in _strides(array_of(array)))


def _is_contiguous(array: Array) -> dims.Flag:
    expected = zip(array.shape, _strides(array), views.contiguous_strides(array.shape), strict=True)
    fits = dims.all_of(*(dims.any_of(dims.equal(n, 1), dims.equal(step, wanted)) for n, step, wanted in expected))
    return dims.any_of(fits, dims.equal(ops.size(array.shape), 0))


@implements(method="setflags")
def setflags(self: Array, write: Any = None) -> None:
    if write is None or known_flag(write, "`write`") == self.writable:
        return
    if write or not is_unshared(self):
        refuse("Only an array that has just been made can be set read-only, and none writeable.", "Leave the flag.")
    whole = views.Window.arranged(self.shape, range(self.ndim))._replace(writable=False)
    object.__setattr__(self, "view", self.through(whole).view)


@dataclass(frozen=True)
class Flags:
    array: Array


@serves(Flags)
class FlagsKind(Kind):
    def python_type(self, value: Flags) -> type:
        return type(np.empty(0).flags)

    def attribute(self, cx: Context, owner: Flags, name: str) -> Any:
        in_c, in_fortran = (functools.partial(_is_contiguous, x) for x in (owner.array, shaping.transpose(owner.array)))
        answers: dict[str, Any] = {
            **dict.fromkeys(("c_contiguous", "contiguous"), in_c),
            **dict.fromkeys(("f_contiguous", "fortran"), in_fortran),
            "forc": lambda: dims.any_of(in_c(), in_fortran()),
            "fnc": lambda: dims.all_of(in_fortran(), dims.negated(in_c())),
            "aligned": lambda: True,
            "writeable": lambda: owner.array.writable,
        }
        return number(answers[name]()) if name in answers else super().attribute(cx, owner, name)

    def getitem(self, cx: Context, owner: Flags, key: Any) -> Any:
        return self.attribute(cx, owner, FLAG_LETTERS.get(key, str(key).lower()))

    def set_attribute(self, cx: Context, owner: Flags, name: str, value: Any) -> None:
        if name != "writeable":
            super().set_attribute(cx, owner, name, value)
        setflags(owner.array, value)


@dataclass(frozen=True)
class Address:
    """Where an array starts. Two can be compared."""

    array: Array


def interface(array: Array) -> dict[str, Any]:
    return {"data": (Address(array), not array.writable), "shape": tuple(map(number, array.shape))}


@serves(Address)
class AddressKind(Kind):
    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op not in (operator.eq, operator.ne) or type(left) is not type(right):
            return NotImplemented
        first, second = left.array, right.array
        if first.buffer is not second.buffer:
            cx.tell_apart(first.buffer, second.buffer)
            return op is operator.ne
        whole = first.buffer.value.shape
        places = ops.reshape(ops.iota(ops.size(whole)), whole)
        same = first.view == second.view or ops.eq(*(_first(views.read(places, x.view)) for x in (first, second)))
        return number(same if op is operator.eq else dims.negated(same))


def _first(places: ir.Value) -> ir.Value:
    return ops.read(ops.concatenate([flatten(places), ops.zeros((1,), ir.INDEX)]), [0])


def _in_place_of_view(value: ir.Value, source: Array, order: views.Order = None) -> Array:
    """A copy, which stands for a view until one of the two is written."""
    return Array.new(value, order).unless_copied(False, source)


@implements("numpy.lib.stride_tricks.as_strided")
def as_strided(x: Any, shape: Any = None, strides: Any = None, *, writeable: Any = True) -> Array:
    array = array_of(x)
    lengths = array.shape if shape is None else operands.as_shape(shape)
    steps = _strides(array)
    if strides is not None or shape is not None:
        given = [as_index(each) for each in operands.items_of(strides)] if strides is not None else None
        insist(dims.all_of(*(dims.equal(n % array.dtype.itemsize, 0) for n in given or ())), *UNKNOWN)
        steps = tuple(n // array.dtype.itemsize for n in given) if given else views.contiguous_strides(lengths)
    insist(array.dtype == array.buffer.value.dtype and len(steps) == len(lengths), *UNKNOWN)
    whole = Array(array.buffer)
    memory = flatten(ops.transpose(whole.read()) if whole.buffer.order == "F" else whole.read())

    def offsets(shape: ir.Shape, steps: ir.Shape) -> ir.Value:
        return sum((coordinate(shape, k) * step for k, step in enumerate(steps)), ops.zeros(shape, ir.INDEX))

    places = offsets(lengths, steps) + _first(views.read(offsets(whole.shape, _strides(whole)), array.view))
    inside = kernels.every((places >= 0) & (places < memory.shape[0]))
    insist(inside, "These strides reach outside the array's memory.", "Check them, or use `sliding_window_view`.")
    return _in_place_of_view(ops.gather(memory, (places,)), array)


@implements(method="view")
def view(self: Any, dtype: Any = None, type: Any = None) -> Any:
    array = array_of(self)
    if is_number(self):
        return operands.value_of(view(array, dtype, type))
    if type is not None or (inspect.isclass(dtype) and issubclass(dtype, np.ndarray)):
        return host.current().call(Model(subclasses.view), array, dtype, type)
    wanted = array.dtype if dtype is None else operands.as_dtype(dtype)
    if wanted == array.dtype:
        return Array(array.buffer, array.view).made_here()
    x, last = array.read(), array.ndim - 1
    if x.dtype.kind in "biu" and wanted.kind in "iu" and wanted.itemsize == x.dtype.itemsize:
        return _in_place_of_view(ops.convert(x, wanted), array, array.order)
    if ops.real_dtype(wanted) != ops.real_dtype(x.dtype) or not x.ndim:
        refuse(f"The bits of {x.dtype} cannot be viewed as {wanted}.", "Use `astype`, or `np.frexp`.")
    insist(dims.any_of(dims.equal(_strides(array)[-1], 1), dims.equal(x.shape[-1], 1)), *UNKNOWN)
    if x.dtype.kind == "c":
        pairs = move_axis(ops.pack([ops.real(x), ops.imag(x)]), 0, -1)
        return _in_place_of_view(flatten(pairs, last), array)
    pairs = move_axis(shaping.reshape(Array.new(x), (*map(number, x.shape[:-1]), -1, 2)).read(), -1, 0)
    return _in_place_of_view(ops.make_complex(ops.read(pairs, [0]), ops.read(pairs, [1])), array)


@implements("from_dlpack")
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Array:
    if not isinstance(adopted(x), Array):
        throw(AttributeError, f"'{kind_of(x).type_name(x)}' object has no attribute '__dlpack__'")
    require(device in (None, "cpu"), ValueError, 'Device not understood. Only "cpu" is allowed')
    return Array.new(array_of(x).read(), array_of(x).order) if copy else view(x)


@implements("shares_memory", "may_share_memory")
def shares_memory(a: Any, b: Any, /) -> Any:
    first, second = adopted(a), adopted(b)
    if not (isinstance(first, Array) and isinstance(second, Array)):
        return False
    if first.buffer is second.buffer and () in (first.view, second.view):
        return number(dims.all_of(ops.size(first.shape) > 0, ops.size(second.shape) > 0))
    # Only an array of known layout is sure not to be a copy that stands for a view.
    is_sure = all(x.buffer.order and views.skeleton(x.view) is not None for x in (first, second))
    if first.buffer is second.buffer or not is_sure:
        refuse("Whether these arrays overlap is not known to compiled code.", "Copy one of them.")
    return False
