"""What compiles when it is short compiles when it is long."""

import runpy
import sys

import pytest

import loopgrad as lg


def program(folder, source):
    path = folder / "generated.py"
    path.write_text(source)
    return runpy.run_path(str(path))["f"]


def chain_of_calls(length):
    steps = "".join(f"def step{k + 1}(x):\n    return step{k}(x) + x if x > {k} else x\n" for k in range(length))
    return f"def step0(x):\n    return x\n{steps}def f(x):\n    return step{length}(x)\n"


ARMS = "".join(f"    elif x < {k}:\n        y = x * {k}.5\n" for k in range(1, 300))
SOURCES = {
    "sum": "def f(x):\n    return " + " + ".join(f"x * {k}.5" for k in range(700)),
    "elif": f"def f(x):\n    if x < 0:\n        y = 0.0\n{ARMS}    else:\n        y = x\n    return y\n",
    "conditional": "def f(x):\n    return " + "".join(f"x * {k}.5 if x < {k} else " for k in range(160)) + "x",
    "calls": chain_of_calls(120),
}


@pytest.mark.parametrize("name", SOURCES)
def test_long_code_compiles(tmp_path, name):
    f, limit = program(tmp_path, SOURCES[name]), sys.getrecursionlimit()
    assert lg.jit(f, backend="reference")(150.5) == f(150.5)
    assert sys.getrecursionlimit() == limit


def test_calls_past_the_limit_are_refused_for_their_depth(tmp_path):
    with pytest.raises(lg.UnsupportedError, match=r"(?s)generated\.py:.*nested too deeply"):
        lg.jit(program(tmp_path, chain_of_calls(300)))(1000.0)


def test_work_past_the_limit_is_refused_at_once_even_under_a_branch(tmp_path, monkeypatch):
    monkeypatch.setattr("loopgrad.staging.program.MOST_EXPRESSIONS", 1000)
    f = program(tmp_path, SOURCES["elif"])
    with pytest.raises(lg.UnsupportedError, match=r"(?s)generated\.py:\d+, in f.*1,000 expressions.*lg\.external"):
        lg.jit(f)(-1.0)
