"""How each primitive is planned, one file for each family. Importing a file registers its rules."""

from loopgrad.codegen.plan.regions import plan_region
from loopgrad.codegen.plan.rules import (
    accumulations,
    arithmetic,
    branches,
    draws,
    effects,
    joins,
    linalg,
    loops,
    reductions,
    sparse,
    views,
    writes,
)

__all__ = [
    "accumulations",
    "arithmetic",
    "branches",
    "draws",
    "effects",
    "joins",
    "linalg",
    "loops",
    "plan_region",
    "reductions",
    "sparse",
    "views",
    "writes",
]
