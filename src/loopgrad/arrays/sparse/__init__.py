"""Sparse matrices as IR values. Work on a pattern is kept apart from work on the values, which is linear."""
