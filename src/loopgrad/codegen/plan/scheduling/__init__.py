"""Decides how a plan runs on a CPU: the order of each kernel's axes, its tiles, its vectors, and the threads.

How work is cut into chunks depends on the sizes alone, so a result is the same at any number of threads.
"""

from loopgrad.codegen.plan.scheduling.blocks import schedule

__all__ = ["schedule"]
