"""The changes that a call makes to the caller's objects, as they are made at run time."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.boundary.guards import are_same
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values.arrays import Buffer
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import NUMBERS
from loopgrad.staging.values.requests import Decision


class Change(NamedTuple):
    """`write(real, new)` is called with the object at `position`, and with the value made again.

    If the object at `before` tells how things were when the call began, that comes third. Only what differs from it is
    written, so that nothing is undone that another thread has done meanwhile.
    """

    position: int
    value: Structure
    write: Callable[..., None]
    before: int | None = None


class PackedItems(NamedTuple):
    """The buffers that stand for a container's contents, its mutable items and their code, and how to unpack it."""

    buffers: list[Buffer]
    items: Sequence[Any]
    code: str
    apart: Decision


class RealArrays(NamedTuple):
    """Some of the caller's arrays: their buffers, and an expression that gives one, or with a star, several."""

    buffers: list[Buffer]
    code: str
    arrays: list[np.ndarray]


@dataclass(frozen=True)
class Changes:
    changes: tuple[Change, ...]

    def apply(self, source: Rebuilding) -> None:
        values = [change.value.real(source) for change in self.changes]
        for change, value in zip(self.changes, values, strict=True):
            before = () if change.before is None else (source.outside[change.before],)
            change.write(source.outside[change.position], value, *before)


def is_unchanged(old: Any, new: Any) -> bool:
    """A number comes back as a new object, and so does a tuple that holds one."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(is_unchanged, old, new))
    return isinstance(old, NUMBERS) and are_same(old, new)


def write_items(real: list[Any], items: Sequence[Any], before: Sequence[Any]) -> None:
    """Give a list the items that differ from those that it had, and add or remove the rest."""
    for position, (old, new) in enumerate(zip(before, items, strict=False)):
        is_same_float = type(old) is float is type(new) and old == new != 0
        if not (is_same_float or is_unchanged(old, new)):
            real[position] = new
    del real[len(items) : len(before)]
    real.extend(items[len(before) :])


def write_elements(real: np.ndarray, new: np.ndarray, before: np.ndarray) -> None:
    """Give an array the elements whose bits differ from those that it had. The two others are in C order."""
    bits = f"u{before.itemsize}" if before.itemsize <= 8 else "V16"
    np.copyto(real, new, where=np.asarray(new, order="C").view(bits) != before.view(bits))


class ArrayWriter:
    """Writes an array back. Where the backend does not change it in place, it has to be compared with a copy."""

    def __init__(self, dtype: np.dtype, may_be_in_place: bool) -> None:
        self.dtype = dtype
        # None until a call has shown.
        self.is_in_place: bool | None = None if may_be_in_place else False

    def copies(self, real: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """One to keep and one for the backend, unless no other thread or process can write to the array."""
        owner = real.base if isinstance(real.base, np.ndarray) else real
        if owner.base is None and threading.active_count() == 1:
            return None
        before = np.array(real, self.dtype, order="C")
        return before, before.copy()

    def __call__(self, real: np.ndarray, new: np.ndarray, copies: tuple[np.ndarray, np.ndarray] | None) -> None:
        if self.is_in_place is not False:
            self.is_in_place = new is (copies[1] if copies else real)
        if new is real or not real.flags.writeable:
            return
        if copies:
            write_elements(real, new, copies[0])
        else:
            real[...] = new


def set_name(name: Any, target: Any, value: Any, before: Any) -> None:
    """Set a module's variable, given its dict, or an attribute. `UNBOUND` deletes it."""
    if is_unchanged(before, value):
        return
    if type(target) is dict:
        target.pop(name, None) if value is UNBOUND else target.update({name: value})
        return
    # The hooks that are written in Python have been staged already.
    hook = "__delattr__" if value is UNBOUND else "__setattr__"
    builtin = (vars(each) for each in type(target).__mro__ if not origins.is_python_class(each))
    plain = next(each[hook] for each in builtin if hook in each)
    if value is not UNBOUND:
        plain(target, name, value)
    else:
        with contextlib.suppress(AttributeError):
            plain(target, name)
