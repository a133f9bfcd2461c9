"""The mixing matrix W, by which nodes average with their neighbours, from a rule or from the user."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree.sim.topology.fastest_mixing import fastest_link_weights
from streamtree.sim.topology.files.matrices import matrix_in_node_order
from streamtree.sim.topology.graph import Topology, describe_parts
from streamtree.sim.topology.hops import hops
from streamtree.sim.topology.shapes import MAX_LINKS
from streamtree.sim.topology.spectrum import spectral_gap, spectrum

__all__ = ["check_weights_size", "mixing_weights", "spectral_gap", "spectrum"]

MAX_NODES_FOR_FASTEST = 500
MAX_LINKS_FOR_FASTEST = 2_000
MAX_NODES_FOR_DENSE = 10_000
# Wide enough for a matrix saved with six decimals.
_TOLERANCE = 1e-5


def mixing_weights(topology: Topology, spec: Any = "metropolis") -> sparse.csr_array:
    """Return a symmetric, doubly stochastic matrix on the topology's links, whose powers tend to the mean.

    `spec` names a rule, or is a matrix: an array, a sparse array, a data frame or a file. Rows and columns
    without names are in the order of `topology.names`.

    >>> from streamtree.sim.topology.graph import build_topology
    >>> mixing_weights(build_topology("line", nodes=3), "fastest").toarray().round(3)
    array([[0.5, 0.5, 0. ],
           [0.5, 0. , 0.5],
           [0. , 0.5, 0.5]])
    """
    spec = "metropolis" if spec is None else spec
    if rule := _rule_named(spec):
        return _from_link_weights(topology, rule(topology))
    if isinstance(spec, str | os.PathLike) and not Path(spec).expanduser().is_file():
        raise InputError(f"The weights '{spec}' are neither a file nor one of {', '.join(_RULES)}.")
    check_weights_size(spec, len(topology))
    matrix = matrix_in_node_order(spec, topology.names)
    _check_entries(matrix, topology)
    _check_mixing(matrix, topology)
    # Rebuilt from the links, so that rounding in the user's figures cannot leak mass round after round.
    on_links = ((matrix + matrix.T) / 2)[tuple(topology.links.T)] if len(topology) > 1 else np.empty(0)
    return _from_link_weights(topology, on_links)


def check_weights_size(spec: Any, n_nodes: int) -> None:
    """Refuse weights that would be too large for this many nodes, before the network is built."""
    rule = _rule_named("metropolis" if spec is None else spec)
    # A complete graph needs no search, so it may be larger.
    if rule is _fastest and n_nodes * (n_nodes - 1) // 2 > MAX_LINKS:
        raise _too_large_for_fastest(f"{n_nodes:,} nodes")
    if rule is None and not sparse.issparse(spec) and n_nodes > MAX_NODES_FOR_DENSE:
        raise InputError(
            f"Weights as a full matrix are limited to {MAX_NODES_FOR_DENSE:,} nodes, and this network has "
            f"{n_nodes:,}. Give a sparse array, or one of {', '.join(_RULES)}."
        )


def _too_large_for_fastest(size: str) -> InputError:
    return InputError(
        f"The fastest weights are limited to {MAX_NODES_FOR_FASTEST} nodes and {MAX_LINKS_FOR_FASTEST:,} "
        f"links, and this network has {size}. Use metropolis or best-constant."
    )


def _rule_named(spec: Any) -> Callable[[Topology], np.ndarray] | None:
    return _RULES.get(re.sub(r"[_\s]", "-", spec.strip().casefold())) if isinstance(spec, str) else None


def _from_link_weights(topology: Topology, weights: np.ndarray) -> sparse.csr_array:
    """Build W from a weight for each link. The diagonal holds what a node does not give to its links."""
    one_way = sparse.csr_array((weights, tuple(topology.links.T)), shape=topology.adjacency.shape)
    given = one_way + one_way.T
    given /= max(1.0, given.sum(axis=1).max())
    return sparse.csr_array(given + sparse.diags_array(np.maximum(1 - given.sum(axis=1), 0)))


def _degrees(topology: Topology) -> np.ndarray:
    return np.diff(topology.adjacency.indptr)


def _metropolis(topology: Topology) -> np.ndarray:
    """Weight each link by 1 / (1 + the larger degree of its ends), which neighbours can work out alone."""
    return 1 / (1 + _degrees(topology)[topology.links].max(axis=1))


def _max_degree(topology: Topology) -> np.ndarray:
    """Weight every link by 1 / (1 + the largest degree in the network)."""
    return np.full(len(topology.links), 1 / (1 + _degrees(topology).max()))


def _best_constant(topology: Topology) -> np.ndarray:
    """Return the one weight that centres the spectrum on zero, capped so that no diagonal is negative."""
    weights = _max_degree(topology)
    second_largest, smallest = spectrum(_from_link_weights(topology, weights))
    return np.minimum(weights * 2 / (2 - second_largest - smallest), 1 / _degrees(topology).max(initial=1))


def _fastest(topology: Topology) -> np.ndarray:
    """Return the non-negative link weights with the largest spectral gap."""
    n = len(topology)
    links = topology.links
    start = _metropolis(topology)
    if len(links) == n * (n - 1) // 2:
        return start  # On a complete graph these give the mean in one round.
    if n > MAX_NODES_FOR_FASTEST or len(links) > MAX_LINKS_FOR_FASTEST:
        raise _too_large_for_fastest(f"{n:,} and {len(links):,}")
    return fastest_link_weights(n, links, start, spectral_gap(_from_link_weights(topology, start)))


_RULES = {
    "metropolis": _metropolis,
    "max-degree": _max_degree,
    "best-constant": _best_constant,
    "fastest": _fastest,
}


def _check_entries(matrix: sparse.csr_array, topology: Topology) -> None:
    """Refuse a matrix unless it is non-negative, symmetric, stochastic and zero off the links."""
    entries = matrix.tocoo()
    names = topology.names

    def refuse_any(faulty: np.ndarray, complaint: str) -> None:
        if faulty.any():
            k = faulty.argmax()
            i = entries.row[k]
            j = entries.col[k]
            raise InputError(
                f"The weight in row {names[i]}, column {names[j]} is {entries.data[k]:g}, {complaint}"
            )

    refuse_any(~np.isfinite(entries.data), "but weights must be finite.")
    # A diagonal computed as 1 minus the rest can fall a rounding error below zero.
    refuse_any(
        entries.data < np.where(entries.row == entries.col, -_TOLERANCE, 0), "but none may be negative."
    )
    sums = matrix.sum(axis=1)
    if len(wrong := np.flatnonzero(abs(sums - 1) > _TOLERANCE)):
        raise InputError(
            f"Row {names[wrong[0]]} of the weights sums to {sums[wrong[0]]:g}. "
            "Every row must sum to 1, for the matrix to be doubly stochastic."
        )
    refuse_any(
        abs(entries.data - matrix[entries.col, entries.row]) > _TOLERANCE,
        "but the weight back differs. The matrix must be symmetric.",
    )
    refuse_any(
        (entries.row != entries.col) & (topology.adjacency[entries.row, entries.col] == 0),
        "but the topology has no such edge. A matrix without names follows the sorted order of the nodes.",
    )


def _check_mixing(matrix: sparse.csr_array, topology: Topology) -> None:
    """Refuse a matrix whose powers do not tend to the mean: it is split, or periodic."""
    used = sparse.csr_array(matrix.multiply(topology.adjacency) > 0)
    if parts := describe_parts(used, topology.names):
        raise InputError(f"The weights never mix, as the graph of their non-zero links is split: {parts}.")
    side = hops(used.maximum(used.T), 0) % 2
    rows, columns = used.nonzero()
    if matrix.diagonal().max() <= _TOLERANCE and (side[rows] != side[columns]).all():
        raise InputError(
            "The weights are periodic: values swing between two halves of the network and never mix. "
            "Give some node a weight on itself, as (W + I) / 2 does."
        )
