"""Work on the processes of a Dask cluster: one function over many inputs, or one graph split by `loopgrad.device`."""

from loopgrad.cluster.connection import connect
from loopgrad.cluster.mapping import map
from loopgrad.cluster.transport import ClusterError

__all__ = ["ClusterError", "connect", "map"]
