"""Opens an LSTM that TensorFlow 1 saved, runs and differentiates it, and converts it to ONNX, without TensorFlow.

It needs matplotlib, onnx and onnxruntime.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime

import loopgrad as lg

MODEL = Path(__file__).resolve().parent.parent / "corpus/tf-graphs/lstm_checkpoint/model.ckpt.meta"


def main(steps=120, folder="."):
    model = lg.tf.load(MODEL)  # Its checkpoint lies beside it.
    print(f"{model} takes {', '.join(model.inputs)} and gives {', '.join(model.outputs)}")

    waves = np.sin(np.arange(steps)[:, None] / [2, 3, 5, 8]).astype(np.float32)
    feeds = {"x:0": waves[None], "lengths:0": np.int32([steps])}
    [states] = model.run(["y:0"], feeds)
    [slopes] = model.gradients("h:0", ["x:0"], feeds)

    converted, plot = Path(folder, "lstm.onnx"), Path(folder, "old_tensorflow_rnn.png")
    model.save(converted, fetches=["y:0"])
    [again] = onnxruntime.InferenceSession(converted, providers=["CPUExecutionProvider"]).run(["y:0"], feeds)
    print(f"wrote {converted}; ONNX Runtime differs from loopgrad by at most {np.abs(again - states).max():.1e}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    left.plot(states[0, :, :3], color="grey")
    left.plot(again[0, :, :3], ".", markersize=3)
    left.set(xlabel="step", title="three units: loopgrad (lines), ONNX (dots)")
    right.semilogy(np.abs(slopes[0]).max(axis=1))
    right.set(xlabel="step", ylabel="largest slope", title="what the last state remembers")
    figure.savefig(plot)
    print(f"wrote {plot}")
    return states, again, slopes


if __name__ == "__main__":
    main()
