"""Export of a tree or forest as one C99 header. docs/reference/export.md says what the header offers.

The header holds the model as constant arrays, and a few fixed functions that interpret them. `leaves` and
`tables` pack a frozen model into those arrays, `literals` spells values in C, and `header` fills both into
the `templates`.

`mote/` is a node that also learns, in C. `mote_memory` divides its memory, and `mote_config` tells it so.
"""
