"""Writes programs as TensorFlow graphs of the first generation, with the contexts that `tf.gradients` needs."""

from loopgrad.tf.exporting.files import export, save

__all__ = ["export", "save"]
