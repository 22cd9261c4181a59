"""Elliptic integrals by way of Carlson's R_D, which has no cancellation where the closed forms divide by zero."""

from __future__ import annotations

import math
from typing import Any

from loopgrad import ir
from loopgrad.ir import Value
from loopgrad.ops.elementary import cos, sin, sqrt
from loopgrad.ops.elementwise import common_shape, rint, scale
from loopgrad.ops.shapes import broadcast, zeros

# Ten bring any arguments close together, and then each divides the error by 64.
DUPLICATIONS = 20


def carlson_d(*roots: Any) -> Value:
    """R_D of the squares of three numbers, by duplication (Carlson, 1995). It is in primitives, so it has slopes."""
    given = [ir.as_value(root, ir.FLOAT) for root in roots]
    shape = common_shape("elliprd", given)

    def duplicated(_: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        a, b, c, terms, weight = carry
        ab, bc, ca = sqrt(a + b), sqrt(b + c), sqrt(c + a)
        term = 3 * weight / (c * (c + a) * (c + b))
        return True, [ab * ca / 2, ab * bc / 2, bc * ca / 2, terms + term, weight / 4]

    start = [*(broadcast(root, shape) for root in given), zeros(shape, ir.FLOAT), 1.0]
    a, b, c, terms, weight = ir.loop(duplicated, start, count=DUPLICATIONS).final
    mean = (a + b + 3 * c) / 5
    return terms + weight / (mean * mean * mean)


def _slope_in_parameter(phi: Value, m: Value, first_kind: bool) -> Value:
    def up_to(cosine: Any, sine: Any) -> Value:
        delta = sqrt(1 - m * sine * sine)
        return carlson_d(*((cosine, 1, delta) if first_kind else (cosine, delta, 1))) * (sine * sine * sine / 6)

    turns = rint(phi / math.pi)
    rest = phi - math.pi * turns
    return up_to(cos(rest), sin(rest)) + scale(2 * turns, up_to(0, 1))


def first_kind_slope(phi: Value, m: Value) -> Value:
    return _slope_in_parameter(phi, m, True)


def second_kind_slope(phi: Value, m: Value) -> Value:
    return -_slope_in_parameter(phi, m, False)
