"""What the exports to TensorFlow and ONNX stand on."""
