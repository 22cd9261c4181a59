"""The ufuncs of `scipy.special`, as primitives. SciPy's compiled code gives the values; only the slopes are ours."""

from loopgrad.ops.special.loops import PREFIX, SciPyLoop, scipy_function, ufunc_named

__all__ = ["PREFIX", "SciPyLoop", "scipy_function", "ufunc_named"]
