"""The sensor network simulator."""

from streamtree.sim.result import Result
from streamtree.sim.simulation import simulate

__all__ = ["Result", "simulate"]
