"""The Euclidean minimum spanning tree, found without a table of all distances.

This is Boruvka's algorithm. In each round, every component takes its shortest link to another component,
which at least halves their number. Most of those links are among each point's nearest neighbours, which a k-d
tree finds once. Only a point whose nearest neighbours are all in its own component searches further.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

# Nearly every link of the tree is to one of a point's nearest few, so those are looked up once.
_NEAREST = 16


def shortest_spanning_links(points: np.ndarray) -> np.ndarray:
    """Return the tree's links as rows (i, j) with i < j. Points may coincide, and have any dimension."""
    # A k-d tree cannot separate points that coincide, and would search through them all.
    places, first, place_of = np.unique(points, axis=0, return_index=True, return_inverse=True)
    repeats = np.column_stack([first[place_of.ravel()], np.arange(len(points))])
    links = np.vstack([first[_join_distinct(places)], repeats[repeats[:, 0] != repeats[:, 1]]])
    return np.sort(links, axis=1)


def _join_distinct(points: np.ndarray) -> np.ndarray:
    """Return the spanning tree's links, for points that are all different."""
    n = len(points)
    distances, nearest = KDTree(points).query(points, range(1, min(n, _NEAREST) + 1))
    links = [np.empty((0, 2), np.int64)]
    node = np.arange(n)
    component = node
    count = n
    while count > 1:
        is_outside = component[nearest] != component[:, None]
        column = is_outside.argmax(axis=1)
        partner = nearest[node, column]
        gap = np.where(is_outside[node, column], distances[node, column], np.inf)
        shortest = np.full(count, np.inf)
        np.minimum.at(shortest, component, gap)
        unsure = np.isinf(gap) & (distances[:, -1] < shortest[component])
        _search_further(points, component, unsure, gap, partner)

        order = np.lexsort((gap, component))
        ends = order[np.searchsorted(component[order], np.arange(count))]
        # Links of equal length can form a cycle, and then any one of them may be dropped.
        offers = sparse.csr_array((ends + 1.0, (component[ends], component[partner[ends]])), (count, count))
        taken = csgraph.minimum_spanning_tree(offers)
        ends = taken.data.astype(np.int64) - 1
        links.append(np.column_stack([ends, partner[ends]]))
        count, joined = csgraph.connected_components(taken, directed=False)
        component = joined[component]
    return np.vstack(links)


def _search_further(
    points: np.ndarray, component: np.ndarray, unsure: np.ndarray, gap: np.ndarray, partner: np.ndarray
) -> None:
    """Set each `unsure` point's `partner` to its nearest in another component, and `gap` to the distance.

    The components that search are numbered from 1, and all others are 0. Any two numbers differ in some bit.
    So splitting the points by each bit in turn, and searching from each side in the other, covers every other
    component with a logarithmic number of k-d trees.
    """
    searching = np.unique(component[unsure])
    number = np.where(np.isin(component, searching), np.searchsorted(searching, component) + 1, 0)
    for bit in range(len(searching).bit_length()):
        is_set = (number >> bit) % 2 == 1
        for side in (is_set, ~is_set):
            askers = np.flatnonzero(unsure & side)
            others = np.flatnonzero(~side)
            if len(askers) and len(others):
                distance, found = KDTree(points[others], balanced_tree=False).query(points[askers])
                closer = distance < gap[askers]
                gap[askers[closer]] = distance[closer]
                partner[askers[closer]] = others[found[closer]]
