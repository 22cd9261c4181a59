"""The compiled kernels under the filters of `scipy.signal` and `scipy.ndimage`, as plain Python that is staged.

SciPy's own Python checks the arguments and builds the weights, and then calls these.
"""

import math
from typing import Any

import numpy as np

from loopgrad.library.numpy.recipes import only_if
from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source
from loopgrad.staging.markers import stop_gradient

# How `np.pad` spells each of `ndimage`'s codes for what lies beyond an edge.
PADDINGS: tuple[Any, ...] = ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant")


def _recur(b: Any, a: Any, signal: Any, delays: Any) -> None:
    """The transposed direct form, in place. `a[0]` is 1, and there is one delay less than there are coefficients."""
    order = len(b) - 1
    for t in range(len(signal)):
        given = signal[t]
        signal[t] = found = b[0] * given + (delays[0] if order else 0)
        for k in range(1, order):
            delays[k - 1] = delays[k] + b[k] * given - a[k] * found
        if order:
            delays[order - 1] = b[order] * given - a[order] * found


def _as_rows(x: Any, axis: int, dtype: Any) -> Any:
    moved = np.moveaxis(x, axis, -1).astype(dtype, order="C")
    return moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])


@recipe("scipy.signal._sigtools._linear_filter")
def linear_filter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None, /) -> Any:
    dtype, count = np.result_type(b, a, x, x if zi is None else zi), max(len(a), len(b))
    only_if(dtype.kind in "fc", "A recursive filter needs floats or complex numbers.")
    if a[0] == 0:
        raise ValueError("BUG: filter coefficient a[0] == 0 not supported yet")
    numerator, denominator = [np.pad(each.astype(dtype), (0, count - len(each))) / a[0] for each in (b, a)]
    signals, others = _as_rows(x, axis, dtype), np.moveaxis(x, axis, -1).shape[:-1]
    delays = np.zeros((*others, count - 1), dtype)
    if zi is not None:
        if np.ndim(zi) != np.ndim(x) or np.shape(zi)[axis] != count - 1:
            raise ValueError("Unexpected shape for zi")
        delays[...] = np.moveaxis(zi, axis, -1)
    states = delays.reshape(len(signals), count - 1)
    for row in range(len(signals)):
        _recur(numerator, denominator, signals[row], states[row])
    y = np.moveaxis(signals.reshape(*others, x.shape[axis]), -1, axis).copy()
    return y if zi is None else (y, np.moveaxis(delays, -1, axis).copy())


@recipe("scipy.signal._sosfilt._sosfilt")
def sosfilt(sos: Any, x: Any, zi: Any) -> None:
    for row in range(len(x)):
        for section in range(len(sos)):
            _recur(sos[section, :3], sos[section, 3:], x[row], zi[row, section])


def _padded(x: Any, margins: Any, padding: Any, fill: Any) -> Any:
    return np.pad(x, margins, constant_values=fill) if padding == "constant" else np.pad(x, margins, padding)


def _window(padded: Any, corner: Any, shape: Any) -> Any:
    return padded[tuple([slice(start, start + length) for start, length in zip(corner, shape, strict=True)])]


def _correlated(padded: Any, weights: Any, skips_zeros: bool = False) -> Any:
    """Where the weights fit wholly. A weight of zero that is skipped hides a NaN, and still has its slope."""
    shape = tuple([length - width + 1 for length, width in zip(padded.shape, weights.shape, strict=True)])
    total = np.zeros(shape, np.result_type(padded, weights))
    for corner in np.ndindex(weights.shape):
        window = _window(padded, corner, shape)
        if skips_zeros and weights[corner] == 0:
            total += weights[corner] * np.where(np.isfinite(window), window, 0)
        else:
            total += weights[corner] * window
    return total


@recipe("scipy.signal._sigtools._convolve2d")
def convolve2d(image: Any, weights: Any, flips: int, mode: int, boundary: int, fill: Any, /) -> Any:
    """The modes are valid, same and full. The boundaries are a fill, a reflection and a wrap, in steps of four."""
    if image.ndim != 2 or weights.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    margins = [
        ((0, 0), (width // 2, (width - 1) // 2)[:: 1 if flips else -1], (width - 1, width - 1))[mode]
        for width in weights.shape
    ]
    wide = image.astype(np.result_type(image, weights))
    padded = _padded(wide, margins, ("constant", "symmetric", "wrap")[boundary // 4], fill)
    return _correlated(padded, weights[::-1, ::-1] if flips else weights)


@recipe("scipy.signal._sigtools._correlateND")
def correlate_any_rank(x: Any, weights: Any, out: Any, mode: int, /) -> Any:
    """Unless the mode is valid, `x` comes with zeros at its ends, but not at its starts."""
    padded = np.pad(x, [((0, width // 2, width - 1)[mode], 0) for width in weights.shape])
    return _window(_correlated(padded, np.conj(weights)), (0,) * x.ndim, out.shape).copy()


@recipe("scipy.signal._sigtools._medfilt2d")
def medfilt2d(image: Any, widths: Any, /) -> Any:
    out, footprint = np.empty_like(image), np.ones((widths[0], widths[1]), bool)
    rank_filter(image, footprint.size // 2, footprint, out, PADDINGS.index("constant"), 0.0, (0, 0))
    return out


@recipe("scipy.signal._upfirdn_apply._apply")
def upfirdn(x: Any, taps: Any, out: Any, up: int, down: int, axis: int, mode: int, cval: Any, /) -> None:
    """`taps` holds those of each phase in turn, backwards. The first mode is a constant beyond the ends."""
    only_if(mode == 0, "`upfirdn` is supported only with `mode='constant'`.")
    phases, results = taps.reshape(up, -1), np.moveaxis(out, axis, -1)
    width = phases.shape[1]
    padded = np.pad(np.moveaxis(x, axis, -1), [*[(0, 0)] * (x.ndim - 1), (width - 1, width)], constant_values=cval)
    for k in range(results.shape[-1]):
        start, phase = divmod(k * down, up)
        results[..., k] = padded[..., start : start + width] @ phases[phase]


@recipe("scipy.signal.ShortTimeFFT.__init__")
def _short_time_transform(self: Any, win: Any, *args: Any, **options: Any) -> None:
    """It makes its window read-only, which compiled code cannot do to an array that has other names."""
    from scipy.signal import ShortTimeFFT

    from_source(ShortTimeFFT.__init__, self, np.broadcast_to(win, win.shape), *args, **options)


def _around(x: Any, widths: Any, mode: int, cval: float, origins: Any) -> Any:
    margins = [(width // 2 + origin, (width - 1) // 2 - origin) for width, origin in zip(widths, origins, strict=True)]
    return _padded(x.astype(float), margins, PADDINGS[mode], cval)


def _on_axis(x: Any, axis: int, setting: Any, others: int) -> tuple[Any, ...]:
    return tuple([setting if k == axis % x.ndim else others for k in range(x.ndim)])


@recipe("scipy.ndimage._nd_image.correlate")
def correlate(x: Any, weights: Any, output: Any, mode: int, cval: float, origins: Any, /) -> None:
    output[...] = _correlated(_around(x, weights.shape, mode, cval, origins), weights, skips_zeros=True)


@recipe("scipy.ndimage._nd_image.correlate1d")
def correlate1d(x: Any, weights: Any, axis: int, output: Any, mode: int, cval: float, origin: int, /) -> None:
    widths = _on_axis(x, axis, len(weights), 1)
    is_exact = output.dtype.kind == "f" or np.all(weights == np.rint(weights))
    only_if(is_exact, "A filter's rounding decides what it gives as integers, so it needs an image of floats.")
    output[...] = _correlated(_around(x, widths, mode, cval, _on_axis(x, axis, origin, 0)), weights.reshape(widths))


@recipe("scipy.ndimage._nd_image.uniform_filter1d")
def uniform_filter1d(x: Any, size: int, axis: int, output: Any, mode: int, cval: float, origin: int, /) -> None:
    correlate1d(x, np.full(size, 1 / size), axis, output, mode, cval, origin)


def _comparable(x: Any) -> Any:
    """NaNs rank last."""
    return np.fmin(stop_gradient(x), np.inf)


@recipe("scipy.ndimage._nd_image.rank_filter")
def rank_filter(x: Any, rank: int, footprint: Any, output: Any, mode: int, cval: float, origins: Any, /) -> None:
    """Each search goes from value to value, and starts at the last one's answer, which is near."""
    padded, corner = _around(x, footprint.shape, mode, cval, origins), (0,) * x.ndim
    places, keys = np.arange(padded.size).reshape(padded.shape), _comparable(padded).ravel()
    offsets, chosen = (
        _window(places, corner, footprint.shape)[footprint != 0],
        _window(places, corner, x.shape).flatten(),
    )
    window, guess, rank = np.empty(len(offsets)), np.float64(0), rank % len(offsets)
    for k in range(len(chosen)):
        for j in range(len(window)):
            window[j] = keys[chosen[k] + offsets[j]]
        while True:
            below, up_to, lower, higher, at = 0, 0, np.float64(-np.inf), np.float64(np.inf), 0
            for j, value in enumerate(window):
                below, up_to = below + int(value < guess), up_to + int(value <= guess)
                at = j if value == guess else at
                lower = value if lower < value < guess else lower
                higher = value if guess < value < higher else higher
            if below <= rank < up_to:
                break
            guess = lower if below > rank else higher
        chosen[k] += offsets[at]
    output[...] = padded.ravel()[chosen].reshape(x.shape)


@recipe("scipy.ndimage._nd_image.generic_filter")
def generic_filter(
    x: Any, function: Any, footprint: Any, output: Any, mode: int, cval: float, origins: Any, args: Any, named: Any, /
) -> None:
    padded = _around(x, footprint.shape, mode, cval, origins)
    for corner in np.ndindex(x.shape):
        output[corner] = function(_window(padded, corner, footprint.shape)[footprint != 0], *args, **named)


@recipe("scipy.ndimage._rank_filter_1d.rank_filter")
def rank_filter1d(x: Any, rank: int, size: int, output: Any, mode: int, cval: float, origin: int, /) -> None:
    """The window's positions are kept in the order of their values, as one leaves and one enters."""
    padded = _around(x, (size,), mode, cval, (origin,))
    keys, chosen = np.append(_comparable(padded), 0.0), np.empty(len(x), np.intp)
    order = np.argsort(keys[:size])
    for k in range(len(x)):
        chosen[k], at, new = order[rank], 0, keys[k + size]
        while order[at] != k:
            at += 1
        while at > 0 and keys[order[at - 1]] > new:
            order[at], at = order[at - 1], at - 1
        while at < size - 1 and keys[order[at + 1]] < new:
            order[at], at = order[at + 1], at + 1
        order[at] = k + size
    output[...] = padded[chosen]


@recipe("scipy.ndimage._nd_image.min_or_max_filter1d")
def extreme_filter1d(
    x: Any, size: int, axis: int, output: Any, mode: int, cval: float, origin: int, least: int, /
) -> None:
    padded = _around(x, _on_axis(x, axis, size, 1), mode, cval, _on_axis(x, axis, origin, 0))
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, axis)
    output[...] = windows.min(-1) if least else windows.max(-1)


@recipe("scipy.ndimage._nd_image.min_or_max_filter")
def extreme_filter(
    x: Any, footprint: Any, structure: Any, output: Any, mode: int, cval: float, origins: Any, least: int, /
) -> None:
    only_if(structure is None, "A grey erosion or dilation is supported only with a flat structure.")
    rank_filter(x, 0 if least else -1, footprint, output, mode, cval, origins)
