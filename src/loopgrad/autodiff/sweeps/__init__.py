"""The forward and reverse sweeps of a gradient, and the tape between them."""
