"""TensorFlow's file formats and the meaning of its ops, without TensorFlow."""
