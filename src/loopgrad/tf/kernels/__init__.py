"""The meaning of TensorFlow's stateless ops, in terms of the primitives, so that every backend and transform applies."""

from loopgrad.tf.kernels import activations, arithmetic, gathering, linalg, reductions, shapes, slicing  # noqa: F401
from loopgrad.tf.kernels.application import apply
from loopgrad.tf.kernels.arrays import conform
from loopgrad.tf.kernels.registry import KERNELS, KernelError, UnsupportedKernel, require
from loopgrad.tf.kernels.sizes import dim, dims, elements, from_dim, from_dims

__all__ = [
    "KERNELS",
    "KernelError",
    "UnsupportedKernel",
    "apply",
    "conform",
    "dim",
    "dims",
    "elements",
    "from_dim",
    "from_dims",
    "require",
]
