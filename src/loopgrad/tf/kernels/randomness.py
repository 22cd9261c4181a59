"""Stateless random ops, which give TensorFlow's own numbers.

The generator is Philox-4x32-10, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (SC 2011). Its 32-bit
words are held in uint64, which has room for their products.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.registry import UnsupportedKernel, kernel, require, require_rank
from loopgrad.tf.kernels.sizes import dim, elements, from_dim, lengths

WORDS, FLOAT32 = np.dtype(np.uint64), np.dtype(np.float32)
MULTIPLIERS, KEY_STEPS, ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
SCRAMBLING_KEY = 0x02461E29_3EC8F720
PHILOX, AUTOMATIC = 1, 3
# TensorFlow sets aside this many words for each sample of a kind that may be rejected.
RESERVED_WORDS = 256


def _halves(x: Value) -> tuple[Value, Value]:
    return x & 0xFFFFFFFF, ops.shift_right(x, 32)


def _whole(low: Value, high: Value) -> Value:
    return low | ops.shift_left(high, 32)


class Stream(NamedTuple):
    """A key, and the low and high halves of the counter at which the words begin."""

    key: Value
    low: Value
    high: Value

    def blocks(self, offsets: Value) -> Sequence[Value]:
        """The four words at each of these distances from the beginning."""
        low = self.low + ops.convert(offsets, WORDS)
        (a, b), (c, d) = _halves(low), _halves(self.high + ops.convert(low < self.low, WORDS))
        key = _halves(self.key)
        for _ in range(ROUNDS):
            (a_low, a_high), (c_low, c_high) = _halves(a * MULTIPLIERS[0]), _halves(c * MULTIPLIERS[1])
            a, b, c, d = c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low
            key = (key[0] + KEY_STEPS[0]) & 0xFFFFFFFF, (key[1] + KEY_STEPS[1]) & 0xFFFFFFFF
        return a, b, c, d

    def samples(
        self, count: Dim, dtype: np.dtype, make: Callable[[Sequence[Value], np.dtype], Sequence[Value]]
    ) -> Value:
        """The first `count` of the numbers that `make` gives for each block of words."""
        each = 16 // max(dtype.itemsize, 4)
        numbers = make(self.blocks(ops.iota((count + each - 1) // each)), dtype)
        return arranging.part(arranging.flatten(ops.transpose(ops.pack(numbers))), 0, 0, count)


def _uniform(words: Sequence[Value], dtype: np.dtype) -> list[Value]:
    if dtype not in (FLOAT32, ir.FLOAT):
        raise UnsupportedKernel(f"it draws float32 and float64, but not {dtype}")
    bits = np.finfo(dtype).nmant
    mantissas = words if dtype == FLOAT32 else [_whole(words[1], words[0]), _whole(words[3], words[2])]
    return [ops.convert(each & (2**bits - 1), dtype) * 2.0**-bits for each in mantissas]


def _normal(words: Sequence[Value], dtype: np.dtype) -> list[Value]:
    """By the Box-Muller transform."""
    uniform, numbers = _uniform(words, dtype), []
    for u, v in zip(uniform[::2], uniform[1::2], strict=True):
        radius = ops.sqrt(-2 * ops.log(ops.maximum(u, 1e-7)))
        angle = ops.convert(ops.convert(v, ir.FLOAT) * math.tau, dtype)
        numbers += [radius * ops.sin(angle), radius * ops.cos(angle)]
    return numbers


def _bits(words: Sequence[Value], dtype: np.dtype) -> Sequence[Value]:
    return words if dtype.itemsize <= 4 else [_whole(*words[:2]), _whole(*words[2:])]


def _floats(make: Any, stream: Stream, shape: Value, *, dtype: np.dtype = FLOAT32) -> Value:
    sizes = lengths(shape)
    return ops.reshape(stream.samples(ops.size(sizes), dtype, make), sizes)


def _integers(stream: Stream, shape: Value, *limits: Value, dtype: np.dtype = WORDS) -> Value:
    """In a range, or over the whole of the dtype."""
    dtype = limits[0].dtype if limits else dtype
    bits = _floats(_bits, stream, shape, dtype=dtype)
    if not limits:
        return ops.convert(bits, dtype)
    low, high = limits
    require(low < high, "there is no integer from {} up to {}", low, high)
    return low + ops.convert(bits % (ops.convert(high, WORDS) - ops.convert(low, WORDS)), dtype)


def _truncated_normal(stream: Stream, shape: Value, *, dtype: np.dtype = FLOAT32) -> Value:
    """Each group of samples is the first of its own normal numbers that lie within 2 of zero."""
    sizes, each = lengths(shape), 16 // dtype.itemsize
    # The chance that so many numbers hold too few is below 1e-18.
    grid = ((ops.size(sizes) + each - 1) // each, 20 // each)
    offsets = arranging.coordinate(grid, 0) * (each * RESERVED_WORDS // 4) + arranging.coordinate(grid, 1)
    normal = arranging.flatten(arranging.move_axis(ops.pack(_normal(stream.blocks(offsets), dtype)), 0, 2), 1)
    accepted = arranging.part(ops.argsort(ops.convert(abs(normal) >= 2, np.int32)), 1, 0, each)
    return ops.reshape(
        arranging.part(arranging.flatten(arranging.take_along(normal, accepted, 1)), 0, 0, ops.size(sizes)), sizes
    )


def _multinomial(stream: Stream, logits: Value, count: Value, *, output_dtype: np.dtype = ir.INDEX) -> Value:
    require_rank(logits, 2)
    (rows, classes), [draws] = logits.shape, lengths(count)
    require(classes > 0, "there is no class to draw")
    finite = ops.select(ops.isfinite(logits), ops.convert(logits, ir.FLOAT), -np.inf)
    totals = ops.cumsum(ops.exp(finite - arrays.leading(ops.reduce(finite, "max", [1]), finite.shape)), 1)
    uniform = ops.reshape(stream.samples(rows * draws, ir.FLOAT, _uniform), (rows, draws))
    levels = uniform * arrays.leading(ops.read(totals, arranging.on_axis(totals, 1, classes - 1)), uniform.shape)
    shape = (rows, draws, classes)
    passed = arranging.spread_over(totals, shape, [1]) <= arrays.leading(levels, shape)
    return ops.reduce(ops.convert(passed, output_dtype), "sum", [2])


def _seeded(seed: Value) -> Stream:
    first, second = elements(ops.convert(arrays.conform(seed, [2]), WORDS))
    a, b, c, d = Stream(ir.constant(SCRAMBLING_KEY, WORDS), first, second).blocks(ir.constant(0))
    return Stream(_whole(a, b), ir.constant(0, WORDS), _whole(c, d))


def _from_seed(sample: Callable[..., Value], position: int, *inputs: Value, **settings: Any) -> Value:
    return sample(_seeded(inputs[position]), *inputs[:position], *inputs[position + 1 :], **settings)


def _require_philox(algorithm: Value) -> None:
    is_philox = arrays.equal(dim(algorithm), PHILOX) | arrays.equal(dim(algorithm), AUTOMATIC)
    failure = ops.Failure(UnsupportedKernel, "loopgrad draws random numbers only by Philox")
    if is_philox.is_const and not is_philox.const:
        raise failure.error(())
    ops.check(is_philox, failure)


def advanced(state: Value, algorithm: Value, count: Value) -> Value:
    """A generator's counter and key, after so many samples."""
    _require_philox(algorithm)
    low, high, key = elements(ops.convert(arrays.conform(state, [3]), WORDS))
    moved = low + ops.convert(ops.reshape(count, ()), WORDS) * RESERVED_WORDS
    return ops.convert(ops.pack([moved, high + ops.convert(moved < low, WORDS), key]), state.dtype)


def _shuffled(stream: Stream, x: Value) -> Value:
    """By Fisher and Yates's method, from the front."""
    if not x.shape:
        return x
    n = x.shape[0]
    words = ops.convert(stream.samples(n, np.dtype(np.uint32), _bits), ir.INDEX)

    def swap(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        [order], other = carry, k + ops.read(words, [k]) % (n - k)
        first, second = ops.read(order, [k]), ops.read(order, [other])
        return True, [ops.update(ops.update(order, [k], second), [other], first)]

    return ops.gather(x, ir.loop(swap, [ops.iota(n)], count=n - 1).final)


def _from_counter(sample: Callable[..., Value], shape: Value, *inputs: Value, **settings: Any) -> Value:
    key, counter, algorithm, *limits = inputs
    _require_philox(algorithm)
    return sample(
        Stream(*elements(arrays.conform(key, [1])), *elements(arrays.conform(counter, [2]))), shape, *limits, **settings
    )


SAMPLERS: dict[str, Callable[..., Value]] = {
    "RandomUniform": functools.partial(_floats, _uniform),
    "RandomNormal": functools.partial(_floats, _normal),
    "TruncatedNormal": _truncated_normal,
    "RandomUniformInt": _integers,
    "RandomUniformFullInt": _integers,
}
for _name, _sample in SAMPLERS.items():
    kernel(f"Stateless{_name}", settings=["dtype"])(functools.partial(_from_seed, _sample, 1))
    kernel(f"Stateless{_name}V2", settings=["dtype"])(functools.partial(_from_counter, _sample))
kernel("StatelessShuffle")(functools.partial(_from_counter, _shuffled))
kernel("StatelessMultinomial", settings=["output_dtype"])(functools.partial(_from_seed, _multinomial, 2))


@kernel("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def key_and_counter(seed: Value) -> list[Value]:
    key, *counter = _seeded(seed)
    return [ops.pack([key]), ops.pack(counter), algorithm()]


@kernel("StatelessRandomGetAlg")
def algorithm() -> Value:
    return from_dim(PHILOX)
