"""The roles and `independence`, which are in `dependence`."""

from loopgrad.analysis.dependence import Appended, Overwritten, Partition, Reduction, Role, independence

__all__ = ["Appended", "Overwritten", "Partition", "Reduction", "Role", "independence"]
