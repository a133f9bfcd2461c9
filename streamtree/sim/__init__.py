"""The sensor network simulator."""
