"""The map of a network that has more nodes than can be drawn."""

import base64
import json
import re

import numpy as np
import pytest

from streamtree.report import plot_network, words, write_report
from streamtree.report.figures import map_layout
from streamtree.report.node_table import node_table
from streamtree.sim import simulate


@pytest.fixture(scope="module")
def result():
    return simulate("sea", rows=3000, nodes=150, topology="line", protocols=["local"], settle_periods=0)


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(map_layout, "MOST_NODES", 100)


def test_the_page_draws_a_spread_of_nodes_with_their_own_values_and_says_so(result, parse, tmp_path):
    write_report(result, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    drawn = re.findall(r'<circle cx="([\d.]+)"[^>]*><title>(\d+)</title>', html)
    names = [name for _, name in drawn]
    assert len(names) < 100
    assert np.diff([float(x) for x, _ in drawn]).max() < 22
    assert node_table(result, "local").worst["node"] in names
    assert f"Only {len(names)} of the 150 nodes are drawn" in parse(html).text

    frames = json.loads(re.search(r'<script id="frames"[^>]*>(.*?)</script>', html)[1])
    [protocol] = frames["protocols"]
    levels = np.frombuffer(base64.b64decode(protocol["levels"][0]), "<u2").reshape(-1, len(names))
    accuracy = result.nodes["accuracy"].to_pylist()
    shown = [frames["scales"][0]["words"][level] for level in levels[-1]]
    assert shown == [words.percent(accuracy[int(name)]) for name in names]
    assert protocol["facts"][-1][0] == "150"


def test_the_figure_says_what_it_leaves_out(result):
    assert "of 150 nodes, without links" in plot_network(result).axes[0].get_title()
