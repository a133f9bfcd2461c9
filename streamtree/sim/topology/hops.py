"""Distances in hops over a connected graph, without a table of all pairs."""

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

# Up to this size the centre and the spectrum are exact, at a quadratic cost on some graphs, such as rings.
MOST_NODES_FOR_EXACT = 10_000
_BATCH = 8
_MOST_BATCHES = 8  # of searches for the centre, in a graph past that size
_PIVOTS = 50
_MOST_NODES_FOR_SPRINGS = 200


def hops(adjacency: sparse.csr_array, sources: int | np.ndarray) -> np.ndarray:
    """Return the fewest hops to each node: a row for each source, or a flat array for a single source."""
    return csgraph.dijkstra(adjacency, indices=sources, unweighted=True).astype(np.int32)


def find_centre(adjacency: sparse.csr_array) -> int:
    """Return the node of least eccentricity. Ties go to the least total distance, then the least index.

    A node's eccentricity is its distance to the farthest node. A search from s bounds every node's
    eccentricity between max(d, ecc(s) - d) and ecc(s) + d, where d is its distance from s. Searches start
    from the nodes that could still be the centre, and from remote nodes, which rule out the most candidates.
    In a very large graph the number of searches is limited, and the best node so far is returned.
    """
    n = adjacency.shape[0]
    hears_all = np.diff(adjacency.indptr) == n - 1
    if hears_all.any():
        return int(hears_all.argmax())
    lower = np.zeros(n, dtype=int)
    upper = np.full(n, n)
    total = np.full(n, np.inf)
    for _ in range(n if n <= MOST_NODES_FOR_EXACT else _MOST_BATCHES):
        central = np.flatnonzero(np.isinf(total) & (lower <= upper.min()))
        if not len(central):
            break
        remote = np.flatnonzero(upper > lower.max())
        batch = np.union1d(_least(central, lower), _least(remote, -upper))
        distance = hops(adjacency, batch)
        eccentricity = distance.max(axis=1, keepdims=True)
        lower = np.maximum(lower, np.maximum(distance, eccentricity - distance).max(axis=0))
        upper = np.minimum(upper, (eccentricity + distance).min(axis=0))
        total[batch] = distance.sum(axis=1)
    return int(np.lexsort((total, upper))[0])


def _least(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the next batch of `nodes`: those with the least `values`."""
    return nodes[np.argsort(values[nodes], kind="stable")[:_BATCH]]


def hop_layout(adjacency: sparse.csr_array, seed: int) -> np.ndarray:
    """Return positions for drawing, in which distances roughly follow the number of hops.

    This is multidimensional scaling on the hops to a few pivot nodes. A small graph is then refined by Kamada
    and Kawai's spring model.
    """
    n = adjacency.shape[0]
    rng = np.random.default_rng(seed)
    # Nodes with the same hops to every pivot, such as a star's leaves, would otherwise coincide.
    positions = rng.normal(scale=0.1, size=(n, 2))
    if n <= 2:
        return positions
    squared = hops(adjacency, rng.permutation(n)[:_PIVOTS]).T.astype(float) ** 2
    squared -= squared.mean(axis=0)
    squared -= squared.mean(axis=1, keepdims=True)
    axes = np.linalg.svd(squared, full_matrices=False)[0][:, :2]
    positions += axes / np.ptp(axes) * np.sqrt(np.ptp(squared))
    if n > _MOST_NODES_FOR_SPRINGS:
        return positions
    settled = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(adjacency), pos=dict(enumerate(positions)))
    return np.array([settled[i] for i in range(n)])
