"""Derivatives through `eigh`, `svd` and `qr` where LAPACK was free to choose: they are right, or they are refused."""

import numpy as np
import pytest

import loopgrad as lg

rng = np.random.default_rng(3)
TURN, OTHER = (np.linalg.qr(rng.standard_normal((4, 4)))[0] for _ in range(2))
PAIR_BELOW, PAIR_ABOVE = (TURN @ np.diag(values) @ TURN.T for values in ([1.0, 1, 2, 3], [1.0, 2, 3, 3]))
TALL, SQUARE = rng.standard_normal((4, 2)), rng.standard_normal((4, 4))
FLAT = TURN[:, :2] @ np.diag([2.0, 1.0]) @ OTHER[:3, :2].T
PHASES = np.exp(1j * rng.standard_normal((4, 4)))


def eigh(a):
    return np.linalg.eigh((a + a.T) / 2)


def projector(a):
    lowest = eigh(a)[1][:, :2]
    return lowest @ lowest.T


def projector_after_sorting(a):
    values, vectors = eigh(a)
    highest = vectors[:, np.argsort(-values)][:, :2]
    return highest @ highest.T


def ground_energy(a):
    return eigh(a)[0][0]


def ground_state(a):
    values, vectors = eigh(a)
    return values[0] * vectors[:, 0] ** 2


def symmetric_in_the_values(a):
    return np.sum(np.log(eigh(a)[0]))


def logarithm(a):
    values, vectors = eigh(a)
    return (vectors * np.log(values)) @ vectors.T


def one_element_of_the_logarithm(a):
    return logarithm(a)[0, 1]


def logarithm_that_is_not_chosen(a):
    return np.where(a[0, 0] > 9, logarithm(a), a * a)


def one_of_a_pair(a):
    return eigh(a)[1][:, 0] ** 2


def polar_factor(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (u * s) @ vh


def best_of_rank_one(a):
    u, s, vh = np.linalg.svd(a)
    return s[0] * np.outer(u[:, 0], vh[0])


def null_vector(a):
    return np.linalg.svd(a)[2][-1] ** 2


def null_space_projector(a):
    rest = np.linalg.svd(a)[0][:, 2:]
    return rest @ rest.T


def null_space_basis(a):
    return np.linalg.svd(a)[0][:, 2:]


def frame(a):
    return np.linalg.qr(a, "complete")[0]


def leading_columns(a):
    return np.linalg.qr(a)[0][:, :2]


def complex_frame(a):
    return frame(a * PHASES[:, :2])


def complex_eigenvectors(a):
    z = a * PHASES
    return np.linalg.eigh(z + z.conj().T)[1]


def complex_singular_vectors(a):
    u, _, vh = np.linalg.svd(a * PHASES[: len(a), : a.shape[1]], full_matrices=False)
    return u + 0.3 * u @ vh @ vh.T


def truncated_pseudo_inverse(a):
    return np.linalg.pinv(a, rcond=0.45)


def complex_pseudo_inverse(a):
    return np.linalg.pinv(a * PHASES[0, : a.shape[1]])


def stacked_projectors(a):
    lowest = np.linalg.eigh(np.stack([a + a.T, 2 * (a + a.T)]))[1][:, :, :2]
    return lowest @ lowest.mT


# Which of reverse mode, forward mode and the Hessian have to give an answer. The others may refuse.
SMOOTH = [
    (projector, PAIR_BELOW, "r"),
    (projector, np.diag([1.0, 1, 2, 2]), "r"),
    (projector_after_sorting, PAIR_ABOVE, "r"),
    (stacked_projectors, PAIR_BELOW, "r"),
    (ground_energy, PAIR_ABOVE, "rfh"),
    (ground_state, PAIR_ABOVE, "rf"),
    (symmetric_in_the_values, np.eye(4), "rf"),
    (logarithm, np.eye(4), ""),
    (logarithm, PAIR_ABOVE, ""),
    (one_element_of_the_logarithm, np.eye(4), ""),
    (logarithm_that_is_not_chosen, np.eye(4), "rf"),
    (polar_factor, TURN, "r"),
    (polar_factor, TURN[:, :2], "r"),
    (rebuilt, TURN, ""),
    (rebuilt, FLAT, ""),
    (best_of_rank_one, FLAT, "rf"),
    (best_of_rank_one, TALL, "rfh"),
    (null_vector, FLAT, "rf"),
    (null_space_projector, TALL, "r"),
    (null_space_basis, TALL, ""),
    (frame, TALL, "rfh"),
    (leading_columns, FLAT, "rf"),
    (complex_frame, TALL, "rfh"),
    (complex_eigenvectors, SQUARE, "rfh"),
    *((complex_singular_vectors, a, "rf") for a in (TALL, TALL.T, SQUARE, SQUARE[:3], SQUARE[:, :3])),
    (truncated_pseudo_inverse, SQUARE, "rfh"),
    (complex_pseudo_inverse, TURN[:, :3], "rfh"),
    (complex_pseudo_inverse, TURN[:2], "rfh"),
]


def weighed(function, a):
    weights = rng.standard_normal(np.shape(function(a))) * (0.8 + 0.6j)
    return lambda a: np.sum((weights * function(a)).real)


@pytest.mark.parametrize(("function", "a", "required"), SMOOTH)
def test_a_smooth_function_has_its_derivative_or_is_refused(function, a, required):
    f, move, step = weighed(function, a), rng.standard_normal(a.shape), 1e-4
    below, at, above = (f(a + k * step * move) for k in (-1, 0, 1))
    slope, curvature = (above - below) / (2 * step), (above - 2 * at + below) / step**2
    modes = {
        "r": (lambda a: np.sum(lg.grad(f)(a) * move), slope),
        "f": (lambda a: lg.jvp(f, (a,), (move,))[1], slope),
        "h": (lambda a: np.sum(lg.jvp(lg.grad(f), (a,), (move,))[1] * move), curvature),
    }
    for mode, (derivative, expected) in modes.items():
        try:
            assert lg.jit(derivative, backend="reference")(a) == pytest.approx(expected, rel=1e-4, abs=1e-5), mode
        except lg.UnsupportedError as error:
            assert mode not in required and "free to choose" in str(error), mode


@pytest.mark.parametrize(("function", "a"), [(one_of_a_pair, PAIR_BELOW), (frame, FLAT), (logarithm, np.eye(4))])
def test_a_refusal_names_the_line_and_comes_only_at_the_awkward_point(function, a, backend):
    gradient = lg.grad(weighed(function, a), backend=backend)
    assert np.isfinite(gradient(a + 0.01 * SQUARE[:, : a.shape[1]])).all()
    with pytest.raises(lg.UnsupportedError, match=r"test_free_bases.py:\d+.* free to choose"):
        gradient(a)


@pytest.mark.parametrize("lift", [1.0, 1e-13, 0.0])
@pytest.mark.parametrize("rank", [2, 3])
def test_the_hessian_of_a_determinant_is_exact_near_a_singular_matrix(lift, rank):
    a, move = TURN[:, :rank] @ OTHER[:rank] + lift * np.eye(4), rng.standard_normal((4, 4))
    steps = np.arange(-2.0, 3.0)
    quartic = np.polynomial.polynomial.polyfit(steps, [np.linalg.det(a + t * move) for t in steps], 4)
    hessian = lg.jit(lg.hessian(lambda a: np.linalg.det(a)), backend="reference")(a)
    assert np.einsum("ijkl,ij,kl", hessian, move, move) == pytest.approx(2 * quartic[2], rel=1e-9)
