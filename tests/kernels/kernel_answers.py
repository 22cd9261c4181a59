"""Reads what `record_answers.py` stored, and compares results with it."""

import json
import math
from typing import NamedTuple

import numpy as np
import structured_cases  # noqa: F401
import text_cases  # noqa: F401
from kernel_cases import ANSWERS

from loopgrad.tf import strings


class Answer(NamedTuple):
    outputs: list[np.ndarray]
    slopes: list[np.ndarray]


with np.load(ANSWERS) as _file:
    _index, _data = json.loads(_file["index"].tobytes()), _file["data"].tobytes()


def _array(dtype: str, shape: list[int], offset: int | list[str]) -> np.ndarray:
    if dtype == "|O":
        return strings.array_of([text.encode("latin-1") for text in offset]).reshape(shape)
    return np.frombuffer(_data, dtype, math.prod(shape), offset).reshape(shape)


# The attributes and the outputs of each op.
NAMES: dict[str, list[list[str]]] = _index["names"]
ANSWERED = {
    name: Answer(*([_array(*place) for place in places] for places in parts))
    for name, parts in _index["answers"].items()
    if parts
}
REJECTED = [name for name, parts in _index["answers"].items() if parts is None]


def assert_close(results, expected) -> None:
    assert len(results) >= len(expected)
    for got, wanted in zip(map(np.asarray, results), expected, strict=False):
        if wanted.dtype.kind in "fc":
            tolerance = 300 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 4, strict=True)
        elif wanted.dtype == object:
            assert strings.decode(got).tolist() == wanted.tolist() and got.shape == wanted.shape
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
