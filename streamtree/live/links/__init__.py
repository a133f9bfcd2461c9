"""Carries messages between neighbours, in three layers that `stack` joins.

`delivery` cuts a message into pieces, and retransmits each until it is acknowledged. `sessions` makes each
piece a frame, which `sealing` encrypts, and refuses replays. A *transport*, `udp` or `mqtt`, carries frames
and may lose them. `control` has the messages about the fleet itself, such as its status. `serial` reaches
motes, with `delivery` but without sessions.
"""
