"""From a seed to a state, in the IR, so that each trip of a loop can seed a generator of its own.

A `SeedSequence` is O'Neill's `seed_seq_fe`: words are hashed into a pool of four, and the pool into any number.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.kernels import every
from loopgrad.library.random.streams import intrinsic
from loopgrad.ops import Span
from loopgrad.ops.random import draw, states
from loopgrad.ops.random.states import CORE, TWISTER_WORDS, WORD
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import known_index

HALF, POOL = np.dtype(np.uint32), 4
# The first factor of each hash, and what the next is multiplied by.
INTO_POOL, OUT_OF_POOL = (0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED)


def known_words(entropy: Any) -> list[int]:
    """Each integer, from its low end, in as few as hold it."""
    if isinstance(entropy, list | tuple | range | np.ndarray):
        return [word for each in entropy for word in known_words(each)]
    if (whole := operator.index(entropy)) < 0:
        raise ValueError("expected non-negative integer")
    return [whole >> shift & 0xFFFFFFFF for shift in range(0, whole.bit_length() or 1, 32)]


def _words(cx: Context, entropy: Any, may_pad: bool) -> Value:
    entropy = operands.adopted(entropy)
    if isinstance(entropy, int | np.integer):
        return ir.constant(cx.evaluated(known_words, entropy), HALF)
    if isinstance(entropy, operands.SEQUENCES):
        return ops.concatenate([ops.zeros((0,), HALF), *(_words(cx, each, False) for each in entropy)])
    whole = operands.value_of(entropy)
    require(whole.dtype.kind in "biu", TypeError, "SeedSequence expects int or sequence of ints for entropy")
    if whole.is_const:
        return ir.constant(cx.evaluated(known_words, np.ravel(whole.const).tolist()), HALF)
    require(whole.dtype.kind != "i" or every(whole >= 0), ValueError, "expected non-negative integer")
    flat = ops.reshape(ops.convert(whole, WORD), (ops.size(whole.shape),))
    if whole.dtype.itemsize <= HALF.itemsize or (not whole.ndim and ir.bounds(whole)[1] < 2**32):
        return ops.convert(flat, HALF)
    pairs = ops.reshape(ops.transpose(ops.pack([flat, ops.shift_right(flat, 32)])), (2 * flat.shape[0],))
    if whole.ndim or not may_pad:
        pairs = ops.gather(pairs, [ops.nonzero(ops.eq(ops.iota(pairs.shape[0]) & 1, 0) | ops.ne(pairs, 0))])
    return ops.convert(pairs, HALF)


@intrinsic
def entropy_words(cx: Context, entropy: Any) -> Array:
    """With zeros after them, if they would not fill the pool."""
    words = _words(cx, entropy, True)
    length = ir.as_dim(ops.maximum(ir.dim(words, 0), POOL))
    return Array.new(ops.update(ops.zeros((length,), HALF), [Span(0, 1, words.shape[0])], words))


def _factors(hash_: tuple[int, int], steps: Any) -> Value:
    return ir.constant([hash_[0] * pow(hash_[1], int(step), 2**32) % 2**32 for step in steps], HALF)


def _folded(x: Value) -> Value:
    return x ^ ops.shift_right(x, 16)


def _hashed(x: Value, factors: Value, hash_: tuple[int, int] = INTO_POOL) -> Value:
    return _folded((x ^ factors) * (factors * hash_[1]))


def _mixed(pool: Value, word: Value, factors: Value) -> Value:
    return _folded(pool * 0xCA01F9DD - _hashed(word, factors) * 0x4973F715)


def _pool(words: Value) -> Value:
    places = np.arange(POOL)
    pool = _hashed(ops.read(words, [Span(0, 1, POOL)]), _factors(INTO_POOL, places))
    for source in range(POOL):
        factors = _factors(INTO_POOL, POOL + (POOL - 1) * source + places - (places > source))
        pool = ops.select(ir.constant(places == source), pool, _mixed(pool, ops.read(pool, [source]), factors))

    def absorb(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [
            _mixed(carry[0], ops.read(words, [k + POOL]), carry[1]),
            carry[1] * pow(INTO_POOL[1], POOL, 2**32),
        ]

    if words.shape == (POOL,):
        return pool
    return ir.loop(absorb, [pool, _factors(INTO_POOL, POOL * POOL + places)], count=words.shape[0] - POOL).final[0]


def _generated(words: Value, count: int, dtype: np.dtype) -> Value:
    steps = np.arange(count * dtype.itemsize // HALF.itemsize)
    halves = _hashed(ops.gather(_pool(words), [ir.constant(steps % POOL)]), _factors(OUT_OF_POOL, steps), OUT_OF_POOL)
    if dtype == HALF:
        return halves
    low, high = (ops.convert(ops.read(halves, [Span(k, 2, count)]), WORD) for k in (0, 1))
    return low | ops.shift_left(high, 32)


@intrinsic
def generated(cx: Context, words: Array, count: Any, dtype: Any) -> Array:
    kind = operands.as_dtype(dtype)
    require(kind in (HALF, WORD), ValueError, "only support uint32 or uint64")
    return Array.new(_generated(words.read(), known_index(count, "The number of words"), kind))


def _state(*parts: Any) -> Value:
    values = (ops.convert(ir.as_value(part, WORD), WORD) for part in (np.zeros(CORE), *parts))
    return ops.concatenate([x if x.ndim else ops.pack([x]) for x in values])


@intrinsic
def seeded(cx: Context, bits: str, words: Array) -> Array:
    """The state of a bit generator that is given a `SeedSequence` with these words."""
    if bits == "MT19937":
        key = ops.update(_generated(words.read(), TWISTER_WORDS, HALF), [0], ir.constant(2**31, HALF))
        return Array.new(_state(TWISTER_WORDS - 1, key))
    if bits == "Philox":
        return Array.new(_state(np.zeros(4), _generated(words.read(), 2, WORD), np.zeros(4), 4))
    if bits == "SFC64":
        return Array.new(draw(_state(_generated(words.read(), 3, WORD), 1), bits, "random_raw", (12,))[0])
    # The increment is odd. The state is one step on from its sum with the seed, by the first PCG's multiplier.
    high, low, stream_high, stream_low = (ops.read(_generated(words.read(), 4, WORD), [k]) for k in range(4))
    step_high, step_low = stream_high * 2 | ops.shift_right(stream_low, 63), stream_low * 2 | 1
    start = high + step_high + ops.convert(low + step_low < low, WORD), low + step_low
    return Array.new(draw(_state(*start, step_high, step_low), "PCG64", "random_raw")[0])


def _legacy_state(values: tuple[Any, ...]) -> tuple[np.ndarray]:
    return (states.words_of(np.random.RandomState(values[0])),)


@intrinsic
def legacy_seeded(cx: Context, seed: Any) -> Array:
    """The state of `RandomState(seed)`. For one number that is Knuth's recurrence, as the twister's authors use it."""
    whole = operands.value_of(seed)
    require(whole.dtype.kind in "biu", TypeError, f"Cannot cast a seed of {whole.dtype} to an integer safely")
    if whole.is_const:
        return Array.new(ir.constant(cx.evaluated(_legacy_state, (whole.const,))[0]))
    if whole.ndim:
        return Array.new(ops.call_host(_legacy_state, [whole], [ir.Type(WORD, (CORE + 1 + TWISTER_WORDS,))])[0])
    whole = ops.convert(whole, ir.INDEX)
    require((whole >= 0) & (whole < 2**32), ValueError, "Seed must be between 0 and 2**32 - 1")

    def step(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        key, x = carry
        return True, [ops.update(key, [k], x), (x ^ ops.shift_right(x, 30)) * 1812433253 + ops.convert(k + 1, HALF)]

    first = [ops.zeros((TWISTER_WORDS,), HALF), ops.convert(whole, HALF)]
    return Array.new(_state(TWISTER_WORDS, ir.loop(step, first, count=TWISTER_WORDS).final[0]))
