"""The functions that `loopgrad` itself gives out."""

from loopgrad.api.bridges import to_jax, to_torch
from loopgrad.api.checking import check_grad
from loopgrad.api.compiled import jit
from loopgrad.api.programs import trace
from loopgrad.api.substitution import substitute
from loopgrad.api.transforms import (
    custom_jvp,
    custom_vjp,
    external,
    fixed_point,
    grad,
    hessian,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
    vmap,
)
from loopgrad.staging.markers import cond, device, loop_options, stop_gradient, while_loop, xla_scope

__all__ = [
    "check_grad",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "device",
    "external",
    "fixed_point",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "loop_options",
    "stop_gradient",
    "substitute",
    "to_jax",
    "to_torch",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "xla_scope",
]
