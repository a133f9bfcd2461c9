"""Faults that a scenario can ask for: crashes, late joins, failed links and partitions."""
