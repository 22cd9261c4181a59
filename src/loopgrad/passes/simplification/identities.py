"""Algebraic identities that also hold for NaN, infinities and signed zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.ops.elementwise import common_shape
from loopgrad.ops.indexing import Index
from loopgrad.passes.rules import Rules, is_constant

identities = Rules()


def _is_neutral_zero(x: Value, negative: bool) -> bool:
    return is_constant(x, 0) and (x.dtype.kind != "f" or bool(np.signbit(x.const)) == negative)


@identities.on(ops.add)
def plus_zero(x: Value, y: Value) -> Value | None:
    """x + -0.0 = x. Adding 0.0 changes -0.0, which a derivative's product never gives."""
    for zero, other in ((y, x), (x, y)):
        if _is_neutral_zero(zero, negative=True) or (is_constant(zero, 0) and other.made_by(ops.scale)):
            return other
    return None


@identities.on(ops.add)
def plus_negated(x: Value, y: Value) -> Value | None:
    """x + -y = x - y"""
    for negative, other in ((y, x), (x, y)):
        if other.dtype.kind == "f" and (inner := negative.made_by(ops.neg)):
            return other - inner[0]
    return None


@identities.on(ops.sub)
def minus_zero(x: Value, y: Value) -> Value | None:
    """x - 0.0 = x"""
    return x if _is_neutral_zero(y, negative=False) else None


@identities.on(ops.neg)
def twice_negated(x: Value) -> Value | None:
    """-(-x) = x"""
    inner = x.made_by(ops.neg)
    return inner[0] if inner else None


@identities.on(ops.not_)
def twice_inverted(x: Value) -> Value | None:
    """not not p = p"""
    inner = x.made_by(ops.not_)
    return inner[0] if inner else None


@identities.on(ops.and_)
def and_true(x: Value, y: Value) -> Value | None:
    """p and True = p"""
    return None if x.dtype != ir.BOOL else x if is_constant(y, True) else y if is_constant(x, True) else None


@identities.on(ops.or_)
def or_false(x: Value, y: Value) -> Value | None:
    """p or False = p"""
    return x if is_constant(y, 0) else y if is_constant(x, 0) else None


@identities.on(ops.mul)
def times_one(x: Value, y: Value) -> Value | None:
    """x * 1 = x. There is no rule for x * 0, because inf * 0 is NaN."""
    return x if is_constant(y, 1) else y if is_constant(x, 1) else None


@identities.on(ops.div)
def over_one(x: Value, y: Value) -> Value | None:
    """x / 1 = x"""
    return x if is_constant(y, 1) else None


@identities.on(ops.scale)
def scaled_by_constant(x: Value, y: Value) -> Value | None:
    """Only a factor that may be zero, infinite or NaN needs more than a plain product."""
    for factor, other in ((y, x), (x, y)):
        if is_constant(factor, 0):
            return ops.broadcast(factor, other.shape)
        if factor.is_const and not factor.shape and np.isfinite(factor.const) and factor.const != 0:
            return other if is_constant(factor, 1) else other * factor
    return None


@identities.on(ops.power)
def small_power(x: Value, exponent: Value) -> Value | None:
    """x ** 2 = x * x, and so on up to the fourth power."""
    if is_constant(exponent, 1):
        return x
    if is_constant(exponent, 2):
        return x * x
    if is_constant(exponent, 3):
        return x * x * x
    if is_constant(exponent, 4):
        return (x * x) * (x * x)
    return None


@identities.on(ops.select)
def select_by_negation(pred: Value, a: Value, b: Value) -> Value | None:
    """select(not p, a, b) = select(p, b, a)"""
    negated = pred.made_by(ops.not_)
    return ops.select(negated[0], b, a) if negated else None


@identities.on(ops.select)
def select_of_flags(pred: Value, a: Value, b: Value) -> Value | None:
    """select(p, True, q) = p or q, and the like."""
    if a.dtype != ir.BOOL:
        return None
    if (a is pred or b is pred) and a.shape == b.shape:
        return pred | b if a is pred else pred & a
    if a.is_const and not a.shape:
        return pred | b if a.const else ~pred & b
    if b.is_const and not b.shape:
        return ~pred | a if b.const else pred & a
    return None


@identities.on(ops.select)
def select_twice(pred: Value, a: Value, b: Value) -> Value | None:
    """select(p, select(p, a, _), b) = select(p, a, b)"""
    if (inner := a.made_by(ops.select)) and inner[0] is pred and inner[1].shape == a.shape:
        return ops.select(pred, inner[1], b)
    if (inner := b.made_by(ops.select)) and inner[0] is pred and inner[2].shape == b.shape:
        return ops.select(pred, a, inner[2])
    return None


@identities.on(ops.update)
def write_back(x: Value, index: Index, values: Value) -> Value | None:
    """x[i] = x[i] changes nothing."""
    return x if values.made_by(ops.read) == (x, index) else None


@identities.on(ops.update)
def add_in_place(x: Value, index: Index, values: Value) -> Value | None:
    """x[i] = x[i] + y is x[i] += y, which shows that nothing else depends on the old x[i]."""
    if (difference := values.made_by(ops.sub)) and difference[0].made_by(ops.read) == (x, index):
        return ops.accumulate(x, index, -difference[1])
    terms = values.made_by(ops.add)
    for old, addend in (terms, terms[::-1]) if terms else ():
        if old.made_by(ops.read) == (x, index):
            return ops.accumulate(x, index, addend)
    return None


@identities.on(ops.update)
def write_repeated(x: Value, index: Index, values: Value) -> Value | None:
    """A scalar fills the part by itself."""
    fill = repeated_scalar(values)
    return None if fill is None else ops.update(x, index, fill)


def repeated_scalar(x: Value) -> Value | None:
    """The scalar that an array holds everywhere, if it is known to."""
    if (spread := x.made_by(ops.broadcast)) and not spread[0].shape:
        return spread[0]
    if x.is_const and x.shape and 0 < x.const.size <= ir.builder.SMALL_CONSTANT:
        first = x.const.flat[0]
        if x.const.tobytes() == first.tobytes() * x.const.size:
            return ir.constant(first)
    return None


def before_broadcast(primitive: ops.Elementwise, args: tuple[Any, ...]) -> Value | None:
    """f(broadcast(x), broadcast(y)) = broadcast(f(x, y)), and a repeated scalar needs no broadcast at all."""
    arrays = [arg for arg in args if type(arg) is Value and arg.shape]
    smaller = {array: fill for array in arrays if (fill := repeated_scalar(array)) is not None}
    spread = {array: array.made_by(ops.broadcast) for array in arrays if array not in smaller}
    axes = {each[2] if each else None for each in spread.values()}
    all_spread = len(axes) <= 1 and None not in axes
    if all_spread:
        smaller |= {array: each[0] for array, each in spread.items() if each}
    if not smaller:
        return None
    result = simplified(primitive, *ir.substitute(args, lambda x: smaller.get(x, x)))
    return ops.broadcast(result, common_shape(primitive.name, arrays), next(iter(axes), ())) if all_spread else result


def simplified(primitive: ir.Primitive, *args: Any) -> Value:
    """Record an op, or what an identity makes of it."""
    simpler = identities.apply(primitive, *args)
    return primitive(*args) if simpler is None else simpler
