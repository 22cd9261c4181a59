"""Python's builtins and standard library."""

from loopgrad.library.python import builtin_functions, library_functions, marker_functions, wrappers  # noqa: F401
