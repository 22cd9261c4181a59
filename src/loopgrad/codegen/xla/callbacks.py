"""Brings values from a running computation to Python: what it prints, and the details of a check that failed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

from loopgrad import ops
from loopgrad.ir import Op

_numbers = itertools.count()
_calls: dict[int, Call] = {}


class Call:
    """One call of a compiled function. It may take several runs, and each of them repeats what the last one printed."""

    def __init__(self) -> None:
        self.number = np.int32(next(_numbers) % 2**31)
        self.error: BaseException | None = None
        self._received = self._delivered = 0

    def start_run(self) -> None:
        self._received = 0

    def receive(self, op: Op, values: tuple[Any, ...]) -> None:
        self._received += 1
        if self._received <= self._delivered or self.error is not None:
            return
        self._delivered += 1
        try:
            if op.primitive is ops.check:
                raise op.args[1].error(values)
            op.args[0](values)
        except BaseException as error:
            self.error = error


@contextmanager
def new_call() -> Iterator[Call]:
    call = Call()
    _calls[int(call.number)] = call
    try:
        yield call
    finally:
        del _calls[int(call.number)]


def _as_bytes(array: Any) -> Any:
    """XLA calls back on a thread of its own, where JAX would narrow a 64-bit value."""
    array = jnp.asarray(array)
    if array.dtype.kind == "c":
        array = jnp.stack([array.real, array.imag], -1)
    return array.astype(np.uint8) if array.dtype == bool else lax.bitcast_convert_type(array, np.uint8)


def _from_bytes(data: Any, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(np.asarray(data).tobytes(), dtype)


def unpadded(array: Any, lengths: Iterable[Any]) -> Any:
    """A fresh NumPy array, or a scalar."""
    return np.array(np.asarray(array)[tuple(slice(int(length)) for length in lengths)], order="C")[()]


def send(call_number: Any, op: Op, arrays: Sequence[tuple[Any, Sequence[Any]]]) -> None:
    """Record a call of `Call.receive`, with padded arrays and their lengths."""
    types = [(array.dtype, array.shape) for array, _ in arrays]

    def arrive(number: Any, parts: Sequence[tuple[Any, Any]]) -> None:
        values = [
            unpadded(_from_bytes(data, dtype).reshape(shape), _from_bytes(lengths, np.dtype(np.int64)))
            for (data, lengths), (dtype, shape) in zip(parts, types, strict=True)
        ]
        # An interrupted call is gone, though its computation may go on.
        if call := _calls.get(int(number)):
            call.receive(op, tuple(values))

    parts = [(_as_bytes(array), _as_bytes(jnp.array(lengths, np.int64))) for array, lengths in arrays]
    io_callback(arrive, None, call_number, parts, ordered=True)
