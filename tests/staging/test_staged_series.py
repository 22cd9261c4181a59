"""A pandas Series is taken where NumPy takes one, and means what it does in pandas."""

import numpy as np
import pytest
from cpython_oracle import assert_same_outcome, observe, ramp, refused, wave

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


def readings(index=None):
    return pd.DataFrame({"rain": wave(12), "site": list("abcdefghijkl"), "day": np.arange(12), "flow": ramp(12)}, index)


def summary(frame):
    wet, numbers = frame[frame.rain > 0], frame[["rain", "day"]]
    by_rows = sum(row.rain * row.day + row.Index for row in frame.itertuples())
    by_rows += sum(row["day"] * k for k, row in numbers.iterrows())
    by_rows += sum(row.day for _, row in wet.iterrows()) + sum(frame.loc[k, "flow"] for k in frame.index)
    cells = frame.loc[3, "flow"], frame.iloc[-1, 0], numbers.iloc[2].day, frame.at[4, "day"]
    sizes = len(frame), frame.shape, "site" in frame, list(frame.columns), len(wet)
    return (wet.rain * wet["flow"]).sum(), numbers.to_numpy(), frame.iloc[2:5].flow.mean(), by_rows, cells, sizes


def test_the_columns_of_a_frame():
    assert_same_outcome(observe(lg.jit(summary, backend="reference"), (readings(),)), observe(summary, (readings(),)))


@refused("does not hold plain numbers", readings())
def test_a_column_of_text_is_refused(frame):
    return frame["site"].sum()  # refused


def test_the_gradient_of_a_frame_is_a_frame(backend):
    frame = readings(pd.date_range("2025-01-01", periods=12))
    slopes = lg.grad(lambda frame: (frame.rain * frame.flow).sum(), backend=backend)(frame)
    pd.testing.assert_frame_equal(slopes, pd.DataFrame({"rain": frame.flow, "day": 0, "flow": frame.rain}))
