"""The table of kernels, and how one reports what TensorFlow would reject.

A kernel is a function that takes an op's inputs by position and its attributes by keyword, with TensorFlow's names and
defaults, and records primitives. A fault that depends on lengths or contents is a check, so that it stops the program
only if the op runs. A wrong rank or attribute leaves no result to give, and raises at once.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from loopgrad import autodiff, ir, ops, protos
from loopgrad.errors import LoopgradError, UnsupportedError
from loopgrad.ir import Value
from loopgrad.tf import limits, strings

Function = TypeVar("Function", bound=Callable[..., Any])


class KernelError(LoopgradError, ValueError):
    """An op is given something that TensorFlow rejects too."""


class UnsupportedKernel(UnsupportedError):
    """TensorFlow can run an op in a way that loopgrad cannot."""


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Value | Sequence[Value]]
    attributes: tuple[str, ...]


KERNELS: dict[str, Kernel] = {}
# A function's body refers to an output by name. An op that is not here has one output, or one list of them.
# "values*N" is a list, whose length the attribute N gives.
OUTPUT_NAMES: dict[str, tuple[str, ...]] = {}
# The node whose kernel is being recorded, for the messages of its checks.
current_node: ContextVar[str] = ContextVar("current_node", default="")


def kernel(
    *op_names: str, settings: Sequence[str] = (), outputs: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Make a function the meaning of these ops. `settings` names the attributes that it takes with `**`."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        attributes = tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        KERNELS.update(dict.fromkeys(op_names, Kernel(function, (*attributes, *settings))))
        if outputs:
            OUTPUT_NAMES.update(dict.fromkeys(op_names, outputs))
        return function

    return register


def held_as(data_type: protos.DataType) -> np.dtype:
    """The dtype that stands for one of TensorFlow's in a graph."""
    if not data_type.has_numpy:
        raise UnsupportedKernel(f"loopgrad does not compute with {data_type.name}")
    return strings.IDS if data_type.numpy == strings.OBJECTS else data_type.numpy


def as_bytes(attribute: str) -> bytes:
    return attribute.encode(errors="surrogateescape")


def pulled_back(function: Callable[[Value], Value], x: Value, dy: Value) -> Value:
    """The gradient op of a kernel, derived from the kernel itself."""
    [y], pullback = autodiff.vjp(ir.trace(lambda x: [function(x)], [x.type]), [x])
    require(ops.eq(ops.size(dy.shape), ops.size(y.shape)), "a cotangent of the shape {} is not {}", dy.shape, y.shape)
    return pullback([ops.reshape(dy, y.shape)])[0]


def require(ok: Any, message: str, *details: Any) -> None:
    """Stop the program with a `KernelError` unless `ok` holds everywhere. The details fill the message's `{}`."""
    ok = ir.as_value(ok, ir.BOOL)
    if ok.shape:
        ok = ops.reduce(ok, "min")
    if ok.const:
        return
    node = current_node.get().replace("{", "{{").replace("}", "}}")
    shown = [_shown(detail) for detail in details]
    failure = ops.Failure(KernelError, f"{node}: {message}" if node else message)
    if ir.current_region() is None:
        raise failure.error(tuple(ir.as_value(detail).const for detail in shown))
    ops.check(ok, failure, shown)


def _shown(detail: Any) -> Any:
    if not isinstance(detail, (tuple, list)):
        return detail
    return ops.pack([ir.as_value(length, ir.INDEX) for length in detail]) if detail else ops.iota(0)


def require_rank(x: Value, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise KernelError(f"it takes a tensor of rank {' or '.join(map(str, ranks))}, and is given rank {x.ndim}")


def require_least_rank(x: Value, rank: int) -> None:
    if x.ndim < rank:
        raise KernelError(f"it takes a tensor of rank {rank} or more, and is given rank {x.ndim}")


def require_few(count: int, what: str) -> None:
    """Each of these becomes ops of its own, so a corrupt count must not be believed."""
    if not 0 <= count <= limits.OP_PARTS:
        raise KernelError(f"it has {count:,} {what}, and the limit is {limits.OP_PARTS:,}")
