"""Array algorithms on IR values, which the NumPy and the TensorFlow front ends share."""
