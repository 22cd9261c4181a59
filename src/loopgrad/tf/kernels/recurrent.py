"""The fused LSTM and GRU cells, the LSTM over a whole sequence, and the ops that their stored gradients use."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.activations import bias_add, sigmoid
from loopgrad.tf.kernels.arithmetic import with_slope_of
from loopgrad.tf.kernels.arrays import conform
from loopgrad.tf.kernels.linalg import product
from loopgrad.tf.kernels.registry import kernel, require, require_rank
from loopgrad.tf.kernels.sizes import dim


class Weights(NamedTuple):
    """`w` takes the input and the last output to the gates. The others before the bias are the peepholes."""

    w: Value
    wci: Value
    wcf: Value
    wco: Value
    b: Value


class Gates(NamedTuple):
    """One step: the input gate, the cell's state, the forget and output gates, the candidate, and the state's tanh."""

    i: Value
    cs: Value
    f: Value
    o: Value
    ci: Value
    co: Value


class Settings(NamedTuple):
    forget_bias: float = 1.0
    cell_clip: float = 3.0
    use_peephole: bool = False
    # Which columns of `w` make the input gate, the candidate, the forget gate and the output gate.
    order: str = "icfo"


SECOND_VERSION = {"forget_bias": 0.0, "cell_clip": 0.0, "order": "ifco"}
_SETTINGS = Settings._fields[:-1]


def _joined(x: Value, h: Value) -> Value:
    require_rank(x, 2)
    return ops.concatenate([conform(x, (h.shape[0], x.shape[1])), h], 1)


def _columns(x: Value, widths: Sequence[Dim]) -> list[Value]:
    x = conform(x, (x.shape[0], sum(widths)))
    return [arranging.part(x, 1, sum(widths[:k]), width) for k, width in enumerate(widths)]


def _peeped(gate: Value, state: Value, weights: Value, settings: Settings) -> Value:
    return gate + state * arrays.along(weights, state.shape, 1) if settings.use_peephole else gate


def _lstm_step(x: Value, cs_prev: Value, h_prev: Value, weights: Weights, settings: Settings) -> list[Value]:
    mixed = bias_add(product(_joined(x, conform(h_prev, cs_prev.shape)), weights.w), weights.b)
    raw = dict(zip(settings.order, _columns(mixed, [cs_prev.shape[1]] * 4), strict=True))
    i = sigmoid(_peeped(raw["i"], cs_prev, weights.wci, settings))
    f = sigmoid(_peeped(raw["f"] + settings.forget_bias, cs_prev, weights.wcf, settings))
    ci = ops.tanh(raw["c"])
    cs = ci * i + cs_prev * f
    if settings.cell_clip > 0:
        limit = settings.cell_clip
        # TensorFlow's gradient does not see the clipping.
        cs = with_slope_of(cs, ops.maximum(ops.minimum(cs, limit), -limit))
    o, co = sigmoid(_peeped(raw["o"], cs, weights.wco, settings)), ops.tanh(cs)
    return [*Gates(i, cs, f, o, ci, co), co * o]


def _lstm_step_back(
    cs_prev: Value, weights: Weights, gates: Gates, d_cs: Value, d_h: Value, settings: Settings
) -> list[Value]:
    """The cotangents of the last state, of the gates before their activation, and of the peepholes."""
    cs_prev, d_cs, d_h, i, cs, f, o, ci, co = arrays.alike([cs_prev, d_cs, d_h, *gates])
    d_o = o * (1 - o) * d_h * co
    d_cs = _peeped((1 - co * co) * d_h * o + d_cs, d_o, weights.wco, settings)
    raw = {"i": i * (1 - i) * d_cs * ci, "c": (1 - ci * ci) * d_cs * i, "f": f * (1 - f) * d_cs * cs_prev, "o": d_o}
    d_prev = _peeped(_peeped(d_cs * f, raw["i"], weights.wci, settings), raw["f"], weights.wcf, settings)
    seen = [raw["i"] * cs_prev, raw["f"] * cs_prev, d_o * cs]
    peepholes = [ops.reduce(x, "sum", [0]) if settings.use_peephole else ops.zeros(x.shape[1:], x.dtype) for x in seen]
    return [d_prev, ops.concatenate([raw[name] for name in settings.order], 1), *peepholes]


@kernel("LSTMBlockCell", settings=_SETTINGS, outputs=(*Gates._fields, "h"))
def lstm_cell(x: Value, cs_prev: Value, h_prev: Value, *weights: Value, **settings: Any) -> list[Value]:
    return _lstm_step(x, cs_prev, h_prev, Weights(*weights), Settings(**settings))


_PEEPHOLE_GRADS = ("wci_grad", "wcf_grad", "wco_grad")


@kernel("LSTMBlockCellGrad", settings=_SETTINGS, outputs=("cs_prev_grad", "dicfo", *_PEEPHOLE_GRADS))
def lstm_cell_grad(x: Value, cs_prev: Value, h_prev: Value, *rest: Value, **settings: Any) -> list[Value]:
    *_, d_cs, d_h = rest
    return _lstm_step_back(cs_prev, Weights(*rest[:5]), Gates(*rest[5:-2]), d_cs, d_h, Settings(**settings))


def _steps(given: Value, x: Value) -> Dim:
    require_rank(x, 3)
    steps = dim(given)
    require(ops.and_(steps >= 0, steps <= x.shape[0]), "a sequence of {} has no {} steps", x.shape[0], steps)
    return steps


def lstm(count: Value, x: Value, cs_first: Value, h_first: Value, *weights: Value, **settings: Any) -> Sequence[Value]:
    def step(t: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        cs, h, *histories = carry
        *gates, h = results = _lstm_step(ops.read(x, [t]), cs, h, Weights(*weights), Settings(**settings))
        written = [ops.update(history, [t], result) for history, result in zip(histories, results, strict=True)]
        return True, [Gates(*gates).cs, h, *written]

    blank = ops.zeros((x.shape[0], *cs_first.shape), x.dtype)
    return ir.loop(step, [cs_first, conform(h_first, cs_first.shape), *[blank] * 7], count=_steps(count, x)).final[2:]


def lstm_grad(count: Value, x: Value, cs_first: Value, h_first: Value, *rest: Value, **settings: Any) -> list[Value]:
    weights, gates, (h, d_cs, d_h) = Weights(*rest[:5]), Gates(*rest[5:-3]), rest[-3:]
    steps, state = _steps(count, x), cs_first.shape
    cs_before, h_before = (
        ops.concatenate([ops.pack([conform(first, state)]), conform(later, (x.shape[0], *state))])
        for first, later in ((cs_first, gates.cs), (h_first, h))
    )

    def step(back: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        d_x, d_cs_next, d_h_next, *totals = carry

        def now(history: Value) -> Value:
            return ops.read(history, [steps - 1 - back])

        cotangents = conform(now(d_cs), state) + d_cs_next, conform(now(d_h), state) + d_h_next
        d_prev, raw, *peepholes = _lstm_step_back(
            now(cs_before), weights, Gates(*map(now, gates)), *cotangents, Settings(**settings)
        )
        d_input, d_h_prev = _columns(product(raw, ops.transpose(weights.w)), [x.shape[2], state[1]])
        shares = [product(ops.transpose(_joined(now(x), now(h_before))), raw), *peepholes, ops.reduce(raw, "sum", [0])]
        totals = [total + conform(share, total.shape) for total, share in zip(totals, shares, strict=True)]
        return True, [ops.update(d_x, [steps - 1 - back], d_input), d_prev, d_h_prev, *totals]

    shapes = [x.shape, state, state, *(each.shape for each in weights)]
    return list(ir.loop(step, [ops.zeros(shape, x.dtype) for shape in shapes], count=steps).final)


_SEQUENCE_GRADS = ("x_grad", "cs_prev_grad", "h_prev_grad", "w_grad", *_PEEPHOLE_GRADS, "b_grad")
for _name, _function, _outputs in (
    ("BlockLSTM", lstm, (*Gates._fields, "h")),
    ("BlockLSTMGrad", lstm_grad, _SEQUENCE_GRADS),
):
    kernel(_name, settings=_SETTINGS, outputs=_outputs)(_function)
    kernel(f"{_name}V2", settings=_SETTINGS, outputs=_outputs)(
        functools.partial(lambda run, *inputs, **given: run(*inputs, **(SECOND_VERSION | given)), _function)
    )


@kernel("GRUBlockCell", outputs=("r", "u", "c", "h"))
def gru_cell(x: Value, h_prev: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value) -> list[Value]:
    reset, update = _columns(sigmoid(bias_add(product(_joined(x, h_prev), w_ru), b_ru)), [h_prev.shape[1]] * 2)
    candidate = conform(ops.tanh(bias_add(product(_joined(x, h_prev * reset), w_c), b_c)), h_prev.shape)
    return [reset, update, candidate, update * (h_prev - candidate) + candidate]


@kernel("GRUBlockCellGrad", outputs=("d_x", "d_h_prev", "d_c_bar", "d_r_bar_u_bar"))
def gru_cell_grad(
    x: Value, h_prev: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value, *rest: Value
) -> list[Value]:
    h_prev, reset, update, candidate, d_h = arrays.alike([h_prev, *rest])
    widths = [x.shape[1], h_prev.shape[1]]
    d_candidate = d_h * (1 - update) * (1 - candidate * candidate)
    d_x, d_kept = _columns(product(d_candidate, ops.transpose(w_c)), widths)
    d_reset, d_update = d_kept * h_prev * reset * (1 - reset), d_h * (h_prev - candidate) * update * (1 - update)
    d_gates = ops.concatenate([d_reset, d_update], 1)
    more_x, more_h = _columns(product(d_gates, ops.transpose(w_ru)), widths)
    return [d_x + more_x, more_h + d_kept * reset + d_h * update, d_candidate, d_gates]
