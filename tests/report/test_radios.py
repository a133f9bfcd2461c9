import pytest

from streamtree.protocol import Node
from streamtree.report import radios, words
from streamtree.report.figures.radios import plot_energy, plot_lost_frames
from streamtree.report.pages.simulation import simulation_page
from streamtree.sim import simulate


class Chatter(Node):
    def observe(self, period, X, y):
        self.broadcast(bytes(500))
        return self.learn(X, y)


def run(protocols=("local", Chatter), **radio):
    network = {"topology": "star", "nodes": 4, "sink": 0, "radio": {"preset": "802.15.4", **radio}}
    return simulate(rows=100, period=20, settle_periods=0, protocols=protocols, **network)


@pytest.fixture(scope="module")
def sleepy():
    return run(listening="low-power", loss=0.3)


def test_the_page_shows_energy_lifetime_and_losses(sleepy, parse):
    page = parse(simulation_page(sleepy))
    assert {"energy", "lifetime", "lost-frames"} <= set(page.figures)
    assert "ideal link" not in page.text
    local, chatter = map(words.days, sleepy.summary["lifetime_days"].to_pylist())
    assert f"empty after {local} under local, and after {chatter} under Chatter" in page.text


def test_the_bars_add_up_to_the_tables(sleepy):
    def total(figure):
        return sum(bar.get_width() for bar in figure.axes[0].patches)

    nodes = sleepy.nodes.to_pylist()
    assert total(plot_energy(sleepy)) == pytest.approx(sum(n["energy_j"] for n in nodes if n["node"] != "0"))
    lost = sum(count for node in nodes for name, count in node.items() if name.startswith("lost_"))
    assert total(plot_lost_frames(sleepy)) == lost > 0
    assert set(radios.CAUSES) == {name for name in nodes[0] if name.startswith("lost_")}


def test_where_listening_dwarfs_the_traffic_the_protocol_makes_no_difference():
    # 2,500 mAh at 18.8 mA
    assert "no difference to lifetime" in (verdict := radios.lifetime_verdict(run(listening="always")))
    assert "5.54 days" in verdict


def test_one_protocol_is_compared_with_nothing():
    assert "no difference" not in radios.lifetime_verdict(run(["local"]))


def test_figures_with_nothing_to_show_are_left_out(parse):
    page = parse(simulation_page(run(["local"], mains=[0, 1, 2, 3])))
    assert not {"energy", "lifetime", "lost-frames"} & set(page.figures)
    assert "No node draws on a battery" in page.text


def test_a_lifetime_comes_in_a_unit_that_suits_it():
    spelt = [words.days(days) for days in (0.01, 0.5, 123.4, 3652.5, None)]
    assert spelt == ["0.24 hours", "12 hours", "123 days", "3,650 days", "–"]
