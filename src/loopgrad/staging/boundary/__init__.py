"""The call boundary: what comes in, what is guarded, and what is written back."""
