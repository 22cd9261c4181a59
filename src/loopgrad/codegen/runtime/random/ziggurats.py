"""The rectangles of NumPy's ziggurats, found by giving it chosen words.

Nearly every normal or exponential draw is one word times a width. Native code makes those itself, with no call and no
branch on the sign, and leaves the others to NumPy. A rectangle is used only as far as NumPy has been seen to agree.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

LAYERS = 256


class Fields(NamedTuple):
    """Where a word has its layer, its magnitude, of so many `digits`, and its sign."""

    layer: int
    magnitude: int
    digits: int
    sign: int | None = None


FIELDS = {"standard_normal": Fields(0, 9, 52, 8), "standard_exponential": Fields(3, 11, 53)}


@functools.cache
def rectangles(method: str) -> np.ndarray:
    """For each layer, the bits of its width, and a magnitude below which a draw is inside."""
    fields, bits = FIELDS[method], np.random.SFC64(0)
    draw, state = getattr(np.random.Generator(bits), method), bits.state

    def drawn(layer: int, magnitude: int, sign: int = 0) -> tuple[float, int]:
        """With how many words it took. This generator adds its first word to a count of its steps."""
        word = layer << fields.layer | magnitude << fields.magnitude | sign << (fields.sign or 0)
        bits.state = state | {"state": {"state": np.array([word, 0, 0, 0], np.uint64)}}
        return draw(), bits.state["state"]["state"][3]

    widths, table = [drawn(layer, 1)[0] for layer in range(LAYERS)], np.zeros((LAYERS, 2), np.int64)
    signs = (0,) if fields.sign is None else (0, 1)
    for layer, width in enumerate(widths):
        # The layer above is narrower. That above the base, which comes first, is the last.
        limit = int(widths[layer - 1] / width * (2**fields.digits - 2**20)) if 0 < widths[layer - 1] < width else 0
        if limit and all(drawn(layer, limit, sign) == ((-1) ** sign * limit * width, 1) for sign in signs):
            table[layer] = np.float64(width).view(np.int64), limit
    return table
