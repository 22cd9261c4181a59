"""The public functions, with dispatch and caching."""

from loopgrad import library  # noqa: F401  # It registers NumPy's kinds and every model with staging.
