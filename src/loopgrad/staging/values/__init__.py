"""The values that a program has while it is staged."""
