"""The migration for checkpoint folders of version 0.1, whose files differ from today's only in their names.

That version named a file by `joblib.hash` of the job's inputs. This is a hash of their pickle, which spells
out the module and the fields that each class had at that time. The same pickle is rebuilt here.
"""

import copyreg
import pickle
from typing import Any

from joblib.hashing import NumpyHasher
from scipy import sparse

from streamtree.forest.engine.training import TreeSettings

FILE_PATTERN = "[0-9a-f]" * 40 + ".npz"

_PICKLED_CLASSES = {
    "BinnedRows": b"streamtree.forest.engine.bins\nBinnedRows\n",
    "CrossFitPlan": b"streamtree.forest.deep.crossfit\nPlan\n",
    "TreeSettings": b"streamtree.forest.training\nTreeSettings\n",
}


def file_name(inputs: list[Any]) -> str:
    """Return the name that version 0.1 gave to the result of the job with these inputs."""
    plain = [(x.data, x.indices, x.indptr, x.shape) if sparse.issparse(x) else x for x in inputs]
    return f"{_Hasher('sha1', coerce_mmap=True).hash(plain)}.npz"


class _Hasher(NumpyHasher):
    def save(self, value: Any) -> None:
        if id(value) in self.memo:
            super().save(value)
        elif isinstance(value, type) and value.__name__ in _PICKLED_CLASSES:
            self.write(pickle.GLOBAL + _PICKLED_CLASSES[value.__name__])
            self.memoize(value)
        elif isinstance(value, TreeSettings):
            state = dict(vars(value))
            if value.max_leaf_nodes is None:
                del state["max_leaf_nodes"]
            self.save_reduce(copyreg.__newobj__, (TreeSettings,), state, obj=value)  # type: ignore[attr-defined]
        else:
            super().save(value)
