"""The corpus of programs against CPython."""

import copy

import corpora
import pytest
from cpython_oracle import assert_same_outcome, observe

import loopgrad as lg

SEMANTICS = [
    pytest.param(f, calls, kind == "SAME_OR_REFUSED", id=f"{name}.{f.__name__}")
    for name, module in corpora.modules("semantics").items()
    for kind in ("SAME", "SAME_OR_REFUSED")
    for f, calls in getattr(module, kind, [])
]


@pytest.mark.parametrize(("f", "calls", "may_refuse"), SEMANTICS)
def test_a_small_program_matches_cpython_or_is_refused_by_line(backend, f, calls, may_refuse):
    compiled = lg.jit(f, backend=backend)
    for ours, theirs in zip(copy.deepcopy(calls), copy.deepcopy(calls), strict=True):
        actual, expected = observe(compiled, ours), observe(f, theirs)
        if may_refuse and isinstance(actual.error, lg.UnsupportedError):
            assert str(actual.error).startswith(f.__code__.co_filename + ":")
        else:
            assert_same_outcome(actual, expected)
            corpora.assert_same(ours, theirs)


@pytest.mark.parametrize("name", corpora.modules("workloads"))
def test_a_workload_gives_cpythons_value(backend, name):
    workload = corpora.modules("workloads")[name]
    compiled = lg.jit(workload.run, backend=backend)
    corpora.assert_same(compiled(*workload.inputs("small")), workload.run(*workload.inputs("small")), rtol=1e-6)


@pytest.mark.parametrize("name", ["argon_cell_lists", "barnes_hut", "microgrid_dispatch"])
def test_an_everyday_program_gives_cpythons_value(name):
    program = corpora.modules("everyday")[name]
    compiled = lg.jit(program.run, backend="reference")
    corpora.assert_same(compiled(*program.inputs("small")), program.run(*program.inputs("small")), rtol=1e-6)
