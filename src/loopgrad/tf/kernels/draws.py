"""The stateful random ops, as stateless ones on a state that the caller threads through the program.

They have TensorFlow's distributions, but not its numbers.
"""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopgrad import ops
from loopgrad.ir import Value
from loopgrad.tf.kernels.application import apply

# The stateless op that does the work, and which of its inputs is the seed.
RANDOM_OPS = {
    "RandomUniform": ("StatelessRandomUniform", 1),
    "RandomUniformInt": ("StatelessRandomUniformInt", 1),
    "RandomStandardNormal": ("StatelessRandomNormal", 1),
    "TruncatedNormal": ("StatelessTruncatedNormal", 1),
    "Multinomial": ("StatelessMultinomial", 2),
    "RandomShuffle": ("StatelessShuffle", 1),
}


def random_state() -> np.ndarray:
    """A state that no other run has: a random key, and the number of draws so far."""
    return np.array([secrets.randbits(63), 0], np.int64)


def draw(op: str, inputs: Sequence[Value], attrs: Mapping[str, Any], name: str, state: Value) -> tuple[Value, Value]:
    """Record one of `RANDOM_OPS`, and give its output and the next state."""
    stateless, position = RANDOM_OPS[op]
    seed = apply("StatelessRandomGetKeyCounterAlg", [state]) if op == "RandomShuffle" else [state]
    [result] = apply(stateless, [*inputs[:position], *seed, *inputs[position:]], attrs, name)
    return result, ops.accumulate(state, [1], 1)
