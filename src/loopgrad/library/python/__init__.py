"""Python's builtins and standard library."""

from loopgrad.library.python import (  # noqa: F401
    builtin_functions,
    introspection,
    library_functions,
    managers,
    marker_functions,
    warning_functions,
    wrappers,
)
