"""Gives Python's statements and expressions their meaning. Importing a module registers the syntax that it stages."""

from loopgrad.staging.interpreter import (  # noqa: F401
    comprehensions,
    contexts,
    expressions,
    handlers,
    patterns,
    repetition,
    statements,
)
