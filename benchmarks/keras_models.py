"""Keras models whose time goes into large products, served by loopgrad and by TensorFlow from one SavedModel."""

import os
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import loopgrad as lg

ROUNDS = 3
# Both keep their threads spinning for a while after a call.
PAUSE = 0.2


def bidirectional_lstm() -> keras.Model:
    """A tagger: 32 sequences of 100 steps."""
    steps = keras.Input((100, 128), 32, name="x")
    states = layers.Bidirectional(layers.LSTM(256, return_sequences=True))(steps)
    return keras.Model(steps, layers.Dense(20, activation="softmax")(states))


def spectrogram_convolutions() -> keras.Model:
    """A keyword spotter: 8 spectrograms of 124 frames and 129 bins."""
    spectrogram = x = keras.Input((124, 129, 1), 8, name="x")
    for channels in (32, 64, 64):
        x = layers.BatchNormalization()(layers.Conv2D(channels, 3, padding="same")(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    return keras.Model(spectrogram, layers.Dense(12, activation="softmax")(layers.GlobalAveragePooling2D()(x)))


def speech_recogniser() -> keras.Model:
    """Strided convolutions with large filters, and then a recurrence: 4 spectrograms of 200 frames and 80 bins."""
    spectrogram = x = keras.Input((200, 80, 1), 4, name="x")
    for size, strides in (((11, 21), (2, 2)), ((11, 11), (1, 2))):
        x = layers.Conv2D(32, size, strides, padding="same", activation="relu")(x)
    x = layers.GRU(128, return_sequences=True)(layers.Reshape((100, -1))(x))
    return keras.Model(spectrogram, layers.Dense(29)(x))


def seconds(call: Callable[[], Any]) -> float:
    time.sleep(PAUSE)
    return min(timeit.repeat(call, number=1, repeat=5))


def speedup(model: keras.Model) -> float:
    x = np.random.default_rng(0).standard_normal(model.input_shape, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False, input_signature=[tf.TensorSpec((None, *x.shape[1:]), name="x")])
        loaded = tf.saved_model.load(folder), lg.tf.load(folder)
    calls = [lambda each=each: np.asarray(each.signatures["serving_default"](x=x)["output_0"]) for each in loaded]
    np.testing.assert_allclose(*(call() for call in calls), atol=1e-4)
    theirs, ours = np.min([list(map(seconds, calls)) for _ in range(ROUNDS)], axis=0)
    return theirs / ours


def measure() -> dict[str, float]:
    return {
        "a bidirectional LSTM (256 units, batch 32), speed-up over TensorFlow": speedup(bidirectional_lstm()),
        "3x3 convolutions over spectrograms, speed-up over TensorFlow": speedup(spectrogram_convolutions()),
        "large strided convolutions and a GRU, speed-up over TensorFlow": speedup(speech_recogniser()),
    }


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{ratio:8.2f}  {label}")
