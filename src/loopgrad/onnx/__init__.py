"""Writes programs and loaded models as ONNX, with `Loop` and `If`. It needs the `onnx` extra."""

from loopgrad.onnx.files import export, save

__all__ = ["export", "save"]
