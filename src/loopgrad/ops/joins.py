"""Ops that join arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Accumulator, Differentiable
from loopgrad.ops.elementwise import common_shape, of_one_dtype
from loopgrad.ops.indexing import along, read


class Pack(Differentiable):
    """`np.stack(parts)`: one or more values of one dtype and shape, along a new first axis."""

    moves = repeatable = True
    linear_in = (0,)

    def prepare(self, parts: Sequence[Any]) -> tuple[Any, ...]:
        return (of_one_dtype(parts),)

    def result_type(self, parts: tuple[Value, ...]) -> Type:
        _require_alike(self.name, parts)
        return Type(parts[0].dtype, (len(parts), *common_shape(self.name, parts)))

    def evaluate(self, parts: tuple[np.ndarray, ...]) -> np.ndarray:
        return np.array(parts)

    def transpose(self, cotangent: Value, parts: tuple[Accumulator, ...]) -> None:
        for position, part in enumerate(parts):
            if part.is_wanted:
                part.add(read(cotangent, (position,)))


class Concatenate(Differentiable):
    """`np.concatenate(parts, axis)`, for one or more arrays of one dtype whose other axes agree."""

    moves = repeatable = True
    linear_in = (0,)

    def prepare(self, parts: Sequence[Any], axis: int = 0) -> tuple[Any, ...]:
        return of_one_dtype(parts), int(axis)

    def result_type(self, parts: tuple[Value, ...], axis: int) -> Type:
        _require_alike(self.name, parts)
        shape = list(parts[0].shape)
        shape[axis] = ir.as_dim(sum(part.shape[axis] for part in parts))
        return Type(parts[0].dtype, tuple(shape))

    def evaluate(self, parts: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
        return np.concatenate(parts, axis)

    def simplify(self, parts: tuple[Value, ...], axis: int) -> Value | None:
        if not 0 <= axis < parts[0].ndim:
            raise TypeError(f"{parts[0]!r} has no axis {axis}")
        return parts[0] if len(parts) == 1 else None

    def transpose(self, cotangent: Value, parts: tuple[Accumulator, ...], axis: int) -> None:
        start: Any = 0
        for part in parts:
            if part.is_wanted:
                part.add(read(cotangent, along(cotangent, axis, start, part.shape[axis])))
            start = start + part.shape[axis]


def _require_alike(name: str, parts: tuple[Value, ...]) -> None:
    if any(part.dtype != parts[0].dtype or part.ndim != parts[0].ndim for part in parts):
        raise TypeError(f"{name} takes parts of one dtype and rank, not {parts}")


pack, concatenate = Pack("pack"), Concatenate("concatenate")
