"""Runs `kernel_cases.py` in the real TensorFlow and writes `answers.npz`: `python record_answers.py`.

The file holds all the arrays as one run of bytes, and an index. For each case the index lists the outputs, or is null
where TensorFlow raises, and the slopes in its float arrays of one output, weighted by `cotangent`.
"""

import json
import os

os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
import structured_cases  # noqa: F401
import tensorflow as tf
import text_cases  # noqa: F401
from kernel_cases import ANSWERS, CASES, Case, as_tensor, cotangent
from tensorflow.python.framework import op_def_library, op_def_registry

from loopgrad.protos import DataType, Shape
from loopgrad.tf.kernels import KERNELS

AS_WRITTEN = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})


def attribute(x):
    if isinstance(x, list):
        return list(map(attribute, x))
    return x.dims if isinstance(x, Shape) else tf.as_dtype(x.number) if isinstance(x, DataType) else x


def answer(case: Case) -> tuple[list[np.ndarray], list[np.ndarray]]:
    watched = []

    def tensor(x):
        made = tf.constant(as_tensor(x), tf.string if as_tensor(x).dtype == object else None)
        if isinstance(x, np.ndarray) and x.dtype.kind == "f":
            watched.append(made)
        return made

    definition = op_def_registry.get(case.op)
    names = [arg.name for arg in definition.input_arg]
    typed = {name for arg in definition.input_arg for name in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
    attrs = {x.name: None for x in definition.attr if x.HasField("default_value") and x.name not in typed}
    attrs |= {name: attribute(x) for name, x in case.attrs.items() if name not in typed}
    with tf.Graph().as_default(), tf.compat.v1.Session(config=AS_WRITTEN) as session:
        inputs = [list(map(tensor, x)) if isinstance(x, tuple) else tensor(x) for x in case.inputs]
        outcome = op_def_library.apply_op(case.op, **dict(zip(names, inputs, strict=True)), **attrs)
        outputs = tf.nest.flatten(outcome)[: case.outputs]
        results = session.run(outputs)
        chosen = case.differentiated
        if chosen is None or not watched or not outputs[chosen].dtype.is_floating:
            return results, []
        try:
            slopes = tf.gradients(outputs[chosen], watched, cotangent(np.asarray(results[chosen])))
            return results, session.run(list(map(tf.convert_to_tensor, slopes)))
        except (LookupError, NotImplementedError, ValueError, tf.errors.OpError):  # It has no gradient.
            return results, []


def main() -> None:
    data, answers = bytearray(), {}

    def stored(array: np.ndarray) -> list:
        array = np.asarray(array, object if isinstance(array, bytes) else None)
        if array.dtype == object:
            return [array.dtype.str, array.shape, [text.decode("latin-1") for text in array.flat]]
        data.extend(array.tobytes())
        return [array.dtype.str, array.shape, len(data) - array.nbytes]

    for name, case in CASES.items():
        try:
            answers[name] = [list(map(stored, arrays)) for arrays in answer(case)]
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, ValueError) as error:
            print(f"{name} raises: {type(error).__name__}")
            answers[name] = None
    definitions = {op: op_def_registry.get(op) for op in KERNELS}
    names = {
        op: [[x.name for x in found.attr], [x.name for x in found.output_arg]]
        for op, found in definitions.items()
        if found
    }
    index = json.dumps({"version": tf.__version__, "answers": answers, "names": names}).encode()
    np.savez_compressed(ANSWERS, index=np.frombuffer(index, np.uint8), data=np.frombuffer(data, np.uint8))


if __name__ == "__main__":
    main()
