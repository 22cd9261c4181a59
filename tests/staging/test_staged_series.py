"""A pandas Series is taken where NumPy takes one, and means what it does in pandas."""

import numpy as np
import pytest
from cpython_oracle import assert_same_outcome, observe

import loopgrad as lg

pd = pytest.importorskip("pandas")
VALUES = [1.0, 4.0, np.nan, 9.0]


@pytest.mark.parametrize("labels", [None, [3, 2, 1, 0]])
@pytest.mark.parametrize(
    "f",
    [
        lambda s: (np.sum(s), np.mean(np.sqrt(s) * 2 - s), np.std(s), s.std(), s.max(), np.argmax(s)),
        lambda s: (np.asarray(s), s.to_numpy()[1:], np.dot(s, s.values), np.diff(s), len(s), s.shape),
        lambda s: [1 / value for value in s],
        lambda s: sum(s.iloc[i] for i in range(2)) + s[s > 2].sum() + np.sum(np.ones(4) * s),
    ],
)
def test_it_matches_pandas(f, labels):
    series = pd.Series(VALUES, labels)
    assert_same_outcome(observe(lg.jit(f, backend="reference"), (series,)), observe(f, (series,)))


def test_an_int_is_a_label():
    compiled = lg.jit(lambda s, i: s[i], backend="reference")
    assert compiled(pd.Series(VALUES), 1) == 4.0
    with pytest.raises(KeyError):
        compiled(pd.Series(VALUES), -1)
    with pytest.raises(lg.UnsupportedError, match="by label"):
        compiled(pd.Series(VALUES, [3, 2, 1, 0]), 1)


def test_labels_are_kept_and_alignment_is_refused():
    series = pd.Series(VALUES, list("abcd"))
    assert lg.jit(lambda s: -np.log(s), backend="reference")(series).equals(-np.log(series))
    with pytest.raises(lg.UnsupportedError, match="aligned"):
        lg.jit(lambda s: (s[1:] - s[:-1]).sum())(series)


def test_a_gradient_passes_by_a_series():
    assert lg.grad(lambda a, s: np.sum((a * s) ** 2), backend="reference")(1.0, pd.Series([1.0, 2.0])) == 10.0
