"""Lifts TensorFlow's graphs: the meaning of the ops that are more than a function of arrays.

Variables, TensorArrays and stacks are cells of the lifter's memory, TensorLists are values, and functions are inlined.
"""

from loopgrad.tf.interpreter import (  # noqa: F401
    functions,
    lists,
    messages,
    optimizers,
    optionals,
    passing,
    tensor_arrays,
    variables,
)
from loopgrad.tf.interpreter.core import Interpreter, MissingOps
from loopgrad.tf.interpreter.registry import is_supported

__all__ = ["Interpreter", "MissingOps", "is_supported"]
