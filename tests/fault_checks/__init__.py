"""Deterministic fault testing of the protocols and the radios. The tests and `check_faults.py` use it.

A seed picks a protocol, a topology of 2 to 12 nodes, a radio, loss and bursts, clock offsets, and up to five
faults. The faults heal by period 20, or leave the other nodes connected, and rows go on until period 45.
`seeds.check_seed` plays that run, and checks from outside the nodes that:

- after the 20 settling periods, live nodes that can reach each other have one tree;
- no row is counted twice;
- every row is in a live leaf, was retired, or was lost to a crash or a rival tree, and `exact` loses none
  without a fault;
- each episode of `consensus` keeps its mass within a millionth, unless a fault or a loss left some on a link;
- after the faults the tree goes on growing, provided that the same run without faults takes four new shapes
  and that half the nodes can still reach each other;
- the bytes after the faults are at most 4 times that run's, plus 10 kB a node for fetching and probing;
- a second run leaves the same trace of messages. This is checked for one seed in three.

With `motes`, the protocol is `exact`, only the sink's part of the network need grow, and no mote may drop a
payload. `gossip` keeps no common tree, so only the last two apply to it.
tests/sim/test_checkers.py also has broken protocols that each check must catch. `radio_checker` checks a real
radio's frames against its time.
"""
