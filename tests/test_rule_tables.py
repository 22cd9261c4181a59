"""Each primitive is in each backend's table of rules, or is listed here as one that the backend refuses."""

import pytest

import loopgrad as lg
from loopgrad import ir, ops
from loopgrad.codegen.llvm.scalars import complexes, reals
from loopgrad.codegen.plan import regions
from loopgrad.export.onnx import nodes as onnx_nodes
from loopgrad.ops import special
from loopgrad.tf.exporting import nodes as tf_nodes

FINALIZED_AWAY = {"call", "attach_rule", "apply_rule", "slope_size"}
TRANSPOSED_AWAY = {"guard_bases", "onto_used"}
# These are made on demand, and only native code calls them.
SCIPY_LOOPS = {name for name in ir.graph.PRIMITIVES if name.startswith(special.PREFIX)}
NAMES = set(ir.graph.PRIMITIVES) - FINALIZED_AWAY - TRANSPOSED_AWAY - SCIPY_LOOPS
# What builds the graph deals with these itself.
STRUCTURE = {"cond", "while"}
ONLY_IN_LIBRARIES = {"random_draw", "eig", "robust_eigh", "schur", *(each.name for each in ops.sparse.PRIMITIVES)}
CALLS_TO_PYTHON = {"callback", "host_call", "host_effect"}


def exported(nodes):
    methods = {name.removeprefix("emit_") for name in dir(nodes.Nodes) if name.startswith("emit_")}
    return {*nodes.ELEMENTWISE, *nodes.LOGIC, *methods, *(primitive.name for primitive in nodes.EXPANSIONS), *STRUCTURE}


def test_native():
    others = [each for each in ir.graph.PRIMITIVES.values() if not isinstance(each, ops.Elementwise)]
    assert {each.name for each in others if each not in regions.RULES} == {"dim", *FINALIZED_AWAY, *TRANSPOSED_AWAY}


def test_native_scalars():
    tables = reals.BOOLEAN, reals.SIGNED, reals.FLOAT, complexes.COMPLEX
    elementwise = {name for name, each in ir.graph.PRIMITIVES.items() if isinstance(each, ops.Elementwise)}
    missing = {name for name in elementwise.difference(*tables) if not name.startswith(special.PREFIX)}
    assert missing == {"select", "convert", "complex"}


def test_tensorflow():
    assert NAMES - exported(tf_nodes) - set(tf_nodes.COMPLEX) == CALLS_TO_PYTHON | ONLY_IN_LIBRARIES


def test_onnx():
    assert NAMES - exported(onnx_nodes) - {"check"} == CALLS_TO_PYTHON | ONLY_IN_LIBRARIES | {"conj", "qr", "svd"}


def test_xla():
    pytest.importorskip("jax")
    from loopgrad.codegen.xla import program, tracing  # noqa: F401  # The first registers the rules.

    missing = NAMES - {primitive.name for primitive in tracing.RULES} - {"dim"}
    assert missing == {"host_call", "host_effect", *ONLY_IN_LIBRARIES}


def test_xla_refuses_a_primitive_without_a_rule(monkeypatch):
    pytest.importorskip("jax")
    from loopgrad.codegen.xla import program, tracing  # noqa: F401

    monkeypatch.delitem(tracing.RULES, ops.neg)
    with pytest.raises(lg.UnsupportedError, match=r"test_rule_tables.py:\d+: XLA cannot compute neg"):
        lg.jit(lambda x: -x, backend="xla")(1.0)
