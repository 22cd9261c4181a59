"""The changes that a call makes to the caller's objects, as they are made at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values.arrays import Buffer
from loopgrad.staging.values.heap import UNBOUND


class Change(NamedTuple):
    """`write(real, new)` is called with the object at `position`, and with the value made again."""

    position: int
    value: Structure
    write: Callable[[Any, Any], None]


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
            change.write(source.outside[change.position], value)


def set_name(name: Any, target: Any, value: Any) -> None:
    """Set a module's variable, given its dict, or an attribute. `UNBOUND` deletes it."""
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
