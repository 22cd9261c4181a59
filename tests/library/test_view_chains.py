"""Random chains of views and copies, written through, against NumPy."""

import random

import numpy as np
import pytest
from numpy_cases import assert_as_cpython, function_of, outcome

import loopgrad as lg

BOUNDS = ["", "", "", "1", "-1", "2", "i", "j", "9"]


def random_entry(rng):
    if rng.random() < 0.5:
        return ":".join([rng.choice(BOUNDS), rng.choice(BOUNDS), rng.choice(["", "", "", "-1", "2", "j", "i"])])
    return rng.choice([":", ":", "0", "i", "-1", "None", "...", "[1, 0]", "[[0], [i]]", "np.array([i, 0]) > 0"])


def random_step(rng):
    if rng.random() < 0.5:
        return f"r[{', '.join(random_entry(rng) for _ in range(rng.randint(1, 3)))}]"
    steps = ["r.T", "r.ravel()", "r.reshape(-1)", "r.reshape(2, -1)", "r.reshape(-1, 1, 2)", "np.flip(r)", "r + 1"]
    steps += [
        "r.copy()",
        "np.copy(r)",
        "np.swapaxes(r, 0, -1)",
        "np.ascontiguousarray(r)",
        "r.diagonal()",
        "r * r.max(0)",
    ]
    return rng.choice(
        [*steps, "np.where(r > 9, r, 0)", "r.cumsum(0)", "np.concatenate([r, r])", "np.moveaxis(r, 0, -1)"]
    )


def random_program(seed):
    rng, args = random.Random(seed), (np.arange(24.0).reshape(2, 3, 4), 1, -2, 99)
    lines = [rng.choice(["r = a", "a = a[:most, :most, :most].copy(); r = a"])]
    while len(lines) < 2 + seed % 4:
        longer = [*lines, f"r = {random_step(rng)}"]
        made = outcome(function_of(["a", "i", "j", "most"], [*longer, "return r"]), args)
        if isinstance(made, np.ndarray) and made.size:
            lines = longer
    write = rng.choice(["r[...] = -r", "a *= 2", "r += 100", f"({random_step(rng)})[...] = 7", "r[r > 5] = 0"])
    return [*lines, f"r[{random_entry(rng)}] += 0.5" if seed % 5 == 0 else write, "return r, a"], args


@pytest.mark.parametrize("seed", range(150))
def test_a_write_is_seen_where_numpy_sees_it(seed):
    lines, args = random_program(seed)
    function = function_of(["a", "i", "j", "most"], lines)
    reshapes = any(word in line for line in lines for word in ("ravel", "reshape", "contiguous"))
    assert_as_cpython(lg.jit(function, backend="reference"), function, args, may_refuse=reshapes)
