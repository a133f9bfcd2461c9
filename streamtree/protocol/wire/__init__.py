"""The bytes that travel between nodes.

A message is a MessagePack array of its tag and then all of its fields, in order and without their names (see
`streamtree.models.messages`). `envelope` adds a checksum to make the payload, and `rows` encodes raw rows for
the protocols that send them. A model encodes its own statistics, with the codecs in its package.

docs/reference/messages.md and wire.md specify the bytes of `exact` with one tree. Messages are never stored,
so they may change between releases, along with `envelope.WIRE_VERSION`. All protocols share the tags below 9:

| tag | message | defined in |
| --- | --- | --- |
| -3, -1 | `Ping`, `Segment` | `routing.courier` |
| -2, 8 | `Solicit`, `Heartbeat` | `routing.spanning` |
| 7 | `Announce` | `routing.neighbours` |
| 3, 6 | `Update`, `Snapshot` | `streamtree.models.messages` |
| 4, 5 | `Beacon`, `Fetch` | `catch_up` |

Each protocol numbers its own messages from 9, in its own module. Two protocols may use the same tag, since a
payload's checksum already depends on the protocol.
"""
