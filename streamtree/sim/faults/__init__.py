"""Faults: how a scenario names them, how they are injected, and what must hold in spite of them."""
