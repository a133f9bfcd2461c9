"""What radio chips draw. docs/reference/radios.md says how far each figure has been checked."""

from typing import NamedTuple


class Chip(NamedTuple):
    """Currents in milliamperes. Listening to an empty channel draws as much as receiving."""

    send_ma: float
    receive_ma: float
    sleep_ma: float


CHIPS = {
    # Texas Instruments' data sheet: sending at 0 dBm, and powered down with the voltage regulator on.
    "cc2420": Chip(17.4, 18.8, 0.020),
    # Nordic's product specification: sending at 0 dBm, with the DC/DC converter.
    "nrf52840": Chip(4.8, 4.6, 0.0015),
    # Semtech's LoRa chip, with the defaults of ns-3's lorawan module.
    "sx1272": Chip(28.0, 11.2, 0.0015),
}
