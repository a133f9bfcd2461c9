"""The nodes' models at the end of a run."""

from collections import UserDict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from streamtree.data.steps import remember_steps


class _Unbuilt(NamedTuple):
    replica: Any


class FinalTrees(UserDict[Hashable, Any]):
    """Each node's final model as an estimator, by the node's name.

    The nodes' replicas share most of their memory, but estimators share none. So an estimator is built only
    when it is first asked for.
    """

    _steps: Any

    @classmethod
    def of(cls, names: Iterable[Hashable], replicas: Iterable[Any], steps: Any) -> "FinalTrees":
        """Wrap the nodes' replicas. Each estimator remembers the `steps` that made rows of a raw log."""
        trees = cls()
        trees.data = dict(zip(names, map(_Unbuilt, replicas), strict=True))
        trees._steps = steps
        return trees

    def __getitem__(self, node: Hashable) -> Any:
        if isinstance(held := self.data[node], _Unbuilt):
            self.data[node] = held.replica.estimator()
            remember_steps(self.data[node], self._steps)
        return self.data[node]

    def __or__(self, other: Any) -> Any:
        return dict(self) | dict(other)

    def __ror__(self, other: Any) -> Any:
        return dict(other) | dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return f"<the trees of {len(self):,} nodes>"
