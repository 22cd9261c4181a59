"""Complex arithmetic on pairs of real arrays, for a system that has only a Fourier transform of such pairs.

Afterwards a complex value is only ever made for `fft`, or taken apart after it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops, passes
from loopgrad.ir import Op, Value


class _Pair(NamedTuple):
    real: Value
    imag: Value

    @staticmethod
    def of(z: Value) -> _Pair:
        return _Pair(*(ops.broadcast(x, z.shape) for x in z.made_by(ops.make_complex) or (ops.real(z), ops.imag(z))))

    def joined(self) -> Value:
        return ops.make_complex(self.real, ops.reshape(self.imag, self.real.shape))


def _product(a: _Pair, b: _Pair, times: Callable[[Value, Value], Value] = ops.mul) -> _Pair:
    return _Pair(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def _quotient(a: _Pair, b: _Pair) -> _Pair:
    size = ops.hypot(*b)
    return _Pair(*(x / size for x in _product(a, _Pair(b.real / size, -b.imag / size))))


def _exp(z: _Pair) -> _Pair:
    return _Pair(ops.exp(z.real) * ops.cos(z.imag), ops.scale(ops.exp(z.real), ops.sin(z.imag)))


def _log(z: _Pair) -> _Pair:
    return _Pair(ops.log(ops.hypot(*z)), ops.arctan2(z.imag, z.real))


def _sqrt(z: _Pair) -> _Pair:
    """The smaller part comes from the larger by a division, so that nothing cancels."""
    larger = ops.sqrt(abs(z.real) / 2 + ops.hypot(*z) / 2)
    smaller = ops.select(ops.eq(larger, 0), 0, abs(z.imag) / (2 * larger))
    is_left = z.real < 0
    return _Pair(ops.select(is_left, smaller, larger), ops.copysign(ops.select(is_left, larger, smaller), z.imag))


def _equal(a: _Pair, b: _Pair) -> Value:
    return ops.eq(a.real, b.real) & ops.eq(a.imag, b.imag)


def _convert(z: _Pair | Value, dtype: np.dtype) -> _Pair | Value:
    z = z if isinstance(z, _Pair) else _Pair(z, ops.zeros(z.shape, z.dtype))
    if dtype == ir.BOOL:
        return ops.ne(z.real, 0) | ops.ne(z.imag, 0)
    return _Pair(*(ops.convert(x, ops.real_dtype(dtype)) for x in z)) if dtype.kind == "c" else ops.convert(z[0], dtype)


_RULES: dict[ir.Primitive, Callable[..., Any]] = {
    ops.real: lambda z: z.real,
    ops.imag: lambda z: z.imag,
    ops.conj: lambda z: _Pair(z.real, -z.imag),
    ops.absolute: lambda z: ops.hypot(*z),
    ops.mul: _product,
    ops.scale: functools.partial(_product, times=ops.scale),
    ops.matmul: functools.partial(_product, times=ops.matmul),
    ops.div: _quotient,
    ops.exp: _exp,
    ops.log: _log,
    ops.sqrt: _sqrt,
    ops.power: lambda a, b: _exp(_product(b, _log(a), ops.scale)),
    ops.eq: _equal,
    ops.ne: lambda a, b: ~_equal(a, b),
    ops.convert: _convert,
    ir.dim_op: lambda z, axis: ir.dim(z.real, axis),
}
_LINEAR = (ops.add, ops.sub, ops.neg, ops.select, ops.cumsum, ops.accumulate, ops.scatter_add)


def _is_complex(x: Value) -> bool:
    return x.dtype.kind == "c"


def _part(k: int, x: Value) -> Value:
    return _Pair.of(x)[k] if _is_complex(x) else x


def _apart(values: Iterable[Value]) -> list[Value]:
    return [part for x in values for part in (_Pair.of(x) if _is_complex(x) else [x])]


def _together(parts: Iterable[Value], like: Sequence[Value]) -> list[Value]:
    rest: Iterator[Value] = iter(parts)
    return [_Pair(next(rest), next(rest)).joined() if _is_complex(x) else next(rest) for x in like]


class _Splitter(ir.Copier):
    def emit(self, op: Op) -> Sequence[Value]:
        primitive = op.primitive
        if op.regions or not any(map(_is_complex, (*op.operands, *op.results))):
            return super().emit(op)
        args = self.values(op.args)
        if primitive is ops.make_complex:
            result = _Pair(*(ops.broadcast(x, self.values(op.result.shape)) for x in args))
        elif primitive in _RULES:
            result = _RULES[primitive](*(_Pair.of(x) if isinstance(x, Value) and _is_complex(x) else x for x in args))
        elif primitive.moves or primitive in _LINEAR or (primitive is ops.reduce and args[1] == "sum"):
            result = _Pair(*(primitive(*ir.substitute(args, functools.partial(_part, k))) for k in (0, 1)))
        else:
            return super().emit(op)
        return [result.joined() if isinstance(result, _Pair) else result]

    def emit_cond(self, op: Op) -> Sequence[Value]:
        arms = (functools.partial(lambda arm: _apart(self.inline(arm)), arm) for arm in op.regions)
        return _together(ir.cond(self.value(op.args[0]), *arms), op.results)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = ir.Loop.of(op)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            go, *following = self.inline(old.body, [index, *_together(carry, old.carry)])
            return go, _apart(following)

        count, go, init = self.values((old.count, old.go, old.init))
        varying = [x.free_axes for x in old.carry for _ in range(1 + _is_complex(x))]
        trips, final = ir.loop(body, _apart(init), count=count, go=go, varying=varying, options=old.options)
        return [trips, *_together(final, old.final)]


def as_pairs(graph: ir.Graph) -> ir.Graph:
    """An op that has no rule here is left as it is. The graph's own inputs and outputs must be real."""
    if not any(_is_complex(x) for op in graph.body.walk() for x in (*op.operands, *op.results)):
        return graph
    return passes.prune(_Splitter().graph(passes.finalize(graph)))
