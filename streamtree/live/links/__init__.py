"""Carries messages between neighbours, in three layers that `stack` joins.

`delivery` cuts a message into pieces, and retransmits each until it is acknowledged. `sessions` authenticates
each piece as a frame, and refuses replays. A *transport*, `udp` or `mqtt`, carries frames and may lose them.
"""
