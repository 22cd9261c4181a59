"""Compiled functions as differentiable functions of PyTorch and of JAX.

Each keeps only the arguments for its backward pass, which runs the function again. That pass is bridged in the same
way, so the other library can differentiate it in turn.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, passes
from loopgrad.api.compiled import Compiled
from loopgrad.api.differentiation import Pulled
from loopgrad.api.transforms import transformed
from loopgrad.errors import MissingExtraError, UnsupportedError, import_extra


def _compiled(f: Callable[..., Any]) -> Compiled:
    return f if isinstance(f, Compiled) else Compiled(f)


def _pullbacks(function: Compiled, bridge: Callable[[Compiled], Any]) -> Callable[[tuple[int, ...]], Any]:
    """For the positions of some arguments, the bridged function from `(cotangent, *args)` to their cotangents."""
    return functools.cache(lambda positions: bridge(transformed(Pulled(positions), function)))


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of tensors, which PyTorch's autograd can differentiate to any order.

    Tensors may sit in tuples, lists and dicts, beside other arguments. `f` runs on copies of them: on the CPU,
    unless it was compiled with `backend="cuda"`.
    """
    try:
        torch, trees = importlib.import_module("torch"), importlib.import_module("torch.utils._pytree")
    except ImportError as error:
        raise MissingExtraError("to_torch needs PyTorch. Run: pip install torch") from error
    function = _compiled(f)
    pullbacks = _pullbacks(function, to_torch)

    def as_argument(tensor: Any) -> Any:
        if function.backend == "cuda" and tensor.is_cuda and tensor.ndim:
            return tensor.detach().clone(memory_format=torch.contiguous_format)
        return np.array(tensor.numpy(force=True))[()]

    def as_tensor(leaf: Any, device: Any) -> Any:
        return leaf if leaf is None or torch.is_tensor(leaf) else torch.as_tensor(np.asarray(leaf), device=device)

    def forward(ctx: Any, call: _TorchCall, *tensors: Any) -> tuple[Any, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        leaves, call.result_build = trees.tree_flatten(function(*call.arguments(list(map(as_argument, tensors)))))
        device = tensors[0].device if tensors else None
        outputs = [as_tensor(leaf, device) for leaf in leaves]
        ctx.mark_non_differentiable(*(each for each in outputs if each is not None and not is_inexact(each)))
        return tuple(outputs)

    def is_inexact(tensor: Any) -> bool:
        return bool(tensor.is_floating_point() or tensor.is_complex())

    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        # PyTorch's complex cotangents are the conjugates of ours.
        call, needed = ctx.call, ctx.needs_input_grad[1:]
        args = call.arguments(ctx.saved_tensors)
        positions = tuple(
            dict.fromkeys(at for (at, _), is_needed in zip(call.places, needed, strict=True) if is_needed)
        )
        given = trees.tree_unflatten([each if each is None else each.conj() for each in cotangents], call.result_build)
        slopes = dict(zip(positions, map(trees.tree_leaves, pullbacks(positions)(given, *args)), strict=True))
        pairs = zip(call.places, needed, strict=True)
        return None, *(slopes[at][leaf].conj() if is_needed else None for (at, leaf), is_needed in pairs)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(getattr(f, "__name__", "Loopgrad"), (torch.autograd.Function,), methods)

    @functools.wraps(f, updated=())
    def bridged(*args: Any) -> Any:
        call = _TorchCall([trees.tree_flatten(arg) for arg in args], torch.is_tensor)
        outputs = node.apply(call, *call.take_tensors())
        return trees.tree_unflatten(outputs, call.result_build)

    return bridged


class _TorchCall:
    """The arguments of one call without their tensors, which autograd has to be handed one by one."""

    def __init__(self, flattened: Sequence[tuple[list[Any], Any]], is_tensor: Callable[[Any], bool]) -> None:
        self.flattened = flattened
        self.places = [
            (position, index)
            for position, (leaves, _) in enumerate(flattened)
            for index, leaf in enumerate(leaves)
            if is_tensor(leaf)
        ]
        self.result_build: Any = None

    def take_tensors(self) -> list[Any]:
        tensors = []
        for position, index in self.places:
            leaves = self.flattened[position][0]
            tensors.append(leaves[index])
            leaves[index] = None
        return tensors

    def arguments(self, tensors: Sequence[Any]) -> list[Any]:
        given = dict(zip(self.places, tensors, strict=True))
        return [
            build.unflatten([given.get((position, index), leaf) for index, leaf in enumerate(leaves)])
            for position, (leaves, build) in enumerate(self.flattened)
        ]


def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of JAX arrays and pytrees of them, which works under `jax.jit`, `jax.grad` and `jax.vmap`.

    `f` runs on the CPU, on copies. Where JAX traces it, the shapes of its results have to follow from those of its
    arguments, and it sees its globals as they were then.
    """
    jax = import_extra("jax", "xla")
    function = _compiled(f)
    pullbacks = _pullbacks(function, to_jax)

    def dtype_of(x: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(np.result_type(x))

    def run(*arrays: Any) -> Any:
        result = function(*jax.tree.map(lambda x: np.array(x, jax.numpy.result_type(x))[()], arrays))
        return jax.tree.map(lambda x: np.asarray(x, dtype_of(x)), result)

    def call(*args: Any) -> Any:
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
            return jax.tree.map(jax.numpy.asarray, run(*args))
        from loopgrad.api.foreign_calls import foreign_call

        examples = jax.tree.map(lambda x: np.zeros(np.shape(x), jax.numpy.result_type(x))[()], args)
        directly = foreign_call(jax, function, examples) if function.backend == "native" else None
        like = jax.eval_shape(directly, *examples) if directly else _result_like(function, examples)
        types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), dtype_of(x)), like)
        through_python = functools.partial(jax.pure_callback, run, types, vmap_method="sequential")
        if directly:
            return jax.lax.platform_dependent(*args, cpu=directly, default=through_python)
        return through_python(*args)

    def is_inexact(x: Any) -> bool:
        return bool(jax.numpy.issubdtype(jax.numpy.result_type(x), np.inexact))

    def forward(*primals: Any) -> tuple[Any, Any]:
        args = jax.custom_derivatives.custom_vjp_primal_tree_values(primals)
        moved = tuple(at for at, arg in enumerate(primals) if any(leaf.perturbed for leaf in jax.tree.leaves(arg)))
        # The keys of a dict are static to JAX.
        return bridged(*args), (args, {moved: None})

    def backward(residuals: Any, cotangent: Any) -> tuple[Any, ...]:
        args, (moved,) = residuals
        given = jax.tree.map(lambda x: None if isinstance(x, jax.custom_derivatives.SymbolicZero) else x, cotangent)
        slopes = jax.tree.map(lambda x: x if is_inexact(x) else None, pullbacks(moved)(given, *args))
        return tuple(map(dict(zip(moved, slopes, strict=True)).get, range(len(args))))

    bridged = jax.custom_vjp(call)
    bridged.defvjp(forward, backward, symbolic_zeros=True)
    return functools.wraps(f, updated=())(lambda *args: bridged(*args))


def _result_like(function: Compiled, examples: Sequence[Any]) -> Any:
    """Zeros with the build, shapes and dtypes of the result for arguments like these. Nothing is run."""
    staged = function.stage_call(*examples)
    types = [ir.Type(param.dtype, np.shape(x)) for param, x in zip(staged.graph.inputs, staged.inputs, strict=True)]
    graph = passes.optimize(ir.trace_graph(lambda *args: ir.Copier().inline(staged.graph.body, args), types))
    if any(ir.values_in(output.shape) for output in graph.outputs):
        raise UnsupportedError(
            "The shape of this function's result depends on the data, and JAX has to know it beforehand.\n"
            "Return an array of a fixed shape, or reduce it inside the function."
        )
    return staged.finish([np.zeros(output.shape, output.dtype)[()] for output in graph.outputs])  # type: ignore[type-var]
