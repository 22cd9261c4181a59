"""The bit generators, from their authors' papers, on the words that `ops.random.states` lays out.

NumPy's own work on structures that are private, and that differ from one system to another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from loopgrad.codegen.llvm.symbols import F64, I32, I64, VOID
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, routine
from loopgrad.ops.random.states import CORE, HALF, HAS_HALF, TWISTER_WORDS

WORDS, WIDE, INLINE = f"{I64}*", "i128", "nounwind alwaysinline"


def right(x: Term, places: Any) -> Any:
    return x.apply("lshr", places)


def _rotated(x: Term, places: Any) -> Any:
    """To the right."""
    return right(x, places) | x << (-places & 63)


def _joined(high: Term, low: Term) -> Any:
    return high.cast("zext", WIDE) << 64 | low.cast("zext", WIDE)


def _halves(wide: Term) -> tuple[Any, Any]:
    return right(wide, 64).to(I64), wide.to(I64)


def _congruential_step(core: Pointer, multiplier: int) -> tuple[Any, Any]:
    core[0], core[1] = halves = _halves(_joined(core[0], core[1]) * multiplier + _joined(core[2], core[3]))
    return halves


def _pcg64(c: Code, core: Pointer) -> Any:
    """O'Neill's XSL RR 128/64."""
    high, low = _congruential_step(core, 0x2360ED051FC65DA44385DF649FCCF645)
    return _rotated(high ^ low, right(high, 58))


def _pcg64dxsm(c: Code, core: Pointer) -> Any:
    high, low, multiplier = core[0], core[1], 0xDA942042E4DD58B5
    _congruential_step(core, multiplier)
    mixed = (high ^ right(high, 32)) * multiplier
    return (mixed ^ right(mixed, 48)) * (low | 1)


def _sfc64(c: Code, core: Pointer) -> Any:
    first, second, third, counter = (core[k] for k in range(4))
    word = first + second + counter
    core[0], core[1], core[2], core[3] = second ^ right(second, 11), third * 9, _rotated(third, 40) + word, counter + 1
    return word


@routine(VOID, WORDS)
def lg_philox_block(c: Code, core: Pointer) -> None:
    """Philox4x64-10, of Salmon et al. (2011), on the next counter."""
    carry = c.constant(1)
    for k in range(4):
        core[k] = core[k] + carry
        carry &= (core[k] == 0).to(I64)
    x = [core[k] for k in range(4)]
    for turn in range(10):
        high0, low0 = _halves(x[0].cast("zext", WIDE) * 0xD2E7470EE14C6C93)
        high2, low2 = _halves(x[2].cast("zext", WIDE) * 0xCA5A826395121157)
        key0, key1 = core[4] + turn * 0x9E3779B97F4A7C15, core[5] + turn * 0xBB67AE8584CAA73B
        x = [high2 ^ x[1] ^ key0, low2, high0 ^ x[3] ^ key1, low0]
    for k in range(4):
        core[6 + k] = x[k]


@routine(VOID, WORDS)
def lg_twist(c: Code, core: Pointer) -> None:
    """The next block of Matsumoto and Nishimura's (1998) recurrence, in stretches where no index wraps."""
    key, n, lag = core + 1, TWISTER_WORDS, 397
    for start, stop, beside, beyond in ((0, n - lag, 1, lag), (n - lag, n - 1, 1, lag - n), (n - 1, n, 1 - n, lag - n)):
        for k in c.range(start, stop):
            joined = key[k] & 0x80000000 | key[k + beside] & 0x7FFFFFFF
            key[k] = key[k + beyond] ^ right(joined, 1) ^ -(joined & 1) & 0x9908B0DF


def _from_block(c: Code, core: Pointer, refill: str, position: Pointer, block: Pointer, length: int) -> Any:
    with c.when(position[0].compare("uge", length), rarely=length > 16):
        c.call(refill, core)
        position[0] = 0
    at = position[0]
    position[0] = at + 1
    return block[at]


def _philox(c: Code, core: Pointer) -> Any:
    return _from_block(c, core, lg_philox_block, core + 10, core + 6, 4)


def _mt19937(c: Code, core: Pointer) -> Any:
    y = _from_block(c, core, lg_twist, core, core + 1, TWISTER_WORDS)
    y ^= right(y, 11)
    y ^= y << 7 & 0x9D2C5680
    y ^= y << 15 & 0xEFC60000
    return y ^ right(y, 18)


_STEPS = {"PCG64": _pcg64, "PCG64DXSM": _pcg64dxsm, "SFC64": _sfc64, "Philox": _philox, "MT19937": _mt19937}


class Outputs(NamedTuple):
    """Routines that take a state, in the order in which a `bitgen_t` has them."""

    word: str
    half: str
    double: str
    raw: str


@functools.cache
def outputs(bits: str) -> Outputs:
    is_narrow = bits == "MT19937"

    def output(returns: str) -> Callable[[Any], str]:
        return lambda body: routine(returns, WORDS, name=f"lg_{bits}.{body.__name__}", attributes=INLINE)(body)

    @output(I64)
    def raw(c: Code, state: Pointer) -> Any:
        return _STEPS[bits](c, state + CORE)

    @output(I64)
    def word(c: Code, state: Pointer) -> Any:
        return c.call(raw, state) << 32 | c.call(raw, state) if is_narrow else c.call(raw, state)

    @output(I32)
    def half(c: Code, state: Pointer) -> Any:
        if is_narrow:
            return c.call(raw, state).to(I32)
        with c.when(state[HAS_HALF] != 0):
            state[HAS_HALF] = 0
            c.ret(state[HALF].to(I32))
        both = c.call(raw, state)
        state[HAS_HALF], state[HALF] = 1, right(both, 32)
        return both.to(I32)

    @output(F64)
    def double(c: Code, state: Pointer) -> Any:
        first = c.call(raw, state)
        digits = right(first, 5) << 26 | right(c.call(raw, state), 6) if is_narrow else right(first, 11)
        return digits.to(F64) * 2.0**-53

    return Outputs(word, half, double, raw)
