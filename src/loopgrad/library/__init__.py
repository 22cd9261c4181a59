"""What the functions of Python, NumPy, SciPy and pandas mean in a staged program. Importing it registers them."""

from loopgrad.library import devices, numpy, pandas, python, random, scipy  # noqa: F401
