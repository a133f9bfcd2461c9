"""What a mote's work takes from its battery, for a Cortex-M4 at 64 MHz."""

# An nRF52840 draws 3.3 mA at that clock. That an instruction takes 1.5 cycles is an assumption.
COULOMBS_AN_INSTRUCTION = 1.5 / 64e6 * 3.3e-3
# Instructions: to learn one reading of a row, for any other event, and for a byte that is sent or received.
# They are rough means of what sim/systems/chips.py counts on SEA, Friedman and India's air.
_READING = 4200
_EVENT = 1500
_BYTE = 1500


def row_instructions(n_readings: int, are_learned: bool) -> float:
    """Estimate the instructions for some rows. Predicting alone is assumed to take half."""
    return _READING * n_readings * (1.0 if are_learned else 0.5)


def event_instructions(n_bytes: int) -> float:
    """Estimate the instructions for an event that brings and causes this many bytes of payloads."""
    return _EVENT + _BYTE * n_bytes
