"""The numbers and arrays of a program that is being staged.

A number that is known stays the Python or NumPy object that it is; only an unknown one is a `Scalar`. An `Array` is a
view of a `Buffer`, the one mutable thing here. A view is nested tuples of static data and IR values, with `()` for the
whole buffer, so whoever joins or carries arrays can map it without knowing what it means.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from loopgrad.ir import Dim, Region, Value, current_region
from loopgrad.staging.values import host, views
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.views import Order


@dataclass(frozen=True, eq=False, slots=True)
class Scalar:
    """A number that is known only at run time. A flag is an IR bool where it depends on the path taken."""

    value: Value
    python: Flag
    """It is Python's bool, int, float or complex, not one of NumPy's scalars. Its dtype is then Python's too."""
    widened: Flag = False
    """It is an integer in the program, and is held as a float64 because it joined one."""

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype


class Buffer:
    """The memory that views share. `order` is its layout in CPython if that is known to be contiguous.

    The layout decides only whether `reshape` and `ravel` give a view or a copy. Where two paths disagree it is None.
    """

    def __init__(self, value: Value, order: Order = "C", writable: bool = True) -> None:
        self.value = value
        self.order = order
        self.writable = writable

    def like(self, value: Value) -> Buffer:
        """Another buffer with this one's traits. The host is not told."""
        return Buffer(value, self.order, self.writable)


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    buffer: Buffer
    view: views.View = ()
    origin: tuple[Region | None, int] | None = None
    """The region in which the program made this very object, and how many ops it had then."""
    is_whole_view: bool = False
    """It is a view of all of its buffer, as it lies, so it may be another object than the array that it came from."""

    @staticmethod
    def new(value: Value, order: Order = "C", writable: bool = True) -> Array:
        """An array that shares memory with no other. The host is told."""
        buffer = Buffer(value, order, writable)
        host.current().created(buffer)
        return Array(buffer)

    @property
    def dtype(self) -> np.dtype:
        return views.dtype_of(self.buffer.value, self.view)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return views.shape_of(self.buffer.value, self.view)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def order(self) -> Order:
        """The layout of what NumPy would compute from this array, element by element."""
        return views.order_of(self.buffer, self.view)

    @property
    def writable(self) -> bool:
        return self.buffer.writable and all(step.writable for step in self.view)

    @property
    def memory(self) -> Buffer:
        """The buffer that a write to this array may reach."""
        first = self.view[0] if self.view else None
        return first.twin if isinstance(first, views.MaybeView) else self.buffer

    def made_here(self) -> Array:
        region = current_region()
        return Array(self.buffer, self.view, (region, len(region.ops) if region else 0), self.is_whole_view)

    def unless_copied(self, copied: Flag, twin: Array) -> Array:
        """This new array, which NumPy would have made a view of `twin`, but for sure not if `copied`."""
        if copied is True:
            return self
        if copied is False and twin.writable:
            host.current().may_share(self.buffer, twin.buffer)
            return self
        return self.through(views.MaybeView(copied, twin.buffer, twin.buffer.value.serial))

    def through(self, step: views.Step) -> Array:
        """A view of this view."""
        view = views.extended(self.buffer.value, self.view, step)
        return Array(self.buffer, view, is_whole_view=not view)

    def read(self) -> Value:
        """The contents as they are now."""
        host.current().reading(self.buffer)
        return views.read(self.buffer.value, self.view)

    def require_writable(self, role: str = "assignment destination") -> None:
        if not self.writable:
            host.throw(ValueError, role, " is read-only")

    def write(self, value: Value) -> None:
        """Replace the contents by a value of the same dtype, and of rank 0 or the same shape."""
        self.require_writable()
        host.current().writing(self.buffer)
        self.buffer.value = views.written(self.buffer.value, self.view, value)
