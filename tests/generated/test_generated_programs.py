"""Seeded random programs against CPython, and the means by which a fault in one is noticed and made small."""

import json
import os

import pytest
from generated import __main__ as command
from generated.comparing import Numbers, judge
from generated.features import FEATURES
from generated.shrinking import shrink
from generated.writing import Case, write

import loopgrad as lg


@pytest.mark.parametrize("feature", FEATURES)
def test_random_programs_match_cpython_and_finite_differences(backend, feature):
    cases = (case for seed in range(2000) if feature in (case := write(seed)).features)
    statuses = []
    for _ in range(2 if backend == "native" else 4):
        case = next(cases)
        verdict = judge(case, backend)
        assert verdict.status != "failed", f"seed {case.seed}: {verdict.reason}\n{verdict.detail}\n{case.source}"
        statuses.append(verdict.status)
    assert "same" in statuses


def module(body, argnums=()):
    head = f"import numpy as np, loopgrad as lg\nARGNUMS = {argnums}\n"
    head += "def calls():\n    yield [draw(3)]\ndef program(x):\n"
    return Case(0, (), head + "".join(f"    {line}\n" for line in body.splitlines()))


@pytest.mark.parametrize("sign", "<>")
def test_a_branch_that_is_one_loop_whose_body_always_raises(backend, sign):
    body = f"if x[0] {sign} 0:\n    for i in range(3, 2, -1):\n        x[3] += 1\nreturn x[1]"
    assert judge(module(body), backend).status == "same"


@pytest.mark.parametrize(
    ("written", "compiled", "reason"),
    [
        ("return x[0]", "return x[0] + 1e-7", "a value differs"),
        ("return x", "return x.astype(np.float32)", "a value differs"),
        ("x[1] = 0.0", "pass", "a value differs"),
        ("z = [1]\nreturn z, z", "return [1], [1]", "structure or identity differs"),
        ("print(1)", "print(2)", "text differs"),
        ("return x[3]", "return x[2]", "raised NoneType, not IndexError"),
    ],
)
def test_a_wrong_answer_is_noticed(monkeypatch, written, compiled, reason):
    namespace = {}
    exec(module(compiled).source, namespace)
    monkeypatch.setattr(lg, "jit", lambda program, backend: namespace["program"])
    assert judge(module(written))[:2] == ("failed", reason)


def test_a_slightly_wrong_slope_is_noticed():
    assert judge(module("return x[0] * x[1]", (0,)), "reference") == ("same", "", "", 1)
    wrong = module("return x[0] * x[1] + 0.001 * lg.stop_gradient(x[2])", (0,))
    assert judge(wrong, "reference")[:2] == ("failed", "a slope differs")


def test_a_kink_is_no_alarm():
    kinked = module(f"return max(x[0], {float(Numbers(0, 0.0).draw(3)[0])!r})", (0,))
    assert judge(kinked, "reference") == ("same", "", "", 0)


def test_shrinking_keeps_only_what_the_failure_needs():
    source = "a = 1\nfor i in range(3):\n    if a:\n        b = a + wrong\n    c = 2\n"
    assert shrink(source, lambda smaller: "wrong" in smaller) == "b = wrong\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the command forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_command_outlives_a_crash_and_a_hang(monkeypatch, tmp_path):
    bodies = ["import os\nos._exit(3)", "while True: pass", "return x[0]"]
    monkeypatch.setattr(command, "write", lambda seed, allowed: module(bodies[seed])._replace(seed=seed))
    monkeypatch.setattr(command, "MOST_CPU_SECONDS", 0.5)
    assert command.main(["--programs", "3", "--backend", "reference", "--log", str(tmp_path / "log")]) == 1
    crash, hang, batch = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (crash["error"], hang["error"]) == ("crashed with status 3", "hung")
    assert (batch["failed"], batch["same"]) == (2, 1)
