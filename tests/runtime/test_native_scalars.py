"""Every elementwise primitive, on every dtype and at several widths, against NumPy."""

import itertools
import math

import numpy as np
import pytest
from handwritten import F8, apply_natively

from loopgrad import ir, ops
from loopgrad.backends.native.runtime import Effort
from loopgrad.ops.elementwise import Elementwise

DTYPES = [np.dtype(code) for code in ("?", "i1", "i4", "i8", "u1", "u4", "u8", "f2", "f4", "f8", "c8", "c16")]
PRIMITIVES = [each for each in ir.graph.PRIMITIVES.values() if type(each) is Elementwise]
BINARY = {"scale", "power", "complex", "add_overflows", "sub_overflows", "mul_overflows"}
QUICKLY = Effort(level=0, codegen=1)


def awkward(dtype):
    """Sixteen values of the dtype, with its edges among them."""
    if dtype.kind == "b":
        return np.arange(16) % 3 == 0
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 64, 100]).astype(dtype)
        return np.concatenate([small, np.array([low, low + 1, high, high - 1], dtype)])
    if dtype.kind == "c":
        return (np.array([0, 1, -2, 0.5])[:, None] + 1j * np.array([0, 3, -0.25, 1])).ravel().astype(dtype)
    info = np.finfo(dtype)
    edges = [np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    return np.array([0.0, -0.0, 1, -1, 0.1, -0.5, 2, 2.5, -3, 710, -800, *edges], dtype)


def operands_for(primitive, dtype):
    x = awkward(dtype)
    if primitive.name in BINARY or getattr(primitive.meaning, "nin", 1) == 2:
        return [np.repeat(x, len(x)), np.tile(x, len(x))]
    return [x]


def widths_of(dtype):
    return [1] if dtype.kind == "c" else [1, 4, 16] if dtype == F8 else [1, 8]


@pytest.mark.parametrize(("dtype", "width"), [(d, w) for d in DTYPES for w in widths_of(d)], ids=str)
def test_each_primitive_means_what_it_does_in_numpy(dtype, width):
    chosen = [p for p in PRIMITIVES if dtype.kind in p.kinds and (width == 1 or p.gives(dtype).kind != "c")]
    cases = [(p.name, operands_for(p, dtype), p.gives(dtype)) for p in chosen]
    for primitive, (name, operands, gives), got in zip(chosen, cases, apply_natively(cases, width), strict=True):
        with np.errstate(all="ignore"):
            expected = np.asarray(primitive.evaluate(*operands)).astype(gives)
        if gives.kind not in "fc":
            np.testing.assert_array_equal(got, expected, name)
            continue
        info = np.finfo(gives)
        np.testing.assert_allclose(got, expected, 16 * info.eps, info.smallest_subnormal, err_msg=name)
        if gives.kind == "f" and name not in ("maximum", "minimum", "scale"):
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(expected[zeros]), name)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_conversions_are_those_of_astype(width):
    cases = []
    for source, target in itertools.permutations([d for d in DTYPES if width == 1 or d.kind != "c"], 2):
        x = awkward(source)
        if source.kind == "f" and target.kind in "iu":
            x = np.where(np.abs(x) < 1000, x, 0)
        cases.append(("convert", [x], target))
    # Rounding this twice, through float32, would give 1.
    cases.append(("convert", [np.full(4, 1 + 2.0**-11 + 2.0**-40)], np.dtype("f2")))
    for (_, (x,), target), got in zip(cases, apply_natively(cases, width, QUICKLY), strict=True):
        np.testing.assert_array_equal(got, ops.convert.evaluate(x, target), f"{x.dtype} to {target}")


def spread(rng, low, high, signed=True):
    """Numbers whose sizes are spread evenly over the powers of ten."""
    return 10 ** rng.uniform(low, high, 40_000) * (rng.choice([-1, 1], 40_000) if signed else 1)


def hard_arguments(name, rng):
    if name == "log":
        return [np.concatenate([spread(rng, -320, 308, False), 1 + spread(rng, -16, -0.1)])]
    if name == "log1p":
        return [np.concatenate([spread(rng, -20, 300, False), spread(rng, -18, 0)])]
    if name == "power":
        x = np.concatenate([spread(rng, -30, 30, False), 1 + spread(rng, -9, -0.1)])
        return [x, np.concatenate([spread(rng, -3, 2.2), spread(rng, 0, 2)]) / np.log(x)]
    if name in ("sin", "cos"):
        return [np.concatenate([spread(rng, -10, 12), np.pi / 2 * rng.integers(0, 10**8, 40_000)])]
    return [np.concatenate([spread(rng, -20, 2.84), spread(rng, -3, 1)])]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="the oracle is NumPy's long double")
@pytest.mark.parametrize(
    ("name", "ulps"),
    [("exp", 1), ("log", 1), ("power", 1), ("sin", 1), ("cos", 1), ("expm1", 2), ("log1p", 2), ("tanh", 2), ("erf", 2)],
)
def test_elementary_functions_are_accurate_and_alike_at_every_width(name, ulps):
    operands = hard_arguments(name, np.random.default_rng(0))
    (scalar,), (wide,) = (apply_natively([(name, operands, F8)], width) for width in (1, 4))
    np.testing.assert_array_equal(scalar, wide)
    exact = np.vectorize(math.erf)(*operands) if name == "erf" else getattr(np, name)(*map(np.longdouble, operands))
    assert np.max(np.abs(scalar - exact) / np.spacing(np.abs(scalar))) <= ulps
