"""Calls of a model's signatures from compiled functions.

The model's IR is inlined, so it differentiates as any code does. Its variables are guarded and written back as globals
are, and an edit to its graph has the function compiled again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow import Tensor
from loopgrad.dataflow.lowering import static_shape
from loopgrad.errors import UnsupportedError
from loopgrad.staging import Context
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol import models, operations
from loopgrad.staging.protocol.kinds import Call, serves
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.tf.errors import ModelError, naming
from loopgrad.tf.feeds import Declared, declared_type
from loopgrad.tf.interpreter import MissingOps
from loopgrad.tf.interpreter.registry import holds_strings
from loopgrad.tf.model import Model
from loopgrad.tf.signatures import Signature
from loopgrad.tf.tracing import Request, Source, Traced, is_text

_WAY_OUT = "Call the signature outside the compiled function and pass the result in."


@serves(Model)
class ModelKind(RealKind):
    def attribute(self, cx: Context, owner: Model, name: str) -> Any:
        if name != "signatures":
            cx.refuse(
                f"A compiled function can call a model's signatures, but cannot use its `{name}`.",
                "Use that outside. `model.save(folder, fetches=...)` writes any part of a model with a signature.",
            )
        return cx.own(dict(owner.signatures))


@serves(Signature)
class SignatureKind(RealKind):
    def forward(self, cx: Context, call: Call) -> Call:
        return Call(models.Model(_call), (call.function, *call.args), call.kwargs)


def _call(cx: Context, signature: Signature, /, *args: Any, **named: Any) -> Any:
    source = signature.source
    graph, values = source.graph, source.weights.values
    revision = cx.contents(cx.variable(vars(graph), "revision"))
    operations.known(cx, revision, "The model's graph is edited while the function runs.", _WAY_OUT)
    given = host.evaluated(signature.feeds, args, named)
    request = Request(tuple(map(graph.tensor, signature.outputs.values())), (), tuple(map(graph.tensor, given)))
    if any(declared_type(tensor).dtype_name == "string" for tensor in request.fed):
        cx.refuse(f"The signature {signature.name!r} takes strings.", _WAY_OUT)
    feeds = [_fitted(cx, tensor, value) for tensor, value in zip(request.fed, given.values(), strict=True)]
    traced, read, written = _trace(cx, source, request, feeds)
    has_strings = any(map(holds_strings, request.fetches, traced.outputs))
    if has_strings or any(name not in values or is_text(values[name].dtype) for name in (*read, *written)):
        cx.refuse(f"The signature {signature.name!r} draws random numbers, or needs a table or strings.", _WAY_OUT)
    held = [_array(cx, cx.contents(cx.variable(values, name))) for name in read]
    host.need_constant(*(value.shape for value in held))
    results = iter(ir.Copier().inline(traced.body, [*feeds, *held]))
    outputs = {name: Array.new(next(results)) for name in signature.outputs}
    for name, value in zip(written, results, strict=True):
        if value.shape != values[name].shape:
            cx.refuse(f"The signature {signature.name!r} changes the shape of the variable {name!r}.", _WAY_OUT)
        cx.store(cx.variable(values, name), Array.new(value))
    return cx.own(outputs)


def _trace(cx: Context, source: Source, request: Request, feeds: list[ir.Value]) -> Traced:
    types = [ir.Type(feed.dtype, static_shape(feed)) for feed in feeds]
    try:
        with naming(source.graph.name), ir.inside(None):
            try:
                return source.trace(request, types)
            except MissingOps:
                raise source.missing_ops_error(request) from None
    except UnsupportedError as error:
        host.need_constant(*(feed.shape for feed in feeds))
        cx.refuse(f"{error}.", _WAY_OUT)
    except ModelError as error:
        cx.rethrow(error)


def _array(cx: Context, value: Any) -> ir.Value:
    [leaf], _ = cx.flatten(cx.call(np.asarray, cx.own(value)))
    return leaf


def _fitted(cx: Context, tensor: Tensor, given: Any) -> ir.Value:
    """As with any feed, a float may be rounded, and nothing else may change."""
    value, declared = _array(cx, given), declared_type(tensor)
    dtype = value.dtype if declared.dtype is None else declared.dtype
    wanted = (None,) * value.ndim if declared.shape is None else declared.shape

    def require(ok: bool | ir.Value, what: str = "") -> None:
        fed = what or Declared(value.dtype, static_shape(value))
        host.require(ok, ModelError, f"{tensor.graph.name}: {tensor.name!r} expects {declared}, and is fed {fed}")

    require(len(wanted) == value.ndim and (value.dtype.kind != "c" or dtype.kind == "c"))
    shape = [length if fixed is None else fixed for length, fixed in zip(value.shape, wanted, strict=True)]
    for length, fixed in zip(value.shape, shape, strict=True):
        require(dims.equal(length, fixed))
    converted = ops.convert(value, dtype)
    if dtype.kind in "biu" and dtype != value.dtype:
        is_kept = cx.truth(cx.call(np.array_equal, Array.new(converted), Array.new(value)))
        require(is_kept, f"{value.dtype} values that {dtype} cannot hold")
    return ops.reshape(converted, shape)
