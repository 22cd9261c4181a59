"""Turns Python's mutable state and jumps into SSA regions."""
