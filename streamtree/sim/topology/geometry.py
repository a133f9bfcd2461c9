"""Links and distances from the nodes' positions. Links are arrays with two node indices a row."""

import numpy as np
from scipy.spatial import KDTree

from streamtree.sim.topology.spanning import shortest_spanning_links

EARTH_RADIUS_KM = 6371.0088


def link_lengths(points: np.ndarray, links: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[links[:, 0]] - points[links[:, 1]], axis=1)


def shortest_connected_links(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` links among points of the unit square: a minimum spanning tree, then the shortest.

    This is the geometric graph of some radius, with its components joined by their shortest links.
    """
    n = len(points)
    spanning = shortest_spanning_links(points)
    index = KDTree(points)
    radius = np.sqrt(count) / n
    while len(near := index.query_pairs(radius, output_type="ndarray")) < count:
        radius *= 1.3
    others = near[~np.isin(near @ [n, 1], spanning @ [n, 1])]
    shortest = np.argsort(link_lengths(points, others))[: count - len(spanning)]
    return np.vstack([spanning, others[shortest]])


def on_globe(longitude_latitude: np.ndarray) -> np.ndarray:
    """Convert longitudes and latitudes in degrees to points in space, in km from the earth's centre."""
    lon, lat = np.radians(longitude_latitude).T
    directions = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return EARTH_RADIUS_KM * directions


def chord_km(arc: float) -> float:
    """Return the straight distance through the earth between places `arc` km apart along the ground."""
    return 2 * EARTH_RADIUS_KM * np.sin(min(arc / (2 * EARTH_RADIUS_KM), np.pi / 2))


def arc_km(chord: float) -> float:
    """Return the distance along the ground between places `chord` km apart through the earth."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(min(chord / (2 * EARTH_RADIUS_KM), 1.0))


def flat_map(globe_points: np.ndarray) -> np.ndarray:
    """Return each point's km east and north of the middle, in the azimuthal equidistant projection."""
    x, y, z = globe_points.mean(axis=0)
    lon = np.arctan2(y, x)
    lat = np.arctan2(z, np.hypot(x, y))
    up = on_globe(np.degrees([[lon, lat]]))[0] / EARTH_RADIUS_KM
    east = np.array([-np.sin(lon), np.cos(lon), 0.0])
    seen_from_above = globe_points @ np.column_stack([east, np.cross(up, east)])
    angle = np.arctan2(np.linalg.norm(seen_from_above, axis=1), globe_points @ up)
    return seen_from_above / np.sinc(angle / np.pi)[:, None]
