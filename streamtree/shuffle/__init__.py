"""MapReduce on Arrow record batches, on local threads or on a Dask cluster.

`map_reduce` describes a job (`job`), and hands it to an executor: threads (`local`, which can `spill` to
disk) or Dask (`cluster`). Both hash records to the same partitions (`partition`) and deliver them in the same
order, so both give the same result. `folder` is a shuffle through shared files, for data that outgrows the
workers.
"""

from streamtree.shuffle.job import JobResult, SideOutput
from streamtree.shuffle.local import LocalExecutor
from streamtree.shuffle.run import map_reduce

__all__ = ["JobResult", "LocalExecutor", "SideOutput", "map_reduce"]
