"""The object protocol: what a kind of value can do, what it may ask for, and Python's operations in those terms."""
