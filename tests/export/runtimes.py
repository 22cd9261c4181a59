"""Runs exported files in the real TensorFlow and in ONNX Runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from loopgrad import ir, onnx
from loopgrad.tf import exporting


def onnx_session(path: Path) -> Any:
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@contextmanager
def tensorflow_session(path: Path) -> Iterator[Any]:
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(path)
        yield session


def run_graph(runtime: str, graph: ir.Graph, arguments: Sequence[Any], folder: Path) -> list[np.ndarray]:
    inputs = [f"x{position}" for position in range(len(arguments))]
    outputs = [f"output_{position}" for position in range(len(graph.outputs))]
    feeds = dict(zip(inputs, map(np.asarray, arguments), strict=True))
    if runtime == "onnx":
        pytest.importorskip("onnx")
        onnx.save(graph, inputs, outputs, folder / "model.onnx")
        return onnx_session(folder / "model.onnx").run(outputs, feeds)
    exporting.save(graph, inputs, folder / "model.meta")
    with tensorflow_session(folder / "model.meta") as session:
        return session.run([f"{name}:0" for name in outputs], {f"{name}:0": x for name, x in feeds.items()})
