"""Every elementwise primitive, on every dtype and at several widths, against NumPy."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from awkward_numbers import DTYPES, PRIMITIVES, awkward, operands_for
from handwritten import F8, apply_natively

from loopgrad import ops
from loopgrad.codegen.llvm import writer
from loopgrad.codegen.runtime import Effort
from loopgrad.target import host

QUICKLY = Effort(level=0, codegen=1)


def widths_of(dtype):
    return [1, 4] if dtype.kind == "c" else [1, 4, 16] if dtype == F8 else [1, 8]


@pytest.mark.parametrize(("dtype", "width"), [(d, w) for d in DTYPES for w in widths_of(d)], ids=str)
def test_each_primitive_means_what_it_does_in_numpy(dtype, width):
    chosen = [p for p in PRIMITIVES if dtype.kind in p.kinds]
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
    for source, target in itertools.permutations(DTYPES, 2):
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
    if name == "hypot":
        x = spread(rng, -200, 200)
        return [x, x * spread(rng, -2, 2)]
    if name in ("sin", "cos"):
        return [np.concatenate([spread(rng, -10, 12), np.pi / 2 * rng.integers(0, 10**8, 40_000)])]
    return [np.concatenate([spread(rng, -20, 2.84), spread(rng, -3, 1)])]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="the oracle is NumPy's long double")
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        ("exp", 1),
        ("log", 1),
        ("power", 1),
        ("sin", 1),
        ("cos", 1),
        ("hypot", 1),
        ("expm1", 2),
        ("log1p", 2),
        ("tanh", 2),
        ("erf", 2),
    ],
)
def test_elementary_functions_are_accurate_and_alike_at_every_width(name, ulps):
    operands = hard_arguments(name, np.random.default_rng(0))
    (scalar,), (wide,) = (apply_natively([(name, operands, F8)], width) for width in (1, 4))
    np.testing.assert_array_equal(scalar, wide)
    exact = np.vectorize(math.erf)(*operands) if name == "erf" else getattr(np, name)(*map(np.longdouble, operands))
    assert np.max(np.abs(scalar - exact) / np.spacing(np.abs(scalar))) <= ulps


def test_a_cpu_without_fma_uses_the_c_library(monkeypatch):
    monkeypatch.setattr(writer, "host", lambda: dataclasses.replace(host(), has_fma=False))
    x = np.linspace(-30, 30, 400)
    assert apply_natively([("tanh", [x], F8)], 4)[0].tolist() == list(map(math.tanh, x))
