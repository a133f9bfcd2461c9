"""MapReduce on Arrow record batches, on local threads or on a Dask cluster."""

from streamtree.shuffle.job import JobResult, SideOutput
from streamtree.shuffle.local import LocalExecutor
from streamtree.shuffle.run import map_reduce

__all__ = ["JobResult", "LocalExecutor", "SideOutput", "map_reduce"]
