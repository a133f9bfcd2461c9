"""How good each link is, each way, in arrays that any link layer and its kernels can read.

- `powers` says how strongly each node hears each other: for carrier sense, capture and a radio's error curve.
- `losses` says which frames are lost whatever the radio: by measured delivery ratios, and by `radio.loss`.

On a real radio a frame must get past both. Both speak of a link's two directions, as
`Topology.direction` numbers them.
"""
