"""Packs a caller's list into columns, at run time, so that one compilation serves every length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.staging.boundary.inputs import PYTHON_NUMBERS, is_supported, number_dtype
from loopgrad.staging.objects.columns import Layout
from loopgrad.staging.objects.layouts import Arrays, Groups, Lists, Numbers
from loopgrad.staging.protocol.structure import TreeDef

Packed = tuple[Layout, list[np.ndarray]]


def pack(items: Sequence[Any], widen_inner: bool = False) -> Packed | None:
    """The layout and the columns of a list whose items are all alike, or None."""
    kinds = set(map(type, items))
    if not kinds:
        return None
    if all(number_dtype(kind) is not None for kind in kinds):
        return numbers(items, kinds)
    if len(kinds) > 1:
        return None
    (kind,) = kinds
    if kind is np.ndarray:
        return _arrays(items)
    if kind is list:
        return _lists(items, widen_inner)
    return _tuples(items, kind) if issubclass(kind, tuple) else None


def numbers(items: Sequence[Any], kinds: set[type], general: Numbers | None = None) -> Packed | None:
    dtypes = {number_dtype(kind) for kind in kinds}
    python = {kind in PYTHON_NUMBERS for kind in kinds}
    if len(dtypes) > 1 and dtypes != {ir.INDEX, ir.FLOAT}:
        return None
    layout = general or Numbers(
        ir.FLOAT if len(dtypes) > 1 else next(iter(dtypes)),  # type: ignore[arg-type]
        python.pop() if len(python) == 1 else None,
        None if len(dtypes) > 1 else False,
    )
    try:
        columns = [np.array(items, layout.dtype)]
    except OverflowError:
        return None
    if layout.python is None:
        columns.append(np.array([type(item) in PYTHON_NUMBERS for item in items]))
    if layout.widened is None:
        columns.append(np.array([isinstance(item, (int, np.integer)) for item in items]))
        if np.any(abs(columns[0][columns[-1]]) >= 2**53):
            return None
    return layout, columns


def _arrays(items: Sequence[np.ndarray], ragged: bool = False) -> Packed | None:
    dtype, rank = items[0].dtype, items[0].ndim
    if not (rank and is_supported(dtype) and dtype.isnative):
        return None
    if any(item.dtype != dtype or item.ndim != rank or not item.flags.c_contiguous for item in items):
        return None
    shapes = np.array([item.shape for item in items], ir.INDEX)
    if not ragged and (shapes == shapes[0]).all():
        return Arrays(dtype, (None,) * rank), [np.array(items)]
    sizes = shapes.prod(axis=1)
    data = np.concatenate([item.ravel() for item in items] if rank > 1 else items)
    return Arrays(dtype, (None,) * rank, True), [np.cumsum(sizes) - sizes, data, *np.ascontiguousarray(shapes.T)]


def _tuples(items: Sequence[tuple[Any, ...]], kind: type) -> Packed | None:
    if len(set(map(len, items))) > 1 or not items[0]:
        return None
    parts: list[Any] = [pack(column) for column in zip(*items, strict=True)]
    if any(part is None or part[0].has_identity for part in parts):
        return None
    return Groups(TreeDef(kind), tuple(layout for layout, _ in parts)), [
        each for _, columns in parts for each in columns
    ]


def _lists(items: Sequence[list[Any]], widen: bool) -> Packed | None:
    """Only lists of numbers."""
    flat = [number for item in items for number in item]
    packed = pack(flat)
    if packed is None or not isinstance(packed[0], Numbers):
        return None
    widens = widen and packed[0].dtype in (ir.INDEX, ir.FLOAT)
    general = Numbers(ir.FLOAT, None, None) if widens else Numbers(packed[0].dtype, None, packed[0].widened)
    packed = numbers(flat, set(map(type, flat)), general)
    if packed is None:
        return None
    lengths = np.array([len(item) for item in items], ir.INDEX)
    if (lengths == lengths[0]).all():
        return Lists.of(general, False), [column.reshape(len(items), -1) for column in packed[1]]
    starts = np.cumsum(lengths) - lengths
    return Lists.of(general, True), [each for column in packed[1] for each in (starts, column, lengths)]


def columns_in(layout: Layout, items: Sequence[Any], widen_inner: bool) -> list[np.ndarray] | None:
    packed = pack(items, widen_inner)
    return packed[1] if packed and packed[0] == layout else None
