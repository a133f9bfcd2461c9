"""Where a node's lines come from: a `pipe`, a growing `file`, or an MQTT `topic`."""
