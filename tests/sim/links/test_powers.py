import networkx as nx
import numpy as np
import pytest

from streamtree.sim.links.chains import NO_LINK
from streamtree.sim.links.powers import PathLoss, received_powers
from streamtree.sim.topology.graph import build_topology

PLAIN = PathLoss(reference_db=40, reference_m=1, exponent=3, shadowing_db=0)


def heard(topology, path_loss=PLAIN, seed=0, **settings):
    """(sender, receiver) -> (dBm, direction)"""
    powers = received_powers(topology, path_loss, send_dbm=0, sensitivity_dbm=-95, seed=seed, **settings)
    senders = np.repeat(np.arange(len(topology)), np.diff(powers.starts))
    pairs = zip(senders.tolist(), powers.receiver.tolist(), strict=True)
    return dict(zip(pairs, zip(powers.power_dbm, powers.direction, strict=True), strict=True))


def test_real_positions_are_metres_and_strangers_disturb():
    graph = nx.path_graph(4)
    nx.set_node_attributes(graph, {0: (0, 0), 1: (10, 0), 2: (100, 0), 3: (1000, 0)}, "pos")
    found = heard(build_topology(graph))
    assert found[0, 1] == (pytest.approx(-70), 0)
    assert found[1, 0] == (pytest.approx(-70), 1)
    assert found[0, 2] == (pytest.approx(-100), NO_LINK)
    assert (0, 3) not in found
    assert found[3, 2][1] == 5  # a link is listed however weak it is


def test_latitudes_become_metres(tmp_path):
    (tmp_path / "places.csv").write_text("node,lat,lon\na,0,0\nb,0.0008993,0\n")
    found = heard(build_topology(tmp_path / "places.csv", radio_range=1))
    assert found[0, 1][0] == pytest.approx(-100, abs=0.01)


@pytest.mark.parametrize("name", ["geometric", "grid", "ring", "star", "small-world"])
def test_a_generated_topology_s_weakest_link_has_the_fade_margin(name):
    found = heard(build_topology(name, nodes=30))
    assert min(dbm for dbm, direction in found.values() if direction != NO_LINK) == pytest.approx(-85)


def test_the_scale_can_be_set():
    assert heard(build_topology("line", nodes=3), longest_link_m=10)[1, 2][0] == pytest.approx(-70)


def test_shadowing_is_seeded_and_the_same_both_ways():
    line = build_topology("line", nodes=500)
    shadowed = PLAIN._replace(shadowing_db=4)
    found = heard(line, shadowed)
    assert all(found[a, b][0] == found[b, a][0] for a, b in found)
    assert np.std([found[a, a + 1][0] for a in range(499)]) == pytest.approx(4, rel=0.1)
    assert found == heard(line, shadowed) != heard(line, shadowed, seed=1)


def test_a_lone_node_hears_nobody():
    assert heard(build_topology("line", nodes=1)) == {}
