"""How each primitive is written as native code, one file for each family. Importing a file registers its rules."""

from loopgrad.codegen.cpu.rules import (
    accumulations,
    arithmetic,
    branches,
    effects,
    joins,
    linalg,
    loops,
    reductions,
    views,
    writes,
)

__all__ = [
    "accumulations",
    "arithmetic",
    "branches",
    "effects",
    "joins",
    "linalg",
    "loops",
    "reductions",
    "views",
    "writes",
]
