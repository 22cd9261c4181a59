"""A tape keeps what a loop overwrites, where that is less than what it reads."""

import re

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ir, ops
from loopgrad.autodiff.sweeps import plan, storage
from loopgrad.codegen import runtime


def log_determinant(matrix):
    a = matrix.copy()
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, len(a)):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return 2 * np.log(np.diag(a)).sum()


def by_elements(matrix):
    a, total = matrix.copy(), 0.0
    for j in range(len(a)):
        for i in range(j, len(a)):
            left = a[i, j]
            for k in range(j):
                left -= a[i, k] * a[j, k]
            a[i, j] = np.sqrt(left) if i == j else left / a[j, j]
        total += 2 * np.log(a[j, j])
    return total


def covariance(n):
    return np.eye(n) + np.exp(-np.abs(np.subtract.outer(np.arange(n), np.arange(n))) / 10)


@pytest.mark.parametrize("function", [log_determinant, by_elements])
def test_a_factorisation_stores_no_more_than_a_few_times_its_matrix(function):
    gradient, matrix = lg.grad(function), covariance(200)
    before = runtime.counters().bytes
    slopes = gradient(matrix)
    assert runtime.counters().bytes - before < 10 * matrix.nbytes
    np.testing.assert_allclose(slopes + slopes.T, 2 * np.linalg.inv(matrix), atol=1e-12)


def echoes(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] += np.tanh(x[:i][::-1] @ y[:i] / i)
    return np.sum(y**2)


def read_before_a_write_and_used_after(x):
    y, total = x.copy(), 0.0
    for i in range(1, len(x)):
        before, factor = y[:i].copy(), 2 * y[i - 1]
        y[i - 1] = np.sin(y[:i] @ y[:i])
        total += factor * (before @ y[:i])
    return total


def written_in_either_branch(x):
    y = x.copy()
    for i in range(2, len(x)):
        if y[i - 1] > 0.5:
            y[i] = np.cos(y[:i] @ x[:i])
        elif i % 2:
            y[i - 2 : i] *= np.cos(y @ y)
    return y @ x


def scattered(x):
    y, places = x.copy(), np.array([0, 3, 3])
    for i in range(len(x) - 3):
        np.add.at(y, places + i, np.sin(y @ x))
    return y @ y


def lengths_from_an_array_that_changes(x):
    lengths, total = np.arange(len(x)) % 7 + 1, 0.0
    for i in range(len(x)):
        part = x[: lengths[i]] * lengths[: lengths[i]]
        lengths[i] = 2
        total += np.sin(part * total).sum() + x @ lengths / 100
    return total


def started_anew_on_each_pass(x):
    for _ in range(3):
        y = np.cos(x)
        for i in range(1, len(x)):
            y[i] = np.sin(y[:i] @ y[:i])
        x = 0.5 * x + 0.1 * y
    return x @ x


def written_unless_it_stops(x):
    y = np.cos(x)
    for i in range(2, len(x)):
        seen = y[:i]
        z = np.sin(seen @ seen + seen @ x[:i])
        if z > 0.999:
            break
        y[i - 1 : i + 1] = z, z * y[i - 1]
    return y @ y


def used_on_both_sides_of_a_write_in_a_branch(x):
    y = np.cos(x)
    for i in range(2, len(x)):
        seen = y[:i].copy()
        if x[i] > 0.3:
            y[i - 1] = np.sin(seen @ seen)
            y[i] = np.cos(seen @ y[:i])
    return y @ y


@pytest.mark.parametrize(
    "function",
    [
        echoes,
        written_unless_it_stops,
        used_on_both_sides_of_a_write_in_a_branch,
        read_before_a_write_and_used_after,
        written_in_either_branch,
        scattered,
        lengths_from_an_array_that_changes,
        started_anew_on_each_pass,
    ],
)
def test_undoing_writes_gives_the_slopes_of_forward_mode(function, backend, monkeypatch):
    monkeypatch.setattr(plan, "REWINDING_GAIN", 0)
    x, direction = np.random.default_rng(0).uniform(0.1, 0.9, (2, storage.SMALL + 4))
    _, expected = lg.jvp(lg.jit(function, backend="reference"), (x,), (direction,))
    assert lg.grad(function, backend=backend)(x) @ direction == pytest.approx(expected, rel=1e-9)


def test_a_slice_is_not_stored_because_the_write_is_in_a_branch():
    graph = lg.trace(lg.grad(written_unless_it_stops), np.linspace(0.1, 0.9, 500))
    appended = [op.args[1] for op in graph.body.walk() if op.primitive is ops.append]
    assert sum(isinstance(length, ir.Value) for row in appended for length in row.shape) == 0


def test_second_derivatives_pass_through_what_is_undone():
    x = np.random.default_rng(1).uniform(0.1, 0.9, 20)
    assert re.search(r"stores +\d+ bytes a trip", lg.grad(echoes).explain(x))
    lg.check_grad(lambda x: lg.grad(echoes)(x) @ x, x)


def recurrence(x):
    total = 0.0
    for start in range(3):
        state = x * total
        for _ in range(start * 2):
            state = np.tanh(state * state[::-1] + x)
        total += np.sin(state @ x)
    return total


def test_a_carry_and_its_next_value_are_stored_once(backend):
    x, direction = np.random.default_rng(2).uniform(0.1, 0.9, (2, 100))
    assert re.findall(r"stores +(\d+) bytes", lg.grad(recurrence).explain(x))[-1] == "800"
    _, expected = lg.jvp(recurrence, (x,), (direction,))
    assert lg.grad(recurrence, backend=backend)(x) @ direction == pytest.approx(expected, rel=1e-9)
