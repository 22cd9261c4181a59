"""Writes a legalised graph as an ONNX model."""
