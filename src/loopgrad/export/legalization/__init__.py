"""Rewrites a graph in the few, plain ops that other systems have, for the exports to TensorFlow and ONNX.

A guard wraps an op so that the other system gives NumPy's answer at the edges, and is applied once. An expansion
replaces an op with simpler ones, and is applied until none is left. Each export adds its own to the common tables.
"""

from loopgrad.export.legalization import arithmetic, factorisations, functions, guards, indexing
from loopgrad.export.legalization.rewriting import Rules, describe_check, refusal, require_shallow, rewritten

GUARDS: Rules = guards.COMMON
EXPANSIONS: Rules = arithmetic.COMMON | factorisations.COMMON | functions.COMMON | indexing.COMMON

__all__ = ["EXPANSIONS", "GUARDS", "Rules", "describe_check", "refusal", "require_shallow", "rewritten"]
