"""bfloat16 is held in float32, and the result of each op is rounded to it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops, protos
from loopgrad.ir import Value
from loopgrad.tf.kernels.registry import UnsupportedKernel

_NAME = "DT_BFLOAT16"
_GIVING_FLOAT32 = ("ResizeBilinear", "ResizeBicubic", "ResizeArea", "ScaleAndTranslate", "CropAndResize")
# A float64 has 45 bits more than a bfloat16.
_SPLITTER = 2.0**45


def is_named(attrs: Mapping[str, Any], *keys: str) -> bool:
    return any(isinstance(each, protos.DataType) and each.name == _NAME for each in map(attrs.get, keys))


def is_result(attrs: Mapping[str, Any]) -> bool:
    """Whether an op with these attributes gives bfloat16."""
    return is_named(attrs, "T", "DstT", "dtype", "Tidx")


def rounded_results(op: str, attrs: Mapping[str, Any], inputs: Sequence[Value], results: list[Value]) -> list[Value]:
    if not is_result(attrs) or op in _GIVING_FLOAT32:
        return results
    if attrs.get("Truncate"):
        raise UnsupportedKernel("loopgrad rounds to bfloat16, and does not truncate")
    count = 1 if "U" in attrs else len(results)  # A batch norm's statistics have the type U.
    return [rounded(x, () if op == "Cast" else inputs) for x in results[:count]] + results[count:]


def rounded(x: Value, exact: Collection[Value] = ()) -> Value:
    """To nearest, ties to even, by Veltkamp's splitting. The values in `exact` need none. Slopes pass unchanged."""
    if x.dtype != np.float32 or _is_moved_from(x, exact):
        return x
    fixed = ops.stop_gradient(x)
    wide = ops.convert(fixed, ir.FLOAT)
    scaled = wide * _SPLITTER + wide
    return ops.select(ops.isfinite(x), ops.convert(scaled - (scaled - wide), x.dtype) - (fixed - x), x)


def _is_moved_from(x: Value, exact: Collection[Value]) -> bool:
    if x in exact or x.dtype != np.float32:
        return True
    return x.op is not None and x.op.primitive.moves and all(_is_moved_from(each, exact) for each in x.op.operands)
