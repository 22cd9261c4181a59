"""The discrete cosine and sine transforms, by way of Fourier's, in plain Python that is staged."""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe

# Each sums `x[j] * wave(pi * (j + a) * (k + b) / (len(x) + more))`. These are `a`, `b` and `more`, by type.
COSINES = {1: (0.0, 0.0, -1), 2: (0.5, 0.0, 0), 3: (0.0, 0.5, 0), 4: (0.5, 0.5, 0)}
SINES = {1: (1.0, 1.0, 1), 2: (0.5, 1.0, 0), 3: (1.0, 0.5, 0), 4: (0.5, 0.5, 0)}


def _transformed(name: str, x: Any, kind: int, n: Any, axis: int, norm: Any) -> Any:
    if np.iscomplexobj(x):
        return _transformed(name, np.real(x), kind, n, axis, norm) + 1j * _transformed(
            name, np.imag(x), kind, n, axis, norm
        )
    if kind not in COSINES or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError("The type must be 1, 2, 3 or 4, and the norm 'backward', 'ortho' or 'forward'.")
    rows, is_inverse = np.moveaxis(np.asarray(x), axis, -1), name.startswith("i")
    a, b, more = (COSINES if "c" in name else SINES)[kind]
    a, b = (b, a) if is_inverse else (a, b)
    count = rows.shape[-1] if n is None else n
    span, steps = count + more, np.arange(count)
    if count < 1 or span < 1:
        raise ValueError(f"invalid number of data points ({count}) specified")
    # A point on an axis of symmetry has no mirror image.
    edge, rows = 0.5**0.5 if norm == "ortho" else 0.5, rows[..., :count]
    before = np.where((steps + a) % span == 0, edge, 1.0) * np.exp(-1j * np.pi * b / span * steps)
    after = np.where((steps + b) % span == 0, 2 * edge, 2.0) if norm == "ortho" else 2.0
    sums = np.fft.fft(rows * before[: rows.shape[-1]], 2 * span)[..., :count]
    sums = sums * (after * np.exp(-1j * np.pi * a / span * (steps + b)))
    power = 0.5 if norm == "ortho" else float(is_inverse != (norm == "forward"))
    found = (sums.real if "c" in name else -sums.imag) / (2 * span) ** power
    return np.moveaxis(found, -1, axis).astype(np.float32 if rows.dtype == np.float32 else float, order="C")


def _register(name: str) -> None:
    @recipe(f"scipy.fft.{name}")
    def along_one_axis(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return _transformed(name, x, type, n, axis, norm)

    @recipe(f"scipy.fftpack.{name}")
    def never_scaled(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return _transformed(name, x, type, n, axis, "forward" if norm is None and name.startswith("i") else norm)

    @recipe(f"scipy.fft.{name}n")
    def along_axes(x: Any, type: int = 2, *, axes: Any = None, norm: Any = None) -> Any:
        for axis in tuple(range(np.ndim(x)) if axes is None else axes if np.ndim(axes) else [axes]):
            x = _transformed(name, x, type, None, axis, norm)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _register(_name)
