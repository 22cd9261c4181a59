"""The lines of `cases/` at zeros, ties, repeated values and extreme sizes: its values, and two derivatives.

The oracle is a polynomial through NumPy's own values along one direction. Where none fits, the line has a kink or a
jump there, and only its values count.
"""

import numpy as np
import pytest
from numpy_cases import LINES, STAGED, Case, outcome, wavy

import loopgrad as lg

VARIED = {"v", "w", "u", "pos", "long", "m", "col", "sq", "spd", "cube", "sqs", "x", "y", "z", "zm"}
# Differences say nothing at these, or in single precision.
ROUGH = ("odd", "gaps", "nan", "inf", "big", "zero,", "zero)", "32", "complex64", "1e-", "0 * v", "900")
# Nor at an extreme size, where a staircase looks like a ramp, or rounding hides a slope.
ROUNDED = ("//", "rint", "unwrap", "log1p(z)", "logsumexp", "expm(")
STEPS = 2e-3 * np.arange(-3.0, 4.0)
POWERS = np.vander(STEPS, 5, increasing=True)
FITTING = np.linalg.pinv(POWERS / POWERS[-1]) / POWERS[-1][:, None]


def with_zeros(a):
    return a * (np.arange(a.size).reshape(a.shape) % 2 == 0)


def with_ties(a):
    """A matrix gets equal singular values."""
    return 0.5 * np.eye(*a.shape[-2:]) + 0 * a if a.ndim > 1 else np.round(2 * a) / 2


# What becomes of each array, and the size of its elements then. Numbers stay as they are, since they set lengths.
POINTS = {
    "ordinary": (lambda a: 1.0137 * a, 1.0),
    "some zeros": (with_zeros, 1.0),
    "all zeros": (np.zeros_like, 1.0),
    "ties": (with_ties, 1.0),
    "huge": (lambda a: 1e30 * a, 1e30),
    "tiny": (lambda a: 1e-30 * a, 1e-30),
}


def float_leaves(result, name):
    if isinstance(result, tuple | list):
        return [leaf for k, item in enumerate(result) for leaf in float_leaves(item, f"{name}[{k}]")]
    return [name] if np.asarray(result).dtype.kind in "fc" else []


def weighed(leaf):
    """One real number to which every element adds."""
    return np.sum(np.real(np.ravel(leaf) * (1 - 0.5j)) * np.cos(np.arange(np.size(leaf))))


def leaves_of(line):
    """A function that gives each float and array of floats that the line gives or changes."""
    case = Case(line)
    if case.may_refuse or line in STAGED or not VARIED & set(case.inputs) or any(word in line for word in ROUGH):
        return None
    expected = outcome(*case.with_fixed_lengths())
    leaves = [] if isinstance(expected, Exception) else float_leaves(expected[0], "result")
    leaves += [name for name in case.arrays if name in VARIED and (case.statements or "out=" in line)]
    return None if isinstance(expected, Exception) or not leaves else case.function(returned=f"({', '.join(leaves)},)")


def moved(args, moves, step):
    return [x + step * moves[at] if at in moves else x for at, x in enumerate(args)]


def direction(args, varied, size, phase):
    wavy_ones = {at: wavy(*np.shape(args[at]), phase=at + phase) for at in varied}
    return {at: size * (x + 0 * args[at]) / 3 if x.ndim else float(x) / 3 for at, x in wavy_ones.items()}


def exact_derivatives(function, args, moves, others):
    """For each leaf a weight, which is zero unless it is smooth, and then the weighed slope and curvature.

    A median at a tie is straight along any one direction, so the slopes along two have to add up as well.
    """
    both = {at: moves[at] + others[at] for at in moves}
    points = [moved(args, moves, step) for step in STEPS]
    points += [moved(args, each, step) for each in (others, both) for step in (1e-6, -1e-6)]
    runs = [outcome(function, point) for point in points]
    if any(isinstance(run, Exception) for run in runs):
        return None
    weights, total = [], np.zeros(5)
    for leaves in zip(*runs, strict=True):
        size = np.abs(np.concatenate(leaves, None)).max(initial=0) * np.size(leaves[0])
        weights.append(0.0)
        if 1e-150 < size < 1e150 and len(set(map(np.shape, leaves))) == 1:
            *values, a, b, c, d = (weighed(leaf) / size for leaf in leaves)
            fit = FITTING @ values
            if np.abs(POWERS @ fit - values).max() < 1e-11 and abs((c - d - a + b) / 2e-6 - fit[1]) < 1e-6:
                weights[-1], total = 1 / size, total + fit
    return np.array(weights), total[1], 2 * total[2]


def assert_close(actual, expected, size, point):
    for got, wanted in zip(actual, expected, strict=True):
        got, wanted = (np.where(np.isfinite(x), x, np.nan) for x in (got, wanted))
        slack = 1e-10 * np.nanmax(abs(wanted), initial=0) + 1e-14 * size
        np.testing.assert_allclose(got, wanted, 1e-9, slack, err_msg=point, strict=True)


@pytest.mark.parametrize("line", [line for line in LINES if leaves_of(line)])
def test_a_line_has_its_values_and_derivatives_or_is_refused(line):
    inputs, function = Case(line).inputs, leaves_of(line)
    varied = [at for at, name in enumerate(inputs) if name in VARIED]

    def loss(changing, args, weights):
        given = [changing[varied.index(at)] if at in varied else x for at, x in enumerate(args)]
        leaves = function(*[x.copy() if isinstance(x, np.ndarray) else x for x in given])
        return sum([weights[k] * weighed(leaf) for k, leaf in enumerate(leaves)]), leaves

    @lg.jit(backend="reference")
    def derivatives(changing, moves, *rest):
        return lg.jvp(lambda xs: lg.grad(loss, has_aux=True)(xs, *rest), (changing,), (moves,))

    for point, (change, size) in POINTS.items():
        if size != 1 and any(word in line for word in ROUNDED):
            continue
        args = [change(x) if name in VARIED and np.ndim(x) else x for name, x in inputs.items()]
        moves, others = (direction(args, varied, size, phase) for phase in (0.4, 1.7))
        expected, exact = outcome(function, args), exact_derivatives(function, args, moves, others)
        if exact is None:
            continue
        found = outcome(derivatives, [tuple(args[at] for at in varied), tuple(moves.values()), tuple(args), exact[0]])
        if isinstance(found, lg.UnsupportedError) and point != "ordinary":
            continue
        if isinstance(found, Exception):
            raise found
        (slopes, values), (curvatures, _) = found
        assert_close(values, expected, size, point)
        for parts, wanted, slack in ((slopes, exact[1], 1e-7), (curvatures, exact[2], 1e-4)):
            got = sum(np.sum(part * move).real for part, move in zip(parts, moves.values(), strict=True))
            assert got == pytest.approx(wanted, rel=1e-5, abs=slack), point


@pytest.mark.parametrize("product", [np.polynomial.polynomial.polymul, np.polynomial.chebyshev.chebmul])
def test_a_polynomial_that_loses_its_leading_coefficient_has_no_derivative(product, backend):
    gradient = lg.grad(lambda c: np.sum(product(c, [1.0, 2.0])), backend=backend)
    assert gradient(np.array([0.0, 1.0])) == pytest.approx([3, 3])
    with pytest.raises(lg.UnsupportedError, match="leading coefficient"):
        gradient(np.array([1.0, 0.0]))
