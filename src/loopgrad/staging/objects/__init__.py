"""The kinds of value that Python's syntax makes. Importing them registers them."""

from loopgrad.staging.objects import (  # noqa: F401
    classes,
    constants,
    derived,
    dict_subclasses,
    dicts,
    exceptions,
    functions,
    instances,
    iterators,
    keyed,
    large_dicts,
    lists,
    long_tuples,
    pooled_lists,
    ranges,
    strings,
    tuples,
    unions,
)
