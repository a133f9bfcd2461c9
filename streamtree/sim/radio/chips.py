"""The currents that radio chips draw, each with its source."""

from typing import NamedTuple


class Chip(NamedTuple):
    """Currents in milliamperes. Listening to an empty channel draws as much as receiving."""

    send_ma: float
    receive_ma: float
    sleep_ma: float


CHIPS = {
    # Sending at 0 dBm and receiving are from Texas Instruments' data sheet, SWRS041. Sleep is unchecked.
    "cc2420": Chip(17.4, 18.8, 0.020),
    # IEEE 802.15.4 with the DC/DC converter: Nordic's IRADIO_TX5 and IRADIO_RX2; sleep is unchecked.
    "nrf52840": Chip(6.40, 6.53, 0.0015),
    # A LoRa chip of Semtech's, as ns-3's lorawan module has it. It is unchecked against the data sheet.
    "sx1272": Chip(28.0, 11.2, 0.0015),
}
