"""A compiled function as one operation of a JAX program, which XLA calls directly through `jax.ffi`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad import backends, ir, ops
from loopgrad.api.compiled import Compiled
from loopgrad.api.exports import stage_for_export
from loopgrad.codegen.cpu.fingerprint import Fingerprint
from loopgrad.codegen.runtime import xla_handler
from loopgrad.errors import UnsupportedError
from loopgrad.staging.protocol.structure import Rebuilding

TARGET = "loopgrad"
# JAX does not say when it drops a program, so the code that one may call is kept for good.
_kept: dict[tuple[Any, ...], Callable[..., Any]] = {}


@functools.cache
def _register(jax: Any) -> None:
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(xla_handler.handler()), platform="cpu")


def foreign_call(jax: Any, function: Compiled, examples: Sequence[Any]) -> Callable[..., Any] | None:
    """A function of JAX's for arguments like `examples`. None if no one graph serves them."""
    try:
        graph, _, (leaves, build) = stage_for_export(function, examples)
    except UnsupportedError:
        return None
    if any(ir.values_in(leaf.shape) for leaf in leaves):
        return None
    like = build.real(Rebuilding([np.zeros(leaf.shape, leaf.dtype)[()] for leaf in leaves]))  # type: ignore[type-var]
    operands, results = jax.tree.leaves(examples), list(_leaves(like))
    if _shapes(graph.inputs) != list(map(np.shape, operands)) or len(graph.outputs) != len(results):
        return None
    dtypes = [jax.dtypes.canonicalize_dtype(np.result_type(each)) for each in results]
    types = [jax.ShapeDtypeStruct((np.size(each),), dtype) for each, dtype in zip(results, dtypes, strict=True)]
    flat = _flattened(graph, dtypes)
    if _shapes(flat.outputs) != [each.shape for each in types]:
        return None
    fingerprint = Fingerprint(flat)
    key = (
        fingerprint.digest,
        tuple(repr(each) if type(each) is ops.Failure else id(each) for each in fingerprint.objects),
    )
    ticket = xla_handler.ticket_of(_kept.get(key) or _kept.setdefault(key, backends.compile(flat)))
    _register(jax)

    def call(*args: Any) -> Any:
        given = (jax.numpy.ravel(leaf) for leaf in jax.tree.leaves(args))
        return _filled(like, iter(jax.ffi.ffi_call(TARGET, types, vmap_method="sequential")(ticket, *given)))

    return call


def _shapes(values: Sequence[ir.Value]) -> list[ir.Shape]:
    return [value.shape for value in values]


def _flattened(graph: ir.Graph, dtypes: Sequence[np.dtype]) -> ir.Graph:
    def record(*args: ir.Value) -> list[ir.Value]:
        outputs = ir.Copier().inline(graph.body, list(map(ops.reshape, args, _shapes(graph.inputs))))
        return [
            ops.reshape(ops.convert(x, dtype), (ops.size(x.shape),)) for x, dtype in zip(outputs, dtypes, strict=True)
        ]

    return ir.trace_graph(record, [ir.Type(each.dtype, (math.prod(each.shape),)) for each in graph.inputs])


def _leaves(tree: Any) -> Iterator[Any]:
    """In the order of the graph's outputs. JAX would sort a dict."""
    if isinstance(tree, dict | tuple | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(part)
    elif tree is not None:
        yield tree


def _filled(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return type(like)({key: _filled(part, leaves) for key, part in like.items()})
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))(_filled(part, leaves) for part in like)
    return None if like is None else next(leaves).reshape(np.shape(like))
