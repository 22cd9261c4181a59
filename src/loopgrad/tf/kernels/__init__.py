"""The meaning of TensorFlow's stateless ops, in primitives, so that every backend and transform applies."""

from loopgrad.tf.kernels import (  # noqa: F401  Importing a family registers its kernels.
    activations,
    arithmetic,
    blocks,
    contraction,
    convolution,
    gathering,
    images,
    linalg,
    normalization,
    ordering,
    quantising,
    randomness,
    recurrent,
    reductions,
    shapes,
    slicing,
    spectral,
)
from loopgrad.tf.kernels.application import apply
from loopgrad.tf.kernels.arrays import conform
from loopgrad.tf.kernels.draws import RANDOM_OPS, draw, random_state
from loopgrad.tf.kernels.registry import KERNELS, OUTPUT_NAMES, KernelError, UnsupportedKernel, require
from loopgrad.tf.kernels.sizes import dim, dims, elements, from_dim, from_dims

__all__ = [
    "KERNELS",
    "OUTPUT_NAMES",
    "RANDOM_OPS",
    "KernelError",
    "UnsupportedKernel",
    "apply",
    "conform",
    "dim",
    "dims",
    "draw",
    "elements",
    "from_dim",
    "from_dims",
    "random_state",
    "require",
]
