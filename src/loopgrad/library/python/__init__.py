"""Python's builtins and standard library."""

from loopgrad.library.python import (  # noqa: F401
    builtin_functions,
    caches,
    copying,
    dates,
    deques,
    effects,
    error_states,
    instance_checks,
    introspection,
    iteration,
    library_functions,
    logs,
    managers,
    marker_functions,
    numba_wrappers,
    progress,
    starred,
    warning_functions,
    wrappers,
)
