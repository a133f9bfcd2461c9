"""The C node's guard says and finds what its Python twin does, and keeps a broken sensor out."""

import numpy as np
import pytest

from streamtree.protocol.sensors.profiles import BLOCK_ROWS, ENTRY
from streamtree.protocol.sensors.witnesses import Witnesses
from streamtree.sim import simulate

N_NODES = 12
RUN = {"protocols": ["exact"], "settle_periods": 0, "personal": False, "topology": "grid"}
FAULTS = [
    {"nodes": [1], "effect": "scale", "columns": ["heat"], "until": 6},
    {"nodes": [3], "effect": "offset", "columns": ["wind"], "at": 3, "until": 8},
    {"nodes": [4], "effect": "stuck", "columns": ["tide"], "at": 4},
    {"nodes": [6], "effect": "noise", "columns": ["heat"], "at": 9, "until": 12},
    {"nodes": [8], "effect": "drift", "columns": ["heat"], "at": 10},
    {"nodes": [11], "effect": "wrong-labels", "at": 12},
]


def weather():
    """Each node has a block of rows a period, so a Python node sees the same blocks as a mote."""
    random = np.random.default_rng(1)
    n_rows = N_NODES * BLOCK_ROWS * 24
    heat, wind = random.normal(15, 4, n_rows), random.gamma(4, 2, n_rows)
    table = {
        "heat": heat,
        "sky": random.choice(["clear", "grey"], n_rows),
        "wind": np.where(random.random(n_rows) < 0.1, np.nan, wind),
        "rain": random.exponential(5, n_rows) * (random.random(n_rows) < 0.3),
        "tide": np.sin(np.arange(n_rows) / 30) + random.normal(0, 0.01, n_rows),
    }
    return table | {
        "node": np.arange(n_rows) % N_NODES,
        "felt": heat - wind / 2 + random.normal(0, 1, n_rows),
    }


def play(monkeypatch, **settings):
    """The suspects, and what the gateway heard."""
    heard = []
    hear = Witnesses.hear

    def listen(witnesses, testimonies):
        if witnesses._own_node == 0:
            heard.append(testimonies)
        hear(witnesses, testimonies)

    with monkeypatch.context() as patch:
        patch.setattr(Witnesses, "hear", listen)
        faults = [{"kind": "sensor"} | fault for fault in FAULTS]
        columns = {"label": "felt", "node": "node", "regression": True, "period": N_NODES * BLOCK_ROWS}
        result = simulate(weather(), **columns, **RUN, faults=faults, sink=0, **settings)
    testimonies = np.frombuffer(b"".join(heard), [("head", "<u2", 3), ("profile", ENTRY, 5)])
    return sorted(result.suspects, key=lambda one: (one["node"], one["column"])), testimonies


def test_motes_send_the_profiles_and_give_the_verdicts_of_python_nodes(monkeypatch):
    suspects, heard = play(monkeypatch, motes="32k")
    twins_suspects, twins_heard = play(monkeypatch)
    assert {int(one["node"]) for one in twins_suspects} == {fault["nodes"][0] for fault in FAULTS}
    for one, twin in zip(suspects, twins_suspects, strict=True):
        # The last digit of a number in the reason may differ.
        assert one | {"reason": one["reason"][:16]} == twin | {"reason": twin["reason"][:16]}
    assert heard["head"].tolist() == twins_heard["head"].tolist()
    for name, tolerance in {"centre": 0.01, "spread": 1, "kind": 0, "correlation": 1}.items():
        assert heard["profile"][name] == pytest.approx(twins_heard["profile"][name], abs=tolerance)


def test_a_mote_in_the_wrong_unit_takes_back_its_first_rows():
    faults = [{"kind": "sensor", "nodes": [5], "effect": "scale"}]
    result = simulate("sea", rows=4000, nodes=N_NODES, **RUN, faults=faults, motes="16k")
    assert {one["node"] for one in result.suspects} == {"5"}
    assert result.nodes["rows_held_back"][5] == result.nodes["rows"][5]
    assert result.summary["healthy_accuracy"][0].as_py() > 0.7
