"""Turns Switch, Merge, Enter, Exit and NextIteration back into branches and loops, from the graph alone.

`frames` sorts the needed nodes into loops, `guards` finds the branches under which each is live, `scheduling` puts them
in the order of `steps`, and a `Lifter` records those as IR. Each stage takes linear time, and recurses only into nests.
"""

from loopgrad.dataflow.lifting.forms import UNDEFINED, Composite, Form, NotLiftable, Record, Unknown
from loopgrad.dataflow.lifting.lifter import Lifter, lift
from loopgrad.dataflow.lifting.memory import Cell, Memory
from loopgrad.dataflow.lifting.scheduling import plan
from loopgrad.dataflow.lifting.steps import Plan

__all__ = [
    "UNDEFINED",
    "Cell",
    "Composite",
    "Form",
    "Lifter",
    "Memory",
    "NotLiftable",
    "Plan",
    "Record",
    "Unknown",
    "lift",
    "plan",
]
