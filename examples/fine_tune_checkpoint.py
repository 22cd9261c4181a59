"""Teaches an LSTM that TensorFlow 1 saved to predict a wave's next value, without TensorFlow.

If TensorFlow is installed, it then restores the result with the checkpoint's own saver.
"""

import importlib.util
from pathlib import Path

import numpy as np

import loopgrad as lg

MODEL = Path(__file__).resolve().parent.parent / "corpus/tf-graphs/lstm_checkpoint/model.ckpt.meta"
BATCH, STEPS = 32, 12


def waves(rng):
    times = rng.uniform(0, 50, (BATCH, 1, 1)) + np.arange(STEPS + 1)[:, None]
    x = np.sin(times / [2, 3, 5, 8]).astype(np.float32)
    return {"x:0": x[:, :-1], "lengths:0": np.full(BATCH, STEPS), "target:0": x[:, -1, 0] / 2}


def squared_error(state, target):
    return np.mean((state[:, 0] - target) ** 2)


def fine_tune(path, rounds=300, rate=2.0):
    """Gives a batch that was held out, and its loss before and after."""
    model, rng = lg.tf.load(MODEL), np.random.default_rng(0)
    # The old graph has no loss, so it gets one that is written in NumPy.
    graph = model.graph
    graph.apply(squared_error, graph.tensor("h:0"), graph.placeholder("target", np.float32, (None,)), name="loss")

    held_out, names = waves(rng), list(model.variables)
    before = model.run("loss:0", held_out)
    for _ in range(rounds):
        for name, slope in zip(names, model.gradients("loss:0", names, waves(rng)), strict=True):
            model.variables[name] = model.variables[name] - rate * slope
    model.save(path)  # The checkpoint goes beside it.
    return held_out, before, model.run("loss:0", held_out)


def loss_in_tensorflow(path, feeds):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(str(path)).restore(session, str(path.with_suffix("")))
        return session.run("loss:0", feeds)


if __name__ == "__main__":
    tuned = Path("tuned.ckpt.meta")
    feeds, before, after = fine_tune(tuned)
    print(f"the loss fell from {before:.5f} to {after:.5f}; wrote {tuned} and its checkpoint")
    if importlib.util.find_spec("tensorflow"):
        print(f"TensorFlow restores it, and finds a loss of {loss_in_tensorflow(tuned, feeds):.5f}")
