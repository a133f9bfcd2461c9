import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.sim import simulate

LOG = {"at": np.arange(30_000) // 2, "x": np.arange(30_000) % 7, "y": np.arange(30_000) % 2}


@pytest.mark.parametrize(
    ("source", "settings", "slow_step", "cause"),
    [
        ("led", {"nodes": 150_000, "rows": 5_000_000}, "load_rows", "node-periods"),
        ("sea", {"nodes": 190_000, "rows": 9000, "max_memory_gib": 1}, "build_topology", "GiB"),
        (LOG, {"node": "at", "period": 5}, "build_topology", "node-periods"),
    ],
)
def test_a_run_that_is_too_large_is_refused_before_the_slow_set_up(
    monkeypatch, source, settings, slow_step, cause
):
    monkeypatch.delattr(f"streamtree.sim.world.{slow_step}")
    with pytest.raises(InputError, match=cause):
        simulate(source, **settings)
