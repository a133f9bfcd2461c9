"""The sensor network simulator."""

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
