"""The sensor network simulator.

`simulate` takes these steps, each of which has a module:

1. `scenario` checks the settings.
2. `world` reads the rows, builds the graph, and decides which node sees which row and label, and when.
3. `run` plays one protocol in that world on a SimPy clock. `dealing` hands out the rows, a `host` carries
   each node's messages to the `radio`, and `faults` crashes nodes and cuts links.
4. `results` turns the measurements into tables.

`sweep` repeats a simulation over a grid of settings and seeds.
"""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

if TYPE_CHECKING:
    from streamtree.sim.results.result import Result
    from streamtree.sim.simulation import simulate
    from streamtree.sim.sweeps.run import Sweep, sweep

__all__ = ["Result", "Sweep", "simulate", "sweep"]

__getattr__, __dir__ = lazy_names(
    __name__,
    {"Result": "results.result", "Sweep": "sweeps.run", "simulate": "simulation", "sweep": "sweeps.run"},
)
