"""The quality of each link in each direction, as arrays that any link layer and its kernels can read.

- `powers` says how strongly each node hears each other: for carrier sense, capture and a radio's error curve.
- `losses` says which frames are lost whatever the radio: by measured delivery ratios, and by `radio.loss`.

On a real radio a frame must get past both. Both number a link's two directions as `Topology.direction`
does. `chains` is the kernel that draws from `losses`.
"""
