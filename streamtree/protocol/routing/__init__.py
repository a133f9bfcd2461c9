"""Getting messages through an unreliable radio network.

- `link_quality` estimates each link from the radio's reports, and decides when a neighbour is lost.
- `courier` sends a message to neighbours, and retransmits it until it arrives. `erasure` helps it broadcast.
- `spanning` elects a root and keeps a tree of routes to it. `neighbours` holds its routing table.
"""
