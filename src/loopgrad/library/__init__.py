"""What the functions of Python, NumPy, SciPy and pandas mean in a staged program."""

import loopgrad.staging  # noqa: F401
