"""The sensor network simulator."""

from streamtree.sim.results.result import Result
from streamtree.sim.simulation import simulate
from streamtree.sim.sweeps.run import Sweep, sweep

__all__ = ["Result", "Sweep", "simulate", "sweep"]
