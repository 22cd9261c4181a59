"""The meaning of TensorFlow's stateless ops, in primitives, so that every backend and transform applies."""

from loopgrad.tf.kernels import (  # noqa: F401  Importing a family registers its kernels.
    activations,
    arithmetic,
    bits,
    blocks,
    contraction,
    convolution,
    crosses,
    ctc,
    detection,
    examples,
    gathering,
    images,
    linalg,
    normalization,
    ordering,
    quantising,
    ragged,
    randomness,
    recurrent,
    reductions,
    sequences,
    shapes,
    slicing,
    sparse,
    spectral,
    text,
    unicode,
)
from loopgrad.tf.kernels.application import apply, recorded_or_run
from loopgrad.tf.kernels.arrays import conform
from loopgrad.tf.kernels.draws import RANDOM_OPS, draw, random_state
from loopgrad.tf.kernels.registry import KERNELS, OUTPUT_NAMES, KernelError, UnsupportedKernel, held_as, require
from loopgrad.tf.kernels.sizes import dim, dims, elements, from_dim, from_dims, has_varying_size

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
    "has_varying_size",
    "held_as",
    "random_state",
    "recorded_or_run",
    "require",
]
