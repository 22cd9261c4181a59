"""Code for NVIDIA's GPUs, from the plan and the scalar code that the CPU uses. So far it writes a plan's kernels."""

from loopgrad.codegen.cuda.kernels import Entry, ptx, write_kernel

__all__ = ["Entry", "ptx", "write_kernel"]
