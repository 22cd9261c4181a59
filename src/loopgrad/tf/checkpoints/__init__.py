"""TensorFlow's checkpoints, read and written directly."""

from loopgrad.tf.checkpoints.bundle import Checkpoint, Region, find_prefix

__all__ = ["Checkpoint", "Region", "find_prefix"]
