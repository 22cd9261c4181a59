"""The state of each of NumPy's bit generators as an array of 64-bit words, which is the same on every system.

Every state starts with what is left over from earlier draws: half of a word, and a `RandomState`'s second normal.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

WORD = np.dtype(np.uint64)
HAS_HALF, HALF, HAS_GAUSS, GAUSS, CORE = range(5)
TWISTER_WORDS = 624
# How many words each has after those.
SIZES = {"PCG64": 4, "PCG64DXSM": 4, "SFC64": 4, "Philox": 11, "MT19937": TWISTER_WORDS + 1}


def bit_generator_of(owner: Any) -> Any:
    return getattr(owner, "_bit_generator", owner)


def words_of(owner: Any) -> np.ndarray:
    """Of a bit generator or a `RandomState`."""
    return from_dict(owner.get_state(legacy=False) if type(owner) is np.random.RandomState else owner.state)


def restore(owner: Any, words: np.ndarray) -> None:
    state = as_dict(type(bit_generator_of(owner)).__name__, words, type(owner) is np.random.RandomState)
    if type(owner) is np.random.RandomState:
        owner.set_state(state)
    else:
        owner.state = state


def made(bits: str, words: np.ndarray, is_legacy: bool = False) -> Any:
    """A bit generator, or a `RandomState`, in this state."""
    owner = getattr(np.random, bits)(0)
    restore(owner := np.random.RandomState(owner) if is_legacy else owner, words)
    return owner


def from_dict(state: dict[str, Any]) -> np.ndarray:
    core, (gauss,) = state["state"], struct.unpack("Q", struct.pack("d", state.get("gauss", 0.0)))
    spare = state.get("has_uint32", 0), state.get("uinteger", 0), state.get("has_gauss", 0), gauss
    match state["bit_generator"]:
        case "MT19937":
            return np.concatenate([np.array([*spare, core["pos"]], WORD), np.asarray(core["key"], WORD)])
        case "SFC64":
            return np.array([*spare, *core["state"]], WORD)
        case "Philox":
            return np.array([*spare, *core["counter"], *core["key"], *state["buffer"], state["buffer_pos"]], WORD)
    return np.array([*spare, *divmod(core["state"], 2**64), *divmod(core["inc"], 2**64)], WORD)


def as_dict(bits: str, words: np.ndarray, is_legacy: bool = False) -> dict[str, Any]:
    core, state = words[CORE:], dict[str, Any](bit_generator=bits)
    if bits == "MT19937":
        state["state"] = {"key": core[1:].astype(np.uint32), "pos": int(core[0])}
    elif bits == "SFC64":
        state["state"] = {"state": core.copy()}
    elif bits == "Philox":
        state["state"] = {"counter": core[:4].copy(), "key": core[4:6].copy()}
        state |= {"buffer": core[6:10].copy(), "buffer_pos": int(core[10])}
    else:
        high, low, step_high, step_low = core.tolist()
        state["state"] = {"state": high << 64 | low, "inc": step_high << 64 | step_low}
    if bits != "MT19937":
        state |= {"has_uint32": int(words[HAS_HALF]), "uinteger": int(words[HALF])}
    if is_legacy:
        state |= {"has_gauss": int(words[HAS_GAUSS]), "gauss": float(words[GAUSS].view(float))}
    return state
