"""The nodes' models at the end of a run."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any


class FinalTrees(Mapping[Hashable, Any]):
    """Each node's final model, by the node's name. `build` makes one from the node's entry in `sources`.

    The sources, which are replicas or stored files, share most of their memory, but the models share none.
    So a model is built only when it is first asked for.
    """

    def __init__(self, sources: Mapping[Hashable, Any], build: Callable[[Any], Any]) -> None:
        self._sources = sources
        self._build = build
        self._built: dict[Hashable, Any] = {}

    def __getitem__(self, node: Hashable) -> Any:
        if node not in self._built:
            self._built[node] = self._build(self._sources[node])
        return self._built[node]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return f"<the trees of {len(self):,} nodes>"
