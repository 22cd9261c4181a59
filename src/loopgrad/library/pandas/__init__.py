"""pandas, as far as it holds numbers."""

from loopgrad.library.pandas import frames, series  # noqa: F401
