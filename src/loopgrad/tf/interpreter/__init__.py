"""Lifts TensorFlow's graphs: the meaning of the ops that are more than a function of arrays.

Variables, TensorArrays and stacks are cells of the lifter's memory, TensorLists are values, and functions are inlined.
"""

from loopgrad.tf.interpreter import (  # noqa: F401
    datasets,
    functions,
    lists,
    messages,
    optimizers,
    optionals,
    passing,
    tables,
    tensor_arrays,
    variables,
    variants,
)
from loopgrad.tf.interpreter.core import Context, Interpreter, MissingOps
from loopgrad.tf.interpreter.registry import is_supported

__all__ = ["Context", "Interpreter", "MissingOps", "is_supported"]
