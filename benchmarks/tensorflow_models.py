"""Saved TensorFlow loops, run by loopgrad and by a TensorFlow session: in a warm process, and from a fresh one."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")  # dynamic_rnn's cells are in the older Keras.

import numpy as np
import tensorflow.compat.v1 as tf

import loopgrad as lg
from loopgrad import protos

TRIPS, UNITS, FEATURES, STEPS = 100_000, 64, 64, 1000

FRESH = {
    "loopgrad": """
import sys, numpy as np, loopgrad as lg
lg.tf.load(sys.argv[1]).run(["y:0"], {"x:0": np.load(sys.argv[2])})
""",
    "tensorflow": """
import sys, numpy as np, tensorflow.compat.v1 as tf
with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString(open(sys.argv[1], "rb").read()), name="")
    session.run(["y:0"], {"x:0": np.load(sys.argv[2])})
""",
}


def scalar_loop() -> tuple[tf.Tensor, np.ndarray]:
    def step(i: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return i + 1, 3.7 * x * (1 - x)

    start = tf.placeholder(tf.float64, (), "x")
    return tf.while_loop(lambda i, x: i < TRIPS, step, (0, start))[1], np.array(0.3)


def lstm() -> tuple[tf.Tensor, np.ndarray]:
    x = tf.placeholder(tf.float32, (None, None, FEATURES), "x")
    y, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(UNITS), x, dtype=tf.float32)
    return y, np.random.default_rng(0).standard_normal((1, STEPS, FEATURES), np.float32)


def seconds(call: Callable[[], Any], repeat: int = 5) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


def warm_speedup(build: Callable[[], tuple[tf.Tensor, np.ndarray]], model_file: Path) -> float:
    """Both run the same frozen graph, which is left in `model_file` with its feed beside it."""
    tf.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, tf.Session() as session:
        y, x = build()
        tf.identity(y, "y")
        session.run(tf.global_variables_initializer())
        frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    model_file.write_bytes(frozen.SerializeToString())
    np.save(model_file.with_suffix(".npy"), x)
    model = lg.tf.load(model_file)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(frozen, name="")
        theirs, ours = (lambda each=each: each.run("y:0", {"x:0": x}) for each in (session, model))
        np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
        return seconds(theirs) / seconds(ours)


def fresh_seconds(system: str, model_file: Path) -> float:
    """From start to first answer, with nothing in loopgrad's cache."""

    def start() -> None:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FRESH[system], model_file, model_file.with_suffix(".npy")]
            subprocess.run(command, check=True, capture_output=True, env=os.environ | {"LOOPGRAD_CACHE_DIR": cache})

    return seconds(start, repeat=3)


def load_seconds(nodes: int, folder: Path) -> float:
    """To load a chain of nodes, which is the deepest graph of its size."""
    graph = protos.GraphDef(node=[{"name": "n0", "op": "Placeholder"}])
    for k in range(1, nodes):
        graph.node.add(name=f"n{k}", op="Neg", input=[f"n{k - 1}"])
    (folder / "chain.pb").write_bytes(graph.SerializeToString())
    return min(timeit.repeat(lambda: lg.tf.load(folder / "chain.pb"), "gc.enable()", number=1, repeat=3))


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scalar, recurrent = warm_speedup(scalar_loop, folder / "loop.pb"), warm_speedup(lstm, folder / "lstm.pb")
        fresh = fresh_seconds("tensorflow", folder / "lstm.pb") / fresh_seconds("loopgrad", folder / "lstm.pb")
        growth = load_seconds(100_000, folder) / load_seconds(10_000, folder)
    return {
        "a scalar loop, speed-up over a TensorFlow session": scalar,
        "a dynamic_rnn LSTM (64 units, batch 1, 1,000 steps), speed-up over a TensorFlow session": recurrent,
        "that LSTM from a fresh process to the first answer, speed-up over TensorFlow": fresh,
        "loading 100,000 nodes, time over 10,000": growth,
    }


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{ratio:8.2f}  {label}")
