"""pandas, as far as it holds numbers."""

from loopgrad.library.pandas import series  # noqa: F401
