"""A derivative changes the globals and the closures of its function as one plain call does."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from corpora import assert_same

import loopgrad as lg


def fit():
    state = SimpleNamespace(calls=0, mode="plain", history=[], seen=np.zeros(2), last=None, best={})
    state.other = state.current = SimpleNamespace(rate=3.0)

    def loss(x):
        before, state.mode = state.mode, "scaled"
        held, state.current = state.current, None
        state.calls += 1
        while x.sum() > 1.0:
            x = x / held.rate
            state.history.append(float(x[0]))
        state.seen += x
        if x[0] < x[1]:
            state.last, state.best["x"] = SimpleNamespace(x=x.copy()), x[0]
        state.mode, state.current = before, held
        return np.sum(x**2)

    return state, loss


@pytest.mark.parametrize(
    "transform", [lg.grad, lg.hessian, lambda f: lambda x: lg.jvp(f, (x,), (x,)), lambda f: lambda x: lg.vjp(f, x)]
)
def test_the_changes_are_made_once(transform):
    (ours, loss), (theirs, plain) = fit(), fit()
    derivative, history = transform(loss), ours.history
    for x in (np.array([2.0, 5.0]), np.array([9.0, 1.0])):
        derivative(x)
        plain(x)
        assert_same(copy.deepcopy(ours), theirs)
    assert ours.history is history and ours.current is ours.other


def test_the_slope_is_not_affected():
    assert lg.grad(fit()[1], backend="reference")(np.array([2.0, 5.0])) == pytest.approx(np.array([4, 10]) / 81)


def test_a_batch_may_only_restore_what_it_changes():
    state = SimpleNamespace(mode="plain", calls=0)

    def restoring(x):
        state.mode = "scaled"
        x, state.mode = x * len(state.mode), "plain"
        return x

    def counting(x):
        state.calls += 1
        return x

    assert lg.vmap(restoring)(np.ones(2)).tolist() == [6.0, 6.0]
    with pytest.raises(lg.UnsupportedError, match=r"(?s)state.calls \+= 1.*not given as an argument"):
        lg.vmap(counting)(np.ones(2))


def test_a_global_that_is_also_an_argument_may_not_be_changed():
    field = np.ones(3)

    def loss(x):
        field[0] = 5.0
        return x.sum()

    for argument in (field, field[:2]):
        with pytest.raises(lg.UnsupportedError, match=r"another way|overlaps another"):
            lg.value_and_grad(loss, backend="reference")(argument)
