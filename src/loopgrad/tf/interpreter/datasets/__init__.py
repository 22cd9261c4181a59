"""Datasets that are made from tensors. They become loops of the graph, so they compile, differentiate and convert."""

from loopgrad.tf.interpreter.datasets import batches, consumers, transformations  # noqa: F401
