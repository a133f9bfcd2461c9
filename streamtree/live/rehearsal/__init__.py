"""A whole fleet as processes on loopback, beside the simulator."""
